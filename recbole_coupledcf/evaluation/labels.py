"""The protocol ctr: how well a model predicts the labels of held-out rows."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import torch
from scipy.special import expit

from recbole_coupledcf.data.events import Events
from recbole_coupledcf.data.task import TRAIN, Task
from recbole_coupledcf.errors import UserError
from recbole_coupledcf.options.schema import Options
from recbole_coupledcf.runtime.devices import upload
from recbole_coupledcf.runtime.memory import in_blocks, pairs_per_block
from recbole_coupledcf.scoring.contract import Items, Queries, Scorer
from recbole_coupledcf.scoring.lists import rankable

_CERTAIN = 1e-15  # RecBole keeps a probability this far from 0 and 1


@dataclass
class LabelTask:
    """The rows of one phase."""

    task: Task
    phase: int

    @cached_property
    def rows(self) -> Events:
        return self.task.events.take(self.task.phase == self.phase)

    @cached_property
    def users(self) -> np.ndarray:
        return np.unique(self.rows.users).astype(np.int64)

    def evaluate(self, scorer: Scorer, options: Options) -> "LabelEvaluation":
        owners = np.searchsorted(self.users, self.rows.users)
        histories = self.task.histories(self.phase)

        def score(block: slice) -> torch.Tensor:
            rows = slice(*np.searchsorted(owners, [block.start, block.stop]))
            users = self.users[block]
            users_there, owners_there, items = (
                upload(numbers.astype(np.int64), scorer.device)
                for numbers in (users, owners[rows] - block.start, self.rows.items[rows])
            )
            queries = Queries(users_there, histories.take(users) if scorer.reads_history else None)
            return rankable(scorer.pair_scores(queries, owners_there, Items(items))[None])[0].double().cpu()

        width = self.task.shape[1] if scorer.whole_rows else len(owners) // len(self.users)
        step = max(1, (options.eval_batch_size or pairs_per_block(scorer.device)) // width)
        scores = torch.cat(list(in_blocks(score, len(self.users), step))).numpy()
        are_chances = not scorer.gives_logits and scores.min() >= 0 and scores.max() <= 1
        rows = pd.DataFrame({"user": owners, "label": np.asarray(self.rows.label) > 0, "score": scores})
        return LabelEvaluation(self, rows.assign(chance=scores if are_chances else expit(scores)), options)


def _ordered_pairs(rows: pd.DataFrame, groups: pd.Series) -> pd.Series:
    """For each row, the share of its group's rows of the other label that it is ordered rightly against."""
    both = rows["score"].groupby(groups)
    alike = rows["score"].groupby([groups, rows["label"]])
    others = both.transform("size") - alike.transform("size")
    below = (both.rank() - alike.rank()) / others.where(others > 0)
    return below.where(rows["label"], 1 - below)


@dataclass
class LabelEvaluation:
    held_out: LabelTask
    rows: pd.DataFrame
    options: Options

    coverage = None

    def _terms(self, metric: str, rows: pd.DataFrame) -> list[pd.Series]:
        """Values for some rows, such that the metric is the mean of each series."""
        label = rows["label"]
        error = (rows["chance"] - rows["label"]).abs()
        if metric == "auc":
            right = _ordered_pairs(rows, 0 * rows["user"])
            return [right[label], right[~label]]
        if metric == "gauc":  # as in RecBole, a user counts by their positives, and not at all without a negative
            return [_ordered_pairs(rows, rows["user"])[label].dropna()]
        return [{"logloss": -np.log((1 - error).clip(_CERTAIN, 1 - _CERTAIN)), "mae": error, "rmse": error**2}[metric]]

    def _metrics(self, rows: pd.DataFrame) -> dict[str, float]:
        means = {name: self._terms(name, rows)[0].mean() for name in map(str.lower, self.options.metrics)}
        means = {name: float(mean ** (0.5 if name == "rmse" else 1)) for name, mean in means.items()}
        places = self.options.metric_decimal_place
        return {name: round(mean, places) for name, mean in means.items() if not np.isnan(mean)}

    @cached_property
    def metrics(self) -> dict[str, float]:
        """Without GAUC, if no user has rows of both labels."""
        if self.options.valid_metric.lower() not in (metrics := self._metrics(self.rows)):
            raise UserError("No user has held-out rows of both labels, so there is no GAUC. Change valid_metric.")
        return metrics

    def per_user(self) -> pd.DataFrame:
        """Each user's influence on a metric, scaled so that the mean over users is the metric.

        A paired t-test on these is DeLong's test with users as the units.
        """
        users = self.held_out.users
        columns = {}
        for name in [name for name in self.metrics if name != "rmse"]:
            terms = self._terms(name, self.rows)
            shares = pd.concat([(term - term.mean()) / len(term) for term in terms])
            influence = np.bincount(self.rows["user"][shares.index], shares.fillna(0), len(users))
            columns[name] = self.metrics[name] + len(users) * influence
        return pd.DataFrame({"user_id": self.held_out.task.events.user_ids[users], **columns})

    def k_curves(self) -> dict[str, list[float]]:
        return {}

    def breakdown(self) -> dict[str, list[dict[str, Any]]]:
        """By quartile of the user's number of training rows."""
        activity = self.held_out.task.user_counts(TRAIN)[self.held_out.rows.users]
        quartile = np.searchsorted(np.quantile(activity, [0.25, 0.5, 0.75]), activity)
        groups = [
            {"group": f"{activity[rows.index].min()}-{activity[rows.index].max()}", "count": rows["user"].nunique()}
            | self._metrics(rows)
            for _, rows in self.rows.groupby(quartile)
        ]
        return {"user_activity": groups}
