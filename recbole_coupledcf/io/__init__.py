"""Reading users' files into typed frames, and converting public data sets. No RecBole, no torch."""
