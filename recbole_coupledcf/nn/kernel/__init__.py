"""Parts of the networks compiled by Numba for CPUs. Each has a form in torch that it is tested against."""
