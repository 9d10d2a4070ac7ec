"""A benchmark's numbers at full precision, for results.csv and summary.csv."""

import json
import math

import pandas as pd

from recbole_coupledcf.report.records import RunRecord
from recbole_coupledcf.report.summary import Summary

Published = dict[str, dict[str, float]]
"""A paper's figures, by model and metric."""


def results_sheet(records: list[RunRecord]) -> pd.DataFrame:
    """Return a row per model and seed."""

    def columns(*names: str) -> pd.DataFrame:
        return pd.DataFrame({name: [getattr(run, name) for run in records] for name in names}, dtype=object)

    parts = [
        columns("model", "seed", "status", "split_hash", "settings"),
        pd.DataFrame([run.test for run in records]),
        pd.DataFrame([run.valid for run in records]).add_prefix("valid_"),
        pd.DataFrame([run.seconds for run in records]).add_suffix("_seconds"),
        columns("parameters", "best_epoch", "best_was_last", "coverage"),
    ]
    return pd.concat(parts, axis=1)


def summary_sheet(summary: Summary, published: Published) -> pd.DataFrame:
    """Return a row per model: means over the seeds that finished, spreads, and tests against the reference."""
    phases = dict.fromkeys(phase for model in summary.models for run in model.finished for phase in run.seconds)
    rows = []
    for model in summary.models:
        row: dict[str, object] = {
            "model": model.name,
            "status": "; ".join(model.causes) or "ok",
            "settings": model.settings,
            "trials": model.tuning.trials,
            "at_edge": " ".join(model.tuning.edges),
            "best_was_last": model.best_was_last,
            "options": json.dumps(model.tuning.values),
            "seeds": len(model.finished),
            "failed_seeds": len(model.failed),
            "reference": summary.reference.name if summary.reference else None,
        }
        for metric in summary.metrics:
            row |= {metric: model.test(metric), f"{metric}_std": model.spread(metric)}
            if metric in summary.tests:
                row |= {f"{metric}_{kind}": summary.p_value(model, metric, kind) for kind in ("p", "p_holm")}
        row |= {f"valid_{metric}": model.valid(metric) for metric in summary.metrics}
        for metric in published_metrics(published):
            row[f"published_{metric}"] = published.get(model.name, {}).get(metric, math.nan)
        row |= {f"{phase}_seconds": model.seconds(phase) for phase in phases}
        row["parameters"] = pd.NA if math.isnan(model.parameters) else round(model.parameters)
        rows.append(row)
    return pd.DataFrame(rows) if rows else pd.DataFrame(columns=["model", "status"])


def published_metrics(published: Published) -> list[str]:
    return list(dict.fromkeys(metric for figures in published.values() for metric in figures))
