"""The networks in plain torch, a file per block of the paper. Nothing here imports RecBole."""
