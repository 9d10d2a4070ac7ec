"""The loss of the paper's network and all its gradients, in a few compiled calls and without autograd.

Start reading at ``FusedStep``. The classes before it each stand for some of the network's modules.
"""

import numpy as np
import torch
from torch import Tensor, nn

from recbole_coupledcf.models.coupledcf.kernels import pairs, rows
from recbole_coupledcf.models.coupledcf.kernels.coupling import CouplingPass, rows_to_tiles, tiles_to_rows
from recbole_coupledcf.models.coupledcf.network import PaperNetwork
from recbole_coupledcf.nn.attribute_encoder import AttributeEncoder
from recbole_coupledcf.nn.entities import Entities
from recbole_coupledcf.nn.kernel.compiling import empty, zeros
from recbole_coupledcf.nn.kernel.lanes import LANES
from recbole_coupledcf.nn.kernel.products import padded
from recbole_coupledcf.nn.kernel.tables import add_rows, renumber
from recbole_coupledcf.nn.kernel.threads import parts_for, sum_parts

Array = np.ndarray
_ROWS_FOR_A_THREAD = 256


class _Weight:
    """A parameter's ``values`` and its ``grad`` as arrays, which share the tensors' memory."""

    def __init__(self, parameter: Tensor) -> None:
        self.parameter = parameter
        self.grad_tensor = torch.zeros_like(parameter)
        self.values = parameter.detach().numpy()
        self.grad = self.grad_tensor.numpy()


def _pad_columns(values: Array) -> Array:
    """The same rows, padded with zeros to a multiple of 16 columns."""
    extra = -values.shape[1] % LANES
    return np.pad(values, ((0, 0), (0, extra))) if extra else values


class _IdEmbedding:
    """The id embeddings of the users or of the items. A sparse table has no dense gradient, and so no ``weights``."""

    def __init__(self, table: nn.Embedding, entities: Entities) -> None:
        self.parameter = table.weight
        self.values = table.weight.detach().numpy()
        self.entity_ids = entities.ids.numpy()
        self.sparse = table.sparse
        self.weights = [] if self.sparse else [_Weight(table.weight)]

    def forward(self, entity_rows: Array) -> Array:
        """A copy of the vectors of those entities, ``[n, padded size]``."""
        self.batch_ids = self.entity_ids.take(entity_rows)
        return _pad_columns(self.values.take(self.batch_ids, 0))

    def backward(self, grad_vectors: Array) -> None:
        """Set the table's gradient from that of the batch's vectors. The padding, in row 0, gets none."""
        if self.sparse:
            grad_vectors[self.batch_ids == 0] = 0
            indices = torch.from_numpy(self.batch_ids[None])
            values = torch.from_numpy(grad_vectors[:, : self.values.shape[1]])
            self.parameter.grad = torch.sparse_coo_tensor(indices, values, self.values.shape, check_invariants=False)
        else:
            grad_table = self.weights[0].grad
            grad_table.fill(0)
            add_rows(grad_vectors, self.batch_ids, grad_table)
            grad_table[0] = 0


class _Encoder:
    """An ``AttributeEncoder`` that works once for each distinct profile, and gives tiles."""

    def __init__(self, encoder: AttributeEncoder, entities: Entities) -> None:
        profiles = entities.profiles
        self.weight = _Weight(encoder.weight)
        self.bias = _Weight(encoder.bias)
        self.matrix = (profiles.offsets.numpy(), profiles.columns.numpy(), profiles.values.numpy())
        self.profile = entities.profile.numpy()

    def forward(self, profiles: Array) -> Array:
        """The attribute vectors of ``profiles [pairs]``, as ``[tiles, attribute_size, 16]``."""
        size = len(self.bias.values)
        offsets = self.matrix[0]
        self.distinct, self.inverse = renumber(profiles, len(offsets))
        self.vectors = np.empty((len(self.distinct), size), np.float32)
        pairs.encode(*self.matrix, self.weight.values, self.bias.values, self.distinct, self.vectors)

        tile_count = padded(len(profiles)) // LANES
        tiles = np.zeros((tile_count, size, LANES), np.float32)
        pairs.to_tiles(self.vectors, self.inverse, tiles)
        return tiles

    def backward(self, grad_tiles: Array) -> None:
        """Set the gradients of the weight and the bias."""
        grad_vectors = np.zeros(self.vectors.shape, np.float32)
        pairs.to_tiles_backward(grad_tiles, self.inverse, grad_vectors)
        pairs.encode_backward(*self.matrix, self.distinct, self.vectors, grad_vectors, self.weight.grad, self.bias.grad)


