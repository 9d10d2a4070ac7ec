"""Finding out whether a training step can be captured, by watching a plain one.

A graph repeats only the work on the device. Whatever a step does or decides on the host would be frozen as it was in
the capture. And some of torch's releases do not recover well from a capture that fails, so it is better not to begin.
"""

import random
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from types import ModuleType
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

_DEPTH = 3  # of containers and objects within a layer's attributes
_MOST_ENTRIES = 1000  # a larger container is data, and is not searched


def _reachable(value: Any, depth: int) -> Iterator[Any]:
    """The value, and what it contains or has as attributes, down to ``depth`` levels.

    Layers are not entered, since ``_attributes`` visits each of them itself.
    """
    yield value
    if depth:
        for part in _parts(value):
            yield from _reachable(part, depth - 1)


def _parts(value: Any) -> Iterable[Any]:
    """The entries of a container, the bounds of a slice, or the attributes of a plain object."""
    if isinstance(value, slice):
        return value.start, value.stop, value.step
    if isinstance(value, dict | list | tuple):
        if len(value) > _MOST_ENTRIES:
            return ()
        return value.values() if isinstance(value, dict) else value
    if isinstance(value, Tensor | nn.Module | ModuleType | type):
        return ()
    return getattr(value, "__dict__", {}).values()


def _attributes(model: nn.Module) -> list[Any]:
    """Every value that can be reached from the attributes of the model's layers."""
    values: list[Any] = []
    for layer in model.modules():
        for attribute in vars(layer).values():
            values.extend(_reachable(attribute, _DEPTH))
    return values


def _is_dense_tensor(value: Any) -> bool:
    return isinstance(value, Tensor) and value.layout == torch.strided


def model_tensors(model: nn.Module) -> list[Tensor]:
    """The dense tensors that the model holds, also outside its parameters and buffers. Each comes once."""
    by_id = {id(value): value for value in _attributes(model) if _is_dense_tensor(value)}
    return list(by_id.values())


def _fingerprint(value: Any) -> Any:
    """A key that changes when an attribute is replaced or resized, but not when a tensor is written in place."""
    if _is_dense_tensor(value):
        return id(value), value.data_ptr()
    if isinstance(value, int | float | str | np.number):
        return repr(value)
    length = len(value) if isinstance(value, dict | list) else None
    return id(value), length


def _generator_states() -> tuple[Any, ...]:
    """The states of the host's random generators: Python's, NumPy's and torch's."""
    _, numpy_keys, *numpy_position = np.random.get_state()
    torch_state = torch.get_rng_state().numpy().tobytes()
    return random.getstate(), np.asarray(numpy_keys).tobytes(), numpy_position, torch_state


class Watch(TorchFunctionMode):
    """An observer of calls to torch.

    It notes the first ``obstacle`` to capturing them, and the ``numbers`` that Python passes to them.
    """

    def __init__(self) -> None:
        super().__init__()
        self.obstacle: str | None = None
        self.numbers: list[Any] = []

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        for value in _reachable([args, kwargs], _DEPTH + 1):
            if isinstance(value, int | float | np.number):
                self.numbers.append(repr(value))
            elif isinstance(value, Tensor):
                self._inspect(value)
        return func(*args, **(kwargs or {}))

    def _inspect(self, tensor: Tensor) -> None:
        if tensor.layout != torch.strided:
            self.obstacle = self.obstacle or "the step uses sparse tensors"
        elif tensor.is_cpu and tensor.dim():
            self.obstacle = self.obstacle or "the step uses a tensor on the CPU"
        elif tensor.is_cpu:  # a scalar, which a graph would freeze like any number
            self.numbers.append(repr(tensor.item()))


@contextmanager
def watched(model: nn.Module, device: torch.device) -> Iterator[Watch]:
    """Watch one step of the model. The ``obstacle`` is final only once the block ends."""
    gpu: Any = torch.get_device_module(device)
    attributes = _attributes(model)  # held on to, so that no new value can get an old one's id
    fingerprints = list(map(_fingerprint, attributes))
    generator_states = _generator_states()

    previous_mode = gpu.get_sync_debug_mode()
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        gpu.set_sync_debug_mode("warn")
        try:
            with Watch() as watch:
                yield watch
        finally:
            gpu.set_sync_debug_mode(previous_mode)

    if watch.obstacle:
        return
    if any("called a synchronizing" in str(warning.message) for warning in caught):
        watch.obstacle = "the step waits for the device"
    elif _generator_states() != generator_states:
        watch.obstacle = "the step draws random numbers on the CPU"
    elif list(map(_fingerprint, _attributes(model))) != fingerprints:
        watch.obstacle = "the step changes the model's attributes"
