"""Adam whose cost follows the batch, not the size of the embedding tables."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from recbole_coupledcf.nn.kernel import compiles
from recbole_coupledcf.nn.layers import plain_cpu
from recbole_coupledcf.nn.private import adam_step, sparse_rows

_MOMENTS = ("exp_avg", "exp_avg_sq")


class RowAdam:
    """torch's fused Adam kernel. For a parameter with a sparse gradient, only the rows in it are read and written.

    It is no ``torch.optim.Optimizer``, whose hooks take a tenth of a small model's step and import the compiler.
    """

    def __init__(
        self, parameters: Iterable[Tensor], lr: float, weight_decay: float, decoupled: bool, compiled: bool
    ) -> None:
        self.decoupled, self.compiled = decoupled, compiled
        self.parameters = [parameter for parameter in parameters if parameter.requires_grad]
        self.settings: dict[str, Any] = {
            "lr": lr,
            "weight_decay": weight_decay,
            "beta1": 0.9,
            "beta2": 0.999,
            "eps": 1e-8,
        }
        device = self.parameters[0].device if self.parameters else torch.device("cpu")
        if device.type != "cpu":  # a CUDA graph would freeze a number, but reads a tensor anew
            self.settings["lr"] = torch.full((), lr, device=device)
        self.steps = torch.zeros(len(self.parameters), device=device)
        self.state = [
            {"step": step, **{name: torch.zeros_like(parameter) for name in _MOMENTS}}
            for parameter, step in zip(self.parameters, self.steps, strict=True)
        ]

    def set_rate(self, rate: float) -> None:
        if isinstance(self.settings["lr"], Tensor):
            self.settings["lr"].fill_(rate)
        else:
            self.settings["lr"] = rate

    def zero_grad(self) -> None:
        for parameter in self.parameters:
            parameter.grad = None

    @torch.no_grad()
    def step(self) -> None:
        updates, copies = [], []
        self.steps += 1
        for parameter, state in zip(self.parameters, self.state, strict=True):
            if (grad := parameter.grad) is None:
                state["step"].sub_(1)
                continue
            tensors = whole = [parameter, state["exp_avg"], state["exp_avg_sq"]]
            if grad.is_sparse and self.compiled and plain_cpu(parameter) and compiles("adam"):
                self._update_rows(whole, grad, state["step"].item())
                continue
            if grad.is_sparse:
                grad = grad.coalesce()
                rows, grad = grad.indices()[0], grad.values()
                tensors = [tensor.index_select(0, rows) for tensor in whole]
                copies += [(tensor, rows, part) for tensor, part in zip(whole, tensors, strict=True)]
            updates.append((*tensors, grad, state["step"]))
        if not updates:
            return
        adam_step([list(column) for column in zip(*updates, strict=True)], self.decoupled, self.settings)
        for tensor, rows, part in copies:
            tensor.index_copy_(0, rows, part)

    def _update_rows(self, tensors: list[Tensor], grad: Tensor, step: float) -> None:
        from recbole_coupledcf.nn.kernel.adam import update_rows

        lr, decay, beta1, beta2, eps = self.settings.values()
        decays = (1 - lr * decay, 0) if self.decoupled else (1, decay)
        constants = np.array(
            [beta1, beta2, eps, lr / (1 - beta1**step), (1 - beta2**step) ** -0.5, *decays], np.float32
        )
        table, first, second = (tensor.detach().numpy() for tensor in tensors)
        rows, values = sparse_rows(grad)
        gradient = (rows.contiguous().numpy(), values.contiguous().numpy())
        update_rows(table, first, second, *gradient, constants, np.zeros(len(table), np.int32))

    def state_dict(self) -> dict[str, Any]:
        """The layout of a torch optimiser's."""
        return {"state": dict(enumerate(self.state)), "param_groups": [{"params": list(range(len(self.state)))}]}

    def load_state_dict(self, saved: dict[str, Any]) -> None:
        for index, state in saved["state"].items():
            for name, tensor in state.items():
                self.state[index][name].copy_(tensor)
