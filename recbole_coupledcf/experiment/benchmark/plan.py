"""Which rows a benchmark's table has. Nothing here imports torch."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any

from recbole_coupledcf.errors import UserError, unknown
from recbole_coupledcf.experiment.tuning.plan import SearchSummary
from recbole_coupledcf.options.command_line import file_list
from recbole_coupledcf.options.declarations import RUNTIME_OPTIONS, TASK_OPTIONS, ExperimentOptions, InputOptions
from recbole_coupledcf.options.layers import (
    check_names,
    merge,
    names_model,
    parse_dict,
    read_layer,
    variant,
    variant_names,
)
from recbole_coupledcf.options.own_models import Model, find_model
from recbole_coupledcf.options.protocols import merge_users
from recbole_coupledcf.options.registry import ModelSpec, built_in_model, registry
from recbole_coupledcf.options.resolve import Files, resolve
from recbole_coupledcf.options.schema import Options
from recbole_coupledcf.options.task_kind import TaskKind

if TYPE_CHECKING:
    from recbole_coupledcf.data.prepared import PreparedData
    from recbole_coupledcf.data.task import Task

# Options that leave a model "on default settings": they set the task, or how long it may train.
_NOT_SETTINGS = TASK_OPTIONS | RUNTIME_OPTIONS | InputOptions.names() | ExperimentOptions.names()
TIME_LIMIT = 14400
_GROUPS = ("all", "paper", "strong")


@dataclass(frozen=True)
class Row:
    """A model, or a variant of one, on one data set."""

    name: str
    resolve: Callable[..., Options]
    options: Options
    settings: str  # default, custom or tuned
    search_summary: SearchSummary
    failure: str | None = None  # of its search


def _listed(values: Any) -> list[Any]:
    """From one value, several, or text with commas between them."""
    if isinstance(values, str):
        return [name.strip(" '\"") for name in values.strip("[]").split(",") if name.strip()]
    return list(values) if isinstance(values, Iterable) and not isinstance(values, ModelSpec) else [values]


def seed_list(seeds: str | int | Sequence[int], first: int) -> list[int]:
    """A count of seeds from ``first`` on, or the seeds themselves in a list or with commas between them."""
    text = str(seeds).strip() if isinstance(seeds, str | int) else f"[{','.join(map(str, seeds))}]"
    parts = [part.strip() for part in text.strip("[]").split(",") if part.strip()]
    if not parts or not all(part.isdecimal() and int(part) < 2**32 for part in parts) or text == "0":
        raise UserError(f"--seeds takes a number of seeds, such as 3, or a list, such as 1,2,3; not {text!r}.")
    return list(range(first, first + int(text))) if text.isdecimal() else list(dict.fromkeys(map(int, parts)))


def _row_names(specs: Sequence[ModelSpec]) -> list[str]:
    """Each class's name. A user's class that shares its name with another model is numbered, as in ``BPR-own1``."""
    shared = Counter(spec.name for spec in specs)
    own = Counter[str]()
    names = []
    for spec in specs:
        own[spec.name] += not spec.built_in
        names.append(spec.name if spec.built_in or shared[spec.name] == 1 else f"{spec.name}-own{own[spec.name]}")
    return names


def _kinds(task: "Task") -> set[str]:
    """As ``ModelSpec.strong`` names them. New users with a history have the rivals of ``time`` too."""
    return {task.kind_name, *["time"] * bool(task.known_items)}


def _members(group: str, kind: TaskKind, data: "PreparedData | None") -> list[ModelSpec]:
    """The group's models that can run on this kind of task. Until the data is read, Pop stands for ``strong``."""
    specs = [spec for spec in registry().values() if spec.can_do(kind)]
    specs = [spec for spec in specs if not data or data.task.timed or "order" not in spec.needs]
    if group != "strong":
        return [spec for spec in specs if group in ("all", *spec.groups)]
    if not data:
        return [built_in_model("Pop")]
    absent = {side for side, table in data.attributes.items() if not table.schema.attributes}
    return [spec for spec in specs if _kinds(data.task) & set(spec.strong) and not absent.intersection(spec.needs)]


