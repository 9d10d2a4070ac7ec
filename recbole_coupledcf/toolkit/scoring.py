"""Scores from any RecBole model, for blocks of users or for chosen pairs."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import torch
from recbole.model.abstract_recommender import AbstractRecommender
from torch import Tensor
from torch.overrides import TorchFunctionMode

from recbole_coupledcf.model.base import AttributeRecommender
from recbole_coupledcf.nn.ranking import pairs_per_step
from recbole_coupledcf.toolkit.dataset import SplitDataset
from recbole_coupledcf.toolkit.factored import factored_ranker
from recbole_coupledcf.toolkit.features import Joiner


class _LastSigmoid(TorchFunctionMode):
    """Remembers the last sigmoid that a model applied."""

    logits: Tensor | None = None
    output: Tensor | None = None

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        if func in (torch.sigmoid, Tensor.sigmoid):
            self.logits, self.output = args[0], result
        return result


def before_sigmoid(predict: Callable[[Any], Tensor], batch: Any) -> Tensor:
    """``predict(batch)``, flat, without its final sigmoid, which would round the best scores to a tie at 1."""
    with _LastSigmoid() as last:
        scores = predict(batch)
    if last.logits is not None and last.output is not None:
        same = scores.data_ptr() == last.output.data_ptr() and scores.numel() == last.output.numel()
        scores = last.logits if same and scores.is_contiguous() and last.output.is_contiguous() else scores
    return scores.reshape(-1)


class Scorer:
    """Valid until the model's weights change. Call it in evaluation mode, without gradients."""

    def __init__(self, model: AbstractRecommender, dataset: SplitDataset, device: torch.device, tuned: bool) -> None:
        self.model, self.device, self.tuned = model, device, tuned
        self.join = Joiner(dataset, device)
        self.items = torch.arange(dataset.item_num, device=device)
        self.ours = isinstance(model, AttributeRecommender)
        self.sorts = not self.ours and type(model).full_sort_predict is not AbstractRecommender.full_sort_predict

    @cached_property
    def _ranker(self) -> Callable[[Tensor], Tensor] | None:
        if not self.tuned:
            return None
        return self.model.ranker() if self.ours else factored_ranker(self.model, self.join, self.items)

    def block(self, users: Tensor) -> Tensor:
        """``[len(users), items]``."""
        if self._ranker:
            return self._ranker(users)
        if self.sorts:
            scores = before_sigmoid(self.model.full_sort_predict, self.join(users))
        else:
            scores = self._predict(users.repeat_interleave(len(self.items)), self.items.repeat(len(users)))
        return scores.to(self.device).view(len(users), -1)

    def pairs(self, users: Tensor, rows: Tensor, items: Tensor) -> Tensor:
        """The score of each ``(users[rows], items)``."""
        # A model that can score a whole row is often far slower pair by pair.
        return self.block(users)[rows, items] if self.sorts else self._predict(users[rows], items)

    def _predict(self, users: Tensor, items: Tensor) -> Tensor:
        step = pairs_per_step(self.device) * (2 if self.ours else 1)
        batches = map(self.join, users.split(step), items.split(step))
        if self.ours:
            return torch.cat([self.model.predict(batch) for batch in batches])
        return torch.cat([before_sigmoid(self.model.predict, batch) for batch in batches])
