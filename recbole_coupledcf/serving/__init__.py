"""A saved model at work. Nothing here imports RecBole or reads the training data."""
