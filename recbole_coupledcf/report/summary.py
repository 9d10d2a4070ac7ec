"""From a record per run to a summary per model: means and spreads over seeds, the ranking, and the tests."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import pandas as pd

from recbole_coupledcf.errors import unknown
from recbole_coupledcf.report.records import RunRecord, Tuning
from recbole_coupledcf.report.significance import holm, paired_p_value

_SMALLER_IS_BETTER = {"averagepopularity", "giniindex", "mae", "rmse", "logloss"}
_LABELS = {
    "hit": "HR",
    "logloss": "LogLoss",
    "recall": "Recall",
    "precision": "Precision",
    "itemcoverage": "Coverage",
    "averagepopularity": "Popularity",
    "giniindex": "Gini",
    "shannonentropy": "Entropy",
    "tailpercentage": "Tail",
}


def smaller_is_better(metric: str) -> bool:
    return metric.partition("@")[0].lower() in _SMALLER_IS_BETTER


def metric_label(metric: str) -> str:
    """Return the name that papers use: ``HR@10`` for ``hit@10``."""
    name, at, k = metric.partition("@")
    return _LABELS.get(name.lower(), name.upper()) + at + k


def mean(values: Iterable[float | None]) -> float:
    """Return the mean of the values that are there, or NaN."""
    known = _known(values)
    return float(np.mean(known)) if known else math.nan


def _known(values: Iterable[float | None]) -> list[float]:
    return [value for value in values if value is not None and math.isfinite(value)]


@dataclass(eq=False)
class ModelSummary:
    """One model's runs. Every figure is taken over the seeds that finished, and is NaN if there is none."""

    name: str
    finished: list[RunRecord] = field(default_factory=list)
    failed: list[RunRecord] = field(default_factory=list)

    def test(self, metric: str) -> float:
        return mean(run.test.get(metric) for run in self.finished)

    def spread(self, metric: str) -> float:
        """Return the sample standard deviation of a test metric, which one seed does not have."""
        values = _known(run.test.get(metric) for run in self.finished)
        return float(np.std(values, ddof=1)) if len(values) > 1 else math.nan

    def valid(self, metric: str) -> float:
        return mean(run.valid.get(metric) for run in self.finished)

    def seconds(self, phase: str) -> float:
        return mean(run.seconds.get(phase) for run in self.finished)

    def k_curve(self, name: str) -> list[float]:
        curves = [run.k_curves[name] for run in self.finished if run.k_curves.get(name)]
        return [mean(at_k) for at_k in zip(*curves, strict=False)]

    def breakdown(self, kind: str, column: str) -> dict[str, float]:
        """Return each group's mean of ``column``, a metric or ``count``."""
        rows = [row for run in self.finished for row in run.breakdown.get(kind, [])]
        groups = dict.fromkeys(row["group"] for row in rows)
        return {group: mean(row.get(column) for row in rows if row["group"] == group) for group in groups}

    @cached_property
    def per_user(self) -> pd.DataFrame:
        frames = [run.per_user for run in self.finished if run.per_user is not None]
        return pd.concat(frames).astype(float).groupby(level=0).mean() if frames else pd.DataFrame()

    @property
    def splits(self) -> set[str]:
        return {run.split_hash for run in self.finished}

    @property
    def parameters(self) -> float:
        return mean(run.parameters for run in self.finished)

    @property
    def settings(self) -> str:
        return (self.finished + self.failed)[0].settings

    @property
    def tuning(self) -> Tuning:
        return (self.finished + self.failed)[0].tuning

    @property
    def best_was_last(self) -> bool:
        return any(run.best_was_last for run in self.finished)

    @property
    def causes(self) -> dict[str, list[int]]:
        """The seeds that failed, by cause."""
        return {run.status: [other.seed for other in self.failed if other.status == run.status] for run in self.failed}


@dataclass(eq=False)
class Summary:
    """A benchmark's models, the best on the main test metric first and those that never finished last."""

    models: list[ModelSummary]
    metric: str
    metrics: list[str]
    reference: ModelSummary | None
    requested_reference: str | None
    records: list[RunRecord]

    @property
    def finished(self) -> list[ModelSummary]:
        return [model for model in self.models if model.finished]

    @cached_property
    def tests(self) -> dict[str, pd.DataFrame]:
        """For each metric with per-user values, ``p`` and ``p_holm`` by model. Each metric is a family of tests."""
        reference = self.reference
        if reference is None:
            return {}
        others = [model for model in self.finished if model is not reference and model.splits == reference.splits]
        tests = {}
        for metric in (name for name in self.metrics if name in reference.per_user):
            p_values = {
                model.name: paired_p_value(model.per_user[metric], reference.per_user[metric])
                for model in others
                if metric in model.per_user
            }
            if not (p := pd.Series(p_values, dtype=float).dropna()).empty:
                tests[metric] = pd.DataFrame({"p": p, "p_holm": holm(p)})
        return tests

    def p_value(self, model: ModelSummary, metric: str, kind: str = "p_holm") -> float:
        return float(self.tests[metric][kind].get(model.name, math.nan)) if metric in self.tests else math.nan


@dataclass
class Section:
    """One data set's part of a report. ``facts`` describe it, and ``published`` has a paper's figures by model."""

    dataset: str
    title: str
    facts: dict[str, str]
    summary: Summary
    published: dict[str, dict[str, float]]


def summarise(records: list[RunRecord], metric: str, reference: str | None) -> Summary:
    """Group ``records`` by model. Without a ``reference`` that finished, the best on validation stands in."""
    by_name: dict[str, ModelSummary] = {}
    for run in records:
        model = by_name.setdefault(run.model, ModelSummary(run.model))
        (model.finished if run.ok else model.failed).append(run)
    metrics = list(dict.fromkeys(name for run in records if run.ok for name in run.test))
    metric = next((name for name in metrics if name.lower() == metric.lower()), metric)
    if metrics and metric not in metrics:
        raise unknown("metric", metric, metrics)

    def badness(value: float) -> float:
        return math.inf if math.isnan(value) else value if smaller_is_better(metric) else -value

    # Choosing by test score would favour the reference in every comparison.
    finished = [model for model in by_name.values() if model.finished]
    best = min(finished, key=lambda model: badness(model.valid(metric)), default=None)
    chosen = next((model for model in finished if model.name == reference), best)
    ranked = sorted(by_name.values(), key=lambda model: (not model.finished, badness(model.test(metric))))
    return Summary(ranked, metric, metrics, chosen, reference, records)
