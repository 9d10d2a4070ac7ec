"""From a run's folder to the record that reports are made from."""

import json
from pathlib import Path

import pandas as pd

from recbole_coupledcf.experiment.benchmark.plan import Row
from recbole_coupledcf.experiment.folder import CURVE, PER_USER, PER_USER_FULL, RESULT
from recbole_coupledcf.experiment.tuning.space import find_space
from recbole_coupledcf.report.records import RunRecord, Tuning


def read_record(row: Row, seed: int, folder: Path, status: str, split_hash: str, full: bool) -> RunRecord:
    """With ``full``, the test figures are those of the run's second scoring, under full ranking."""
    identity = (row.name, seed)
    searched = find_space(row.options.spec, None)[0] if row.options.spec.search_space else {}
    values = row.options.to_dict()
    tuning = Tuning(
        row.search_summary.trials, row.search_summary.at_edge, {name: values.get(name) for name in searched}
    )
    if status != "ok":
        return RunRecord(*identity, status, split_hash, row.settings, tuning)
    result = json.loads((folder / RESULT).read_bytes())
    scoring = result["full"] if full else result
    curve = pd.read_csv(folder / CURVE)
    per_user = pd.read_csv(
        folder / (PER_USER_FULL if full else PER_USER), dtype={"user_id": str}, keep_default_na=False
    )
    return RunRecord(
        *identity,
        status,
        result["split_hash"],
        row.settings,
        tuning,
        test=scoring["test"],
        valid=result["valid"],
        seconds=result["seconds"] | ({"evaluate": scoring["seconds"]} if full else {}),
        parameters=result["parameters"],
        best_epoch=result["best_epoch"],
        best_was_last=result["parameters"] is not None and result["best_epoch"] == result["epochs"],
        coverage=scoring["coverage"],
        k_curves=scoring["k_curves"],
        learning=curve.astype(object).where(curve.notna(), None).to_dict("records"),
        per_user=per_user.set_index("user_id"),
        breakdown=scoring["breakdown"],
    )
