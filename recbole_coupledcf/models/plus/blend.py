"""The blend: the few weights with which CoupledCFPlus joins the terms of its score, and how they are fitted."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from recbole_coupledcf.models.plus.counts import POPULARITIES
from recbole_coupledcf.models.plus.history_features import REPEAT_FEATURES, VIEWS
from recbole_coupledcf.runtime.devices import upload

_REPEAT_HIDDEN_SIZE = 8
_FITTED = ("terms", "repeat_in", "repeat_out")  # the buffers that a fit changes
_STEPS = 50  # of L-BFGS
_L2 = 2.0  # a penalty on the distance from the initial weights, against a loss that is summed over the targets
TERMS = (1, VIEWS, 1, 4, VIEWS, POPULARITIES, 4)
"""The width of each field of ``Weights``."""
COLLABORATIVE_SCALE = 50
LIKENESS_SCALE = 8


class Weights(NamedTuple):
    """The blend's weights for some users, each ``[users, terms]``."""

    learned: Tensor
    links: Tensor
    """For the links under each view."""
    neighbours: Tensor
    """For the share of a new item's neighbours that the user has had."""
    low_rank: Tensor
    """For the four estimates of the user's SVD vector."""
    tastes: Tensor
    """For the likeness under each view."""
    popularity: Tensor
    curves: Tensor
    """For the linear and the logarithmic part of ``f``, and then of ``g``."""


@dataclass(frozen=True)
class BlendExamples:
    """Some users' candidates ``[n, k]``, with the terms of each score kept apart, as ``[n, terms, k]``."""

    lengths: Tensor
    """``[n]``: the length of each user's history."""
    learned: Tensor
    collaborative_scores: Tensor
    """The links under each view, the share of a new item's neighbours that the user had, and the low-rank terms."""
    likeness: Tensor
    popularity: Tensor
    repeated: Tensor
    """The candidates that their user has had, as positions among all ``n * k``."""
    repeat_features: Tensor
    """``[repeated, REPEAT_FEATURES]``."""
    targets: Tensor
    """``[n, k]``: a weight for each candidate that is a target, and 0 for the others."""
    negatives: Tensor
    """``[n, k]``: a mask of the candidates that the targets should outrank."""


def _signed_log(x: Tensor) -> Tensor:
    return x.abs().log1p().copysign(x)


