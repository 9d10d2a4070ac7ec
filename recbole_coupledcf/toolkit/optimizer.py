"""Adam whose cost follows the batch, not the size of the embedding tables."""

from typing import Any

import torch
from torch.optim.adam import adam


class RowAdam(torch.optim.Adam):
    """Fused Adam. For a parameter with a sparse gradient, only the rows in it are read and written."""

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        for group in self.param_groups:
            for table in group["params"]:
                if table.grad is not None and table.grad.is_sparse:
                    self._step_rows(table, table.grad, group)
                    table.grad = None
        return super().step(closure)

    def _step_rows(self, table: torch.Tensor, sparse: torch.Tensor, group: dict[str, Any]) -> None:
        state = self.state[table]
        if not state:
            state.update(step=table.new_zeros(()), exp_avg=torch.zeros_like(table), exp_avg_sq=torch.zeros_like(table))
        rows, place = sparse._indices()[0].unique(return_inverse=True)
        grad = table.new_zeros(len(rows), table.shape[1]).index_add_(0, place, sparse._values())
        whole = table, state["exp_avg"], state["exp_avg_sq"]
        weights, first, second = parts = [tensor.index_select(0, rows) for tensor in whole]
        adam(
            [weights], [grad], [first], [second], [], [state["step"]], fused=True, amsgrad=False, maximize=False,
            beta1=group["betas"][0], beta2=group["betas"][1], lr=group["lr"], eps=group["eps"],
            weight_decay=group["weight_decay"], decoupled_weight_decay=group["decoupled_weight_decay"],
        )  # fmt: skip
        for tensor, part in zip(whole, parts, strict=True):
            tensor.index_copy_(0, rows, part)