class _PaddedWeights:
    """The head's weights, or their gradients, in the layout of ``kernels/rows.py``, once for each of the ``parts``.

    ``pieces`` are views of them without the padding.
    """

    def __init__(
        self, parts: int, embedding_size: int, explicit_size: int, implicit_size: int, fusion_size: int
    ) -> None:
        # Where each vector starts in ``biases``. The rows of ``w2`` are laid out like ``b0`` and ``b1``.
        b1_start = padded(explicit_size)
        b2_start = b1_start + padded(implicit_size)
        w3_start = b2_start + padded(fusion_size)
        b3_start = w3_start + padded(fusion_size)
        joined_width = b2_start

        self.w1 = zeros(parts, padded(embedding_size), padded(implicit_size))
        self.w2 = zeros(parts, joined_width, padded(fusion_size))
        self.biases = zeros(parts, b3_start + LANES)

        explicit = slice(0, explicit_size)
        implicit = slice(b1_start, b1_start + implicit_size)
        self.pieces = [
            self.w1[:, :embedding_size, :implicit_size],
            self.w2[:, explicit, :fusion_size],
            self.w2[:, implicit, :fusion_size],
            self.biases[:, implicit],  # b1
            self.biases[:, b2_start : b2_start + fusion_size],
            self.biases[:, w3_start : w3_start + fusion_size],
            self.biases[:, b3_start : b3_start + 1],
            self.biases[:, explicit],  # b0 is last, because DeepCF has none
        ]


