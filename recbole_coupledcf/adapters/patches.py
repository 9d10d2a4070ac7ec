"""The patches that RecBole 1.2 needs on current libraries. Everything else is a subclass."""

import sys
from typing import Any

import numpy as np
import torch
from scipy.sparse import dok_matrix


def apply() -> None:
    """Supply the names that NumPy 2 and SciPy 1.13 removed. No function that exists is replaced."""
    # `Config` reads the last three; the metrics and `Interaction` read the first.
    for name, kind in {"float": float, "float_": np.float64, "complex_": np.complex128, "unicode_": np.str_}.items():
        vars(np).setdefault(name, kind)
    # LightGCN, NGCF, GCMC, SpectralCF and NCL fill their adjacency matrix with it.
    if not hasattr(dok_matrix, "_update"):
        dok_matrix._update = _update
    # Importing any sequential model imports SINE, which turns on torch's slow search for NaN in every step.
    if (sine := sys.modules.get("recbole.model.sequential_recommender.sine")) and not hasattr(sine, "undone"):
        vars(sine)["undone"] = True
        torch.autograd.set_detect_anomaly(False)


def _update(matrix: dok_matrix, cells: dict[tuple[int, int], Any]) -> None:
    matrix._dict.update(cells)
