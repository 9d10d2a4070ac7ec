import math

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import ttest_rel
from statsmodels.stats.multitest import multipletests

from recbole_coupledcf.report.significance import holm, paired_p_value

quick = settings(max_examples=30, derandomize=True, deadline=None, database=None)


@quick
@given(st.integers(0, 10**6), st.integers(2, 300), st.floats(-0.3, 0.3))
def test_p_value_equals_scipy_whatever_the_row_order(seed, users, shift):
    a, b = np.random.default_rng(seed).random((2, users))
    shuffled = pd.Series(b).sample(frac=1, random_state=seed)
    assert paired_p_value(pd.Series(a + shift), shuffled) == pytest.approx(ttest_rel(a + shift, b).pvalue, rel=1e-8)


def test_only_users_with_both_values_are_paired():
    a = pd.Series({"u": 0.1, "v": 0.5, "w": 0.9, "x": np.nan, "y": 1.0})
    b = pd.Series({"w": 0.3, "v": 0.4, "u": 0.2, "x": 0.0, "z": 0.0})
    assert paired_p_value(a, b) == pytest.approx(ttest_rel([0.1, 0.5, 0.9], [0.2, 0.4, 0.3]).pvalue)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("a", "b", "expected"),
    [
        ([0, 1, 0.5], [0, 1, 0.5], 1),
        ([0.1 + 0.2] * 9, [0.3] * 9, 1),
        ([1, 1, 1], [0, 0, 0], 0),
        ([1], [0], math.nan),
        ([], [], math.nan),
    ],
)
def test_degenerate_cases(a, b, expected):
    assert paired_p_value(pd.Series(a), pd.Series(b)) == pytest.approx(expected, nan_ok=True)


@settings(quick, max_examples=8)
@given(st.lists(st.floats(0, 1) | st.sampled_from([0.001, 0.01, 0.02]), min_size=3, max_size=55))
def test_holm_equals_statsmodels_and_skips_nan(p_values):
    adjusted = holm(pd.Series([math.nan, *p_values]))
    assert math.isnan(adjusted[0])
    with np.errstate(divide="ignore"):
        assert adjusted[1:].tolist() == pytest.approx(multipletests(p_values, method="holm")[1])
