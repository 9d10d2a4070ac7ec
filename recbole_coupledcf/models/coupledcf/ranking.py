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

_TABLE_ENTRIES = 1 << 26  # at most 256 MB of remembered profile pairs
_BYTES_PER_UNIT = 16  # allowed for each unit of a layer, for each pair
_DEFAULT_MATRIX_ENTRIES = 64  # a step takes fewer pairs where the coupling matrix is larger than 8x8


def _padded(tensor: Tensor, *multiples: int) -> Tensor:
    """The ``tensor`` with zeros added, so that its last dimensions are multiples of those numbers."""
    padding: list[int] = []  # F.pad takes the last dimension first
    for size, multiple in zip(reversed(tensor.shape), reversed(multiples), strict=False):
        padding += [0, -size % multiple]
    return F.pad(tensor.detach(), padding).contiguous()


class BlockRanker:
    """A scorer of users against a fixed set of items: ``ranker(users) -> [users, items]``, without gradients.

    It is the fast form of ``PaperNetwork.forward`` in evaluation mode, which it is tested against. The first fusion
    layer, ``ReLU(W [explicit, implicit] + b)``, is split by branch. Its explicit share depends only on the two
    attribute profiles, so it is computed once per pair of profiles and looked up afterwards::

        tables[user's profile, item's profile] = W_explicit explicit(u, v) + b                      [fusion size]
        hidden = ReLU(W_implicit MLP(p * q) + tables[user's profile, item's profile])               [fusion size]
        logit = w . (any further fusion layers)(hidden) + the logit's bias

    ``tables`` is ``[slots, item profiles, fusion size]``. A user profile takes a slot when it is first asked for, and
    all are forgotten when the slots run out. Without an explicit branch, its one entry is ``b``.
    """

    def __init__(self, network: PaperNetwork, items: Entities) -> None:
        self.network = network
        self.items = items
        self.q = network.implicit.q.weight.detach()[items.ids]
        self.compiled = self._kernel_fits()
        self._split_fusion_layer()
        fusion_size = len(self.bias)
        self.step_pairs = pairs_per_step(self.q.device, _BYTES_PER_UNIT * (self.q.shape[1] + fusion_size))

        self.user_profiles: Profiles | None = None
        self.slots: dict[int, int] = {}  # of each remembered row of ``user_profiles``
        self.tables = self.bias[None, None]
        if network.explicit:
            distinct, self.item_profile = items.profile.unique(return_inverse=True)
            self.coupling_step_pairs = pairs_per_step(self.q.device, _BYTES_PER_UNIT * network.explicit.widest)
            self.v = network.explicit.item_encoder(items.profiles, distinct).detach()
            item_profiles = len(self.v)
        else:
            self.item_profile = torch.zeros_like(items.ids)
            item_profiles = 1
        self.most_slots = max(_TABLE_ENTRIES // fusion_size // item_profiles, 1)

    def _kernel_fits(self) -> bool:
        """Whether ``kernels/logits.py`` can run. It covers one implicit layer and one fusion layer."""
        network = self.network
        if len(network.implicit.mlp.layers) != 1 or len(network.fusion.layers) != 1:
            return False
        return network.compiled and plain_cpu(self.q) and compiles("models.coupledcf.kernels.logits")

    def _split_fusion_layer(self) -> None:
        """Keep the first fusion layer's bias and each branch's columns of its weight, padded for any kernel."""
        units = 1
        if self.compiled:
            from recbole_coupledcf.models.coupledcf.kernels.logits import UNITS

            units = UNITS
        layer = self.network.fusion.linears()[0]
        weight = _padded(layer.weight, units, 1)
        self.bias = _padded(layer.bias, units)
        explicit_size = layer.in_features - self.network.implicit.size
        self.explicit_weight = weight[:, :explicit_size].contiguous()
        self.implicit_weight = weight[:, explicit_size:].contiguous()

    @torch.no_grad()
    def __call__(self, users: Entities) -> Tensor:
        scores = self.q.new_empty(len(users), len(self.items))
        p = self.network.implicit.p.weight[users.ids]
        fill_scores = self._score_in_kernel if self.compiled else self._score_by_layers
        for start in range(0, len(users), self.most_slots):
            rows = slice(start, start + self.most_slots)
            slots = self._slots(users.part(rows))
            fill_scores(p[rows], slots, scores[rows])
        return scores.add_(self.network.logit.bias)

    def _score_by_layers(self, p: Tensor, slots: Tensor, scores: Tensor) -> None:
        """Fill ``scores [users, items]`` with the logits less their bias, in torch, a few users at a time."""
        network = self.network
        explicit_shares = self.tables.flatten(0, 1)
        step = max(1, self.step_pairs // len(self.items))
        for step_p, step_slots, step_scores in zip(p.split(step), slots.split(step), scores.split(step), strict=True):
            x = network.implicit.mlp.infer((step_p[:, None] * self.q).flatten(0, 1))
            x = infer_linear(x, self.implicit_weight)
            profile_pairs = step_slots[:, None] * self.tables.shape[1] + self.item_profile
            x.add_(explicit_shares.index_select(0, profile_pairs.flatten())).relu_()
            x = network.fusion.infer(x, start=1)
            torch.mv(x, network.logit.weight[0], out=step_scores.view(-1))

    @cached_property
    def _kernel_arrays(self) -> list[np.ndarray]:
        """What the kernel needs for every user, padded: ``q, w1, b1, w2, item_profile, w3``."""
        from recbole_coupledcf.models.coupledcf.kernels.logits import ITEMS, UNITS

        implicit_layer = self.network.implicit.mlp.linears()[0]
        tensors = [
            _padded(self.q, ITEMS, 1),
            _padded(implicit_layer.weight.T, UNITS),
            _padded(implicit_layer.bias, UNITS),
            _padded(self.implicit_weight.T, UNITS, 1),
            _padded(self.item_profile, ITEMS),
            _padded(self.network.logit.weight[0], UNITS),
        ]
        return [tensor.numpy() for tensor in tensors]

    def _score_in_kernel(self, p: Tensor, slots: Tensor, scores: Tensor) -> None:
        """The same as ``_score_by_layers``, in one compiled pass."""
        from recbole_coupledcf.models.coupledcf.kernels.logits import logits

        q, w1, b1, w2, item_profile, w3 = self._kernel_arrays
        logits(p.numpy(), q, w1, b1, w2, self.tables.numpy(), slots.numpy(), item_profile, w3, scores.numpy())

    def _slots(self, users: Entities) -> Tensor:
        """Each user's slot in ``tables``, after filling one for every profile that had none."""
        if not self.network.explicit:
            return torch.zeros_like(users.ids)
        wanted = users.profile.tolist()

        if users.profiles is not self.user_profiles:
            self.user_profiles = users.profiles
            self.slots = {}
            slot_count = min(self.most_slots, len(users.profiles))
            self.tables = self.v.new_empty(slot_count, len(self.v), len(self.bias))
        if len(self.slots.keys() | set(wanted)) > len(self.tables):
            self.slots = {}

        missing = sorted(set(wanted) - self.slots.keys())
        if missing:
            first = len(self.slots)
            end = first + len(missing)
            self._fill_tables(users.profiles, missing, self.tables[first:end].flatten(0, 1))
            self.slots.update(zip(missing, range(first, end), strict=True))
        slots = np.array([self.slots[profile] for profile in wanted], np.int64)
        return upload(slots, self.v.device)

    def _fill_tables(self, profiles: Profiles, rows: list[int], out: Tensor) -> None:
        """Fill ``out [rows * item profiles, fusion size]`` for those ``rows`` of the users' ``profiles``."""
        explicit = self.network.explicit
        assert explicit is not None
        u = explicit.user_encoder(profiles, upload(np.array(rows, np.int64), self.v.device))
        pairs_u = u.repeat_interleave(len(self.v), 0)
        pairs_v = self.v.repeat(len(u), 1)

        matrix_entries = u.shape[1] ** 2
        step = self.step_pairs * _DEFAULT_MATRIX_ENTRIES // matrix_entries
        step = max(1, min(step, self.coupling_step_pairs))
        for step_u, step_v, step_out in zip(pairs_u.split(step), pairs_v.split(step), out.split(step), strict=True):
            torch.addmm(self.bias, explicit.couple(step_u, step_v), self.explicit_weight.T, out=step_out)
