"""Statistics, tables, figures and pages from plain records. Nothing here imports RecBole or torch."""
