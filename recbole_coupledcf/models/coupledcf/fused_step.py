"""The loss of the paper's network and all its gradients, in a few compiled calls and without autograd."""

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
from recbole_coupledcf.nn.kernel.threads import parts_for, total

Array = np.ndarray
_ROWS_FOR_A_THREAD = 256


class _Weight:
    """A parameter's ``values`` and its ``grad`` as arrays, which share the tensors' memory."""

    def __init__(self, parameter: Tensor) -> None:
        self.parameter = parameter
        self.grad_tensor = torch.zeros_like(parameter)
        self.values = parameter.detach().numpy()
        self.grad = self.grad_tensor.numpy()


def _widened(values: Array) -> Array:
    """The same rows, padded with zeros to a multiple of 16 columns."""
    extra = -values.shape[1] % LANES
    return np.pad(values, ((0, 0), (0, extra))) if extra else values


class _Table:
    """The id embeddings of the users or of the items."""

    def __init__(self, table: nn.Embedding, entities: Entities) -> None:
        self.parameter = table.weight
        self.values = table.weight.detach().numpy()
        self.known_ids = entities.ids.numpy()
        self.weights = [] if table.sparse else [_Weight(table.weight)]

    def forward(self, rows: Array) -> Array:
        self.ids = self.known_ids.take(rows)
        return _widened(self.values.take(self.ids, 0))

    def backward(self, grad: Array) -> None:
        """The padding, in row 0, gets no gradient."""
        if self.weights:
            sums = self.weights[0].grad
            sums.fill(0)
            add_rows(grad, self.ids, sums)
            sums[0] = 0
        else:
            grad[self.ids == 0] = 0
            cells = (torch.from_numpy(self.ids[None]), torch.from_numpy(grad[:, : self.values.shape[1]]))
            self.parameter.grad = torch.sparse_coo_tensor(*cells, self.values.shape, check_invariants=False)