class _Head:
    """The implicit MLP, the bias of the explicit MLP, the fusion layer and the logit: all of ``kernels/rows.py``."""

    def __init__(self, network: PaperNetwork) -> None:
        implicit = network.implicit.mlp.linears()[0]
        fusion = network.fusion.linears()[0]
        self.implicit_size = implicit.out_features
        self.explicit_size = fusion.in_features - self.implicit_size
        self.sizes = (implicit.in_features, self.explicit_size, self.implicit_size, fusion.out_features)
        self.dropout = network.dropout

        parameters = [implicit.weight, fusion.weight, implicit.bias, fusion.bias, *network.logit.parameters()]
        if network.explicit:
            parameters.append(network.explicit.coupling.mlp.linears()[0].bias)
        self.weights = [_Weight(parameter) for parameter in parameters]
        self.value_pieces = self._pieces([weight.values for weight in self.weights])
        self.grad_pieces = self._pieces([weight.grad for weight in self.weights])
        self.padded_values = _PaddedWeights(1, *self.sizes)
        self._make_space(1)

    def _pieces(self, parameters: list[Array]) -> list[Array]:
        """Views of the ``parameters`` that match the ``pieces`` of ``_PaddedWeights``."""
        w1, w2, *vectors = parameters
        matrices = [w1.T, w2.T[: self.explicit_size], w2.T[self.explicit_size :]]
        return matrices + [vector.reshape(-1) for vector in vectors]

    def _make_space(self, parts: int) -> None:
        """Give each of the ``parts`` its own gradients, and scratch space for a block's ``x``, ``joined`` and ``z``."""
        self.padded_grads = _PaddedWeights(parts, *self.sizes)
        _, x_width, _ = self.padded_grads.w1.shape
        _, self.joined_width, z_width = self.padded_grads.w2.shape
        self.scratch = [empty(parts, rows.BLOCK, width) for width in (x_width, self.joined_width, z_width)]

    def _padded_weights(self) -> tuple[Array, ...]:
        """The current weights as the kernel takes them: ``w1, w1_t, w2, w2_t, biases``."""
        values = self.padded_values
        for target, source in zip(values.pieces, self.value_pieces, strict=False):
            target[0] = source
        w1 = values.w1[0]
        w2 = values.w2[0]
        return w1, w1.T.copy(), w2, w2.T.copy(), values.biases[0]

    def _dropout_factors(self, count: int) -> Array:
        """Dropout's factor for each of the fusion layer's inputs in ``count`` rows. Without dropout, it has no rows."""
        if not self.dropout.p:
            return np.zeros((0, 0), np.float32)
        factors = self.dropout(torch.ones(count, self.explicit_size + self.implicit_size)).numpy()
        explicit, implicit = np.hsplit(factors, [self.explicit_size])
        return np.hstack([_pad_columns(explicit), _pad_columns(implicit)])

    def __call__(self, p: Array, q: Array, labels: Array, pair: Array, coupled: Array) -> tuple[float, Array]:
        """The mean loss and ``grad_joined [n, joined width]``. It sets the gradients of the head's ``weights``.

        ``p`` and ``q`` are overwritten with their own gradients.
        """
        count = len(labels)
        parts = parts_for(count // _ROWS_FOR_A_THREAD)
        if parts != len(self.padded_grads.w1):
            self._make_space(parts)
        grads = self.padded_grads
        grad_joined = empty(count, self.joined_width)
        losses = np.empty(parts)

        batch = (p, q, labels, pair, coupled, self._dropout_factors(count))
        results = (grad_joined, grads.w1, grads.w2, grads.biases, losses)
        rows.loss_and_gradients(parts, *batch, *self._padded_weights(), *self.scratch, *results)

        for target, source in zip(self.grad_pieces, grads.pieces, strict=False):
            target[:] = sum_parts(source)
        return losses.sum() / count, grad_joined


class FusedStep:
    """The forward and backward pass of a training step, for a ``PaperNetwork`` whose MLPs have one layer each.

    It is tested against autograd on ``PaperNetwork.forward``. For a batch of ``n`` rows it computes::

        loss = mean(-label * log(sigmoid(logit)) - (1 - label) * log(1 - sigmoid(logit)))
        grad_logit = (sigmoid(logit) - label) / n

    Three kernels in ``kernels/`` take that back to the parameters, and each states its own equations: ``rows.py`` as
    far as ``p``, ``q`` and the coupling's output, ``CouplingPass`` from there to ``u`` and ``v``, and
    ``pairs.encode_backward`` to the attribute weights. The last two work once for each distinct pair of profiles, on
    the sum of its rows' gradients.

    It keeps views of the network's weights, so they must only be changed in place.
    """

    def __init__(self, network: PaperNetwork, users: Entities, items: Entities) -> None:
        self.p = _IdEmbedding(network.implicit.p, users)
        self.q = _IdEmbedding(network.implicit.q, items)
        self.head = _Head(network)
        self.weights = [*self.p.weights, *self.q.weights, *self.head.weights]

        self.coupling: CouplingPass | None = None
        if network.explicit:
            self.u = _Encoder(network.explicit.user_encoder, users)
            self.v = _Encoder(network.explicit.item_encoder, items)
            self.coupling = CouplingPass(network.explicit.coupling)
            self.coupling_weights = [_Weight(parameter) for parameter in self.coupling.parameters]
            self.weights += [*self.coupling_weights, self.u.weight, self.u.bias, self.v.weight, self.v.bias]

    def __call__(self, users: Tensor, items: Tensor, labels: Tensor) -> Tensor:
        """The loss of a batch of ``users``, ``items`` and ``labels [n]``. It sets the ``grad`` of every parameter."""
        user_rows = users.numpy()
        item_rows = items.numpy()
        pair, coupled = self._explicit_forward(user_rows, item_rows)
        p = self.p.forward(user_rows)
        q = self.q.forward(item_rows)

        loss, grad_joined = self.head(p, q, labels.float().contiguous().numpy(), pair, _pad_columns(coupled))

        # p and q now hold their gradients.
        self.p.backward(p)
        self.q.backward(q)
        self._explicit_backward(grad_joined, pair, coupled.shape)
        for weight in self.weights:
            weight.parameter.grad = weight.grad_tensor
        return torch.scalar_tensor(loss)

    def _explicit_forward(self, user_rows: Array, item_rows: Array) -> tuple[Array, Array]:
        """Each row's pair of profiles ``[n]``, and the coupling's output ``[pairs, size]``. DeepCF's are empty."""
        if self.coupling is None:
            return np.zeros(0, np.int64), np.zeros((0, 0), np.float32)
        pair, profiles, counts = pairs.distinct(self.u.profile.take(user_rows), self.v.profile.take(item_rows))
        u = self.u.forward(profiles[0])
        v = self.v.forward(profiles[1])
        return pair, tiles_to_rows(self.coupling.forward(u, v, counts))

    def _explicit_backward(self, grad_joined: Array, pair: Array, coupled_shape: tuple[int, ...]) -> None:
        """Set the gradients of the coupling and the encoders, from the first columns of ``grad_joined``."""
        if self.coupling is None:
            return
        grad_coupled = np.zeros(coupled_shape, np.float32)
        add_rows(grad_joined, pair, grad_coupled)
        grad_u, grad_v, grad_parameters = self.coupling.backward(rows_to_tiles(grad_coupled))
        for weight, grad in zip(self.coupling_weights, grad_parameters, strict=True):
            weight.grad[:] = grad
        self.u.backward(grad_u)
        self.v.backward(grad_v)
