"""The explicit branch for CPUs, compiled by Numba. ``nn/coupling.py`` is the plain form it is tested against."""
