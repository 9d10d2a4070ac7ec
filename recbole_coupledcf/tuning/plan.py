"""What a search will do, checked before torch is imported."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from recbole_coupledcf.errors import UserError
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
from recbole_coupledcf.tuning.space import Space, find_space, grid_size, read_space


@dataclass
class Search:
    files: Files
    given: Options
    base: Options
    space: Space
    algorithm: str  # grid, random or tpe
    trials: int
    prune: bool

    def options(self, point: Mapping[str, Any]) -> Options:
        # Written as a section for the model, so that the point overrides the user's own section too.
        sections = self.given.get("models") or {}
        own = merge([sections.get(self.base["model"]) or {}, parse_dict(point)])
        return resolve(None, None, self.files, self.given | {"models": {self.base["model"]: own}})

    def settings(self, point: Mapping[str, Any]) -> Options:
        """What ``best.yaml`` holds: the point, and the fixed options that shaped the model's training."""
        options, defaults = self.options(point), resolve(self.base["model"], None, None, self._task())
        searched = parse_dict(point)
        changed = {key: value for key, value in options.items() if key in searched or value != defaults[key]}
        return {"model": options["model"], **changed}

    def _task(self) -> Options:
        return {key: value for key, value in self.base.items() if key in TASK_OPTIONS or key in PLACE_OPTIONS}


def plan(
    files: Files, given: Mapping[str, Any], params_file: str | None, algorithm: str, trials: int | None, prune: bool
) -> Search:
    base = resolve(None, None, files, given)
    path = find_space(base["model"], params_file)
    space = read_space(path)
    names = [name.partition(".")[0] for name in space]
    check_names(names, [base["model"]], f" in {path}")
    for name in names:
        if name in TASK_OPTIONS | PLACE_OPTIONS | {"model", "valid_metric", "valid_users"}:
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
