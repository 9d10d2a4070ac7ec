"""A run, a search or a benchmark, from its options to its folder."""
