"""Pages that explain a model: which attribute values couple, and what makes up one score."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from recbole_coupledcf.files import write_atomic
from recbole_coupledcf.report.coupling_figures import draw_map, draw_pair
from recbole_coupledcf.report.drawing import house_style, render
from recbole_coupledcf.report.pages import write_page
from recbole_coupledcf.report.records import MISSING, OTHER, CouplingMap, PairExplanation

__all__ = ["CouplingMap", "PairExplanation", "sentences", "write_coupling_page", "write_pair_page"]

_MOST_VALUES = 25  # of an attribute, in a picture
_MOST_LISTED = 10  # couplings, in a table or as sentences
_LONGEST_NAME = 40  # characters of an attribute's name, in a file's name
_SMALLEST_SCALE = 0.5
"""The least end of the colour scale, in score units, so that a map of small effects looks pale."""


class _Effect(NamedTuple):
    """One cell of a map."""

    user_value: str
    item_value: str
    effect: float
    interactions: int


@dataclass
class _Section:
    """What the page says about one map."""

    coupling: CouplingMap
    png: bytes
    strongest: list[_Effect]
    cut: bool  # whether the picture leaves out some values


def write_coupling_page(folder: Path, maps: list[CouplingMap], *, title: str, method: str) -> list[Path]:
    """Write explain.html and a PNG per map, all on one colour scale. Return the page's path, then the pictures'."""
    folder.mkdir(parents=True, exist_ok=True)
    maps = [coupling for coupling in maps if coupling.effect.size]
    maps.sort(key=lambda coupling: -_largest_effect(coupling))
    scale = colour_scale(maps)

    paths: list[Path] = []
    sections = []
    for coupling in maps:
        shown = _most_frequent(coupling)
        with house_style():
            png = render(draw_map(shown, scale))
        path = _unused_path(folder, coupling, paths)
        write_atomic(path, png)
        paths.append(path)
        cut = shown.effect.shape != coupling.effect.shape
        sections.append(_Section(coupling, png, _strongest(coupling), cut))

    values = {"sentences": sentences(maps), "method": method, "sections": sections, "most": _MOST_VALUES}
    page = write_page(folder, "explain.html", title=title, **values)
    return [page, *paths]


def sentences(maps: list[CouplingMap]) -> list[str]:
    """A sentence for each of the strongest couplings that the interactions confirm, strongest first."""
    found = []
    for coupling in maps:
        found += [(coupling, cell) for cell in _strongest(coupling)]
    found.sort(key=lambda pair: -abs(pair[1].effect))
    return [_sentence(coupling, cell) for coupling, cell in found[:_MOST_LISTED]]


def _sentence(coupling: CouplingMap, cell: _Effect) -> str:
    users = _having(coupling.user_attribute, cell.user_value)
    items = _having(coupling.item_attribute, cell.item_value)
    direction = "more" if cell.effect > 0 else "less"
    return (
        f"Users {users} like items {items} {direction} than the average user does "
        f"({cell.effect:+.2f} in score, {cell.interactions:,} interactions)."
    )


def _having(attribute: str, value: str) -> str:
    """The words for those who have this value, such as ``with gender F``."""
    if value == MISSING:
        return f"with no {attribute}"
    if value == OTHER:
        return f"with a rarer {attribute}"
    return f"with {attribute} {value}"


def write_pair_page(folder: Path, explanation: PairExplanation) -> list[Path]:
    """Write pair.html and pair.png, and return their paths."""
    folder.mkdir(parents=True, exist_ok=True)
    with house_style():
        png = render(draw_pair(explanation))
    picture = folder / "pair.png"
    write_atomic(picture, png)
    title = f"User {explanation.user} and item {explanation.item}"
    page = write_page(folder, "pair.html", title=title, pair=explanation, png=png)
    return [page, picture]


def colour_scale(maps: list[CouplingMap]) -> float:
    """Return the effect that gets the strongest colour. Cells that the data do not support have no say."""
    return float(max([_SMALLEST_SCALE, *map(_largest_effect, maps)]))


def _supported(coupling: CouplingMap) -> np.ndarray:
    """Which cells have an estimate whose sign the interactions confirm, ``[user values, item values]``."""
    return coupling.supported.astype(bool) & np.isfinite(coupling.effect)


def _largest_effect(coupling: CouplingMap) -> float:
    """The largest absolute effect in a supported cell, or 0."""
    return np.abs(coupling.effect[_supported(coupling)]).max(initial=0)


def _strongest(coupling: CouplingMap) -> list[_Effect]:
    """The supported cells with the largest absolute effects, largest first."""
    cells = []
    for row, column in np.argwhere(_supported(coupling)):
        effect = float(coupling.effect[row, column])
        interactions = int(coupling.counts[row, column])
        cells.append(_Effect(coupling.user_values[row], coupling.item_values[column], effect, interactions))
    cells.sort(key=lambda cell: -abs(cell.effect))
    return cells[:_MOST_LISTED]


def _most_frequent(coupling: CouplingMap) -> CouplingMap:
    """Keep the values with the most interactions, in their order, if there are too many to draw."""

    def largest(counts: np.ndarray) -> np.ndarray:
        ascending = np.argsort(counts, kind="stable")
        return np.sort(ascending[-_MOST_VALUES:])

    rows = largest(coupling.counts.sum(axis=1))
    columns = largest(coupling.counts.sum(axis=0))
    cells = np.ix_(rows, columns)
    return CouplingMap(
        coupling.user_attribute,
        coupling.item_attribute,
        [coupling.user_values[row] for row in rows],
        [coupling.item_values[column] for column in columns],
        coupling.effect[cells],
        coupling.counts[cells],
        _supported(coupling)[cells],
    )


def _unused_path(folder: Path, coupling: CouplingMap, taken: list[Path]) -> Path:
    """Name a map's picture in lower-case ASCII, which is safe and distinct on every file system."""
    stem = f"coupling-{_slug(coupling.user_attribute)}-{_slug(coupling.item_attribute)}"
    path = folder / f"{stem}.png"
    if path in taken:
        return folder / f"{stem}-{len(taken) + 1}.png"
    return path


def _slug(name: str) -> str:
    slug = re.sub(r"[^a-z0-9]+", "_", name.lower()).strip("_")
    return slug[:_LONGEST_NAME] or "x"
