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

_INITIAL_COUPLING = 0.1  # times the identity
_INITIAL_OFFSET_STD = 0.01
_INITIAL_RECENCY_POWER = -0.5  # an item's weight in the sum, as a power of how far back it lies


class PlusNetwork(Network):
    """The weights of CoupledCFPlus, and its learned score ``(h + c) . (q + B b) + u' W v + bias + prior``.

    ``h`` is the mixer's state after the user's latest events, and ``c`` is shared by all users. ``q`` is an item's id
    vector and ``b`` holds its encoded attributes. ``u`` and ``v`` are the paper's attribute vectors, so ``u' W v`` is
    a learned weighting of its coupling matrix. The prior is a multiple of the log of popularity. For a new item,
    ``q``, the bias and the prior are zero.

    Without the mixer, ``h`` is the user's id vector ``p``. For known items, a weighted sum ``s`` of vectors for the
    latest items is then added to it.

    The score is the prior plus the dot product of two vectors of the same ``width``::

        user:  [h + c,    1,     u' W,  s                              ]
        item:  [q + B b,  bias,  v,     q + B b, or 0 for a new item   ]

    The third part is there only if the network is ``coupled``, and the fourth only if it has a ``sum_length``.

    ``new_users``, ``counts`` and ``blend`` are not fitted by the training loss. ``scorer.py`` joins them all.
    """

    latest: Tensor
    """``[users, sum_length]``: each user's latest training items for the sum, newest first and padded with 0."""
    log_popularity: Tensor
    """``[items]``: the prior."""

    def __init__(self, options: PlusOptions, users: Entities, items: Entities) -> None:
        super().__init__()
        size = options.embedding_size
        user_width = users.profiles.width
        item_width = items.profiles.width
        self.size = size
        self.history_length = options.history_length
        self.sum_length = 0 if options.mixes else options.history_length
        self.widest = 2 * size + options.new_user_size
        self.knows_new_items = options.item_id_dropout > 0
        self.coupled = bool(options.attribute_size and user_width and item_width)

        # A checkpoint has the optimiser's state in the order of these parameters.
        self.p = None if options.mixes else id_embedding(len(users), size)
        self.c = nn.Parameter(torch.zeros(size))
        self.q = id_embedding(len(items), size + 1)  # with the bias as its last column
        self.dropout = Dropout(options.dropout_prob)
        self.item_offset = _offset_weights(item_width, size) if options.item_offsets else None  # B
        if self.coupled:
            self.user_encoder = AttributeEncoder(user_width, options.attribute_size)
            self.item_encoder = AttributeEncoder(item_width, options.attribute_size)
            self.coupling = nn.Parameter(torch.eye(options.attribute_size) * _INITIAL_COUPLING)  # W
        if self.sum_length:
            self.context = id_embedding(len(items), size)
            self.recency = nn.Parameter(torch.arange(1.0, self.sum_length + 1) ** _INITIAL_RECENCY_POWER)
        self.mixer = Mixer(size, self.history_length, options.dropout_prob) if options.mixes else None
        self.user_offset = _offset_weights(user_width, size) if options.mixes else None

        self.register_buffer("log_popularity", torch.zeros(len(items)))
        self.register_buffer("latest", torch.zeros(len(users), self.sum_length, dtype=torch.long))
        self.new_users = NewUserScorer(options.new_user_size, users, items)
        self.counts = Counts(items) if options.blend else None
        self.blend = Blend() if options.blend else None

    def indices_in_range(self) -> bool:
        tables = [self.latest]
        if self.counts:
            tables.append(self.counts.link_sources)
        item_count = self.q.num_embeddings
        return all(bool(((table >= 0) & (table < item_count)).all()) for table in tables)

    def _item_embeddings(self, items: Entities) -> Tensor:
        """The items' embeddings ``[q + B b, bias]``, of shape ``[n, size + 1]``."""
        embeddings = self.q(items.ids)
        if self.item_offset is None:
            return embeddings
        offset_weights = F.pad(self.item_offset, (0, 1))  # the attributes add nothing to the bias
        return embeddings + items.profiles.times(offset_weights, items.profile)

    def item_vectors(self, items: Entities) -> tuple[Tensor, Tensor]:
        """The items' vectors ``[n, width]`` and their priors ``[n]``."""
        embeddings = self._item_embeddings(items)
        parts = [embeddings]
        if self.coupled:
            parts.append(self.item_encoder(items.profiles, items.profile))
        if self.sum_length:
            is_known = items.ids[:, None].sign()
            parts.append(embeddings[:, :-1] * is_known)
        return torch.cat(parts, 1), self.log_popularity.index_select(0, items.ids)

    def _mixer_inputs(self, users: Entities, items: Entities | Tensor, rows: Tensor) -> Tensor:
        """The vectors ``[n, length, size]`` of events: the item's ``q + B b``, plus an offset by the user's attributes.

        ``rows [n, length]`` index ``items``, which are all the items or their vectors.
        """
        if isinstance(items, Tensor):
            vectors = items.index_select(0, rows.flatten())
        else:
            vectors = self._item_embeddings(items.take(rows.flatten()))
        vectors = vectors[:, : self.size].unflatten(0, rows.shape)
        if self.user_offset is None:
            return vectors
        return vectors + users.profiles.times(self.user_offset, users.profile)[:, None]

    def _vectors_from_states(self, users: Entities, states: Tensor) -> Tensor:
        """``[h + c, 1, u' W]`` for each state ``h`` in ``states [n, positions, size]``."""
        per_user = states.new_ones(len(states), 1)
        if self.coupled:
            u = self.user_encoder(users.profiles, users.profile)
            per_user = torch.cat([per_user, u @ self.coupling], 1)
        positions = states.shape[1]
        return torch.cat([states + self.c, per_user[:, None].expand(-1, positions, -1)], 2)

    def user_vectors(self, users: Entities, items: Entities | Tensor, latest: Tensor, marks: Tensor) -> Tensor:
        """The users' vectors ``[n, width]`` after their latest events.

        ``latest [n, length]`` are rows of ``items`` or of their vectors, newest first and padded with 0. Only the
        mixer reads those events' ``marks [n, length, 2]``.
        """
        if self.mixer:
            states = self.mixer.last_state(self._mixer_inputs(users, items, latest), marks, latest > 0)
        else:
            assert self.p
            states = self.dropout(self.p(users.ids))
        vectors = self._vectors_from_states(users, states[:, None])[:, 0]
        if not self.sum_length:
            return vectors
        sums = self.context.sum_bags(latest, self.recency.expand_as(latest))
        return torch.cat([vectors, self.dropout(sums)], 1)

    def window_vectors(self, users: Entities, items: Entities, rows: Tensor, marks: Tensor) -> Tensor:
        """The users' vectors ``[n * length, width]`` after each of the items ``rows [n, length]``, oldest first."""
        assert self.mixer
        states = self.mixer.every_state(self._mixer_inputs(users, items, rows), marks)
        return self._vectors_from_states(users, states).flatten(0, 1)

    def forward(self, users: Entities, items: Entities) -> Tensor:
        """The scores ``[n]`` of pairs, in a network that reads no history."""
        no_events = users.ids.new_zeros(len(users), 0)
        item_vectors, prior = self.item_vectors(items)
        learned = (self.user_vectors(users, items, no_events, no_events) * item_vectors).sum(1) + prior
        return torch.where(users.ids > 0, learned, self.new_users(users, items))

    def attribute_vectors(self, users: Entities, items: Entities) -> tuple[Tensor, Tensor] | None:
        if not self.coupled:
            return None
        u = self.user_encoder(users.profiles, users.profile)
        v = self.item_encoder(items.profiles, items.profile)
        return u, v


def _offset_weights(attribute_width: int, size: int) -> nn.Parameter | None:
    """The matrix that maps attributes to an offset of an embedding, or None if there are no attributes."""
    if attribute_width == 0:
        return None
    return nn.Parameter(torch.randn(attribute_width, size) * _INITIAL_OFFSET_STD)
