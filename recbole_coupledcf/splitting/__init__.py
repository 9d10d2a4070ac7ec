"""Splitting interactions and choosing candidates, in NumPy. Nothing here imports RecBole or torch."""
