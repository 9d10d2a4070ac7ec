"""The pictures on the explanation pages."""

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.collections import PolyCollection
from matplotlib.colors import Normalize
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from recbole_coupledcf.report.drawing import BLUE, GRID, INK, MUTED, RED, label
from recbole_coupledcf.report.records import CouplingMap, PairExplanation

_DIVERGING = colormaps["RdBu_r"]
_UNSUPPORTED_OPACITY = 0.3
_CELL_WIDTH = 0.52  # inches
_CELL_HEIGHT = 0.42
_DARK_CELL = 0.58  # of the colour scale; past this, a cell's text is white
_LONGEST_LABEL = 24  # characters
_MOST_BARS = 25


def draw_map(coupling: CouplingMap, scale: float) -> Figure:
    """Draw a heatmap whose colours span ``-scale`` to ``scale``. Supported cells are framed and the rest faded."""
    rows, columns = coupling.effect.shape
    user_labels = [label(value, _LONGEST_LABEL) for value in coupling.user_values]
    item_labels = [label(value, _LONGEST_LABEL) for value in coupling.item_values]
    user_attribute = label(coupling.user_attribute, _LONGEST_LABEL)
    item_attribute = label(coupling.item_attribute, _LONGEST_LABEL)

    figure, axes = _map_figure(user_labels, item_labels)
    colours = _draw_cells(axes, coupling, scale)
    axes.set_xticks(range(columns), item_labels, rotation=40, ha="right", rotation_mode="anchor")
    axes.set_yticks(range(rows), user_labels)
    axes.set(xlim=(-0.5, columns - 0.5), ylim=(rows - 0.5, -0.5))
    axes.set_xlabel(item_attribute, color=MUTED)
    axes.set_ylabel(user_attribute, color=MUTED)
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)

    _write_captions(figure, f"{user_attribute} \N{MULTIPLICATION SIGN} {item_attribute}", coupling)
    _draw_colour_bar(figure, colours, scale)
    return figure


def _map_figure(user_labels: list[str], item_labels: list[str]) -> tuple[Figure, Axes]:
    """An empty figure with a row for each user label and a column for each item label, and room for those labels.

    Margins are set in inches, so that cells have the same size whatever the shape of the map.
    """
    room_for_user_labels = 0.6 + 0.085 * max(map(len, user_labels))
    room_for_first_item_label = 0.06 * len(item_labels[0])  # which slants to the left
    left = max(room_for_user_labels, room_for_first_item_label)
    bottom = 1.0 + 0.06 * max(map(len, item_labels))
    grid_width = max(len(item_labels) * _CELL_WIDTH, 2.5)
    grid_height = len(user_labels) * _CELL_HEIGHT
    width = max(left + grid_width + 0.3, 7.6)
    height = bottom + grid_height + 0.85

    figure = Figure((width, height))
    axes = figure.add_axes((left / width, bottom / height, grid_width / width, grid_height / height))
    return figure, axes


def _write_captions(figure: Figure, title: str, coupling: CouplingMap) -> None:
    """Write the title and subtitle above a map, and its key below."""
    width, height = figure.get_size_inches()

    def write(inches_up: float, text: str, size: float, colour: str = MUTED, weight: str = "normal") -> None:
        figure.text(0.25 / width, inches_up / height, text, size=size, color=colour, weight=weight, linespacing=1.5)

    if coupling.supported.any():
        key = "Framed: the interactions confirm the sign. Faded: they do not."
    else:
        key = "All cells are faded: the interactions confirm none of them."
    write(height - 0.38, title, size=13, colour=INK, weight="bold")
    write(height - 0.62, "Change in score for each combination, beyond what either value does alone", size=9)
    write(0.2, f"In each cell: the effect, and the interactions behind it.\n{key}", size=8)


def _draw_colour_bar(figure: Figure, colours: ScalarMappable, scale: float) -> None:
    width, height = figure.get_size_inches()
    axes = figure.add_axes((1 - 2.7 / width, 0.36 / height, 2.25 / width, 0.11 / height))  # at the bottom right
    bar = figure.colorbar(colours, axes, orientation="horizontal", ticks=[-scale, 0, scale])
    bar.set_ticklabels([f"{-scale:+.2f}", "0", f"{scale:+.2f}"], size=8)
    axes.spines[:].set_visible(False)


