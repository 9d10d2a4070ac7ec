"""Searching a model's options on validation data."""
