"""The few weights with which CoupledCFPlus joins its parts, and how they are fitted."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from recbole_coupledcf.models.plus.counts import POPULARITIES
from recbole_coupledcf.models.plus.history_features import REPEAT_FEATURES, VIEWS
from recbole_coupledcf.runtime.devices import upload

_HIDDEN = 8
_FITTED = ("terms", "repeat_in", "repeat_out")
_STEPS = 50
_PULL = 2.0  # towards the first weights, against a loss that is summed over the targets
TERMS = (1, VIEWS, 1, 4, VIEWS, POPULARITIES, 4)
COLLABORATIVE_SCALE = 50
LIKENESS_SCALE = 8


class Weights(NamedTuple):
    """``[users, terms]`` each."""

    learned: Tensor
    links: Tensor
    neighbours: Tensor
    priors: Tensor
    tastes: Tensor
    popularity: Tensor
    curves: Tensor


@dataclass(frozen=True)
class BlendExamples:
    """Some users' candidates ``[n, k]``, with the terms of each score kept apart, as ``[n, terms, k]``."""

    lengths: Tensor
    learned: Tensor
    collaborative_scores: Tensor
    """What the links say under each view, the share of a new item's stand-ins that the user had, and the priors."""
    alike: Tensor
    popularity: Tensor
    repeated: Tensor
    """The candidates that their user has had, as places among all ``n * k``."""
    repeats: Tensor
    targets: Tensor
    """A weight for each candidate that is a target."""
    rivals: Tensor
    """Marks the candidates that the targets should outrank."""


def _squashed(x: Tensor) -> Tensor:
    return x.abs().log1p().copysign(x)


class Blend(nn.Module):
    """``a learned + f(collaborative) + g(alike) + w . popularity + repeat``, where ``f`` and ``g`` are a line plus a
    log.

    Each weight is a line in the log of the history's length, within the ``lengths`` that it was fitted on. ``repeat``
    is a small network for the items that the user has had. Until it is fitted, the blend is the learned score.
    """

    terms: Tensor
    repeat_in: Tensor
    repeat_out: Tensor
    lengths: Tensor

    def __init__(self) -> None:
        super().__init__()
        for name, tensor in zip(_FITTED, self._first(), strict=True):
            self.register_buffer(name, tensor)
        self.register_buffer("lengths", torch.zeros(3))  # the least, mean and greatest log

    @staticmethod
    def _first() -> list[Tensor]:
        terms = torch.zeros(2, sum(TERMS))
        first = Weights(*terms[:1].split(TERMS, 1))
        for weights in (first.learned, first.links, first.tastes):
            weights[0, 0] = 1
        first.neighbours.fill_(0.1)  # about a strong link, for a rehearsal that has no new items
        hidden = np.random.default_rng(0).normal(0, 0.3, (REPEAT_FEATURES + 1, _HIDDEN))
        return [terms, torch.tensor(hidden, dtype=torch.float32), torch.zeros(sum(hidden.shape))]

    def weights(self, lengths: Tensor) -> Weights:
        low, mean, high = self.lengths
        activity = lengths.log1p().clamp(low, high) - mean
        return Weights(*(self.terms[0] + activity[:, None] * self.terms[1]).split(TERMS, 1))

    def repeat(self, features: Tensor) -> Tensor:
        features = F.pad(features, (0, 1), value=1.0)
        return torch.cat([features, (features @ self.repeat_in).tanh()], 1) @ self.repeat_out

    def join(self, weights: Weights, scores: Tensor, collaborative: Tensor, alike: Tensor | None) -> Tensor:
        """Add the two curves to ``scores [users, items]``, which hold the weighted learned score and popularity."""
        curves = weights.curves.split(1, 1)
        scores = scores.addcmul_(curves[0], collaborative).addcmul_(
            curves[1], _squashed(COLLABORATIVE_SCALE * collaborative)
        )
        return (
            scores
            if alike is None
            else scores.addcmul_(curves[2], alike).addcmul_(curves[3], _squashed(LIKENESS_SCALE * alike))
        )

    def forward(self, examples: BlendExamples) -> Tensor:
        weights = self.weights(examples.lengths)
        collaborative, alike, popular = (
            (own[:, None] @ terms)[:, 0]
            for terms, own in (
                (examples.collaborative_scores, torch.cat([weights.links, weights.neighbours, weights.priors], 1)),
                (examples.alike, weights.tastes),
                (examples.popularity, weights.popularity),
            )
        )
        scores = self.join(weights, popular.addcmul(weights.learned, examples.learned), collaborative, alike)
        return scores.flatten().index_add(0, examples.repeated, self.repeat(examples.repeats)).view_as(scores)

    def cover(self, lengths: np.ndarray) -> None:
        """Say how long the histories are that it will be fitted on."""
        logs = np.log1p(lengths)
        self.lengths.copy_(torch.tensor([logs.min(), logs.mean(), logs.max()]))

    def unfitted(self) -> Tensor:
        return _flat(self._first())

    def flat(self) -> Tensor:
        """A copy of the weights that are fitted, end to end and on the CPU."""
        return _flat([self.get_buffer(name).cpu() for name in _FITTED])

    def assign(self, flat: Tensor) -> None:
        present = {name: self.get_buffer(name) for name in _FITTED}
        for (name, like), part in zip(present.items(), flat.split([t.numel() for t in present.values()]), strict=True):
            setattr(self, name, part.view_as(like).to(like.device).clone())

    @torch.enable_grad()
    def fit(self, examples: BlendExamples) -> None:
        """Continue from the present weights, to lift each target above its user's rivals."""
        from scipy.optimize import minimize  # not needed to serve
        from threadpoolctl import threadpool_limits

        device = self.terms.device
        present = self.flat()
        total = examples.targets.sum()
        start = self.unfitted().to(device)

        def loss(values: np.ndarray) -> tuple[float, np.ndarray]:
            self.assign(flat := upload(values.astype(np.float32), device).requires_grad_())
            scores = self(examples)
            rivals = scores.masked_fill(~examples.rivals, -1e9).logsumexp(1, keepdim=True)
            missed = (F.softplus(rivals - scores) * examples.targets).sum()
            value = (missed + _PULL * (flat - start).square().sum()) / total
            both = torch.cat([value.detach()[None], *torch.autograd.grad(value, flat)]).cpu().double().numpy()
            return both[0], both[1:]

        with threadpool_limits(1, "blas"):  # or SciPy's threads and torch's would spin against each other
            found = minimize(loss, present.double().numpy(), jac=True, method="L-BFGS-B", options={"maxiter": _STEPS})
        self.assign(torch.tensor(found.x, dtype=torch.float32))


def _flat(tensors: list[Tensor]) -> Tensor:
    return torch.cat([tensor.flatten() for tensor in tensors])
