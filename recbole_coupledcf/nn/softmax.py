"""A softmax loss over a catalogue, estimated from a sample of it that a whole batch shares."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn


def inclusion_chances(weights: np.ndarray, count: int) -> np.ndarray:
    """Chances that add up to ``count``, in proportion to the ``weights`` but never above 1."""
    ordered = np.sort(weights)[::-1]
    scales = (count - np.arange(count)) / ordered[::-1].cumsum()[::-1][:count]
    return np.minimum(weights * scales[np.argmax(ordered[:count] * scales <= 1 + 1e-12)], 1)


class CandidateSampler(nn.Module):
    """Draws ``count`` distinct items by the square root of their ``events``: the head and the tail both often enough.

    With a ``count`` of 0, or of all the ``offered`` items, the softmax is exact.
    """

    ends: Tensor
    offered: Tensor
    log_chances: Tensor

    def __init__(self, events: np.ndarray, offered: np.ndarray, count: int) -> None:
        super().__init__()
        items = np.flatnonzero(offered)
        self.count = min(count or len(items), len(items))
        chances = inclusion_chances(np.sqrt(events[items] + 1.0), self.count)
        arrays = {"ends": chances.cumsum(), "offered": items, "log_chances": np.log(chances).astype(np.float32)}
        for name, array in arrays.items():
            self.register_buffer(name, torch.from_numpy(array), persistent=False)

    def draw(self) -> tuple[Tensor, Tensor]:
        """The items in ascending order, and the log of each one's chance to be among them."""
        points = torch.arange(self.count, device=self.ends.device) + torch.rand(
            (), dtype=torch.float64, device=self.ends.device
        )
        drawn = torch.searchsorted(self.ends, points, right=True).clamp_(max=len(self.ends) - 1)
        return self.offered[drawn], self.log_chances[drawn]


def plain_softmax_loss(
    queries: Tensor, own: Tensor, vectors: Tensor, bias: Tensor, column: Tensor, weights: Tensor
) -> Tensor:
    """The weighted sum of ``-log softmax`` of each ``own`` score, among itself and ``queries @ vectors' + bias``.

    ``bias [groups, candidates]`` has a row for each of some equally long runs of queries, and gets no gradient.
    ``column [n]`` counts the candidates from 1, and says which of them is the target itself, or is 0.
    """
    others = (F.linear(queries, vectors).unflatten(0, (len(bias), -1)) + bias.detach()[:, None]).flatten(0, 1)
    others = F.pad(others, (1, 0)).scatter(1, column[:, None], -torch.inf)[:, 1:]
    return (torch.cat([own[:, None], others], 1).logsumexp(1) - own) @ weights


def softmax_loss(
    queries: Tensor,
    own: Tensor,
    targets: Tensor,
    weights: Tensor,
    drawn: Tensor,
    vectors: Tensor,
    bias: Tensor,
    compiled: bool,
) -> Tensor:
    """The weighted loss of the ``targets``, whose scores are ``own``, against the ``drawn`` items' ``vectors``.

    ``bias`` must take off the log of each item's chance to be drawn, so that the sum stands for the whole catalogue.
    It is ``[candidates]``, or has a row for each window of queries.
    """
    found = torch.searchsorted(drawn, targets).clamp_(max=len(drawn) - 1)
    column = (found + 1) * (drawn[found] == targets)
    given = queries, own, vectors, bias.view(-1, len(drawn)), column, weights
    if compiled:
        from recbole_coupledcf.nn.kernel.softmax import SoftmaxLoss

        return SoftmaxLoss.apply(*given)
    return plain_softmax_loss(*given)
