"""What a search will do, checked before torch is imported."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from recbole_coupledcf.errors import UserError, suggestion, unknown
from recbole_coupledcf.experiment.tuning.space import Space, find_space, grid_size
from recbole_coupledcf.options.layers import Layer, check_names, parse_dict
from recbole_coupledcf.options.resolve import Files, resolve, task_settings
from recbole_coupledcf.options.schema import RUNTIME_OPTIONS, TASK_OPTIONS, Options

ALGORITHMS = {"tpe": "tpe", "random": "random", "grid": "grid", "bayes": "tpe", "exhaustive": "grid"}


@dataclass
class Search:
    files: Files
    given: Layer
    base: Options
    space: Space
    algorithm: str  # grid, random or tpe
    trials: int
    prune: bool

    def options(self, point: Mapping[str, Any]) -> Options:
        return resolve(self.base.spec, None, self.files, self.given, on_top=parse_dict(point))

    def settings(self, point: Mapping[str, Any]) -> Layer:
        """What ``best.yaml`` holds: the point, the fixed options that shaped the model's training, and the split."""
        task = {key: value for key, value in self.base.to_dict().items() if key in TASK_OPTIONS | RUNTIME_OPTIONS}
        values, defaults = self.options(point).to_dict(), resolve(self.base.spec, None, None, task).to_dict()
        searched = parse_dict(point)
        changed = {key: value for key, value in values.items() if key in searched or value != defaults[key]}
        return {"model": self.base.model, **changed, **task_settings(self.base)}


def plan(
    files: Files, given: Mapping[str, Any], params: Any, algorithm: str, trials: int | None, prune: bool
) -> Search:
    base = resolve(None, None, files, given)
    if algorithm not in ALGORITHMS:
        raise unknown("algo", algorithm, ALGORITHMS)
    if trials is not None and trials < 1:
        raise UserError(f"trials must be at least 1, not {trials}.")
    algorithm, (space, path) = ALGORITHMS[algorithm], find_space(base.spec, params)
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
    return Search(files, parse_dict(given), base, space, "grid" if trials == size else algorithm, trials, prune)
