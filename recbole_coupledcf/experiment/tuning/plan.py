"""What a search will do, checked before torch is imported."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from recbole_coupledcf.errors import UserError, suggestion, unknown
from recbole_coupledcf.experiment.tuning.space import Space, find_space, grid_size
from recbole_coupledcf.options.declarations import RUNTIME_OPTIONS, TASK_OPTIONS
from recbole_coupledcf.options.layers import SEARCH_SUMMARY, Layer, check_names, parse_dict
from recbole_coupledcf.options.parse import read_yaml
from recbole_coupledcf.options.resolve import Files, resolve, task_settings
from recbole_coupledcf.options.schema import Options
from recbole_coupledcf.options.values import Names, Natural, Nested, checked
from recbole_coupledcf.store import legacy_runs

ALGORITHMS = {"tpe": "tpe", "random": "random", "grid": "grid", "bayes": "tpe", "exhaustive": "grid"}


class SearchSummary(Nested, title=SEARCH_SUMMARY):
    """How some settings were found. A ``best.yaml`` holds it, and so carries it into a table."""

    trials: Natural = 0
    at_edge: Names = ()
    """The options whose best value lies at the edge of its range."""

    @classmethod
    def read(cls, path: Path) -> "SearchSummary":
        """The summary in a file of options. It has no trials if the file is not from a search."""
        stored = read_yaml(path).get(SEARCH_SUMMARY) or legacy_runs.search_summary(path)
        return checked(cls.model_validate, stored, SEARCH_SUMMARY)


@dataclass
class Search:
    resolve: Callable[..., Options]
    """Gives the options, with those in its keyword ``on_top`` over all others."""
    base: Options
    space: Space
    algorithm: str  # grid, random or tpe
    trials: int
    prune: bool
    first: Layer | None = None  # a point to try before any other

    def options(self, point: Mapping[str, Any]) -> Options:
        return self.resolve(on_top=parse_dict(point))

    def where(self, options: Options) -> "Search":
        """The same search with the folder, device and threads of the ``options``."""
        where = {key: getattr(options, key) for key in RUNTIME_OPTIONS}
        return replace(self, base=options, resolve=lambda on_top: self.resolve(on_top=on_top).replace(**where))

    def edges(self, point: Mapping[str, Any]) -> tuple[str, ...]:
        return tuple(name for name, dimension in self.space.items() if dimension.at_edge(point[name]))

    def settings(self, point: Mapping[str, Any]) -> Layer:
        """What ``best.yaml`` holds: the point, the fixed options that shaped the model's training, and the split."""
        task = {key: value for key, value in self.base.to_dict().items() if key in TASK_OPTIONS | RUNTIME_OPTIONS}
        values = self.options(point).to_dict()
        defaults = resolve(self.base.spec, None, None, task).to_dict()
        searched = parse_dict(point)
        changed = {key: value for key, value in values.items() if key in searched or value != defaults[key]}
        changed = {key: value for key, value in changed.items() if key not in task}
        return {"model": self.base.model, **changed, **task_settings(self.base)}


def plan(
    files: Files, given: Mapping[str, Any], params: Any, algorithm: str, trials: int | None, prune: bool
) -> Search:
    base = resolve(None, None, files, given)
    if algorithm not in ALGORITHMS:
        raise unknown("algo", algorithm, ALGORITHMS)
    if trials is not None and trials < 1:
        raise UserError(f"trials must be at least 1, not {trials}.")
    algorithm = ALGORITHMS[algorithm]
    (space, path) = find_space(base.spec, params)
    known = base.spec.option_names()
    if unused := [name for name in space if name.partition(".")[0] not in known]:
        # A file such as RecBole's hyper.test serves many models. Only a name that is nearly one of ours is a mistake.
        check_names({name: True for name in unused if suggestion(name, known, cutoff=0.8)}, [base.spec], f" in {path}")
        if not (space := {name: dimension for name, dimension in space.items() if name not in unused}):
            raise UserError(f"{base.spec.name} takes none of the options in {path}: {', '.join(unused)}.")
        note = f"Not searched, since {base.spec.name} does not use them: {', '.join(unused)}."
        base = base.replace(notes=(*base.notes, note))
    for name in (name.partition(".")[0] for name in space):
        if name in TASK_OPTIONS | RUNTIME_OPTIONS | {"model", "valid_metric", "valid_users"}:
            raise UserError(f"{name} cannot be searched: trials must be scored on the same validation task.")
    # An option on the command line is fixed, even if the file lists it.
    space = {name: dimension for name, dimension in space.items() if name not in given}
    if not space:
        raise UserError(f"Everything in {path} is fixed on the command line, so there is nothing to search.")
    size = grid_size(space)
    if algorithm == "grid":
        if not size:
            raise UserError("A grid needs choice or quniform for every option. Use --algo=random or --algo=tpe.")
        if trials is not None and trials < size:
            raise UserError(f"The grid has {size} points. Leave out --trials, or use --algo=random.")
    trials = size if algorithm == "grid" else min(trials or 20, size or trials or 20)
    options = partial(resolve, None, None, files, given)
    return Search(options, base, space, "grid" if trials == size else algorithm, trials, prune)


def for_table(options: Callable[..., Options], base: Options, trials: int) -> Search | None:
    """A benchmark's search, which begins with the defaults and leaves alone what the user has set."""
    values = base.to_dict()
    space = find_space(base.spec, None)[0] if base.spec.search_space else {}
    space = {name: dimension for name, dimension in space.items() if name.partition(".")[0] not in base.chosen}
    first = {name: values.get(name) for name in space}
    if known := None not in first.values():
        space = {name: dimension.including(first[name]) for name, dimension in space.items()}
    trials = min(trials, grid_size(space) or trials)
    return Search(options, base, space, "tpe", trials, True, first if known else None) if space else None
