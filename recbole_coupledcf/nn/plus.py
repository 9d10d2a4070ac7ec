"""The network of CoupledCFPlus: every term is a product of a user's vector and an item's."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .encoder import AttributeEncoder
from .entities import Entities
from .layers import Dropout, id_embedding, linear


class PlusNetwork(nn.Module):
    """``score = (p + r + A a + c) . (q + B b) + bias + u' W v``.

    ``a`` and ``b`` are the encoded attributes, ``p`` and ``q`` the id vectors, and ``u`` and ``v`` the paper's
    attribute vectors, so ``u' W v`` is a learned weighting of its coupling matrix. ``r`` is a weighted sum of
    vectors for the user's latest items. For a new user, ``p`` and ``r`` are zero; for a new item, ``q``, ``bias``
    and ``r`` are.
    """

    latest: Tensor
    log_popularity: Tensor

    def __init__(self, options: Mapping[str, Any], users: Entities, items: Entities) -> None:
        super().__init__()
        size, length = options["embedding_size"], options["history_length"]
        widths = users.profiles.width, items.profiles.width
        self.p = id_embedding(len(users), size)
        self.q = id_embedding(len(items), size)
        self.bias = id_embedding(len(items), 1)
        self.constant = nn.Parameter(torch.zeros(size))
        self.dropout = Dropout(options["dropout_prob"])
        self.user_offset, self.item_offset = (
            nn.Parameter(torch.randn(width, size) * 0.01) if width and options["attribute_offsets"] else None
            for width in widths
        )
        self.coupled = bool(options["attribute_size"] and all(widths))
        if self.coupled:
            self.user_encoder = AttributeEncoder(widths[0], options["attribute_size"])
            self.item_encoder = AttributeEncoder(widths[1], options["attribute_size"])
            self.coupling = nn.Parameter(torch.eye(options["attribute_size"]))
        # Each user's latest training items, newest first, padded with 0.
        self.register_buffer("latest", torch.zeros(len(users), length, dtype=torch.long))
        self.register_buffer("log_popularity", torch.zeros(len(items)))  # where each item's bias starts
        if length:
            self.context = id_embedding(len(items), size)
            self.recency = nn.Parameter(torch.arange(1.0, length + 1) ** -0.5)

    def user_vectors(self, users: Entities, latest: Tensor) -> tuple[Tensor, Tensor]:
        """What multiplies the vector of a new item, and of a known one: ``[n, size + attribute_size + 1]`` each."""
        known = (users.ids[:, None] > 0).float()
        taste = self.dropout(self.p(users.ids)) + self.constant * known
        if self.user_offset is not None:
            taste = torch.addcmul(taste, users.profiles.times(self.user_offset, users.profile), 1 - known)
        rest = [self.user_encoder(users.profiles, users.profile) @ self.coupling, known] if self.coupled else [known]
        for_new = torch.cat([taste, *rest], 1)
        if not latest.shape[1]:
            return for_new, for_new
        recent = self.context.sum_bags(latest, self.recency.expand_as(latest))
        return for_new, torch.cat([taste + self.dropout(recent), *rest], 1)

    def item_vectors(self, items: Entities) -> tuple[Tensor, Tensor]:
        """``[n, size + attribute_size + 1]``, and the log of each item's popularity ``[n]``."""
        vectors = self.q(items.ids)
        if self.item_offset is not None:
            vectors = vectors + items.profiles.times(self.item_offset, items.profile)
        coupled = [self.item_encoder(items.profiles, items.profile)] if self.coupled else []
        return torch.cat([vectors, *coupled, self.bias(items.ids)], 1), self.log_popularity.index_select(0, items.ids)

    def user_attribute_weights(self) -> list[Tensor]:
        offsets = [] if self.user_offset is None else [self.user_offset]
        return [*offsets, *([self.user_encoder.weight] if self.coupled else [])]

    def forward(self, users: Entities, items: Entities) -> Tensor:
        """``users, items [n] -> scores [n]``."""
        return self._pair_scores(self.user_vectors(users, self.latest[users.ids]), items)

    def _pair_scores(self, user_vectors: tuple[Tensor, Tensor], items: Entities) -> Tensor:
        for_new, for_known = user_vectors
        vectors, bias = self.item_vectors(items)
        return (torch.where(items.ids[:, None] > 0, for_known, for_new) * vectors).sum(1) + bias

    def softmax_logits(
        self, users: Entities, latest: Tensor, positives: Entities, candidates: Entities, as_new: int, log_share: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Scores of each user's positive ``[n]``, and of shared candidates ``[n, m]``, the last ``as_new`` without ids.

        The candidates' scores are lowered by ``log_share``, the log of their chance to be drawn.
        """
        for_new, for_known = self.user_vectors(users, latest)
        known = len(candidates) - as_new
        vectors, bias = self.item_vectors(replace(candidates, ids=F.pad(candidates.ids[:known], (0, as_new))))
        bias = bias - log_share
        parts = linear(for_known, vectors[:known], bias[:known]), F.linear(for_new, vectors[known:], bias[known:])
        return self._pair_scores((for_new, for_known), positives), torch.cat(parts, 1)

    @torch.no_grad()
    def ranker(self, items: Entities) -> Callable[[Entities], Tensor]:
        """A function ``users [n] -> scores [n, items]``, valid until the weights change."""
        # Multiplying in double precision gives equal items equal scores, wherever they stand in the matrix.
        vectors, bias = (part.double() for part in self.item_vectors(items))
        new = (items.ids == 0).nonzero()[:, 0]

        @torch.no_grad()
        def rank(users: Entities) -> Tensor:
            for_new, for_known = self.user_vectors(users, self.latest[users.ids])
            scores = F.linear(for_known.double(), vectors, bias).float()
            return scores.index_copy_(1, new, F.linear(for_new.double(), vectors[new], bias[new]).float())

        return rank

    def attribute_vectors(self, users: Entities, items: Entities) -> tuple[Tensor, Tensor] | None:
        if not self.coupled:
            return None
        return self.user_encoder(users.profiles, users.profile), self.item_encoder(items.profiles, items.profile)
