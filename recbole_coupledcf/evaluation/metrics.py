"""Metrics from ranked lists, through RecBole's evaluator."""

from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from inspect import signature
from typing import Any

import numpy as np
import pandas as pd
import torch
from recbole.evaluator import Evaluator
from recbole.evaluator.base_metric import TopkMetric
from recbole.evaluator.collector import DataStruct
from recbole.evaluator.metrics import NDCG, Hit

from recbole_coupledcf.adapters.config import ResolvedConfig
from recbole_coupledcf.data.task import TRAIN
from recbole_coupledcf.evaluation.ranking import Ranked, RankingTask
from recbole_coupledcf.scoring.contract import Scorer

CURVE_LENGTH = 10


def evaluate(scorer: Scorer, ranking: RankingTask, config: ResolvedConfig, progress: bool = False) -> "Evaluation":
    options = config.options
    k, total_rank = max(*options.topk, CURVE_LENGTH), "gauc" in map(str.lower, options.metrics)
    return Evaluation(config, ranking, ranking.rank(scorer, k, options.eval_batch_size, total_rank, progress))


def _per_user(metric: TopkMetric, hits: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """``[users, k]``: the metric at every cut-off."""
    return metric.metric_info(*(hits, counts)[: len(signature(metric.metric_info).parameters)])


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
        k, data = max(self.config.options.topk), DataStruct()
        data.set("rec.topk", torch.cat([self.ranked.hits[:, :k].long(), self.ranked.ranks[:, 2:].long()], 1))
        data.set("rec.items", self.ranked.items[:, :k])
        data.set("rec.meanrank", self.ranked.ranks)
        data.set("data.num_items", self.ranking.task.shape[1])
        data.set("data.count_items", Counter({item: n for item, n in enumerate(self._popularity.tolist()) if n}))
        return {name: float(value) for name, value in Evaluator(self.config).evaluate(data).items()}

    def per_user(self) -> pd.DataFrame:
        """A column for each metric that has a value per user."""
        columns: dict[str, np.ndarray] = {}
        for name, metric in Evaluator(self.config).metric_class.items():
            if isinstance(metric, TopkMetric):
                values = _per_user(metric, self.ranked.hits.numpy(), self._counts)
                columns |= {f"{name}@{k}": values[:, k - 1] for k in self.config.options.topk}
        return pd.DataFrame({"user_id": self.ranking.task.events.user_ids[self.ranking.users], **columns})

    def _means(self, hits: np.ndarray, counts: np.ndarray) -> dict[str, list[float]]:
        rows = counts > 0
        metrics = {"hit": Hit(self.config), "ndcg": NDCG(self.config)}
        return {name: _per_user(m, hits[rows], counts[rows]).mean(0).round(6).tolist() for name, m in metrics.items()}

    def k_curves(self) -> dict[str, list[float]]:
        return self._means(self.ranked.hits.numpy()[:, :CURVE_LENGTH], self._counts)

    def breakdown(self) -> dict[str, list[dict[str, Any]]]:
        """Hit and NDCG by quartile of the user's, and of the held-out item's, number of training interactions."""
        ranking, hits, items = self.ranking, self.ranked.hits.numpy(), self.ranked.items.numpy()
        if ranking.task.cold:
            return {}
        activity = ranking.task.user_counts(TRAIN)[ranking.users]
        held_out = ranking.held_out[ranking.users].astype(np.int64)
        groups: dict[str, list[dict[str, Any]]] = {"user_activity": [], "item_popularity": []}
        for low, high in _quartiles(activity):
            counts = self._counts * ((low <= activity) & (activity <= high))
            groups["user_activity"].append(self._group(low, high, hits, counts))
        for low, high in _quartiles(self._popularity[held_out.indices]):
            member = (low <= self._popularity) & (self._popularity <= high)
            groups["item_popularity"].append(self._group(low, high, hits & member[items], held_out @ member))
        return groups

    def _group(self, low: int, high: int, hits: np.ndarray, counts: np.ndarray) -> dict[str, Any]:
        means = self._means(hits, counts)
        at_k = {f"{name}@{k}": values[k - 1] for name, values in means.items() for k in self.config.options.topk}
        return {"group": f"{low}-{high}", "count": int((counts > 0).sum()), **at_k}


def _quartiles(values: np.ndarray) -> list[tuple[int, int]]:
    group = np.searchsorted(np.quantile(values, [0.25, 0.5, 0.75]), values)
    return [(values[group == number].min(), values[group == number].max()) for number in np.unique(group)]
