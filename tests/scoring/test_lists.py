"""Top-k lists against a plain sort."""

import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from recbole_coupledcf.scoring.lists import top_k


@settings(max_examples=60, derandomize=True, deadline=None)
@given(st.lists(st.sampled_from([-float("inf"), 0.0, 1.0, 2.0, 3.5]), min_size=1, max_size=40), st.integers(1, 12))
def test_top_k_is_a_stable_sort(scores, k):
    rows = [scores, scores[::-1]]
    expected = [sorted(range(len(row)), key=lambda column, row=row: -row[column])[:k] for row in rows]
    assert top_k(torch.tensor(rows), k)[1].tolist() == expected


@settings(max_examples=40, derandomize=True, deadline=None)
@given(st.integers(100, 5000), st.integers(1, 12), st.sampled_from([3, 300, 10**6]))
def test_so_it_is_for_long_rows_alone_or_together(width, k, distinct):
    scores = torch.randint(distinct, (4, width), generator=torch.Generator().manual_seed(width)).float()
    scores[0, -k:] = 2 * distinct
    scores[1, 2:] = -torch.inf
    expected = scores.argsort(dim=1, descending=True, stable=True)[:, :k]
    assert torch.equal(top_k(scores, k)[1], expected)
    assert torch.equal(torch.cat([top_k(row[None], k)[1] for row in scores]), expected)