class Blend(nn.Module):
    """A small ranker whose score is ``a * learned + f(collaborative) + g(likeness) + w . popularity + repeat``.

    ``f`` and ``g`` are each a linear term plus a logarithmic one. Each weight is linear in the log of the history's
    length, within the ``lengths`` that it was fitted on. ``repeat`` is a small network for the items that the user has
    had. Until it is fitted, the blend is the learned score.
    """

    terms: Tensor
    """``[2, sum(TERMS)]``: each weight's intercept and slope."""
    repeat_in: Tensor
    repeat_out: Tensor
    lengths: Tensor
    """The least, mean and greatest log of a history's length."""

    def __init__(self) -> None:
        super().__init__()
        for name, tensor in zip(_FITTED, self._initial_buffers(), strict=True):
            self.register_buffer(name, tensor)
        self.register_buffer("lengths", torch.zeros(3))

    @staticmethod
    def _initial_buffers() -> list[Tensor]:
        terms = torch.zeros(2, sum(TERMS))
        intercepts = Weights(*terms[:1].split(TERMS, 1))
        for weights in (intercepts.learned, intercepts.links, intercepts.tastes):
            weights[0, 0] = 1
        intercepts.neighbours.fill_(0.1)  # about a strong link, for an inner hold-out that has no new items

        repeat_inputs = REPEAT_FEATURES + 1  # with a constant
        repeat_in = np.random.default_rng(0).normal(0, 0.3, (repeat_inputs, _REPEAT_HIDDEN_SIZE))
        repeat_out = torch.zeros(repeat_inputs + _REPEAT_HIDDEN_SIZE)
        return [terms, torch.tensor(repeat_in, dtype=torch.float32), repeat_out]

    def weights(self, lengths: Tensor) -> Weights:
        """The weights for users whose histories have those ``lengths [users]``."""
        low, mean, high = self.lengths
        activity = lengths.log1p().clamp(low, high) - mean
        weights = self.terms[0] + activity[:, None] * self.terms[1]
        return Weights(*weights.split(TERMS, 1))

    def repeat(self, features: Tensor) -> Tensor:
        """The repeat term ``[pairs]`` of ``features [pairs, REPEAT_FEATURES]``: a linear model plus one tanh layer."""
        features = F.pad(features, (0, 1), value=1.0)
        hidden = (features @ self.repeat_in).tanh()
        return torch.cat([features, hidden], 1) @ self.repeat_out

    def join(self, weights: Weights, scores: Tensor, collaborative: Tensor, likeness: Tensor | None) -> Tensor:
        """Add ``f`` and ``g`` to ``scores [users, items]``, which hold the weighted learned score and popularity."""
        f_linear, f_log, g_linear, g_log = weights.curves.split(1, 1)
        scores.addcmul_(f_linear, collaborative)
        scores.addcmul_(f_log, _signed_log(COLLABORATIVE_SCALE * collaborative))
        if likeness is not None:
            scores.addcmul_(g_linear, likeness)
            scores.addcmul_(g_log, _signed_log(LIKENESS_SCALE * likeness))
        return scores

    def forward(self, examples: BlendExamples) -> Tensor:
        """The scores ``[n, k]`` of the examples."""
        weights = self.weights(examples.lengths)
        collaborative_weights = torch.cat([weights.links, weights.neighbours, weights.low_rank], 1)
        collaborative = _weighted_sum(collaborative_weights, examples.collaborative_scores)
        likeness = _weighted_sum(weights.tastes, examples.likeness)
        popularity = _weighted_sum(weights.popularity, examples.popularity)

        scores = self.join(weights, popularity.addcmul(weights.learned, examples.learned), collaborative, likeness)
        with_repeats = scores.flatten().index_add(0, examples.repeated, self.repeat(examples.repeat_features))
        return with_repeats.view_as(scores)

    def set_length_range(self, lengths: np.ndarray) -> None:
        """Record how long the histories are that the blend will be fitted on."""
        logs = np.log1p(lengths)
        self.lengths.copy_(torch.tensor([logs.min(), logs.mean(), logs.max()]))

    def unfitted(self) -> Tensor:
        """The initial weights, in the form of ``flat``."""
        return _flat(self._initial_buffers())

    def flat(self) -> Tensor:
        """A copy of the weights that are fitted, end to end and on the CPU."""
        return _flat([self.get_buffer(name).cpu() for name in _FITTED])

    def assign(self, flat: Tensor) -> None:
        """Replace the weights with those in ``flat``, through which a gradient can flow."""
        buffers = [self.get_buffer(name) for name in _FITTED]
        parts = flat.split([buffer.numel() for buffer in buffers])
        for name, buffer, part in zip(_FITTED, buffers, parts, strict=True):
            setattr(self, name, part.view_as(buffer).to(buffer.device).clone())

    @torch.enable_grad()
    def fit(self, examples: BlendExamples) -> None:
        """Fit the weights from where they stand, with a softmax loss of each target against its user's negatives."""
        from scipy.optimize import minimize  # not needed to serve
        from threadpoolctl import threadpool_limits

        device = self.terms.device
        start = self.flat().double().numpy()
        total_weight = examples.targets.sum()
        initial = self.unfitted().to(device)

        def loss_and_gradient(values: np.ndarray) -> tuple[float, np.ndarray]:
            flat = upload(values.astype(np.float32), device).requires_grad_()
            self.assign(flat)
            scores = self(examples)
            negative_logsumexp = scores.masked_fill(~examples.negatives, -1e9).logsumexp(1, keepdim=True)
            ranking_loss = (F.softplus(negative_logsumexp - scores) * examples.targets).sum()
            penalty = _L2 * (flat - initial).square().sum()
            loss = (ranking_loss + penalty) / total_weight

            (gradient,) = torch.autograd.grad(loss, flat)
            both = torch.cat([loss.detach()[None], gradient]).cpu().double().numpy()  # one copy from the device
            return both[0], both[1:]

        with threadpool_limits(1, "blas"):  # or SciPy's threads and torch's would spin against each other
            result = minimize(loss_and_gradient, start, jac=True, method="L-BFGS-B", options={"maxiter": _STEPS})
        self.assign(torch.tensor(result.x, dtype=torch.float32))


def _weighted_sum(weights: Tensor, terms: Tensor) -> Tensor:
    """The sums ``[n, k]`` of ``terms [n, terms, k]`` with each user's ``weights [n, terms]``."""
    return (weights[:, None] @ terms)[:, 0]


def _flat(tensors: list[Tensor]) -> Tensor:
    return torch.cat([tensor.flatten() for tensor in tensors])
