"""Replaying a training step as a CUDA graph, which saves Python's time and the launch of many small kernels."""

import gc
import logging
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from typing import Any

import torch
from torch import Tensor, nn

from recbole_coupledcf.adapters.epochs import Draw
from recbole_coupledcf.runtime.torch_private import recover_from_failed_capture
from recbole_coupledcf.training.capturable import model_tensors, watched
from recbole_coupledcf.training.optimizer import RowAdam

log = logging.getLogger(__name__)
Step = Callable[[Draw], Tensor]
_TOLERANCE = 0.01  # of what a step changes. A GPU may add in another order each time


@dataclass
class _Graph:
    """A captured step, which always reads the same ``inputs`` and writes the same ``loss``."""

    graph: Any
    inputs: Draw
    loss: Tensor

    def replay(self, draw: Draw) -> Tensor:
        for name, tensor in draw.items():
            self.inputs[name].copy_(tensor)
        self.graph.replay()
        return self.loss


@cache
def _stream(device: torch.device) -> Any:
    """The stream that steps run on, since the default one cannot be captured."""
    return torch.get_device_module(device).Stream(device)


class GraphedSteps:
    """Takes a model's steps, as replays once that is shown to be safe.

    For each shape of batch, the first step warms up, two are watched for what a graph cannot hold, and the fourth is
    captured and compared with its replay. If any of that fails, all later steps are plain ones.
    """

    def __init__(self, model: nn.Module, device: torch.device) -> None:
        self.model = model
        self.device = device
        self.gpu: Any = torch.get_device_module(device)
        self.replays = 0
        self.obstacle: str | None = None

    def give_up(self, obstacle: str) -> None:
        self.obstacle = obstacle
        log.info(f"Training without CUDA graphs, which is slower: {obstacle}.")

    @contextmanager
    def for_pass(self, step: Step, optimizer: RowAdam) -> Iterator[Step]:
        """The same ``step``, for one pass. A model may replace its tensors between passes, so no graph outlasts one."""
        if self.obstacle:
            yield step
            return
        self.step = step
        self.optimizer = optimizer
        self.taken = Counter[tuple[Any, ...]]()
        self.numbers: dict[tuple[Any, ...], list[Any]] = {}
        self.graphs: dict[tuple[Any, ...], _Graph] = {}
        outer = self.gpu.current_stream(self.device)
        inner = _stream(self.device)
        inner.wait_stream(outer)
        try:
            with self.gpu.stream(inner):
                yield self._take
        finally:
            outer.wait_stream(inner)
            del self.graphs, self.step

    def _take(self, draw: Draw) -> Tensor:
        if self.obstacle:
            return self.step(draw)
        shape = tuple((name, tensor.shape) for name, tensor in draw.items())
        if shape in self.graphs:
            self.replays += 1
            return self.graphs[shape].replay(draw)
        self.taken[shape] += 1
        if self.taken[shape] == 1:
            return self.step(draw)
        if self.taken[shape] <= 3:
            return self._watch(shape, draw)
        return self._capture_and_check(shape, draw)

    def _watch(self, shape: tuple[Any, ...], draw: Draw) -> Tensor:
        with watched(self.model, self.device) as watch:
            loss = self.step(draw)
        if watch.obstacle:
            self.give_up(watch.obstacle)
        elif self.numbers.setdefault(shape, watch.numbers) != watch.numbers:
            self.give_up("the step uses a number from Python that changes")
        return loss

    def _capture_and_check(self, shape: tuple[Any, ...], draw: Draw) -> Tensor:
        """Whatever happens, this leaves the model as one plain step does."""
        try:
            state = _State(self.model, self.optimizer, self.device)
            graph = self._capture(draw)
            with state.restored():
                replayed_loss = graph.replay(draw).clone()
                replayed = state.copy()
        except Exception as error:  # a model's code may raise anything where it cannot be captured
            self.gpu.synchronize(self.device)  # which raises if the device itself has failed
            self.give_up(f"the capture failed ({' '.join(str(error).split())[:200]})")
            return self.step(draw)
        loss = self.step(draw)
        if torch.allclose(replayed_loss, loss, rtol=1e-4) and state.is_close_to(replayed):
            self.graphs[shape] = graph
        else:
            self.give_up("a replay differed from the plain step")
        return loss

    def _capture(self, draw: Draw) -> _Graph:
        inputs = {name: tensor.clone() for name, tensor in draw.items()}
        graph = self.gpu.CUDAGraph()
        pool = self.gpu.graph_pool_handle()
        self.gpu.synchronize(self.device)
        self.gpu.empty_cache()  # the allocator cannot free its cache during a capture
        with _without_collection():
            graph.capture_begin(pool, capture_error_mode="thread_local")
            try:
                loss = self.step(inputs)
            finally:
                try:
                    graph.capture_end()
                except RuntimeError:
                    recover_from_failed_capture(self.device, pool)
                    raise
        return _Graph(graph, inputs, loss)


@contextmanager
def _without_collection() -> Iterator[None]:
    """The garbage collector might free another graph, which would spoil a capture."""
    enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if enabled:
            gc.enable()


class _State:
    """Every tensor that a step may change on the device, and a copy of them from ``before`` it."""

    def __init__(self, model: nn.Module, optimizer: RowAdam, device: torch.device) -> None:
        self.device = device
        learned = {id(parameter) for parameter in optimizer.parameters}
        others = [each for each in model_tensors(model) if each.device == device and id(each) not in learned]
        # Each kind has a scale of its own, so they are compared apart.
        self.kinds = [
            optimizer.parameters,
            *([state[name] for state in optimizer.state] for name in ("step", "exp_avg", "exp_avg_sq")),
            [each for each in others if each.is_floating_point()],
            [each for each in others if not each.is_floating_point()],
        ]
        self.before = self.copy()

    def copy(self) -> list[list[Tensor]]:
        return [[tensor.detach().clone() for tensor in kind] for kind in self.kinds]

    @contextmanager
    def restored(self) -> Iterator[None]:
        """Afterwards, put back the tensors and the device's random generator."""
        gpu: Any = torch.get_device_module(self.device)
        generator = gpu.get_rng_state(self.device)
        try:
            yield
        finally:
            gpu.set_rng_state(generator, self.device)
            for kind, copies in zip(self.kinds, self.before, strict=True):
                for tensor, before in zip(kind, copies, strict=True):
                    if not torch.equal(tensor, before):
                        tensor.detach().copy_(before)

    def is_close_to(self, other: list[list[Tensor]]) -> bool:
        """Whether the tensors are now far closer to the ``other`` copy than to what they were before."""
        return all(
            _distance(kind, theirs) <= _TOLERANCE * _distance(kind, before)
            for kind, theirs, before in zip(self.kinds, other, self.before, strict=True)
        )


def _distance(tensors: list[Tensor], others: list[Tensor]) -> float:
    """The sum of the absolute differences. Equal infinities, as in a mask, count as equal."""
    sums = [
        torch.where(tensor == other, 0, (tensor.detach().float() - other.float()).abs()).sum()
        for tensor, other in zip(tensors, others, strict=True)
    ]
    return float(torch.stack(sums).sum()) if sums else 0.0
