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
_EDGE_PARTS = 20  # a range's edges are the first and the last of this many equal parts
_LARGEST_LOGARITHM = 50  # a higher bound was surely not meant as a logarithm
_MOST_STEPS = 10_000  # of a quniform


@dataclass
class Dimension:
    """The values that one option may take in a search: either ``choices``, or the range from ``low`` to ``high``.

    A search's key and folder name are digested from this class's ``repr``. So renaming the class or a field would
    keep stored searches from being continued.
    """

    choices: list[Any]
    low: float = 0.0
    high: float = 0.0
    log: bool = False

    def including(self, value: Any) -> "Dimension":
        """A copy that is widened to take in ``value``, if need be."""
        if not self.choices:
            return Dimension([], min(self.low, value), max(self.high, value), log=self.log and value > 0)
        if value in self.choices:
            return Dimension([*self.choices])
        return Dimension([*self.choices, value])

    def at_edge(self, value: Any) -> bool:
        """Whether ``value`` is at an end that could be moved, which 0 cannot, nor 1 as the top of a share."""
        if self.choices:
            numeric = all(type(choice) in (int, float) for choice in self.choices)
            if len(self.choices) < 3 or not numeric:
                return False
            low = min(self.choices)
            high = max(self.choices)
            at_low = value == low
            at_high = value == high
        else:
            low = self.low
            high = self.high
            margin = (self._on_scale(high) - self._on_scale(low)) / _EDGE_PARTS
            at_low = self._on_scale(value) - self._on_scale(low) < margin
            at_high = self._on_scale(high) - self._on_scale(value) < margin
        return (at_low and low != 0) or (at_high and high != 1)

    def _on_scale(self, value: float) -> float:
        """The value on the scale on which the range is sampled evenly."""
        return math.log(value) if self.log else value


Space = dict[str, Dimension]
"""A search space: each searched option's values, by its name."""


def find_space(spec: ModelSpec, params_file: str | Path | Mapping[str, Any] | None) -> tuple[Space, str]:
    """A search's space, and where it is from, for messages.

    ``params_file`` is a file, a mapping, or the name of a space that we ship. By default, it is the model's own.
    """
    chosen = params_file or spec.search_space
    if isinstance(chosen, Mapping):
        space = {name: _declared_dimension(name, values) for name, values in chosen.items()}
        return space, "the search space"

    name_or_path = str(chosen)
    shipped = {path.stem: path for path in (PROPERTIES / "hyper").glob("*.hyper")}
    is_users_file = params_file and Path(name_or_path).is_file()
    path = Path(name_or_path) if is_users_file else shipped.get(name_or_path.removesuffix(".hyper"))
    if not path:
        problem = f"{params_file} does not exist" if params_file else f"{spec.name} has no options to search"
        raise UserError(f"{problem}. Give --params_file=FILE.hyper, or one of: {', '.join(sorted(shipped))}.")

    space = read_space(path)
    if not params_file:  # a shipped file may serve several models
        space = {name: dimension for name, dimension in space.items() if name in spec.option_names()}
    return space, str(path)


def default_space(spec: ModelSpec) -> Space:
    """The model's own search space. It is empty if the model has no options to search."""
    if not spec.search_space:
        return {}
    space, _ = find_space(spec, None)
    return space


def _declared_dimension(name: str, values: Any) -> Dimension:
    """A dimension that is given in Python, as a list of choices or as the rest of a line of a ``.hyper`` file."""
    kind = "choice"
    if isinstance(values, str):
        kind, _, values = values.strip().partition(" ")
    try:
        return _parse_dimension(kind, values)
    except UserError as error:
        raise UserError(f"The search space of {name}: {error}") from None


def read_space(path: Path) -> Space:
    """Read a ``.hyper`` file, which has a line for each option: its name, a kind and values."""
    from bs4 import UnicodeDammit

    space: Space = {}
    text = UnicodeDammit(path.read_bytes(), user_encodings=["utf-8", "windows-1252"]).unicode_markup or ""
    for number, line in enumerate(text.splitlines(), 1):
        try:
            _add_line(space, line)
        except UserError as error:
            raise UserError(f"{path}, line {number}: {error}") from None
    if not space:
        raise UserError(f"{path} lists nothing to search.")
    return space


