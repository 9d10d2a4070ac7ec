"""The pictures on the explanation pages."""

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.collections import PolyCollection
from matplotlib.colors import Normalize
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from recbole_coupledcf.report.drawing import BLUE, INK, MUTED, RED, label
from recbole_coupledcf.report.records import CouplingMap, PairExplanation

_DIVERGING = colormaps["RdBu_r"]
_UNSUPPORTED_OPACITY = 0.3
_CELL_WIDTH = 0.52
_CELL_HEIGHT = 0.42  # inches
_MOST_BARS = 25


def draw_map(coupling: CouplingMap, scale: float) -> Figure:
    """Draw a heatmap whose colours span ``-scale`` to ``scale``. Supported cells are framed and the rest faded."""
    rows, columns = coupling.effect.shape
    user_labels = [label(value, 24) for value in coupling.user_values]
    item_labels = [label(value, 24) for value in coupling.item_values]
    user = label(coupling.user_attribute, 24)
    item = label(coupling.item_attribute, 24)

    # Margins are set in inches, so that cells have the same size whatever the shape of the map.
    left = max(0.6 + 0.085 * max(map(len, user_labels)), 0.06 * len(item_labels[0]))
    bottom = 1.0 + 0.06 * max(map(len, item_labels))
    grid_width = max(columns * _CELL_WIDTH, 2.5)
    grid_height = rows * _CELL_HEIGHT
    width = max(left + grid_width + 0.3, 7.6)
    height = bottom + grid_height + 0.85
    figure = Figure((width, height))
    axes = figure.add_axes((left / width, bottom / height, grid_width / width, grid_height / height))
    colours = _draw_cells(axes, coupling, scale)
    axes.set_xticks(range(columns), item_labels, rotation=40, ha="right", rotation_mode="anchor")
    axes.set_yticks(range(rows), user_labels)
    axes.set(xlim=(-0.5, columns - 0.5), ylim=(rows - 0.5, -0.5))
    axes.set_xlabel(item, color=MUTED)
    axes.set_ylabel(user, color=MUTED)
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)

    def write(x: float, y: float, text: str, size: float, colour: str = MUTED, weight: str = "normal") -> None:
        figure.text(x / width, y / height, text, size=size, color=colour, weight=weight, linespacing=1.5)

    write(0.25, height - 0.38, f"{user} \N{MULTIPLICATION SIGN} {item}", 13, INK, "bold")
    write(0.25, height - 0.62, "Change in score for each combination, beyond what either value does alone", 9)
    write(0.25, 0.2, "In each cell: the effect, and the interactions behind it.\n" + _key(coupling), 8)
    bar_axes = figure.add_axes((1 - 2.7 / width, 0.36 / height, 2.25 / width, 0.11 / height))
    bar = figure.colorbar(colours, bar_axes, orientation="horizontal", ticks=[-scale, 0, scale])
    bar.set_ticklabels([f"{-scale:+.2f}", "0", f"{scale:+.2f}"], size=8)
    bar_axes.spines[:].set_visible(False)
    return figure


def _key(coupling: CouplingMap) -> str:
    if coupling.supported.any():
        return "Framed: the interactions confirm the sign. Faded: they do not."
    return "All cells are faded: the interactions confirm none of them."


def _draw_cells(axes: Axes, coupling: CouplingMap, scale: float) -> ScalarMappable:
    colours = ScalarMappable(Normalize(-scale, scale), _DIVERGING)
    cells = list(np.ndindex(coupling.effect.shape))
    effects = coupling.effect.ravel()
    supported = coupling.supported.ravel()
    fills = colours.to_rgba(np.nan_to_num(effects))
    fills[~supported, 3] = _UNSUPPORTED_OPACITY
    corners = np.array([(-1, -1), (1, -1), (1, 1), (-1, 1)]) * (0.46, 0.45)
    squares = [corners + np.array([column, row]) for row, column in cells]
    edges = [INK if framed else "#e9ecf0" for framed in supported]
    axes.add_collection(PolyCollection(squares, facecolors=fills, edgecolors=edges, linewidths=0.6))
    for (row, column), effect, count, framed in zip(cells, effects, coupling.counts.flat, supported, strict=True):
        ink = MUTED if not framed else "white" if abs(effect) > 0.58 * scale else INK
        if np.isfinite(effect):
            text = "0" if abs(effect) < 0.005 else format(effect, "+.2f" if abs(effect) < 10 else "+.0f")
            axes.text(column, row - 0.02, text, color=ink, size=8, ha="center", weight="bold" if framed else "normal")
        axes.text(column, row + 0.29, short_count(count), color=ink, size=6.5, ha="center")
    return colours


def short_count(count: float) -> str:
    """Return ``count`` in at most four characters: 987, 1.2k, 45k, 1.0M."""
    for unit, size in (("M", 1e6), ("k", 1e3)):
        if count >= 0.9995 * size:
            return f"{count / size:.{1 if count < 9.95 * size else 0}f}{unit}"
    return f"{count:.0f}"


def draw_pair(pair: PairExplanation) -> Figure:
    """Draw the contributions, largest first, and the coupling matrix if the model has one."""
    bars = sorted(pair.contributions.items(), key=lambda entry: -abs(entry[1]))
    if len(bars) > _MOST_BARS:
        rest = bars[_MOST_BARS - 1 :]
        bars[_MOST_BARS - 1 :] = [(f"{len(rest)} others", sum(value for _, value in rest))]
    panels = 1 if pair.coupling is None else 2
    figure = Figure((7.5 if panels == 1 else 10.5, max(3.9, 1.4 + 0.28 * len(bars))), layout="constrained")
    figure.suptitle(f"User {label(pair.user, 24)} and item {label(pair.item, 36)}", size=12, weight="bold")
    axes = figure.add_subplot(1, panels, 1)
    values = [value for _, value in bars]
    drawn = axes.barh(range(len(bars)), values, height=0.6, color=[RED if value > 0 else BLUE for value in values])
    axes.bar_label(drawn, fmt="%+.3f", padding=3, size=8)
    axes.set_yticks(range(len(bars)), [label(name) for name, _ in bars])
    axes.axvline(0, color=MUTED, linewidth=0.8)
    axes.use_sticky_edges = False
    axes.margins(x=0.2)
    axes.invert_yaxis()
    axes.set(xlabel="Contribution to the score", title=f"From baseline {pair.baseline:.3f} to score {pair.score:.3f}")
    if pair.coupling is not None:
        axes = figure.add_subplot(1, panels, 2)
        limit = float(np.abs(pair.coupling[np.isfinite(pair.coupling)]).max(initial=0)) or 1.0
        image = axes.imshow(pair.coupling, cmap=_DIVERGING, vmin=-limit, vmax=limit, interpolation="nearest")
        figure.colorbar(image, ax=axes, shrink=0.8)
        axes.set(title="Coupling matrix", xlabel="Item attribute vector", ylabel="User attribute vector")
        for axis in (axes.xaxis, axes.yaxis):
            axis.set_major_locator(MaxNLocator(8, integer=True, min_n_ticks=1))
    return figure
