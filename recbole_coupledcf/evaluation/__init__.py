"""Ranking held-out items, and the metrics of those lists."""
