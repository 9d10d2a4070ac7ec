"""Saved models and checkpoints: their file format, its checks, and what opens older formats."""
