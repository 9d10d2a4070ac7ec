"""Every use of a name that torch keeps private. Each falls back on the public form in a release that lacks it."""

from contextlib import suppress
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor


def fused_linear(x: Tensor, weight: Tensor, bias: Tensor | None, relu: bool) -> Tensor:
    """oneDNN's linear layer and ReLU in one, which on AMD processors is up to twice as fast as ``F.linear``.

    ``x`` [..., inputs], ``weight`` [outputs, inputs] and ``bias`` [outputs] give [..., outputs].
    """
    if torch.backends.mkldnn.is_available() and hasattr(torch.ops.mkldnn, "_linear_pointwise"):
        return torch.ops.mkldnn._linear_pointwise(x, weight, bias, "relu" if relu else "none", [], "")
    out = F.linear(x, weight, bias)
    return out.relu_() if relu else out


def adam_step(tensors: list[list[Tensor]], decoupled: bool, settings: dict[str, Any]) -> None:
    """Take a step of Adam in place, or of AdamW if the weight decay is ``decoupled``.

    ``tensors`` has five lists: the weights, their first and second moments, their gradients, and their step counts,
    which include this step.
    """
    weights, first_moments, second_moments, grads, steps = tensors
    fused = getattr(torch, "_fused_adamw_" if decoupled else "_fused_adam_", None)
    if fused:
        fused(weights, grads, first_moments, second_moments, [], steps, amsgrad=False, maximize=False, **settings)
        return

    from torch.optim.adam import adam
    from torch.optim.adamw import adamw

    public = adamw if decoupled else adam
    previous_steps = [step - 1 for step in steps]  # the public functions count this step themselves
    settings = settings | {"amsgrad": False, "maximize": False, "foreach": False, "capturable": weights[0].is_cuda}
    public(weights, grads, first_moments, second_moments, [], previous_steps, **settings)


def version(tensor: Tensor) -> object:
    """A value that changes whenever the tensor does. Without torch's counter, it never equals an earlier one."""
    return getattr(tensor, "_version", object())


def recover_from_failed_capture(device: torch.device, pool: Any) -> None:
    """End a CUDA graph's capture in the allocator and the random generator.

    Older releases leave both capturing after ``capture_end`` has failed.
    """
    for name in ("_cuda_endAllocateToPool", "_cuda_endAllocateCurrentStreamToPool"):
        with suppress(AttributeError, RuntimeError):  # it has one of the names, and may have ended by itself
            getattr(torch._C, name)(device.index, pool)
    generator = torch.get_device_module(device).default_generators[device.index]
    generator.graphsafe_set_state(generator.clone_state())
