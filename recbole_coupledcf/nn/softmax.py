"""A softmax loss over a catalogue, estimated from a sample of it that a whole batch shares."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

_ROUNDING_ERROR = 1e-12


def inclusion_probabilities(weights: np.ndarray, count: int) -> np.ndarray:
    """Probabilities that add up to ``count``, in proportion to the ``weights`` but never above 1."""
    descending = np.sort(weights)[::-1]
    # If the k heaviest are certain, the others share ``count - k``, and ``scales[k]`` is their factor.
    remaining_weights = descending[::-1].cumsum()[::-1][:count]
    scales = (count - np.arange(count)) / remaining_weights
    others_fit = descending[:count] * scales <= 1 + _ROUNDING_ERROR
    fewest_certain = np.argmax(others_fit)
    return np.minimum(weights * scales[fewest_certain], 1)


class CandidateSampler(nn.Module):
    """A sampler of ``count`` distinct items, by the square root of their numbers of ``events [items]``.

    That draws the head and the tail of the catalogue both often enough. With a ``count`` of 0, or of all the items that
    the mask ``offered [items]`` allows, the softmax is exact.

    The sampling is systematic. Each item has an interval as long as its inclusion probability, these lie end to end,
    and ``count`` points, which start at random and lie 1 apart, choose among them.
    """

    ends: Tensor
    """Where the interval of each offered item ends."""
    offered: Tensor
    """The offered items, in ascending order."""
    log_probabilities: Tensor
    """The log of each offered item's inclusion probability."""

    def __init__(self, events: np.ndarray, offered: np.ndarray, count: int) -> None:
        super().__init__()
        items = np.flatnonzero(offered)
        self.count = min(count, len(items)) if count else len(items)
        probabilities = inclusion_probabilities(np.sqrt(events[items] + 1.0), self.count)
        log_probabilities = np.log(probabilities).astype(np.float32)
        self.register_buffer("ends", torch.from_numpy(probabilities.cumsum()), persistent=False)
        self.register_buffer("offered", torch.from_numpy(items), persistent=False)
        self.register_buffer("log_probabilities", torch.from_numpy(log_probabilities), persistent=False)

    def draw(self) -> tuple[Tensor, Tensor]:
        """A sample ``[count]`` of items in ascending order, and the log of each one's probability to be in it."""
        device = self.ends.device
        first_point = torch.rand((), dtype=torch.float64, device=device)
        points = torch.arange(self.count, device=device) + first_point
        drawn = torch.searchsorted(self.ends, points, right=True).clamp_(max=len(self.ends) - 1)
        return self.offered[drawn], self.log_probabilities[drawn]


def plain_softmax_loss(
    queries: Tensor, target_scores: Tensor, vectors: Tensor, bias: Tensor, target_columns: Tensor, weights: Tensor
) -> Tensor:
    """The weighted sum of ``-log softmax`` of each query's target, among itself and the candidates.

    With ``queries [n, size]``, ``vectors [candidates, size]``, and ``target_scores`` and ``weights [n]``::

        logits = queries @ vectors.T + bias             [n, candidates]
        loss = sum(weights * (log(exp(target_scores) + exp(logits).sum(1)) - target_scores))

    ``bias [groups, candidates]`` has a row for each of some equally long runs of queries, and gets no gradient.
    ``target_columns [n]`` counts the candidates from 1, and says which of them is the target itself, or is 0. That
    logit is left out, so that the target counts once.
    """
    logits = F.linear(queries, vectors).unflatten(0, (len(bias), -1))
    logits = (logits + bias.detach()[:, None]).flatten(0, 1)

    # A spare first column takes the -inf of each target that is no candidate.
    logits = F.pad(logits, (1, 0))
    logits = logits.scatter(1, target_columns[:, None], -torch.inf)[:, 1:]

    log_partition = torch.cat([target_scores[:, None], logits], 1).logsumexp(1)
    return (log_partition - target_scores) @ weights


def softmax_loss(
    queries: Tensor,
    target_scores: Tensor,
    targets: Tensor,
    weights: Tensor,
    drawn: Tensor,
    vectors: Tensor,
    bias: Tensor,
    compiled: bool,
) -> Tensor:
    """The weighted loss of the ``targets [n]`` against the ``drawn [candidates]`` items, which are in ascending order.

    ``plain_softmax_loss`` has the equation and the other shapes. If ``compiled``, the kernel ``SoftmaxLoss`` runs.

    ``bias`` must take off the log of each item's probability to be drawn, so that the sum stands for the whole
    catalogue. It is ``[candidates]``, or has a row for each window of queries.
    """
    positions = torch.searchsorted(drawn, targets).clamp_(max=len(drawn) - 1)
    is_drawn = drawn[positions] == targets
    target_columns = (positions + 1) * is_drawn
    bias = bias.view(-1, len(drawn))
    if compiled:
        from recbole_coupledcf.nn.kernel.softmax import SoftmaxLoss

        return SoftmaxLoss.apply(queries, target_scores, vectors, bias, target_columns, weights)
    return plain_softmax_loss(queries, target_scores, vectors, bias, target_columns, weights)