class _Encoder:
    """An ``AttributeEncoder`` that works once for each distinct profile, and gives tiles."""

    def __init__(self, encoder: AttributeEncoder, entities: Entities) -> None:
        profiles = entities.profiles
        self.weight = _Weight(encoder.weight)
        self.bias = _Weight(encoder.bias)
        self.matrix = (profiles.offsets.numpy(), profiles.columns.numpy(), profiles.values.numpy())
        self.profile = entities.profile.numpy()

    def forward(self, profiles: Array) -> Array:
        self.distinct, self.places = renumber(profiles, len(self.matrix[0]))
        size = len(self.bias.values)
        self.vectors = np.empty((len(self.distinct), size), np.float32)
        pairs.encode(*self.matrix, self.weight.values, self.bias.values, self.distinct, self.vectors)
        tiles = np.zeros((-(-len(profiles) // LANES), size, LANES), np.float32)
        pairs.to_tiles(self.vectors, self.places, tiles)
        return tiles

    def backward(self, tiles: Array) -> None:
        grad = np.zeros(self.vectors.shape, np.float32)
        pairs.to_tiles_backward(tiles, self.places, grad)
        pairs.encode_backward(*self.matrix, self.distinct, self.vectors, grad, self.weight.grad, self.bias.grad)


class _Padded:
    """The head's weights, or their gradients, in the layout of ``rows.py``. It has an entry for each of ``parts``."""

    def __init__(self, parts: int, size: int, explicit: int, hidden: int, width: int) -> None:
        joined = padded(explicit) + padded(hidden)
        self.w1 = zeros(parts, padded(size), padded(hidden))
        self.w2 = zeros(parts, joined, padded(width))
        self.biases = zeros(parts, joined + 2 * padded(width) + LANES)
        implicit = slice(padded(explicit), padded(explicit) + hidden)
        self.pieces = [
            self.w1[:, :size, :hidden],
            self.w2[:, :explicit, :width],
            self.w2[:, implicit, :width],
            self.biases[:, implicit],
            self.biases[:, joined:][:, :width],
            self.biases[:, joined + padded(width) :][:, :width],
            self.biases[:, -LANES:][:, :1],
            self.biases[:, :explicit],
        ]


class _Head:
    """The implicit MLP, the fusion layer and the logit."""

    def __init__(self, network: PaperNetwork) -> None:
        implicit = network.implicit.mlp.linears()[0]
        fusion = network.fusion.linears()[0]
        self.explicit = fusion.in_features - implicit.out_features
        self.sizes = (implicit.in_features, self.explicit, implicit.out_features, fusion.out_features)
        self.dropout = network.dropout
        parameters = [implicit.weight, fusion.weight, implicit.bias, fusion.bias, *network.logit.parameters()]
        if network.explicit:
            parameters.append(network.explicit.coupling.mlp.linears()[0].bias)
        self.weights = [_Weight(parameter) for parameter in parameters]
        self.value_pieces = self._pieces([weight.values for weight in self.weights])
        self.grad_pieces = self._pieces([weight.grad for weight in self.weights])
        self.values = _Padded(1, *self.sizes)
        self._make_space(1)

    def _pieces(self, parameters: list[Array]) -> list[Array]:
        """Views that match the ``pieces`` of ``_Padded``."""
        w1, w2, *vectors = parameters
        return [w1.T, w2.T[: self.explicit], w2.T[self.explicit :], *(vector.reshape(-1) for vector in vectors)]

    def _make_space(self, parts: int) -> None:
        self.grads = _Padded(parts, *self.sizes)
        widths = (self.grads.w1.shape[1], *self.grads.w2.shape[1:])
        self.scratch = [empty(parts, rows.BLOCK, width) for width in widths]

    def _padded_weights(self) -> tuple[Array, ...]:
        for target, source in zip(self.values.pieces, self.value_pieces, strict=False):
            target[0] = source
        w1 = self.values.w1[0]
        w2 = self.values.w2[0]
        return w1, w1.T.copy(), w2, w2.T.copy(), self.values.biases[0]

    def _kept(self, count: int) -> Array:
        """Dropout's factor for each of the fusion layer's inputs. Without dropout, it has no rows."""
        if not self.dropout.p:
            return np.zeros((0, 0), np.float32)
        factors = self.dropout(torch.ones(count, self.explicit + self.sizes[2])).numpy()
        return np.hstack([_widened(part) for part in np.hsplit(factors, [self.explicit])])

    def __call__(self, p: Array, q: Array, labels: Array, pair: Array, coupled: Array) -> tuple[float, Array]:
        """The loss, and the gradient of each row's input to the fusion layer. ``p`` and ``q`` become their own."""
        parts = parts_for(len(labels) // _ROWS_FOR_A_THREAD)
        if parts != len(self.grads.w1):
            self._make_space(parts)
        d_joined = empty(len(labels), self.grads.w2.shape[1])
        sums = (self.grads.w1, self.grads.w2, self.grads.biases)
        losses = np.empty(parts)
        batch = (p, q, labels, pair, coupled, self._kept(len(labels)))
        rows.loss_and_gradients(parts, *batch, *self._padded_weights(), *self.scratch, d_joined, *sums, losses)
        for target, source in zip(self.grad_pieces, self.grads.pieces, strict=False):
            target[:] = total(source)
        return losses.sum() / len(labels), d_joined


class FusedStep:
    """It keeps views of the network's weights, so they must only be changed in place."""

    def __init__(self, network: PaperNetwork, users: Entities, items: Entities) -> None:
        self.p = _Table(network.implicit.p, users)
        self.q = _Table(network.implicit.q, items)
        self.head = _Head(network)
        self.weights = [*self.p.weights, *self.q.weights, *self.head.weights]
        self.coupling: CouplingPass | None = None
        if explicit := network.explicit:
            self.u = _Encoder(explicit.user_encoder, users)
            self.v = _Encoder(explicit.item_encoder, items)
            self.coupling = CouplingPass(explicit.coupling)
            self.coupling_weights = [_Weight(parameter) for parameter in self.coupling.parameters]
            self.weights += [*self.coupling_weights, self.u.weight, self.u.bias, self.v.weight, self.v.bias]

    def __call__(self, users: Tensor, items: Tensor, labels: Tensor) -> Tensor:
        """The mean binary cross-entropy of a batch. It sets the ``grad`` of every parameter."""
        user_rows = users.numpy()
        item_rows = items.numpy()
        pair = np.zeros(0, np.int64)
        coupled = np.zeros((0, 0), np.float32)
        if self.coupling:
            pair, profiles, counts = pairs.distinct(self.u.profile.take(user_rows), self.v.profile.take(item_rows))
            u = self.u.forward(profiles[0])
            v = self.v.forward(profiles[1])
            coupled = tiles_to_rows(self.coupling.forward(u, v, counts))
        p = self.p.forward(user_rows)
        q = self.q.forward(item_rows)

        loss, d_joined = self.head(p, q, labels.float().contiguous().numpy(), pair, _widened(coupled))

        self.p.backward(p)
        self.q.backward(q)
        if self.coupling:
            d_coupled = np.zeros(coupled.shape, np.float32)
            add_rows(d_joined, pair, d_coupled)
            du, dv, grads = self.coupling.backward(rows_to_tiles(d_coupled))
            for weight, grad in zip(self.coupling_weights, grads, strict=True):
                weight.grad[:] = grad
            self.u.backward(du)
            self.v.backward(dv)
        for weight in self.weights:
            weight.parameter.grad = weight.grad_tensor
        return torch.scalar_tensor(loss)
