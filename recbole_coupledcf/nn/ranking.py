"""Full ranking with the paper's network, in bounded memory."""

from typing import TYPE_CHECKING

import torch
from torch import Tensor

from recbole_coupledcf.nn.blocks import pairs_per_step
from recbole_coupledcf.nn.entities import Entities, Profiles
from recbole_coupledcf.nn.layers import infer_linear, plain_cpu

if TYPE_CHECKING:
    from recbole_coupledcf.nn.fusion import PaperNetwork

_TABLE_CELLS = 1 << 26  # at most 256 MB of remembered profile pairs


class BlockRanker:
    """Scores users against a fixed set of items.

    The first fusion layer is split by branch. Its explicit part depends only on the two attribute profiles, so it
    is computed once per pair of profiles and looked up afterwards.
    """

    def __init__(self, network: "PaperNetwork", items: Entities) -> None:
        self.network, self.items = network, items
        first = network.fusion.linears()[0]
        split = first.in_features - network.implicit.size
        self.bias = first.bias.detach()
        self.explicit_weight = first.weight.detach()[:, :split].contiguous()
        self.implicit_weight = first.weight.detach()[:, split:].contiguous()
        self.q = network.implicit.q.weight.detach()[items.ids]
        self.pairs = pairs_per_step(self.q.device, 16 * (self.q.shape[1] + len(self.bias)))
        self.user_profiles: Profiles | None = None
        self.remembered: dict[int, Tensor] = {}
        if network.explicit:
            distinct, self.item_profile = items.profile.unique(return_inverse=True)
            self.coupled_pairs = pairs_per_step(self.q.device, 16 * network.explicit.widest)
            self.v = network.explicit.item_encoder(items.profiles, distinct).detach()

    @torch.no_grad()
    def __call__(self, users: Entities) -> Tensor:
        network = self.network
        scores = self.q.new_empty(len(users), len(self.items))
        p = network.implicit.p.weight[users.ids]
        profiles = users.profile.tolist()
        if users.profiles is not self.user_profiles:
            self.user_profiles, self.remembered = users.profiles, {}
        step = max(1, self.pairs // len(self.items))
        for start in range(0, len(users), step):
            rows = slice(start, start + step)
            x = network.implicit.mlp.infer((p[rows, None] * self.q).flatten(0, 1))
            x = infer_linear(x, self.implicit_weight, self.bias, relu=not network.explicit)
            if network.explicit:
                tables = self._explicit_parts(users.profiles, profiles[rows])
                if network.explicit.compiled and plain_cpu(x) and len(network.fusion.layers) == 1:
                    self._fuse(x, tables, scores[rows])
                    continue
                x.add_(torch.stack(tables).index_select(1, self.item_profile).flatten(0, 1)).relu_()
            x = network.fusion.infer(x, start=1)
            torch.addmv(network.logit.bias, x, network.logit.weight[0], out=scores[rows].view(-1))
        return scores

    def _fuse(self, x: Tensor, tables: list[Tensor], scores: Tensor) -> None:
        from recbole_coupledcf.nn.kernel.logits import fuse  # Numba takes a moment to import

        weight, bias = self.network.logit.weight.detach().numpy()[0], self.network.logit.bias.item()
        for part, table, out in zip(x.numpy().reshape(*scores.shape, -1), tables, scores.numpy(), strict=True):
            fuse(part, table.numpy(), self.item_profile.numpy(), weight, bias, out)

    def _explicit_parts(self, profiles: Profiles, wanted: list[int]) -> list[Tensor]:
        """The explicit branch's share of the first fusion layer: ``[item profiles, width]`` for each user profile."""
        if (len(self.remembered) + len(wanted)) * len(self.v) * len(self.bias) > _TABLE_CELLS:
            self.remembered = {}
        if new := sorted(set(wanted) - self.remembered.keys()):
            self.remembered.update(zip(new, self._couple(profiles, new), strict=True))
        return [self.remembered[row] for row in wanted]

    def _couple(self, profiles: Profiles, rows: list[int]) -> Tensor:
        explicit = self.network.explicit
        assert explicit is not None
        u = explicit.user_encoder(profiles, torch.tensor(rows, device=self.v.device))
        step = max(1, min(self.pairs * 64 // u.shape[1] ** 2, self.coupled_pairs))
        steps = zip(u.repeat_interleave(len(self.v), 0).split(step), self.v.repeat(len(u), 1).split(step), strict=True)
        vectors = torch.cat([explicit.couple(*pair) for pair in steps])
        return infer_linear(vectors, self.explicit_weight, None, relu=False).view(len(u), len(self.v), -1)
