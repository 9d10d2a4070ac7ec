"""Training a model: its steps, optimisers, early stopping and checkpoints."""
