"""Mixed precision for any model."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.overrides import TorchFunctionMode


class _FullPrecisionLoss(TorchFunctionMode):
    """A mode that computes the cross-entropy of probabilities in float32. CUDA's autocast would refuse it."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is not F.binary_cross_entropy:
            return func(*args, **(kwargs or {}))
        with torch.autocast(args[0].device.type, enabled=False):
            float_args: list[Any] = [arg.float() if isinstance(arg, Tensor) else arg for arg in args]
            return func(*float_args, **(kwargs or {}))


@contextmanager
def mixed_precision(device: torch.device) -> Iterator[None]:
    """torch's autocast, in a form that suits CUDA graphs and losses on probabilities."""
    # A CUDA graph cannot hold autocast's cache of weights.
    with torch.autocast(device.type, cache_enabled=False), _FullPrecisionLoss():
        yield
