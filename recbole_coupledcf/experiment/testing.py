"""The test of a trained model, with what a reader needs beside it."""

from typing import Any

import pandas as pd
import torch

from recbole_coupledcf.data.popularity import popularity
from recbole_coupledcf.data.task import TEST, TRAIN
from recbole_coupledcf.evaluation.ranking import RankingTask
from recbole_coupledcf.scoring.contract import FixedScores, Scorer
from recbole_coupledcf.training.training import Training


def score_test_set(training: Training, full: bool) -> tuple[dict[str, Any], pd.DataFrame]:
    """The fields of ``result.json``, and the metrics of each user."""
    task = training.data.task
    scorer = training.built.scorer()
    evaluation = training.test(full, scorer)
    breakdown = evaluation.breakdown()
    if task.kind.has_unseen_ids:
        breakdown["first_seen"] = [_unseen_ids(training, scorer, new) for new in ("users", "items")]
    fields = {"test": evaluation.metrics, "coverage": evaluation.coverage, "reads_history": scorer.reads_history}
    return fields | {"k_curves": evaluation.k_curves(), "breakdown": breakdown}, evaluation.per_user()


def popularity_metrics(training: Training, full: bool) -> dict[str, float]:
    """What ``Pop`` scores on the same test."""
    task = training.data.task
    events = task.events.take(task.phase == TRAIN)
    scores = popularity(events.items, task.shape[1], events.label)
    scorer = FixedScores(torch.from_numpy(scores).float().to(training.built.device))
    return training.evaluate(training.held_out(TEST, full), scorer).metrics


def _unseen_ids(training: Training, scorer: Scorer, new: str) -> dict[str, Any]:
    """New users rank the known items, and known users the new ones. A model that cannot do so gets no figures."""
    ranking = RankingTask.of(training.data.task, TEST, training.options, new=new)
    if len(ranking.users) and (f"new_{new}" in scorer.serves or (new == "users" and scorer.reads_history)):
        return training.evaluate(ranking, scorer).group(f"new {new}")
    return {"group": f"new {new}", "count": len(ranking.users)}
