"""The paper's network compiled by Numba for CPUs.

``../fused_step.py`` trains with these kernels, and ``../ranking.py`` ranks with them. ``nn/kernel/`` has their tools.
"""
