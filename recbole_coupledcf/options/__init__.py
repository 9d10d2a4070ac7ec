"""Reading, merging and checking options. Nothing here imports torch, so mistakes are reported at once."""
