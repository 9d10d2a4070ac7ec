"""Replaying a training step as a CUDA graph, which saves the launch of its many small kernels."""

from collections.abc import Callable

import torch
from recbole.data import Interaction
from torch import Tensor

_WARM_UP_STEPS = 3


class GraphedStep:
    """Wraps ``step(batch) -> loss``. The first steps, and any batch of another size, run as usual."""

    def __init__(self, step: Callable[[Interaction], Tensor]) -> None:
        self.step, self.steps = step, 0
        self.graph: torch.cuda.CUDAGraph | None = None
        self.stream = torch.cuda.Stream()
        self.shapes: list[torch.Size] = []

    def __call__(self, batch: Interaction) -> Tensor:
        shapes = [batch[name].shape for name in batch]
        self.shapes = self.shapes or shapes
        if shapes != self.shapes:
            return self.step(batch)
        self.steps += 1
        if self.steps <= _WARM_UP_STEPS:  # capture requires a warm-up on a side stream
            self.stream.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(self.stream):
                loss = self.step(batch)
            torch.cuda.current_stream().wait_stream(self.stream)
            return loss
        if self.graph is None:
            self.batch = Interaction({name: batch[name].clone() for name in batch})
            self.graph = torch.cuda.CUDAGraph()
            with torch.cuda.graph(self.graph):
                self.loss = self.step(self.batch)
        for name in batch:
            self.batch[name].copy_(batch[name])
        self.graph.replay()
        return self.loss
