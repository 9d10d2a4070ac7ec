"""Reading users' files into typed frames, and converting public data sets. Nothing here imports RecBole or torch."""
