"""Adam whose cost follows the batch, not the size of the embedding tables."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

from recbole_coupledcf.runtime.torch_private import adam_step

_MOMENTS = ("exp_avg", "exp_avg_sq")


class RowAdam:
    """torch's fused Adam kernel. For a parameter with a sparse gradient, only the rows in it are read and written.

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
        updates = []
        copies = []
        self.steps += 1
        for parameter, state in zip(self.parameters, self.state, strict=True):
            if (grad := parameter.grad) is None:
                state["step"].sub_(1)
                continue
            tensors = whole = [parameter, state["exp_avg"], state["exp_avg_sq"]]
            if grad.is_sparse:
                grad = grad.coalesce()
                rows = grad.indices()[0]
                grad = grad.values()
                tensors = [tensor.index_select(0, rows) for tensor in whole]
                copies += [(tensor, rows, part) for tensor, part in zip(whole, tensors, strict=True)]
            updates.append((*tensors, grad, state["step"]))
        if not updates:
            return
        adam_step([list(column) for column in zip(*updates, strict=True)], self.decoupled, self.settings)
        for tensor, rows, part in copies:
            tensor.index_copy_(0, rows, part)

    def state_dict(self) -> dict[str, Any]:
        """The layout of a torch optimiser's."""
        return {"state": dict(enumerate(self.state)), "param_groups": [{"params": list(range(len(self.state)))}]}

    def load_state_dict(self, saved: dict[str, Any]) -> None:
        for index, state in saved["state"].items():
            for name, tensor in state.items():
                self.state[index][name].copy_(tensor)
