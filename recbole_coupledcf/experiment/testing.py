"""Testing a trained model, with figures for groups of users and items, and a popularity baseline."""

from typing import Any

import pandas as pd
import torch

from recbole_coupledcf.data.popularity import popularity
from recbole_coupledcf.data.task import TEST, TRAIN
from recbole_coupledcf.evaluation.ranking import RankingTask
from recbole_coupledcf.scoring.contract import FixedScores, Scorer
from recbole_coupledcf.training.training import Training


def score_test_set(training: Training, full: bool) -> tuple[dict[str, Any], pd.DataFrame]:
    """The test's fields of ``result.json``, and the metrics of each user. ``full`` asks for full ranking."""
    task = training.data.task
    scorer = training.built.scorer()
    evaluation = training.test(full, scorer)

    breakdown = evaluation.breakdown()
    if task.kind.has_unseen_ids:
        breakdown["first_seen"] = [_cold_start_group(training, scorer, side) for side in ("users", "items")]
    fields = {
        "test": evaluation.metrics,
        "coverage": evaluation.coverage,
        "reads_history": scorer.reads_history,
        "k_curves": evaluation.k_curves(),
        "breakdown": breakdown,
    }
    return fields, evaluation.per_user()


def popularity_metrics(training: Training, full: bool) -> dict[str, float]:
    """The metrics of ``Pop`` on the same test."""
    task = training.data.task
    events = task.events.take(task.phase == TRAIN)
    scores = popularity(events.items, task.shape[1], events.label)
    scorer = FixedScores(torch.from_numpy(scores).float().to(training.built.device))
    return training.evaluate(training.task_for(TEST, full), scorer).metrics


def _cold_start_group(training: Training, scorer: Scorer, side: str) -> dict[str, Any]:
    """The breakdown's row for the ``users`` or the ``items`` that were not seen in training.

    New users rank the known items, and known users the new ones. A model that cannot do so gets no figures.
    """
    group = f"new {side}"
    ranking = RankingTask.of(training.data.task, TEST, training.options, new=side)
    from_attributes = f"new_{side}" in scorer.serves
    from_history = side == "users" and scorer.reads_history
    if len(ranking.users) and (from_attributes or from_history):
        return training.evaluate(ranking, scorer).group(group)
    return {"group": group, "count": len(ranking.users)}
