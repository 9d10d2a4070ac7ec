"""The network of CoupledCFPlus: every term is a product of a user's vector and an item's."""

from dataclasses import replace

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from recbole_coupledcf.nn.encoder import AttributeEncoder
from recbole_coupledcf.nn.entities import Entities
from recbole_coupledcf.nn.layers import Dropout, id_embedding, linear
from recbole_coupledcf.nn.network import Network, Ranker
from recbole_coupledcf.nn.new_users import NewUserScorer
from recbole_coupledcf.options.networks import PlusOptions


class PlusNetwork(Network):
    """``score = (p + c + r) . (q + B b) + u' W v + bias + log popularity``.

    ``p`` and ``q`` are id vectors, ``c`` is shared by all users, and ``b`` holds the item's encoded attributes. ``r``
    is a weighted sum of vectors for the user's latest items. ``u`` and ``v`` are the paper's attribute vectors, so
    ``u' W v`` is a learned weighting of its coupling matrix.

    For a new item, ``q``, ``bias`` and ``r`` are zero and the popularity is average. New users have their own scorer.
    """

    latest: Tensor
    log_popularity: Tensor

    def __init__(self, options: PlusOptions, users: Entities, items: Entities) -> None:
        super().__init__()
        self.size, length = options.embedding_size, options.history_length
        self.history_length = length
        user_width, item_width = users.profiles.width, items.profiles.width
        self.p = id_embedding(len(users), self.size)
        self.c = nn.Parameter(torch.zeros(self.size))
        self.q = id_embedding(len(items), self.size + 1)  # with the bias as its last column
        self.widest = self.size + options.new_user_size + length
        self.knows_new_items = options.item_id_dropout > 0
        self.dropout = Dropout(options.dropout_prob)
        self.new_users = NewUserScorer(options.new_user_size, users, items)
        offsets = item_width and options.item_offsets
        self.item_offset = nn.Parameter(torch.randn(item_width, self.size) * 0.01) if offsets else None
        self.coupled = bool(options.attribute_size and user_width and item_width)
        if self.coupled:
            self.user_encoder = AttributeEncoder(user_width, options.attribute_size)
            self.item_encoder = AttributeEncoder(item_width, options.attribute_size)
            self.coupling = nn.Parameter(torch.eye(options.attribute_size) * 0.1)
        self.register_buffer("log_popularity", torch.zeros(len(items)))
        # Each user's latest training items, newest first, padded with 0.
        self.register_buffer("latest", torch.zeros(len(users), length, dtype=torch.long))
        if length:
            self.context = id_embedding(len(items), self.size)
            self.recency = nn.Parameter(torch.arange(1.0, length + 1) ** -0.5)

    def indices_in_range(self) -> bool:
        return bool(((self.latest >= 0) & (self.latest < self.q.num_embeddings)).all())

    def _latest(self, users: Entities) -> Tensor:
        return self.latest[users.ids] if users.history is None else users.history

    def user_vectors(self, users: Entities, latest: Tensor) -> tuple[Tensor, Tensor]:
        """What multiplies the vector of a new item, and of a known one."""
        taste = self.dropout(self.p(users.ids)) + self.c
        rest = [taste.new_ones(len(taste), 1)]
        if self.coupled:
            rest.append(self.user_encoder(users.profiles, users.profile) @ self.coupling)
        for_new = torch.cat([taste, *rest], 1)
        if not latest.shape[1]:
            return for_new, for_new
        recent = self.context.sum_bags(latest, self.recency.expand_as(latest))
        return for_new, torch.cat([taste + self.dropout(recent), *rest], 1)

    def item_vectors(self, items: Entities) -> tuple[Tensor, Tensor]:
        """The vectors ``[q + B b, bias, v]``, and the log of each item's popularity."""
        vectors = self.q(items.ids)
        if self.item_offset is not None:
            offset = F.pad(self.item_offset, (0, 1))
            vectors = vectors + items.profiles.times(offset, items.profile)
        if self.coupled:
            vectors = torch.cat([vectors, self.item_encoder(items.profiles, items.profile)], 1)
        return vectors, self.log_popularity.index_select(0, items.ids)

    def forward(self, users: Entities, items: Entities) -> Tensor:
        return torch.where(users.ids > 0, self.learned(users, items), self.new_users(users, items))

    def learned(self, users: Entities, items: Entities) -> Tensor:
        """The formula above for everyone, with ``p`` and ``r`` zero where the user's id is 0."""
        return self._pair_scores(*self.user_vectors(users, self._latest(users)), items)

    def _pair_scores(self, for_new: Tensor, for_known: Tensor, items: Entities) -> Tensor:
        vectors, prior = self.item_vectors(items)
        return (torch.lerp(for_new, for_known, items.ids[:, None].sign().float()) * vectors).sum(1) + prior

    def softmax_logits(
        self, users: Entities, latest: Tensor, positives: Entities, candidates: Entities, as_new: int, log_share: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Scores of each user's positive ``[n]`` and of shared candidates ``[n, m]``, the last ``as_new`` without ids.

        The candidates' scores are lowered by ``log_share``, the log of their chance to be drawn.
        """
        for_new, for_known = self.user_vectors(users, latest)
        known = len(candidates) - as_new
        vectors, prior = self.item_vectors(replace(candidates, ids=F.pad(candidates.ids[:known], (0, as_new))))
        prior = prior - log_share
        parts = linear(for_known, vectors[:known], prior[:known]), linear(for_new, vectors[known:], prior[known:])
        return self._pair_scores(for_new, for_known, positives), torch.cat(parts, 1)

    @torch.no_grad()
    def ranker(self, items: Entities) -> Ranker:
        # Multiplying in double precision gives equal items equal scores, wherever they stand in the matrix.
        vectors, prior = (part.double() for part in self.item_vectors(items))
        new = (items.ids == 0).nonzero()[:, 0]
        new_vectors, rank_new_users = vectors[new], self.new_users.ranker(items)

        @torch.no_grad()
        def rank(users: Entities) -> Tensor:
            for_new, for_known = self.user_vectors(users, self._latest(users))
            scores = F.linear(for_known.double(), vectors, prior).float()
            scores[:, new] = F.linear(for_new.double(), new_vectors).float()
            strangers = (users.ids == 0).nonzero()[:, 0]
            return scores.index_copy_(0, strangers, rank_new_users(users.take(strangers))) if len(strangers) else scores

        return rank

    def attribute_vectors(self, users: Entities, items: Entities) -> tuple[Tensor, Tensor] | None:
        if not self.coupled:
            return None
        return self.user_encoder(users.profiles, users.profile), self.item_encoder(items.profiles, items.profile)
