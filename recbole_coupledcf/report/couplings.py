"""Pages that explain a model: which attribute values couple, and what makes up one score."""

import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from recbole_coupledcf.files import write_atomic
from recbole_coupledcf.report.coupling_figures import draw_map, draw_pair
from recbole_coupledcf.report.drawing import house_style, render
from recbole_coupledcf.report.pages import write_page
from recbole_coupledcf.report.records import MISSING, OTHER, CouplingMap, PairExplanation

__all__ = ["CouplingMap", "PairExplanation", "sentences", "write_coupling_page", "write_pair_page"]

_MOST_VALUES = 25
_MOST_LISTED = 10
_SMALLEST_SCALE = 0.5
"""In score units. Colours never reach full strength below this, so a map of small effects looks pale."""


@dataclass
class _Section:
    """What the page says about one map."""

    coupling: CouplingMap
    png: bytes
    strongest: list[tuple[str, str, float, int]]
    cut: bool


def write_coupling_page(folder: Path, maps: list[CouplingMap], *, title: str, method: str) -> list[Path]:
    """Write explain.html and a PNG per map, all on one colour scale. Return the page's path, then the pictures'."""
    folder.mkdir(parents=True, exist_ok=True)
    maps = [coupling for coupling in maps if coupling.effect.size]
    maps.sort(key=lambda coupling: -np.abs(coupling.effect[_supported(coupling)]).max(initial=0))
    scale = colour_scale(maps)
    paths: list[Path] = []
    sections = []
    for coupling in maps:
        shown = _most_frequent(coupling)
        with house_style():
            png = render(draw_map(shown, scale))
        paths.append(_unused_path(folder, coupling, paths))
        write_atomic(paths[-1], png)
        sections.append(_Section(coupling, png, _strongest(coupling), shown.effect.shape != coupling.effect.shape))
    parts = {"sentences": sentences(maps), "method": method, "sections": sections, "most": _MOST_VALUES}
    return [write_page(folder, "explain.html", title=title, **parts), *paths]


def sentences(maps: list[CouplingMap]) -> list[str]:
    """The strongest couplings that the interactions confirm."""

    def whose(name: str, value: str) -> str:
        return {MISSING: f"with no {name}", OTHER: f"with a rarer {name}"}.get(value, f"with {name} {value}")

    cells = sorted(((m, *cell) for m in maps for cell in _strongest(m)), key=lambda cell: -abs(cell[3]))
    return [
        f"Users {whose(m.user_attribute, user)} like items {whose(m.item_attribute, item)} "
        f"{'more' if effect > 0 else 'less'} than the average user does "
        f"({effect:+.2f} in score, {count:,} interactions)."
        for m, user, item, effect, count in cells[:_MOST_LISTED]
    ]


def write_pair_page(folder: Path, explanation: PairExplanation) -> list[Path]:
    """Write pair.html and pair.png, and return their paths."""
    folder.mkdir(parents=True, exist_ok=True)
    with house_style():
        png = render(draw_pair(explanation))
    write_atomic(folder / "pair.png", png)
    title = f"User {explanation.user} and item {explanation.item}"
    return [write_page(folder, "pair.html", title=title, pair=explanation, png=png), folder / "pair.png"]


def colour_scale(maps: list[CouplingMap]) -> float:
    """Return the effect that gets the strongest colour. Cells that the data do not support have no say."""
    effects = [np.abs(coupling.effect[_supported(coupling)]).max(initial=0) for coupling in maps]
    return float(max([_SMALLEST_SCALE, *effects]))


def _supported(coupling: CouplingMap) -> np.ndarray:
    return coupling.supported.astype(bool) & np.isfinite(coupling.effect)


def _strongest(coupling: CouplingMap) -> list[tuple[str, str, float, int]]:
    cells = [
        (coupling.user_values[i], coupling.item_values[j], float(coupling.effect[i, j]), int(coupling.counts[i, j]))
        for i, j in np.argwhere(_supported(coupling))
    ]
    return sorted(cells, key=lambda cell: -abs(cell[2]))[:_MOST_LISTED]


def _most_frequent(coupling: CouplingMap) -> CouplingMap:
    """Keep the values with the most interactions, in their order, if there are too many to draw."""
    rows, columns = (np.sort(np.argsort(coupling.counts.sum(axis), kind="stable")[-_MOST_VALUES:]) for axis in (1, 0))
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
    names = (coupling.user_attribute, coupling.item_attribute)
    stem = "coupling-" + "-".join(re.sub(r"[^a-z0-9]+", "_", name.lower()).strip("_")[:40] or "x" for name in names)
    path = folder / f"{stem}.png"
    return folder / f"{stem}-{len(taken) + 1}.png" if path in taken else path
