"""RecBole's ``.hyper`` files, read without ``eval``."""

import math
import random
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from recbole_coupledcf.errors import UserError, unknown
from recbole_coupledcf.options.parse import parse_literal, plain
from recbole_coupledcf.options.registry import ModelSpec
from recbole_coupledcf.resources import PROPERTIES

_ARGUMENTS = {"uniform": "low, high", "quniform": "low, high, step", "loguniform": "low, high"}


@dataclass
class Dimension:
    """Either ``choices``, or a range."""

    choices: list[Any]
    low: float = 0.0
    high: float = 0.0
    log: bool = False

    def including(self, value: Any) -> "Dimension":
        if self.choices:
            return Dimension(self.choices + [value] * (value not in self.choices))
        return Dimension([], min(self.low, value), max(self.high, value), self.log and value > 0)

    def at_edge(self, value: Any) -> bool:
        """Whether ``value`` is at an end that could be moved, which 0 cannot, nor 1 as the top of a share."""
        if not self.choices:
            low, high, at = (math.log(x) if self.log else x for x in (self.low, self.high, value))
            return (at - low < (high - low) / 20 and self.low != 0) or (
                high - at < (high - low) / 20 and self.high != 1
            )
        if len(self.choices) < 3 or not all(type(choice) in (int, float) for choice in self.choices):
            return False
        return value == min(self.choices) != 0 or value == max(self.choices) != 1


Space = dict[str, Dimension]


def find_space(spec: ModelSpec, params_file: str | Path | Mapping[str, Any] | None) -> tuple[Space, str]:
    """The space that the user gives, or one of ours by name; by default, the model's own. And where it is from."""
    chosen = params_file or spec.search_space
    if isinstance(chosen, Mapping):
        return {name: _declared(name, values) for name, values in chosen.items()}, "the search space"
    shipped = {path.stem: path for path in (PROPERTIES / "hyper").glob("*.hyper")}
    is_file = params_file and Path(str(chosen)).is_file()
    if not (path := Path(str(chosen)) if is_file else shipped.get(str(chosen).removesuffix(".hyper"))):
        problem = f"{params_file} does not exist" if params_file else f"{spec.name} has no options to search"
        raise UserError(f"{problem}. Give --params_file=FILE.hyper, or one of: {', '.join(sorted(shipped))}.")
    space = read_space(path)
    if not params_file:  # a shipped file may serve several models
        space = {name: dimension for name, dimension in space.items() if name in spec.option_names()}
    return space, str(path)


def _declared(name: str, values: Any) -> Dimension:
    """From a list of choices, or the rest of a line of a ``.hyper`` file."""
    kind, _, text = values.strip().partition(" ") if isinstance(values, str) else ("choice", "", values)
    try:
        return _dimension(kind, text)
    except UserError as error:
        raise UserError(f"The search space of {name}: {error}") from None


def read_space(path: Path) -> Space:
    from bs4 import UnicodeDammit

    space: Space = {}
    text = UnicodeDammit(path.read_bytes(), user_encodings=["utf-8", "windows-1252"]).unicode_markup or ""
    for number, line in enumerate(text.splitlines(), 1):
        words = line.partition("#")[0].split(None, 2)
        try:
            if words and len(words) < 3:
                raise UserError("Expected a name, a kind and values, as in `learning_rate choice [0.01, 0.001]`.")
            if words and space.setdefault(words[0], dimension := _dimension(*words[1:])) != dimension:
                raise UserError(f"{words[0]} is listed twice.")
        except UserError as error:
            raise UserError(f"{path}, line {number}: {error}") from None
    if not space:
        raise UserError(f"{path} lists nothing to search.")
    return space


def _dimension(kind: str, text: Any) -> Dimension:
    if kind == "choice":
        values = parse_literal("choice", text) if isinstance(text, str) else plain(text)
        if not isinstance(values, list | tuple) or not values:
            raise UserError(f"choice takes a list such as [16, 32], not {str(text).strip()!r}.")
        return Dimension([value for position, value in enumerate(values) if value not in values[:position]])
    if kind not in _ARGUMENTS:
        raise unknown("kind", kind, ["choice", *_ARGUMENTS])
    try:
        low, high, *step = numbers = [float(part) for part in text.strip().strip("[]()").split(",")]
    except ValueError:
        numbers = []
    if len(numbers) != len(_ARGUMENTS[kind].split(",")) or not all(map(math.isfinite, numbers)) or low >= high:
        raise UserError(f"{kind} takes the numbers `{_ARGUMENTS[kind]}`, with low below high, not {text.strip()!r}.")
    if kind == "uniform":
        return Dimension([], low, high)
    if kind == "loguniform":
        if (low > 0 and high <= 1) or high > 50:
            raise UserError("loguniform takes natural logarithms, as in RecBole: `-8, 0` is 0.0003 to 1.")
        return Dimension([], math.exp(low), math.exp(high), log=True)
    if not step[0] > 0 or (high - low) / step[0] > 10_000:
        raise UserError("quniform needs a step above 0 that gives at most 10,000 values.")
    values = [round(n * step[0], 12) for n in range(round(low / step[0]), round(high / step[0]) + 1)]
    return Dimension([int(value) if step[0].is_integer() else value for value in values])


def grid_size(space: Space) -> int:
    """The number of combinations, or 0 if a dimension is a range."""
    return math.prod(len(dimension.choices) for dimension in space.values())


def shuffled_grid(space: Space, seed: int) -> Iterator[dict[str, Any]]:
    """Every combination once, in a random order that the seed fixes."""
    size = grid_size(space)
    drawn = set[int]()
    generator = random.Random(seed)
    while len(drawn) < size:
        if (number := generator.randrange(size)) not in drawn:
            drawn.add(number)
            point = {}
            for name, dimension in space.items():
                number, position = divmod(number, len(dimension.choices))
                point[name] = dimension.choices[position]
            yield point
