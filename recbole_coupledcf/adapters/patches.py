"""The patches that RecBole 1.2 needs on current libraries. Everything else is a subclass."""

import sys
from typing import Any

import numpy as np
import torch
from scipy.sparse import dok_matrix


def apply() -> None:
    """Supply the names that NumPy and SciPy have removed. No function that exists is replaced."""
    # `Config` reads the names with an underscore. The metrics, `Interaction` and some models read the others.
    names = {"float": float, "long": np.int64, "bool": np.bool_}
    names |= {"float_": np.float64, "complex_": np.complex128, "unicode_": np.str_}
    for name, kind in names.items():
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