def _draw_cells(axes: Axes, coupling: CouplingMap, scale: float) -> ScalarMappable:
    """Draw a square for each pair of values, with its effect and count in it. Return the colour scale."""
    colours = ScalarMappable(Normalize(-scale, scale), _DIVERGING)
    cells = list(np.ndindex(coupling.effect.shape))
    effects = coupling.effect.ravel()
    supported = coupling.supported.ravel()

    fills = colours.to_rgba(np.nan_to_num(effects))
    fills[~supported, 3] = _UNSUPPORTED_OPACITY
    corners = np.array([(-1, -1), (1, -1), (1, 1), (-1, 1)]) * (0.46, 0.45)  # leaving a gap between cells
    squares = [corners + np.array([column, row]) for row, column in cells]
    edges = [INK if is_supported else GRID for is_supported in supported]
    axes.add_collection(PolyCollection(squares, facecolors=fills, edgecolors=edges, linewidths=0.6))

    for (row, column), effect, count, is_supported in zip(cells, effects, coupling.counts.flat, supported, strict=True):
        ink = _text_colour(effect, is_supported, scale)
        weight = "bold" if is_supported else "normal"
        if np.isfinite(effect):
            axes.text(column, row - 0.02, _short_effect(effect), color=ink, size=8, ha="center", weight=weight)
        axes.text(column, row + 0.29, short_count(count), color=ink, size=6.5, ha="center")
    return colours


def _text_colour(effect: float, is_supported: bool, scale: float) -> str:
    if not is_supported:
        return MUTED
    return "white" if abs(effect) > _DARK_CELL * scale else INK


def _short_effect(effect: float) -> str:
    if abs(effect) < 0.005:  # which would read +0.00 or -0.00
        return "0"
    return f"{effect:+.2f}" if abs(effect) < 10 else f"{effect:+.0f}"


def short_count(count: float) -> str:
    """Return ``count`` in at most four characters: 987, 1.2k, 45k, 1.0M."""
    for unit, size in (("M", 1e6), ("k", 1e3)):
        if count >= 0.9995 * size:  # both limits are where rounding would add a digit
            decimals = 1 if count < 9.95 * size else 0
            return f"{count / size:.{decimals}f}{unit}"
    return f"{count:.0f}"


def draw_pair(pair: PairExplanation) -> Figure:
    """Draw the contributions, largest first, and the coupling matrix if the model has one."""
    bars = _bars(pair.contributions)
    panels = 1 if pair.coupling is None else 2
    width = 7.5 if panels == 1 else 10.5
    height = max(3.9, 1.4 + 0.28 * len(bars))
    figure = Figure((width, height), layout="constrained")
    figure.suptitle(f"User {label(pair.user, _LONGEST_LABEL)} and item {label(pair.item, 36)}", size=12, weight="bold")

    title = f"From baseline {pair.baseline:.3f} to score {pair.score:.3f}"
    _draw_bars(figure.add_subplot(1, panels, 1), bars, title)
    if pair.coupling is not None:
        _draw_matrix(figure, figure.add_subplot(1, panels, 2), pair.coupling)
    return figure


def _bars(contributions: dict[str, float]) -> list[tuple[str, float]]:
    """Each bar's name and value, largest first. If there are too many, the smallest are summed in the last bar."""
    bars = sorted(contributions.items(), key=lambda bar: -abs(bar[1]))
    if len(bars) <= _MOST_BARS:
        return bars
    largest = bars[: _MOST_BARS - 1]
    rest = bars[_MOST_BARS - 1 :]
    return [*largest, (f"{len(rest)} others", sum(value for _, value in rest))]


def _draw_bars(axes: Axes, bars: list[tuple[str, float]], title: str) -> None:
    values = [value for _, value in bars]
    colours = [RED if value > 0 else BLUE for value in values]
    drawn = axes.barh(range(len(bars)), values, height=0.6, color=colours)
    axes.bar_label(drawn, fmt="%+.3f", padding=3, size=8)
    axes.set_yticks(range(len(bars)), [label(name) for name, _ in bars])
    axes.axvline(0, color=MUTED, linewidth=0.8)
    axes.use_sticky_edges = False
    axes.margins(x=0.2)
    axes.invert_yaxis()
    axes.set(xlabel="Contribution to the score", title=title)


def _draw_matrix(figure: Figure, axes: Axes, matrix: np.ndarray) -> None:
    """Draw a coupling matrix ``[user vector, item vector]``, on a colour scale that is centred on 0."""
    finite = matrix[np.isfinite(matrix)]
    limit = float(np.abs(finite).max(initial=0)) or 1.0
    image = axes.imshow(matrix, cmap=_DIVERGING, vmin=-limit, vmax=limit, interpolation="nearest")
    figure.colorbar(image, ax=axes, shrink=0.8)
    axes.set(title="Coupling matrix", xlabel="Item attribute vector", ylabel="User attribute vector")
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_locator(MaxNLocator(8, integer=True, min_n_ticks=1))