def _add_line(space: Space, line: str) -> None:
    """Add a line of a ``.hyper`` file to the space. An option may be listed again only with the same values."""
    without_comment = line.partition("#")[0]
    words = without_comment.split(None, 2)
    if not words:
        return
    if len(words) < 3:
        raise UserError("Expected a name, a kind and values, as in `learning_rate choice [0.01, 0.001]`.")

    name, kind, values = words
    dimension = _parse_dimension(kind, values)
    if name not in space:
        space[name] = dimension
    elif space[name] != dimension:
        raise UserError(f"{name} is listed twice.")


def _parse_dimension(kind: str, values: Any) -> Dimension:
    """A dimension of one of RecBole's four kinds. ``values`` is text, or for a ``choice`` perhaps a list."""
    if kind == "choice":
        return _choice(values)
    if kind not in _ARGUMENTS:
        raise unknown("kind", kind, ["choice", *_ARGUMENTS])

    numbers = _range_arguments(kind, values)
    if kind == "loguniform":
        return _loguniform(*numbers)
    if kind == "quniform":
        return _quniform(*numbers)
    low, high = numbers
    return Dimension([], low, high)


def _choice(listed: Any) -> Dimension:
    """The choices in a list, or in the text of one, without repeats."""
    values = parse_literal("choice", listed) if isinstance(listed, str) else plain(listed)
    if not isinstance(values, list | tuple) or not values:
        raise UserError(f"choice takes a list such as [16, 32], not {str(listed).strip()!r}.")
    distinct = [value for position, value in enumerate(values) if value not in values[:position]]
    return Dimension(distinct)


def _range_arguments(kind: str, text: str) -> list[float]:
    """The numbers that this kind of range takes: low, high and perhaps a step."""
    text = text.strip()
    try:
        numbers = [float(part) for part in text.strip("[]()").split(",")]
    except ValueError:
        numbers = []
    expected = _ARGUMENTS[kind]
    complete = len(numbers) == len(expected.split(",")) and all(map(math.isfinite, numbers))
    if not complete or numbers[0] >= numbers[1]:
        raise UserError(f"{kind} takes the numbers `{expected}`, with low below high, not {text!r}.")
    return numbers


def _loguniform(low: float, high: float) -> Dimension:
    """A range on a logarithmic scale, from the natural logarithms of its bounds."""
    looks_like_plain_values = (low > 0 and high <= 1) or high > _LARGEST_LOGARITHM
    if looks_like_plain_values:
        raise UserError("loguniform takes natural logarithms, as in RecBole: `-8, 0` is 0.0003 to 1.")
    return Dimension([], math.exp(low), math.exp(high), log=True)


def _quniform(low: float, high: float, step: float) -> Dimension:
    """The multiples of ``step`` from the one nearest to ``low`` to the one nearest to ``high``, as choices."""
    if step <= 0 or (high - low) / step > _MOST_STEPS:
        raise UserError(f"quniform needs a step above 0 that gives at most {_MOST_STEPS:,} values.")
    multiples = range(round(low / step), round(high / step) + 1)
    values = [round(multiple * step, 12) for multiple in multiples]  # so that 3 * 0.1 is 0.3
    if step.is_integer():
        return Dimension([int(value) for value in values])
    return Dimension(values)


def grid_size(space: Space) -> int:
    """The number of combinations, or 0 if a dimension is a range."""
    return math.prod(len(dimension.choices) for dimension in space.values())


def shuffled_grid(space: Space, seed: int) -> Iterator[dict[str, Any]]:
    """Every combination once, in a random order that the seed fixes."""
    size = grid_size(space)
    drawn: set[int] = set()
    generator = random.Random(seed)
    while len(drawn) < size:
        number = generator.randrange(size)
        if number not in drawn:
            drawn.add(number)
            yield _grid_point(space, number)


def _grid_point(space: Space, number: int) -> dict[str, Any]:
    """The combination with that number, where the first option changes fastest."""
    point = {}
    for name, dimension in space.items():
        number, position = divmod(number, len(dimension.choices))
        point[name] = dimension.choices[position]
    return point
