"""Adam whose cost follows the batch, not the size of the embedding tables."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

from recbole_coupledcf.runtime.torch_private import adam_step


class RowAdam:
    """``torch.optim.Adam``, or ``AdamW`` if ``decoupled``, through torch's fused kernel.

    For a parameter w with gradient g, its step number t = 1, 2, ... computes, element by element::

        g = g + weight_decay * w             # only if not decoupled
        w = w - lr * weight_decay * w        # only if decoupled
        m = beta1 * m + (1 - beta1) * g      # exp_avg
        v = beta2 * v + (1 - beta2) * g**2   # exp_avg_sq
        w = w - lr * (m / (1 - beta1**t)) / (sqrt(v / (1 - beta2**t)) + eps)

    A parameter without a gradient is skipped, and its t does not advance.

    For a table ``[rows, dim]`` with a sparse gradient, only the rows in that gradient are read and written. The others
    keep their w, m and v, without any decay. As in ``torch.optim.SparseAdam``, t counts the table's steps, not a row's.

    It is no ``torch.optim.Optimizer``, whose hooks take a tenth of a small model's step and import the compiler.
    """

    def __init__(self, parameters: Iterable[Tensor], lr: float, weight_decay: float, decoupled: bool) -> None:
        self.decoupled = decoupled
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

        self.steps = torch.zeros(len(self.parameters), device=device)  # t. Each state's "step" is a view of this
        self.state = [
            {"step": step, "exp_avg": torch.zeros_like(parameter), "exp_avg_sq": torch.zeros_like(parameter)}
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
        updates = []  # (w, m, v, g, t) for each parameter that has a gradient
        write_backs = []  # (table, rows, a copy of those rows) for each w, m and v that has a sparse one
        self.steps += 1
        for parameter, state in zip(self.parameters, self.state, strict=True):
            grad = parameter.grad
            if grad is None:
                state["step"].sub_(1)
                continue
            tensors = [parameter, state["exp_avg"], state["exp_avg_sq"]]
            if grad.is_sparse:
                grad = grad.coalesce()
                rows = grad.indices()[0]
                grad = grad.values()
                copies = [table.index_select(0, rows) for table in tensors]
                write_backs += [(table, rows, copy) for table, copy in zip(tensors, copies, strict=True)]
                tensors = copies
            updates.append((*tensors, grad, state["step"]))
        if not updates:
            return

        columns = [list(column) for column in zip(*updates, strict=True)]
        adam_step(columns, self.decoupled, self.settings)
        for table, rows, copy in write_backs:
            table.index_copy_(0, rows, copy)

    def state_dict(self) -> dict[str, Any]:
        """The step counts and moments, laid out as a torch optimiser's are."""
        indices = list(range(len(self.state)))
        return {"state": dict(enumerate(self.state)), "param_groups": [{"params": indices}]}

    def load_state_dict(self, saved: dict[str, Any]) -> None:
        for index, state in saved["state"].items():
            for name, tensor in state.items():
                self.state[index][name].copy_(tensor)
