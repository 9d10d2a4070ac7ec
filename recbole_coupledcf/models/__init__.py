"""The RecBole models."""
