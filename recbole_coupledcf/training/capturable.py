"""Finding out whether a training step can be captured, by watching a plain one.

A graph repeats only the work on the device. Whatever a step does or decides on the host would be frozen as it was in
the capture. And some of torch's releases do not recover well from a capture that fails, so it is better not to begin.
"""

import random
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from types import ModuleType
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

_DEPTH = 3  # of containers and objects within a layer's attributes
_MOST_ENTRIES = 1000  # a larger container is data, and is not searched


def _held(value: Any, depth: int) -> Iterator[Any]:
    """The value, and what it contains or has as attributes. Layers are left to their own turn."""
    yield value
    if isinstance(value, slice):
        value = (value.start, value.stop, value.step)
    if isinstance(value, dict | list | tuple):
        if depth and len(value) <= _MOST_ENTRIES:
            for entry in value.values() if isinstance(value, dict) else value:
                yield from _held(entry, depth - 1)
    elif depth and not isinstance(value, Tensor | nn.Module | ModuleType | type):
        for entry in getattr(value, "__dict__", {}).values():
            yield from _held(entry, depth - 1)


def _attributes(model: nn.Module) -> list[Any]:
    return [value for layer in model.modules() for each in vars(layer).values() for value in _held(each, _DEPTH)]


def model_tensors(model: nn.Module) -> list[Tensor]:
    """The dense tensors that the model holds, also outside its parameters and buffers."""
    tensors = {id(each): each for each in _attributes(model) if isinstance(each, Tensor)}
    return [tensor for tensor in tensors.values() if tensor.layout == torch.strided]


def _identity(value: Any) -> Any:
    if isinstance(value, Tensor) and value.layout == torch.strided:
        return id(value), value.data_ptr()
    if isinstance(value, int | float | str | np.number):
        return repr(value)
    return id(value), len(value) if isinstance(value, dict | list) else None


def _generators() -> tuple[Any, ...]:
    """The states of the host's random generators."""
    _, keys, *position = np.random.get_state()
    return random.getstate(), np.asarray(keys).tobytes(), position, torch.get_rng_state().numpy().tobytes()


class Watch(TorchFunctionMode):
    """Notes an ``obstacle`` to capturing the calls to torch, and the ``numbers`` that Python passes to them."""

    def __init__(self) -> None:
        super().__init__()
        self.obstacle: str | None = None
        self.numbers: list[Any] = []

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        for value in _held([args, kwargs], _DEPTH + 1):
            if isinstance(value, int | float | np.number):
                self.numbers.append(repr(value))
            elif isinstance(value, Tensor) and value.layout != torch.strided:
                self.obstacle = self.obstacle or "the step uses sparse tensors"
            elif isinstance(value, Tensor) and value.is_cpu and value.dim():
                self.obstacle = self.obstacle or "the step uses a tensor on the CPU"
            elif isinstance(value, Tensor) and value.is_cpu:
                self.numbers.append(repr(value.item()))
        return func(*args, **(kwargs or {}))


@contextmanager
def watched(model: nn.Module, device: torch.device) -> Iterator[Watch]:
    """Watch one step of the model. The verdict is complete once the block ends."""
    gpu: Any = torch.get_device_module(device)
    attributes = _attributes(model)  # held on to, so that no new value can get an old one's id
    identities = list(map(_identity, attributes))
    generators = _generators()
    mode = gpu.get_sync_debug_mode()
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        gpu.set_sync_debug_mode("warn")
        try:
            with Watch() as watch:
                yield watch
        finally:
            gpu.set_sync_debug_mode(mode)
    if watch.obstacle:
        return
    if any("called a synchronizing" in str(warning.message) for warning in caught):
        watch.obstacle = "the step waits for the device"
    elif _generators() != generators:
        watch.obstacle = "the step draws random numbers on the CPU"
    elif list(map(_identity, _attributes(model))) != identities:
        watch.obstacle = "the step changes the model's attributes"
