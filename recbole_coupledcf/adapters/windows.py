"""Batches of windows, for models that predict the next item at every position in one pass."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch
from recbole.data import Interaction

from recbole_coupledcf.adapters.epochs import Draw, Epoch
from recbole_coupledcf.data.history import Histories
from recbole_coupledcf.runtime.devices import upload

WINDOW = ":window"
"""``[windows, positions]``: the training event to predict at each position, or 0 past a window's end.

The event before it is that position's input. Event 0 is a user's first, so it is never a target.
"""
_SHAPES = 4


def _spans(windows: torch.Tensor, width: int) -> torch.Tensor:
    """From each window's first target and length, ``[..., 2]``, to its events, ``[..., width]``."""
    first, length = windows.split(1, -1)
    positions = torch.arange(width, device=windows.device)
    return (first + positions) * (positions < length)


class WindowLoader:
    """Every event but a user's first is a target once an epoch, and a batch has about ``batch_size`` of them.

    Long histories are cut at new places each epoch. Windows of like length share a batch, so little of it is padding.
    """

    def __init__(self, histories: Histories, length: int, batch_size: int, device: torch.device) -> None:
        self.histories = histories
        self.length = length
        self.device = device
        self.targets = int((histories.lengths - 1).clip(0).sum())
        self._in_a_step = max(batch_size, 2 * length)
        self._chosen: tuple[np.ndarray, np.ndarray] | None = None

    @property
    def steps(self) -> int:
        return max(1, self.targets // self._in_a_step)

    def __len__(self) -> int:
        return self.steps

    def focus(self, wanted: np.ndarray, share: float, random: np.random.Generator) -> None:
        """From now on, give only the windows that have a ``wanted`` event and a ``share`` of the others."""
        (firsts, lengths) = self._windows(random.integers)
        so_far = np.r_[0, wanted.cumsum()]
        kept = (so_far[firsts + lengths] > so_far[firsts]) | (random.random(len(firsts)) < share)
        self._chosen = (firsts[kept], lengths[kept])
        self.targets = int(lengths[kept].sum())

    def _windows(self, draw: Callable[..., Any]) -> tuple[np.ndarray, np.ndarray]:
        """Each window's first target and its length."""
        offsets = self.histories.offsets
        targets = (self.histories.lengths - 1).clip(0)
        shifts = draw(self.length, size=len(targets)) * (targets > self.length)
        counts = -(-(targets + shifts) // self.length)
        owners = np.arange(len(targets)).repeat(counts)
        numbers = np.arange(len(owners)) - (counts.cumsum() - counts)[owners]
        starts = offsets[owners] + 1 - shifts[owners] + numbers * self.length
        firsts = np.maximum(starts, offsets[owners] + 1)
        return firsts, np.minimum(starts + self.length, offsets[owners + 1]) - firsts

    def __iter__(self) -> Iterator[Interaction]:
        return self.epoch().batches()

    def epoch(self) -> Epoch:
        return Epoch(self.steps, self._draws())

    def _draws(self) -> Iterator[Draw]:
        firsts, lengths = self._chosen or self._windows(np.random.randint)
        order = np.lexsort([np.random.permutation(len(lengths)), lengths])
        firsts = firsts[order]
        lengths = lengths[order]
        ends = np.searchsorted(lengths.cumsum(), np.arange(self.steps + 1) * self.targets // self.steps, "right")
        windows = torch.from_numpy(np.stack([firsts, lengths], 1)).to(self.device)
        for step in np.random.permutation(self.steps):
            yield {WINDOW: _spans(windows[ends[step] : ends[step + 1]], lengths[ends[step + 1] - 1])}


class FixedShapeWindowLoader(WindowLoader):
    """The same windows in batches of at most four shapes, for a GPU that replays a step for each shape.

    The windows are grouped by length, so that each group has a like share of the targets. A group's batches all have
    its longest length, and enough windows for about ``batch_size`` targets. Empty windows fill the gaps. The number of
    steps can differ a little from ``len``.
    """

    def __init__(self, histories: Histories, length: int, batch_size: int, device: torch.device) -> None:
        super().__init__(histories, length, batch_size, device)
        lengths = np.sort(self._windows(np.random.default_rng(0).integers)[1])
        groups = min(_SHAPES, self.steps)
        ends = np.searchsorted(lengths.cumsum(), np.arange(1, groups + 1) * self.targets // groups)
        self.widths = np.unique(lengths[ends])
        self.widths[-1] = min(length, histories.lengths.max() - 1)  # another epoch may cut a longer window
        members = np.split(lengths, np.searchsorted(lengths, self.widths[:-1], "right"))
        self.heights = [min(round(self._in_a_step / each.mean()), len(each)) for each in members]

    def epoch(self) -> Epoch:
        firsts, lengths = self._chosen or self._windows(np.random.randint)
        groups = np.searchsorted(self.widths, lengths)
        batches: list[torch.Tensor] = []
        for group, (height, width) in enumerate(zip(self.heights, self.widths.tolist(), strict=True)):
            windows = upload(np.stack([firsts, lengths], 1)[groups == group], self.device)
            steps = -(-len(windows) // height)
            windows = windows[torch.randperm(len(windows), device=self.device)]
            windows = torch.nn.functional.pad(windows, (0, 0, 0, steps * height - len(windows)))
            dealt = windows.view(height, steps, 2).transpose(0, 1)  # like cards, so that no batch is nearly empty
            batches += _spans(dealt, width).contiguous().unbind()
        return Epoch(len(batches), [{WINDOW: batches[step]} for step in np.random.permutation(len(batches))])
