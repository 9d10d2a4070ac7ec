"""Whether two models differ: a paired t-test over users, and Holm's correction for testing many models."""

import math

import numpy as np
import pandas as pd
from scipy.special import stdtr

# Averaging equal values over different numbers of seeds leaves rounding errors up to this, which are no evidence.
_ROUNDING_ERROR = 1e-12


def paired_p_value(values: pd.Series, reference: pd.Series) -> float:
    """Return the two-sided p-value of a paired t-test over the users who have a value in both series.

    It is 1 if no user differs, 0 if all differ by the same amount, and NaN for fewer than two users.
    """
    differences = values.astype(float).sub(reference.astype(float)).to_numpy()
    differences = differences[np.isfinite(differences)]
    users = len(differences)
    if users < 2:
        return math.nan
    if np.abs(differences).max() < _ROUNDING_ERROR:
        return 1.0

    standard_error = differences.std(ddof=1) / math.sqrt(users)
    if standard_error == 0:
        return 0.0
    t = abs(differences.mean()) / standard_error
    return float(2 * stdtr(users - 1, -t))  # stdtr is the distribution function of Student's t


def holm(p_values: pd.Series) -> pd.Series:
    """Return Holm's step-down adjusted p-values. A NaN stays NaN and does not count as a test."""
    ascending = p_values.dropna().sort_values()
    tests_left = np.arange(len(ascending), 0, -1)
    adjusted = (ascending * tests_left).cummax().clip(upper=1)
    return adjusted.reindex(p_values.index)
