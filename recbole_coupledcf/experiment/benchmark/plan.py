"""Which runs a benchmark consists of. Nothing here imports torch."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from recbole_coupledcf.errors import UserError, unknown
from recbole_coupledcf.options.layers import check_names, merge, names_model, parse_dict, read_layer
from recbole_coupledcf.options.own_models import Model, find_model
from recbole_coupledcf.options.parse import file_list
from recbole_coupledcf.options.registry import ModelSpec, built_in_model, registry
from recbole_coupledcf.options.resolve import Files, resolve
from recbole_coupledcf.options.schema import RUNTIME_OPTIONS, TASK_OPTIONS, Options

# Options that leave a model "on default settings": they set the task, or how long it may train.
_NOT_SETTINGS = TASK_OPTIONS | RUNTIME_OPTIONS | {
    "seed", "epochs", "stopping_step", "eval_step", "valid_metric", "valid_users", "eval_batch_size", "export_split",
    "user_attributes", "item_attributes", "title_field", "metric_decimal_place", "tail_ratio", "refit",
}  # fmt: skip
TIME_LIMIT = 14400


@dataclass(frozen=True)
class Job:
    name: str  # of its row
    options: Options
    settings: str  # "default" or "custom"

    @property
    def label(self) -> str:
        return f"{self.name}-seed{self.options.seed}"


@dataclass(frozen=True)
class Benchmark:
    jobs: list[Job]
    slots: int = 1
    time_limit: float = TIME_LIMIT
    reference: str | None = None

    def __post_init__(self) -> None:
        if self.reference and self.reference not in (names := {job.name for job in self.jobs}):
            raise unknown("reference model", self.reference, names)
        if not self.time_limit > 0 or self.slots < 1:
            raise UserError("time_limit must be above 0, and jobs at least 1.")


def model_list(models: Model | Iterable[Model]) -> list[ModelSpec]:
    """From models and groups of them, in a list or in text with commas between them."""
    if isinstance(models, str):
        models = [name.strip(" '\"") for name in models.strip("[]").split(",") if name.strip()]
    specs: list[ModelSpec] = []
    for model in [models] if isinstance(models, type | ModelSpec) else models:
        group = [spec for spec in registry().values() if model in ("all", *spec.groups)]
        specs += [spec for spec in group or [find_model(model)] if spec.source not in [s.source for s in specs]]
    if not specs:
        raise UserError("--models takes names with commas between them, or paper, or all.")
    return specs


def seed_list(seeds: str | int | Sequence[int], first: int) -> list[int]:
    """A count of seeds from ``first`` on, or the seeds themselves in a list or with commas between them."""
    text = str(seeds).strip() if isinstance(seeds, str | int) else f"[{','.join(map(str, seeds))}]"
    parts = [part.strip() for part in text.strip("[]").split(",") if part.strip()]
    if not parts or not all(part.isdecimal() and int(part) < 2**32 for part in parts) or text == "0":
        raise UserError(f"--seeds takes a number of seeds, such as 3, or a list, such as 1,2,3; not {text!r}.")
    return list(range(first, first + int(text))) if text.isdecimal() else list(dict.fromkeys(map(int, parts)))


def _row_names(specs: Sequence[ModelSpec]) -> list[str]:
    """Each class's name. A user's class that shares its name with another model is numbered, as in ``BPR-own1``."""
    shared, own = Counter(spec.name for spec in specs), Counter[str]()
    names = []
    for spec in specs:
        own[spec.name] += not spec.built_in
        names.append(spec.name if spec.built_in or shared[spec.name] == 1 else f"{spec.name}-own{own[spec.name]}")
    return names


def plan(
    specs: Sequence[ModelSpec], seeds: str | int | Sequence[int], files: Files, given: Mapping[str, Any]
) -> list[Job]:
    """Seed by seed, so that an interrupted benchmark has already covered every model.

    An option goes to the models that take it. A file that names a ``model``, as ``best.yaml`` does, is for that one,
    except for its split, which is the whole table's.
    """
    if "model" in given:
        raise UserError("A benchmark takes --models, not --model.")
    given = parse_dict(given)
    unused = check_names({key: value for key, value in given.items() if key != "models"}, specs)
    notes = (f"Options that none of the models uses: {', '.join(unused)}.",) * bool(unused)
    layers = {path: read_layer(path) for path in file_list(files)}
    owners = {path: str(layer.get("model") or "") for path, layer in layers.items()}
    split = {
        key: value
        for key, value in merge(layers[path] for path in layers if owners[path]).items()
        if key in TASK_OPTIONS
    }
    for owner in owners.values():
        if owner and ":" not in owner and not any(names_model(owner, spec) for spec in specs):
            built_in_model(owner)
    jobs: list[Job] = []
    for name, spec in zip(_row_names(specs), specs, strict=True):
        own_files = [path for path, owner in owners.items() if not owner or names_model(owner, spec, specs)]
        options = resolve(spec, None, own_files, given, specs, beneath=split)
        options = options.replace(notes=options.notes + notes)
        values, first = options.to_dict(), (jobs[0].options if jobs else options).to_dict()
        if odd := [key for key in sorted(TASK_OPTIONS) if values[key] != first[key]]:
            raise UserError(
                f"{odd[0]} differs between {jobs[0].name} and {name}. A benchmark has one split and one test."
            )
        default = resolve(spec, None, None, {key: value for key, value in values.items() if key in _NOT_SETTINGS})
        jobs.append(Job(name, options, "default" if values == default.to_dict() else "custom"))
    numbers = seed_list(seeds, jobs[0].options.seed)
    return [replace(job, options=job.options.replace(seed=seed)) for seed in numbers for job in jobs]
