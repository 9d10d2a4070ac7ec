"""Many models and seeds on one split."""
