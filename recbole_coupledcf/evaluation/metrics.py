"""Metrics from ranked lists, through RecBole's evaluator."""

from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from inspect import signature
from typing import Any

import numpy as np
import pandas as pd
from recbole.evaluator import Evaluator
from recbole.evaluator.base_metric import TopkMetric
from recbole.evaluator.collector import DataStruct
from recbole.evaluator.metrics import NDCG, Hit, Recall

from recbole_coupledcf.adapters.config import ResolvedConfig
from recbole_coupledcf.data.task import TRAIN, VALID
from recbole_coupledcf.evaluation.ranking import Ranked, RankingTask
from recbole_coupledcf.runtime.memory import pairs_per_block
from recbole_coupledcf.scoring.contract import Scorer

_SHORTEST_LIST = 10


def evaluate(scorer: Scorer, ranking: RankingTask, config: ResolvedConfig, progress: bool = False) -> "Evaluation":
    options = config.options
    k = max(*options.topk, _SHORTEST_LIST)
    total_rank = "gauc" in map(str.lower, options.metrics)
    pairs = options.eval_batch_size or pairs_per_block(scorer.device)
    return Evaluation(config, ranking, ranking.rank(scorer, k, pairs, total_rank, progress))


def _per_user(metric: TopkMetric, hits: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """``[users, k]``: the metric at every cut-off.

    RecBole loops over the users in Python. Most have the same hits as many others, so it is given each case once.
    """
    cases = np.column_stack([np.packbits(hits, axis=1), counts.astype(np.int64)[:, None].view(np.uint8)])
    cases = np.ascontiguousarray(cases).view(f"V{cases.shape[1]}")[:, 0]
    _, first, case = np.unique(cases, return_index=True, return_inverse=True)
    arguments = (hits[first], counts[first])
    return metric.metric_info(*arguments[: len(signature(metric.metric_info).parameters)])[case]


@dataclass
class Evaluation:
    """One pass over a ranking task."""

    config: ResolvedConfig
    ranking: RankingTask
    ranked: Ranked

    @cached_property
    def _counts(self) -> np.ndarray:
        return self.ranked.ranks[:, 2].long().numpy()

    @cached_property
    def _popularity(self) -> np.ndarray:
        return self.ranking.task.item_counts(TRAIN)

    @cached_property
    def metrics(self) -> dict[str, float]:
        k = max(self.config.options.topk)
        found: dict[str, float] = {}
        for name, metric in Evaluator(self.config).metric_class.items():
            if isinstance(metric, TopkMetric):
                found |= metric.topk_result(name, _per_user(metric, self.ranked.hits[:, :k].numpy(), self._counts))
            else:
                found |= metric.calculate_metric(self._lists(k))
        return {name: float(value) for name, value in found.items()}

    def _lists(self, k: int) -> DataStruct:
        """What RecBole's other metrics read."""
        data = DataStruct()
        data.set("rec.items", self.ranked.items[:, :k])
        data.set("rec.meanrank", self.ranked.ranks)
        data.set("data.num_items", self.ranking.task.shape[1])
        data.set("data.count_items", Counter({item: n for item, n in enumerate(self._popularity.tolist()) if n}))
        return data

    def per_user(self) -> pd.DataFrame:
        """A column for each metric that has a value per user."""
        columns: dict[str, np.ndarray] = {}
        for name, metric in Evaluator(self.config).metric_class.items():
            if isinstance(metric, TopkMetric):
                values = _per_user(metric, self.ranked.hits.numpy(), self._counts)
                columns |= {f"{name}@{k}": values[:, k - 1] for k in self.config.options.topk}
        return pd.DataFrame({"user_id": self.ranking.task.events.user_ids[self.ranking.users], **columns})

    @property
    def coverage(self) -> float:
        """The share of the items on offer that are among anyone's first ten."""
        return round(int(np.count_nonzero(self.ranked.items[:, :10].unique())) / int(self.ranking.pool.sum()), 6)

    def _means(self, hits: np.ndarray, counts: np.ndarray) -> dict[str, list[float]]:
        rows = counts > 0
        metrics = {"hit": Hit(self.config), "ndcg": NDCG(self.config), "recall": Recall(self.config)}
        return {name: _per_user(m, hits[rows], counts[rows]).mean(0).round(6).tolist() for name, m in metrics.items()}

    def k_curves(self) -> dict[str, list[float]]:
        curves = self._means(self.ranked.hits.numpy(), self._counts)
        return {name: curves[name] for name in ("hit", "ndcg")}

    def breakdown(self) -> dict[str, list[dict[str, Any]]]:
        """By quartile of the user's and of the held-out item's number of training events, and repeats apart."""
        ranking = self.ranking
        task = self.ranking.task
        if task.kind.is_cold_start:
            return {}
        activity = task.user_counts(TRAIN)[ranking.users]
        held_out = ranking.held_out[ranking.users]
        owners = np.arange(len(activity)).repeat(np.diff(held_out.indptr))
        popularity = self._popularity[held_out.indices]
        groups = {
            kind: [self.group(f"{low}-{high}", (low <= each) & (each <= high)) for low, high in _quartiles(values)]
            for kind, values, each in (
                ("user_activity", activity, activity[owners]),
                ("item_popularity", popularity, popularity),
            )
        }
        if task.kind.keeps_repeats:
            again = np.asarray(task.matrix(TRAIN, VALID)[ranking.users[owners], held_out.indices]).ravel()
            groups["repeats"] = [self.group("repeat purchases", again), self.group("new purchases", ~again)]
        return groups

    def group(self, name: str, chosen: np.ndarray | None = None) -> dict[str, Any]:
        """The metrics of the same lists if only the ``chosen`` held-out pairs counted, over the users who have any."""
        pairs = self.ranking.held_out[self.ranking.users]
        pairs.data[:] = True if chosen is None else chosen
        pairs.eliminate_zeros()
        if not pairs.nnz:
            return {"group": name, "count": 0}
        items = self.ranked.items.numpy().copy()
        hits = pairs[np.indices(items.shape)[0], items].toarray()
        means = self._means(hits, counts := np.diff(pairs.indptr))
        at_k = {f"{metric}@{k}": values[k - 1] for metric, values in means.items() for k in self.config.options.topk}
        return {"group": name, "count": int((counts > 0).sum()), **at_k}


def _quartiles(values: np.ndarray) -> list[tuple[int, int]]:
    group = np.searchsorted(np.quantile(values, [0.25, 0.5, 0.75]), values)
    return [(values[group == number].min(), values[group == number].max()) for number in np.unique(group)]
