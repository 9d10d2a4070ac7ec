"""The network of CoupledCFPlus. What it learns by gradient is a product of a user's vector and an item's."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from recbole_coupledcf.models.plus.blend import Blend
from recbole_coupledcf.models.plus.counts import Counts
from recbole_coupledcf.models.plus.mixer import Mixer
from recbole_coupledcf.models.plus.new_users import NewUserScorer
from recbole_coupledcf.models.plus.options import PlusOptions
from recbole_coupledcf.nn.attribute_encoder import AttributeEncoder
from recbole_coupledcf.nn.entities import Entities
from recbole_coupledcf.nn.layers import Dropout, id_embedding
from recbole_coupledcf.nn.network import Network


class PlusNetwork(Network):
    """``learned score = (h + c) . (q + B b) + u' W v + bias + prior``.

    ``h`` is the state in which the mixer leaves the user's latest events, and ``c`` is shared by all users. ``q`` is an
    item's id vector and ``b`` holds its encoded attributes. ``u`` and ``v`` are the paper's attribute vectors, so
    ``u' W v`` is a learned weighting of its coupling matrix. The prior is a multiple of the log of popularity. For a
    new item, ``q``, the bias and the prior are zero.

    Without the mixer, ``h`` is the user's id vector ``p``. For known items, a weighted sum of vectors for the latest
    items is then added to it.

    ``new_users``, ``counts`` and ``blend`` are fitted apart from the gradient. ``scoring/plus.py`` joins them all.
    """

    latest: Tensor
    log_popularity: Tensor

    def __init__(self, options: PlusOptions, users: Entities, items: Entities) -> None:
        super().__init__()
        self.size, self.history_length = size, length = options.embedding_size, options.history_length
        self.summed = 0 if options.mixes else length
        self.widest = 2 * size + options.new_user_size
        self.knows_new_items = options.item_id_dropout > 0
        user_width = users.profiles.width
        item_width = items.profiles.width
        # A checkpoint has the optimiser's state in the order of these parameters.
        self.p = None if options.mixes else id_embedding(len(users), size)
        self.c = nn.Parameter(torch.zeros(size))
        self.q = id_embedding(len(items), size + 1)  # with the bias as its last column
        self.dropout = Dropout(options.dropout_prob)
        self.item_offset = _offsets(item_width * options.item_offsets, size)
        self.coupled = bool(options.attribute_size and user_width and item_width)
        if self.coupled:
            self.user_encoder = AttributeEncoder(user_width, options.attribute_size)
            self.item_encoder = AttributeEncoder(item_width, options.attribute_size)
            self.coupling = nn.Parameter(torch.eye(options.attribute_size) * 0.1)
        if self.summed:
            self.context = id_embedding(len(items), size)
            self.recency = nn.Parameter(torch.arange(1.0, length + 1) ** -0.5)
        self.mixer = Mixer(size, length, options.dropout_prob) if options.mixes else None
        self.user_offset = _offsets(user_width * options.mixes, size)

        self.register_buffer("log_popularity", torch.zeros(len(items)))
        # For the sum, each user's latest training items, newest first, padded with 0.
        self.register_buffer("latest", torch.zeros(len(users), self.summed, dtype=torch.long))
        self.new_users = NewUserScorer(options.new_user_size, users, items)
        self.counts = Counts(items) if options.blend else None
        self.blend = Blend() if options.blend else None

    def indices_in_range(self) -> bool:
        tables = [self.latest, *([self.counts.link_sources] if self.counts else [])]
        return all(bool(((table >= 0) & (table < self.q.num_embeddings)).all()) for table in tables)

    def _described(self, items: Entities) -> Tensor:
        """``[q + B b, bias]``."""
        if self.item_offset is None:
            return self.q(items.ids)
        return self.q(items.ids) + items.profiles.times(F.pad(self.item_offset, (0, 1)), items.profile)

    def item_vectors(self, items: Entities) -> tuple[Tensor, Tensor]:
        """The vectors ``[q + B b, bias, v]``, and each item's prior."""
        parts = [self._described(items)]
        if self.coupled:
            parts.append(self.item_encoder(items.profiles, items.profile))
        if self.summed:
            parts.append(parts[0][:, :-1] * items.ids[:, None].sign())
        return torch.cat(parts, 1), self.log_popularity.index_select(0, items.ids)

    def _for_mixer(self, users: Entities, items: Entities | Tensor, rows: Tensor) -> Tensor:
        flat = rows.flatten()
        vectors = items.index_select(0, flat) if isinstance(items, Tensor) else self._described(items.take(flat))
        vectors = vectors[:, : self.size].unflatten(0, rows.shape)
        if self.user_offset is None:
            return vectors
        return vectors + users.profiles.times(self.user_offset, users.profile)[:, None]

    def _beside(self, users: Entities, states: Tensor) -> Tensor:
        """``[n, positions, size] -> [n, positions, width]``: with what multiplies an item's bias and its ``v``."""
        rest = states.new_ones(len(states), 1)
        if self.coupled:
            rest = torch.cat([rest, self.user_encoder(users.profiles, users.profile) @ self.coupling], 1)
        return torch.cat([states + self.c, rest[:, None].expand(-1, states.shape[1], -1)], 2)

    def user_vectors(self, users: Entities, items: Entities | Tensor, latest: Tensor, marks: Tensor) -> Tensor:
        """``latest [n, length]`` are rows of ``items`` or of their vectors, newest first and padded with 0."""
        if self.mixer:
            states = self.mixer.last_state(self._for_mixer(users, items, latest), marks, latest > 0)
        else:
            assert self.p
            states = self.dropout(self.p(users.ids))
        vectors = self._beside(users, states[:, None])[:, 0]
        if not self.summed:
            return vectors
        return torch.cat([vectors, self.dropout(self.context.sum_bags(latest, self.recency.expand_as(latest)))], 1)

    def window_vectors(self, users: Entities, items: Entities, rows: Tensor, marks: Tensor) -> Tensor:
        """``[n * length, width]``: the user's vector after each of ``rows [n, length]``, which are oldest first."""
        assert self.mixer
        return self._beside(users, self.mixer.every_state(self._for_mixer(users, items, rows), marks)).flatten(0, 1)

    def forward(self, users: Entities, items: Entities) -> Tensor:
        """The scores of pairs, in a network that reads no history."""
        none = users.ids.new_zeros(len(users), 0)
        vectors, prior = self.item_vectors(items)
        learned = (self.user_vectors(users, items, none, none) * vectors).sum(1) + prior
        return torch.where(users.ids > 0, learned, self.new_users(users, items))

    def attribute_vectors(self, users: Entities, items: Entities) -> tuple[Tensor, Tensor] | None:
        if not self.coupled:
            return None
        return self.user_encoder(users.profiles, users.profile), self.item_encoder(items.profiles, items.profile)


def _offsets(width: int, size: int) -> nn.Parameter | None:
    return nn.Parameter(torch.randn(width, size) * 0.01) if width else None
