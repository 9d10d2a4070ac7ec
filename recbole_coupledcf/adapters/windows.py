"""Batches of windows, for models that predict the next item at every position in one pass."""

import math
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

_MAX_SHAPES = 4  # of the batches of a `FixedShapeWindowLoader`


def _window_events(windows: torch.Tensor, width: int) -> torch.Tensor:
    """The events ``[..., width]``, padded with 0, of ``windows [..., 2]``, which are a first target and a length."""
    first, length = windows.split(1, -1)
    positions = torch.arange(width, device=windows.device)
    return (first + positions) * (positions < length)


class WindowLoader:
    """Batches of windows, which are runs of up to ``length`` targets from one history.

    Every event but a user's first is a target once an epoch, and a batch has about ``batch_size`` of them. Long
    histories are cut at new places each epoch. Windows of like length share a batch, so little of it is padding.
    """

    def __init__(self, histories: Histories, length: int, batch_size: int, device: torch.device) -> None:
        self.histories = histories
        self.length = length
        self.device = device
        self.targets = int((histories.lengths - 1).clip(0).sum())
        self._targets_per_step = max(batch_size, 2 * length)
        self._focused_windows: tuple[np.ndarray, np.ndarray] | None = None

    @property
    def steps(self) -> int:
        return max(1, self.targets // self._targets_per_step)

    def __len__(self) -> int:
        return self.steps

    def focus(self, wanted: np.ndarray, share: float, random: np.random.Generator) -> None:
        """From now on, give only the windows that have a ``wanted`` event and a ``share`` of the others."""
        firsts, lengths = self._cut_windows(random.integers)
        wanted_before = np.r_[0, wanted.cumsum()]
        has_wanted = wanted_before[firsts + lengths] > wanted_before[firsts]
        sampled = random.random(len(firsts)) < share

        kept = has_wanted | sampled
        self._focused_windows = (firsts[kept], lengths[kept])
        self.targets = int(lengths[kept].sum())

    def _cut_windows(self, random_integers: Callable[..., Any]) -> tuple[np.ndarray, np.ndarray]:
        """Cut the histories into windows, and return each window's first target and its length."""
        offsets = self.histories.offsets
        first_targets = offsets[:-1] + 1
        targets = (self.histories.lengths - 1).clip(0)

        # A history that needs several windows begins at a random position of its first.
        shifts = random_integers(self.length, size=len(targets)) * (targets > self.length)
        window_counts = (targets + shifts + self.length - 1) // self.length

        owners = np.arange(len(targets)).repeat(window_counts)
        first_windows = window_counts.cumsum() - window_counts
        numbers = np.arange(len(owners)) - first_windows[owners]  # among the owner's windows
        starts = first_targets[owners] - shifts[owners] + numbers * self.length

        firsts = np.maximum(starts, first_targets[owners])
        ends = np.minimum(starts + self.length, offsets[owners + 1])
        return firsts, ends - firsts

    def _epoch_windows(self) -> tuple[np.ndarray, np.ndarray]:
        """The windows that ``focus`` chose, or else newly cut ones."""
        return self._focused_windows or self._cut_windows(np.random.randint)

    def __iter__(self) -> Iterator[Interaction]:
        return self.epoch().batches()

    def epoch(self) -> Epoch:
        return Epoch(self.steps, self._draws())

    def _draws(self) -> Iterator[Draw]:
        """An epoch's batches in random order. Each is a run of the windows, sorted by length."""
        firsts, lengths = self._epoch_windows()
        order = np.lexsort([np.random.permutation(len(lengths)), lengths])  # equal lengths in random order
        firsts = firsts[order]
        lengths = lengths[order]
        windows = torch.from_numpy(np.stack([firsts, lengths], 1)).to(self.device)

        targets_before_step = np.arange(self.steps + 1) * self.targets // self.steps
        bounds = np.searchsorted(lengths.cumsum(), targets_before_step, "right")
        for step in np.random.permutation(self.steps):
            start = bounds[step]
            end = bounds[step + 1]
            longest = lengths[end - 1]
            yield {WINDOW: _window_events(windows[start:end], longest)}


class FixedShapeWindowLoader(WindowLoader):
    """The same windows in batches of at most four shapes, for a GPU that replays a step for each shape.

    The windows are grouped by length, so that each group has a like share of the targets. A group's batches all have
    its longest length, and enough windows for about ``batch_size`` targets. Empty windows fill the gaps. The number of
    steps can differ a little from ``len``.
    """

    def __init__(self, histories: Histories, length: int, batch_size: int, device: torch.device) -> None:
        super().__init__(histories, length, batch_size, device)
        # The shapes `[height, width]` are chosen once, from a typical epoch's windows.
        lengths = np.sort(self._cut_windows(np.random.default_rng(0).integers)[1])

        group_count = min(_MAX_SHAPES, self.steps)
        targets_through_group = np.arange(1, group_count + 1) * self.targets // group_count
        last_windows = np.searchsorted(lengths.cumsum(), targets_through_group)
        self.widths = np.unique(lengths[last_windows])
        self.widths[-1] = min(length, histories.lengths.max() - 1)  # another epoch may cut a longer window

        self.heights = []
        bounds = np.searchsorted(lengths, self.widths[:-1], "right")
        for group_lengths in np.split(lengths, bounds):
            windows_per_step = round(self._targets_per_step / group_lengths.mean())
            self.heights.append(min(windows_per_step, len(group_lengths)))

    def epoch(self) -> Epoch:
        firsts, lengths = self._epoch_windows()
        groups = np.searchsorted(self.widths, lengths)
        batches: list[torch.Tensor] = []
        for group, (height, width) in enumerate(zip(self.heights, self.widths.tolist(), strict=True)):
            windows = np.stack([firsts, lengths], 1)[groups == group]
            batches += self._group_batches(windows, height, width)

        order = np.random.permutation(len(batches))
        return Epoch(len(batches), [{WINDOW: batches[step]} for step in order])

    def _group_batches(self, group: np.ndarray, height: int, width: int) -> tuple[torch.Tensor, ...]:
        """Shuffle a ``group [windows, 2]`` into batches ``[height, width]``."""
        windows = upload(group, self.device)
        windows = windows[torch.randperm(len(windows), device=self.device)]

        steps = math.ceil(len(windows) / height)
        empty_windows = steps * height - len(windows)
        windows = torch.nn.functional.pad(windows, (0, 0, 0, empty_windows))

        # Deal them like cards, so that no batch is nearly empty.
        by_step = windows.view(height, steps, 2).transpose(0, 1)
        return _window_events(by_step, width).contiguous().unbind()
