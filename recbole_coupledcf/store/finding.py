"""Finding the model that a path stands for."""

import json
from pathlib import Path

from recbole_coupledcf.errors import UserError, unknown
from recbole_coupledcf.options.own_models import Model, find_model
from recbole_coupledcf.options.parse import read_yaml
from recbole_coupledcf.store import tensor_file
from recbole_coupledcf.store.saved_model import MODEL_FILE


def find_model_file(path: Path, model: Model | None = None, dataset: str | None = None) -> Path:
    """A file itself, a run's model, or that of the finished run of a benchmark or search that validated best."""
    if path.is_file() or (path / MODEL_FILE).is_file():
        return path if path.is_file() else path / MODEL_FILE
    found = sorted(file for runs in ("runs/*", "best-*") for file in path.glob(f"{runs}/result.json"))
    if not (found := [file for file in found if file.with_name(MODEL_FILE).is_file()]):
        raise UserError(
            f"There is no saved model at {path}. Give the folder of a run that has trained for an epoch, or of a "
            "benchmark or a search that has finished a run."
        )
    from recbole_coupledcf.report.summary import smaller_is_better

    with tensor_file.consistent(path):
        results = {file: json.loads(file.read_bytes()) for file in found}
        names = {result["dataset"]["name"] for result in results.values()}
        if dataset is None and len(names) > 1:
            raise UserError(f"{path} has runs on {' and '.join(sorted(names))}. Choose with --dataset=NAME.")
        if dataset is not None and dataset not in names:
            raise unknown("data set", dataset, names)
        results = {file: each for file, each in results.items() if dataset in (None, each["dataset"]["name"])}
        if model is not None:
            name = find_model(model).name
            names = {result["model"] for result in results.values()}
            if not (results := {file: each for file, each in results.items() if each["model"] == name}):
                raise unknown("model", name, names)
        metric = read_yaml(next(iter(results)).with_name("config.yaml"))["valid_metric"].lower()
        sign = 1 if smaller_is_better(metric) else -1
        scores = {file: sign * each["valid"][metric] for file, each in results.items() if metric in each["valid"]}
        if not scores:
            raise UserError(f"The runs in {path} have no validation score to choose by. Give the folder of one.")
        return min(scores, key=scores.__getitem__).with_name(MODEL_FILE)
