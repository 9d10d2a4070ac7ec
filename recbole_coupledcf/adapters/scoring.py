"""The scorer of any RecBole general or context-aware model."""

import math
from collections.abc import Callable
from functools import cached_property
from pkgutil import resolve_name
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from recbole_coupledcf.adapters.dataset import TaskDataset
from recbole_coupledcf.adapters.features import Joiner
from recbole_coupledcf.nn.blocks import bytes_per_pair, in_blocks, pairs_per_step
from recbole_coupledcf.options.schema import Options
from recbole_coupledcf.scoring.contract import Items, Queries, Scorer, refuse_given


def depth(model: object, method: str) -> float:
    """How many steps up the model's classes the method is defined."""
    return next((steps for steps, kind in enumerate(type(model).__mro__) if method in vars(kind)), math.inf)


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


class RecBoleScorer(Scorer):
    """Through ``full_sort_predict``, unless the model has none or a subclass has changed ``predict`` since."""

    def __init__(self, model: Any, dataset: TaskDataset, options: Options, device: torch.device) -> None:
        super().__init__(device)
        self.model, self.join = model, Joiner(dataset, device)
        self.items = torch.arange(dataset.item_num, device=device)
        self.whole_rows = depth(model, "full_sort_predict") <= depth(model, "predict")
        self._fast_ranker = options.spec.fast_ranker if options.tuned else None
        self._step = 0

    @cached_property
    def _ranker(self) -> Callable[[Tensor], Tensor] | None:
        return resolve_name(self._fast_ranker)(self.model, self.join, self.items) if self._fast_ranker else None

    @torch.no_grad()
    def scores(self, queries: Queries, items: Items | None = None) -> Tensor:
        refuse_given(history=queries.history, attributes=queries.attributes)
        if items is not None:
            refuse_given(attributes=items.attributes)
            return self.scores(queries)[:, items.rows]
        users = queries.users
        if self._ranker:
            return self._ranker(users)
        if self.whole_rows:
            # A copy, since a model may return scores that it keeps.
            scores = before_sigmoid(self.model.full_sort_predict, self.join(users)).to(self.device, copy=True)
        else:
            scores = self._predict(users.repeat_interleave(len(self.items)), self.items.repeat(len(users)))
        return (scores if scores.is_floating_point() else scores.double()).view(len(users), -1)

    @torch.no_grad()
    def pair_scores(self, queries: Queries, owners: Tensor, items: Items) -> Tensor:
        if self.whole_rows:  # a model that can score a whole row is often far slower pair by pair
            return super().pair_scores(queries, owners, items)
        refuse_given(history=queries.history, attributes=queries.attributes)
        refuse_given(attributes=items.attributes)
        return self._predict(queries.users[owners], items.rows)

    def _predict(self, users: Tensor, items: Tensor) -> Tensor:
        def score(rows: slice) -> Tensor:
            return before_sigmoid(self.model.predict, self.join(users[rows], items[rows]))

        self._step = self._step or pairs_per_step(self.device, bytes_per_pair(score))
        return torch.cat(list(in_blocks(score, len(users), self._step))).to(self.device)
