"""Run the tasks of docs/results.md, and print CoupledCFPlus against each rival. Repeat the command to continue it.

python benchmarks/results.py [--output=saved/results] [--tasks=ml-1m,retail] [--models=EASE] [any option of a run]

benchmarks/settings/results.yaml lists the tasks, the rivals and their budgets. --models=none only prints.
"""

import argparse
import json
from pathlib import Path
from typing import Any

import pandas as pd
from harness import ROOT, parse, show

from recbole_coupledcf import benchmark
from recbole_coupledcf.options.parse import read_yaml
from recbole_coupledcf.report.significance import paired_p_value

SETTINGS = read_yaml(ROOT / "benchmarks/settings/results.yaml")
OURS = "CoupledCFPlus"


def budgets(task: dict[str, Any]) -> dict[str, dict[str, Any]]:
    trained = {name: {"seeds": seeds} for name, seeds in ({OURS: 3} | task.get("trained", {})).items()}
    return trained | {name: {"seeds": 1, "tune": SETTINGS["trials"]} for name in task.get("tuned", ())}


def per_user(folder: Path) -> pd.Series:
    """Each user's NDCG@10, averaged over the runs that the folder's table is made of."""
    listed = {(row["seed"], row["ndcg@10"]) for row in pd.read_csv(folder / "results.csv").to_dict("records")}
    results = {path: json.loads(path.read_bytes()) for path in folder.glob("runs/*/result.json")}
    paths = [path for path, result in results.items() if (result["seed"], result["test"]["ndcg@10"]) in listed]
    return (
        pd.concat(pd.read_csv(path.with_name("per_user.csv"), index_col=0)["ndcg@10"] for path in paths)
        .groupby(level=0)
        .mean()
    )


def report(folders: list[Path]) -> list[dict[str, Any]]:
    """A row for each finished model. The first is the one that the others are compared with."""
    rows = [pd.read_csv(folder / "summary.csv").iloc[0] for folder in folders]
    return [
        {
            "task": folder.parent.name,
            "model": row["model"],
            "seeds": row["seeds"],
            **{name: f"{row[name]:.4f}" for name in ("valid_ndcg@10", "hit@10", "ndcg@10", "ndcg@10_std")},
            "first / this": f"{rows[0]['ndcg@10'] / row['ndcg@10']:.3f}",
            "p": paired_p_value(per_user(folder), per_user(folders[0])),
            "training s": round(row["train_seconds"]),
            "whole run s": round(row["total_seconds"]),
        }
        for folder, row in zip(folders, rows, strict=True)
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--output", type=Path, default=Path("saved/results"))
    parser.add_argument("--tasks", default=",".join(SETTINGS["tasks"]))
    parser.add_argument("--models", default="")
    parser.add_argument("--jobs", type=int, default=1)
    args, given = parse(parser)
    rows = []
    for name in args.tasks.split(","):
        task = SETTINGS["tasks"][name]
        options = given | {key: value for key, value in task.items() if key not in ("tuned", "trained")}
        folders = {model: args.output / name / model for model in budgets(task)}
        for model, budget in budgets(task).items():
            if not args.models or model in args.models.split(","):
                own = options | SETTINGS["models"].get(model, {})
                benchmark([model], own.pop("dataset"), None, own, jobs=args.jobs, output=str(folders[model]), **budget)
        rows += report([folder for folder in folders.values() if (folder / "summary.csv").is_file()])
    show(rows)


if __name__ == "__main__":
    main()
