"""One run: training, testing and its folder."""
