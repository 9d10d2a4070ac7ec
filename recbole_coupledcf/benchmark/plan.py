"""Which runs a benchmark consists of. Nothing here imports torch."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from recbole_coupledcf.errors import UserError
from recbole_coupledcf.options.catalogue import PAPER_MODELS, all_models, check_model, option_names
from recbole_coupledcf.options.parse import file_list, read_yaml
from recbole_coupledcf.options.resolve import (
    PLACE_OPTIONS,
    TASK_OPTIONS,
    Files,
    Options,
    check_names,
    merge,
    parse_dict,
    resolve,
)

# Options that leave a model "on default settings": they set the task, or how long it may train.
_NOT_SETTINGS = TASK_OPTIONS | PLACE_OPTIONS | {
    "seed", "epochs", "stopping_step", "eval_step", "valid_metric", "valid_users", "eval_batch_size", "export_split",
    "user_attributes", "item_attributes", "title_field", "metric_decimal_place", "tail_ratio", "refit",
}  # fmt: skip


@dataclass
class Job:
    options: Options
    settings: str  # "default" or "custom"

    @property
    def label(self) -> str:
        return f"{self.options['model']}-seed{self.options['seed']}"


def model_list(text: str) -> list[str]:
    groups = {"paper": ["NeuMF", "WideDeep", *PAPER_MODELS], "all": all_models()}
    names = [name.strip(" '\"") for name in text.strip("[]").split(",") if name.strip()]
    models = list(dict.fromkeys(model for name in names for model in groups.get(name, [name])))
    if not models:
        raise UserError("--models takes names with commas between them, or paper, or all.")
    for model in models:
        check_model(model)
    return models


def seed_list(text: str, first: int) -> list[int]:
    """A count of seeds from ``first`` on, or the seeds themselves with commas between them."""
    parts = [part.strip() for part in text.strip("[]").split(",") if part.strip()]
    if not parts or not all(part.isdecimal() for part in parts) or text.strip() == "0":
        raise UserError(f"--seeds takes a number of seeds, such as 3, or a list, such as 1,2,3; not {text!r}.")
    return list(range(first, first + int(text))) if text.strip().isdecimal() else list(dict.fromkeys(map(int, parts)))


def plan(models: Sequence[str], seeds: str, files: Files, given: Mapping[str, Any]) -> list[Job]:
    """Seed by seed, so that an interrupted benchmark has already covered every model.

    An option goes to the models that take it. A file that names a ``model``, as ``best.yaml`` does, is for that one.
    """
    given = parse_dict(given)
    check_names(given.keys() - {"models"}, models)
    owners = {path: read_yaml(path).get("model") for path in file_list(files)}
    for owner in filter(None, owners.values()):
        check_model(str(owner))
    jobs: list[Job] = []
    for model in models:
        own_files = [path for path, owner in owners.items() if owner in (None, model)]
        own = {key: value for key, value in given.items() if key in option_names(model) or key == "models"}
        options = resolve(model, None, own_files, own)
        task = {key: value for key, value in options.items() if key in _NOT_SETTINGS}
        settings = "default" if options == resolve(model, None, None, task) else "custom"
        if jobs and (odd := [key for key in sorted(TASK_OPTIONS) if options[key] != jobs[0].options[key]]):
            raise UserError(
                f"{odd[0]} differs between {models[0]} and {model}. A benchmark has one split and one test."
            )
        jobs.append(Job(options, settings))
    first = jobs[0].options["seed"]
    return [Job(merge([job.options, {"seed": seed}]), job.settings) for seed in seed_list(seeds, first) for job in jobs]
