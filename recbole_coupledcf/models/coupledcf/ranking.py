"""Full ranking with the paper's network, in bounded memory."""

from functools import cached_property

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from recbole_coupledcf.models.coupledcf.network import PaperNetwork
from recbole_coupledcf.nn.entities import Entities, Profiles
from recbole_coupledcf.nn.kernel import compiles
from recbole_coupledcf.nn.layers import infer_linear, plain_cpu
from recbole_coupledcf.runtime.devices import upload
from recbole_coupledcf.runtime.memory import pairs_per_step

_TABLE_CELLS = 1 << 26  # at most 256 MB of remembered profile pairs


def _padded(tensor: Tensor, *multiples: int) -> Tensor:
    """With zeros that make the last dimensions multiples of those numbers."""
    pads = [(0, -size % multiple) for size, multiple in zip(tensor.shape[::-1], multiples[::-1], strict=False)]
    return F.pad(tensor.detach(), sum(pads, ())).contiguous()


class BlockRanker:
    """Scores users against a fixed set of items.

    The first fusion layer is split by branch. Its explicit part depends only on the two attribute profiles, so it
    is computed once per pair of profiles and looked up afterwards.
    """

    def __init__(self, network: PaperNetwork, items: Entities) -> None:
        self.network = network
        self.items = items
        self.q = network.implicit.q.weight.detach()[items.ids]
        single = len(network.implicit.mlp.layers) == len(network.fusion.layers) == 1
        self.compiled = (
            single and network.compiled and plain_cpu(self.q) and compiles("models.coupledcf.kernels.logits")
        )
        first = network.fusion.linears()[0]
        units = 1
        if self.compiled:
            from recbole_coupledcf.models.coupledcf.kernels.logits import UNITS

            units = UNITS
        weight = _padded(first.weight, units, 1)
        self.bias = _padded(first.bias, units)
        split = first.in_features - network.implicit.size
        self.explicit_weight = weight[:, :split].contiguous()
        self.implicit_weight = weight[:, split:].contiguous()
        self.pairs = pairs_per_step(self.q.device, 16 * (self.q.shape[1] + len(self.bias)))
        self.user_profiles: Profiles | None = None
        self.slots: dict[int, int] = {}
        self.tables = self.bias[None, None]
        self.item_profile = torch.zeros_like(items.ids)
        if network.explicit:
            distinct, self.item_profile = items.profile.unique(return_inverse=True)
            self.coupled_pairs = pairs_per_step(self.q.device, 16 * network.explicit.widest)
            self.v = network.explicit.item_encoder(items.profiles, distinct).detach()
        self.most_users = max(_TABLE_CELLS // len(self.bias) // (len(self.v) if network.explicit else 1), 1)

    @torch.no_grad()
    def __call__(self, users: Entities) -> Tensor:
        scores = self.q.new_empty(len(users), len(self.items))
        p = self.network.implicit.p.weight[users.ids]
        for rows in (slice(start, start + self.most_users) for start in range(0, len(users), self.most_users)):
            slots = self._slots(users.part(rows))
            (self._in_one_pass if self.compiled else self._by_layers)(p[rows], slots, scores[rows])
        return scores.add_(self.network.logit.bias)

    def _by_layers(self, p: Tensor, slots: Tensor, scores: Tensor) -> None:
        network = self.network
        step = max(1, self.pairs // len(self.items))
        for own, slot, out in zip(p.split(step), slots.split(step), scores.split(step), strict=True):
            x = infer_linear(network.implicit.mlp.infer((own[:, None] * self.q).flatten(0, 1)), self.implicit_weight)
            cells = slot[:, None] * self.tables.shape[1] + self.item_profile
            x.add_(self.tables.flatten(0, 1).index_select(0, cells.flatten())).relu_()
            torch.mv(network.fusion.infer(x, start=1), network.logit.weight[0], out=out.view(-1))

    @cached_property
    def _arrays(self) -> list[np.ndarray]:
        from recbole_coupledcf.models.coupledcf.kernels.logits import ITEMS, UNITS

        layer = self.network.implicit.mlp.linears()[0]
        tensors = [
            _padded(self.q, ITEMS, 1),
            _padded(layer.weight.T, UNITS),
            _padded(layer.bias, UNITS),
            _padded(self.implicit_weight.T, UNITS, 1),
            _padded(self.item_profile, ITEMS),
            _padded(self.network.logit.weight[0], UNITS),
        ]
        return [tensor.numpy() for tensor in tensors]

    def _in_one_pass(self, p: Tensor, slots: Tensor, scores: Tensor) -> None:
        from recbole_coupledcf.models.coupledcf.kernels.logits import logits

        q, w1, b1, w2, rows, last = self._arrays
        logits(p.numpy(), q, w1, b1, w2, self.tables.numpy(), slots.numpy(), rows, last, scores.numpy())

    def _slots(self, users: Entities) -> Tensor:
        """Each user's row of ``tables [user profiles, item profiles, width]``: the bias and the explicit share."""
        if not self.network.explicit:
            return torch.zeros_like(users.ids)
        wanted = users.profile.tolist()
        if users.profiles is not self.user_profiles:
            self.user_profiles = users.profiles
            self.slots = {}
            self.tables = self.v.new_empty(min(self.most_users, len(users.profiles)), len(self.v), len(self.bias))
        if len(self.slots.keys() | set(wanted)) > len(self.tables):
            self.slots = {}
        if new := sorted(set(wanted) - self.slots.keys()):
            free = range(len(self.slots), len(self.slots) + len(new))
            self._couple(users.profiles, new, self.tables[free.start : free.stop].flatten(0, 1))
            self.slots.update(zip(new, free, strict=True))
        return upload(np.array([self.slots[row] for row in wanted], np.int64), self.v.device)

    def _couple(self, profiles: Profiles, rows: list[int], out: Tensor) -> None:
        explicit = self.network.explicit
        assert explicit is not None
        u = explicit.user_encoder(profiles, upload(np.array(rows, np.int64), self.v.device))
        step = max(1, min(self.pairs * 64 // u.shape[1] ** 2, self.coupled_pairs))
        pairs = u.repeat_interleave(len(self.v), 0), self.v.repeat(len(u), 1)
        for own, other, part in zip(*(each.split(step) for each in (*pairs, out)), strict=True):
            torch.addmm(self.bias, explicit.couple(own, other), self.explicit_weight.T, out=part)
