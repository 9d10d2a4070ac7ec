"""The one way to score, which evaluation, recommending and explaining share. Nothing here imports RecBole."""
