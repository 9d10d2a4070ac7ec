"""Every use of a name that torch keeps private. Each falls back on the public form in a release that lacks it."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor


def fused_linear(x: Tensor, weight: Tensor, bias: Tensor | None, relu: bool) -> Tensor:
    """oneDNN's linear layer and ReLU in one, which on AMD processors is up to twice as fast as ``F.linear``."""
    if torch.backends.mkldnn.is_available() and hasattr(torch.ops.mkldnn, "_linear_pointwise"):
        return torch.ops.mkldnn._linear_pointwise(x, weight, bias, "relu" if relu else "none", [], "")
    out = F.linear(x, weight, bias)
    return out.relu_() if relu else out


def adam_step(tensors: list[list[Tensor]], decoupled: bool, settings: dict[str, Any]) -> None:
    """Count a step and take it, in place. ``tensors`` lists the weights, both moments, gradients and step counts."""
    weights, first, second, grads, steps = tensors
    kernel = getattr(torch, "_fused_adamw_" if decoupled else "_fused_adam_", None)
    if kernel and hasattr(torch, "_foreach_add_"):
        torch._foreach_add_(steps, 1)
        kernel(weights, grads, first, second, [], steps, amsgrad=False, maximize=False, **settings)
        return
    from torch.optim.adam import adam

    settings = settings | {"amsgrad": False, "maximize": False, "decoupled_weight_decay": decoupled}
    adam(weights, grads, first, second, [], steps, foreach=False, capturable=weights[0].is_cuda, **settings)


def sparse_rows(grad: Tensor) -> tuple[Tensor, Tensor]:
    """The rows of a sparse gradient, which may repeat, and their values. The public form sorts them first."""
    if hasattr(grad, "_indices") and hasattr(grad, "_values"):
        return grad._indices()[0], grad._values()
    grad = grad.coalesce()
    return grad.indices()[0], grad.values()


def version(tensor: Tensor) -> object:
    """A value that changes whenever the tensor does. Without torch's counter, it never equals an earlier one."""
    return getattr(tensor, "_version", object())