class Benchmark:
    """What the user asks for, checked as far as it can be without the data.

    An option goes to the models that take it. A file that names a ``model``, as ``best.yaml`` does, is for that one,
    except for its split, which is the whole table's.
    """

    def __init__(
        self,
        models: Model | Iterable[Model] | None,
        files: Files,
        given: Mapping[str, Any],
        seeds: str | int | Sequence[int] = 3,
        tune: int = 0,
        jobs: int | None = None,
        time_limit: float = TIME_LIMIT,
        reference: str | None = None,
        scheduler: str | None = None,
    ) -> None:
        if "model" in given:
            raise UserError("A benchmark takes --models, not --model.")
        if not time_limit > 0 or (jobs is not None and jobs < 1) or tune < 0:
            raise UserError("time_limit must be above 0, jobs at least 1, and tune at least 0.")
        if scheduler and (jobs or 1) > 1:
            raise UserError("With a scheduler, the cluster decides how many runs go at a time. Leave out jobs.")
        self.scheduler = scheduler
        self.tune = tune
        self.jobs = jobs
        self.time_limit = time_limit
        self.reference = reference
        self.given = parse_dict(given)
        self.files = {path: read_layer(path) for path in file_list(files)}
        self.layers = [*self.files.values(), self.given]
        variants = variant_names(self.layers)
        self.models = [
            model if model in (*_GROUPS, *variants) else find_model(model)
            for model in _listed((variants or "paper") if models is None else models)
        ]
        if not self.models:
            raise UserError("--models takes names with commas between them, or strong, paper or all.")
        self.datasets = list(dict.fromkeys(map(str, _listed(merge(self.layers).get("dataset") or [""]))))
        self.given.pop("dataset", None)
        self.rows_before_data = [self.rows(name) for name in self.datasets]
        self.seeds = seed_list(seeds, self.options.seed)

    @property
    def options(self) -> Options:
        """One row's, for what all share."""
        return self.rows_before_data[0][0].options

    def _models(self, kind: TaskKind, data: "PreparedData | None") -> list[tuple[str, ModelSpec | str]]:
        """Each row's name, and its model or the name of its variant."""
        found: list[Any] = []
        for model in self.models:
            for each in _members(str(model), kind, data) if model in _GROUPS else [model]:
                if getattr(each, "source", [each]) not in [getattr(other, "source", [other]) for other in found]:
                    found.append(each)
        names = iter(_row_names([each for each in found if isinstance(each, ModelSpec)]))
        return [(each if isinstance(each, str) else next(names), each) for each in found]

    def rows(self, dataset: str, data: "PreparedData | None" = None) -> list[Row]:
        owners = {path: str(layer.get("model") or "") for path, layer in self.files.items()}
        split = merge(self.files[path] for path in owners if owners[path])
        split = {key: value for key, value in split.items() if key in TASK_OPTIONS}
        shared = [path for path, owner in owners.items() if not owner]
        task = {key: value for key, value in merge_users(self.layers).items() if key in TASK_OPTIONS}
        models = self._models(resolve("Pop", dataset, None, task).task_kind, data)
        specs = [model for _, model in models if isinstance(model, ModelSpec)]
        of_variants = {name: variant(name, self.layers, specs)[0] for name, model in models if isinstance(model, str)}
        specs += [spec for spec in of_variants.values() if spec not in specs]
        unused = (
            check_names({key: value for key, value in self.given.items() if key != "models"}, specs)
            if data or "strong" not in self.models
            else []
        )
        notes = (f"Options that none of the models uses: {', '.join(unused)}.",) * bool(unused)
        for owner in owners.values():
            if owner and ":" not in owner and not any(names_model(owner, spec) for spec in specs):
                built_in_model(owner)
        rows: list[Row] = []
        for name, model in models:
            spec = of_variants[name] if isinstance(model, str) else model
            files = [path for path, owner in owners.items() if path in shared or names_model(owner, spec, specs)]
            make = partial(resolve, model, dataset, files, self.given, specs, split)
            options = make()
            values = options.to_dict()
            default = resolve(spec, None, None, {key: value for key, value in values.items() if key in _NOT_SETTINGS})
            summaries = map(SearchSummary.read, reversed(files))
            search_summary = next((summary for summary in summaries if summary.trials), SearchSummary())
            settings = "tuned" if search_summary.trials else "default" if values == default.to_dict() else "custom"
            options = options.model_copy(update={"notes": options.notes + notes})
            rows.append(Row(name, make, options, settings, search_summary))
            if odd := [key for key in sorted(TASK_OPTIONS) if getattr(options, key) != getattr(rows[0].options, key)]:
                raise UserError(
                    f"{odd[0]} differs between {rows[0].name} and {name}. A benchmark has one split and one test."
                )
        names = [row.name for row in rows]
        if self.reference and self.reference not in names and "strong" not in self.models:
            raise unknown("reference model", self.reference, names)
        return [replace(row, options=data.with_data_defaults(row.options)) for row in rows] if data else rows
