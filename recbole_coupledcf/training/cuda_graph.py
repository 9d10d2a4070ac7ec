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
BatchShape = tuple[tuple[str, torch.Size], ...]  # the name and shape of each of a draw's tensors

_WARM_UP_STEPS = 1
_WATCHED_STEPS = 2
# How far a replay may differ from a plain step. A GPU may add in another order each time.
_STATE_TOLERANCE = 0.01  # of what the step changes
_LOSS_TOLERANCE = 1e-4  # of the loss
_LONGEST_ERROR = 200  # characters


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
    """A model's training steps, taken as replays of a CUDA graph once that is shown to be safe.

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
        """Take plain steps from now on, and log why."""
        self.obstacle = obstacle
        log.info(f"Training without CUDA graphs, which is slower: {obstacle}.")

    @contextmanager
    def for_pass(self, step: Step, optimizer: RowAdam) -> Iterator[Step]:
        """Yield a function that does what ``step`` does, by replay where it can, for one pass over the data.

        A model may replace its tensors between passes, so no graph outlasts one.
        """
        if self.obstacle:
            yield step
            return
        self.plain_step = step
        self.optimizer = optimizer
        self.steps_taken = Counter[BatchShape]()
        self.python_numbers: dict[BatchShape, list[Any]] = {}  # those of the first step that was watched
        self.graphs: dict[BatchShape, _Graph] = {}

        callers_stream = self.gpu.current_stream(self.device)
        step_stream = _stream(self.device)
        step_stream.wait_stream(callers_stream)
        try:
            with self.gpu.stream(step_stream):
                yield self._step
        finally:
            callers_stream.wait_stream(step_stream)
            del self.graphs, self.plain_step

    def _step(self, draw: Draw) -> Tensor:
        if self.obstacle:
            return self.plain_step(draw)
        shape = tuple((name, tensor.shape) for name, tensor in draw.items())
        if shape in self.graphs:
            self.replays += 1
            return self.graphs[shape].replay(draw)

        self.steps_taken[shape] += 1
        if self.steps_taken[shape] <= _WARM_UP_STEPS:
            return self.plain_step(draw)
        if self.steps_taken[shape] <= _WARM_UP_STEPS + _WATCHED_STEPS:
            return self._watch(shape, draw)
        return self._capture_and_check(shape, draw)

    def _watch(self, shape: BatchShape, draw: Draw) -> Tensor:
        """Take a plain step, and give up on graphs if it does anything that a graph cannot hold."""
        with watched(self.model, self.device) as watch:
            loss = self.plain_step(draw)
        first_numbers = self.python_numbers.setdefault(shape, watch.numbers)
        if watch.obstacle:
            self.give_up(watch.obstacle)
        elif watch.numbers != first_numbers:
            self.give_up("the step uses a number from Python that changes")
        return loss

    def _capture_and_check(self, shape: BatchShape, draw: Draw) -> Tensor:
        """Capture the step, and keep the graph if its replay agrees with a plain step.

        Whatever happens, this leaves the model as one plain step does.
        """
        try:
            state = _State(self.model, self.optimizer, self.device)
            graph = self._capture(draw)
            with state.restored():
                replayed_loss = graph.replay(draw).clone()
                replayed_state = state.copy()
        except Exception as error:  # a model's code may raise anything where it cannot be captured
            self.gpu.synchronize(self.device)  # which raises if the device itself has failed
            one_line = " ".join(str(error).split())
            self.give_up(f"the capture failed ({one_line[:_LONGEST_ERROR]})")
            return self.plain_step(draw)

        loss = self.plain_step(draw)
        if torch.allclose(replayed_loss, loss, rtol=_LOSS_TOLERANCE) and state.is_close_to(replayed_state):
            self.graphs[shape] = graph
        else:
            self.give_up("a replay differed from the plain step")
        return loss

    def _capture(self, draw: Draw) -> _Graph:
        """Record a step on a copy of ``draw``, without running it."""
        inputs = {name: tensor.clone() for name, tensor in draw.items()}
        graph = self.gpu.CUDAGraph()
        pool = self.gpu.graph_pool_handle()
        self.gpu.synchronize(self.device)
        self.gpu.empty_cache()  # the allocator cannot free its cache during a capture
        with _without_garbage_collection():
            graph.capture_begin(pool, capture_error_mode="thread_local")
            try:
                loss = self.plain_step(inputs)
            finally:
                try:
                    graph.capture_end()
                except RuntimeError:
                    recover_from_failed_capture(self.device, pool)
                    raise
        return _Graph(graph, inputs, loss)


@contextmanager
def _without_garbage_collection() -> Iterator[None]:
    """Pause the garbage collector. It might free another graph, which would spoil a capture."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


class _State:
    """Every tensor that a step may change on the device, and a copy of them from ``before`` it."""

    def __init__(self, model: nn.Module, optimizer: RowAdam, device: torch.device) -> None:
        self.device = device
        learned = {id(parameter) for parameter in optimizer.parameters}
        on_device = [tensor for tensor in model_tensors(model) if tensor.device == device]
        others = [tensor for tensor in on_device if id(tensor) not in learned]
        # Each group has a scale of its own, so they are compared apart.
        self.groups = [
            optimizer.parameters,
            [state["step"] for state in optimizer.state],
            [state["exp_avg"] for state in optimizer.state],
            [state["exp_avg_sq"] for state in optimizer.state],
            [tensor for tensor in others if tensor.is_floating_point()],
            [tensor for tensor in others if not tensor.is_floating_point()],
        ]
        self.before = self.copy()

    def copy(self) -> list[list[Tensor]]:
        return [[tensor.detach().clone() for tensor in group] for group in self.groups]

    @contextmanager
    def restored(self) -> Iterator[None]:
        """Put back the tensors and the device's random generator when the block ends."""
        gpu: Any = torch.get_device_module(self.device)
        generator_state = gpu.get_rng_state(self.device)
        try:
            yield
        finally:
            gpu.set_rng_state(generator_state, self.device)
            for group, copies in zip(self.groups, self.before, strict=True):
                for tensor, before in zip(group, copies, strict=True):
                    if not torch.equal(tensor, before):
                        tensor.detach().copy_(before)

    def is_close_to(self, other: list[list[Tensor]]) -> bool:
        """Whether the tensors are now far closer to the ``other`` copy than to what they were before."""
        return all(
            _distance(group, other_group) <= _STATE_TOLERANCE * _distance(group, before)
            for group, other_group, before in zip(self.groups, other, self.before, strict=True)
        )


def _distance(tensors: list[Tensor], others: list[Tensor]) -> float:
    """The sum of the absolute differences. Equal infinities, as in a mask, count as equal."""
    if not tensors:
        return 0.0

    def pair_distance(tensor: Tensor, other: Tensor) -> Tensor:
        differences = (tensor.detach().float() - other.float()).abs()
        return torch.where(tensor == other, 0, differences).sum()

    sums = [pair_distance(tensor, other) for tensor, other in zip(tensors, others, strict=True)]
    return float(torch.stack(sums).sum())
