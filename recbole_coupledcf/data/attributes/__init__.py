"""From attribute columns to numbers. Nothing here imports RecBole or torch."""
