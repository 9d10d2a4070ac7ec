"""The loss of the paper's network and all its gradients, in a few compiled calls and without autograd."""

from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor, nn

from recbole_coupledcf.nn.encoder import AttributeEncoder
from recbole_coupledcf.nn.entities import Entities
from recbole_coupledcf.nn.kernel import pairs, rows
from recbole_coupledcf.nn.kernel.coupling import CouplingPass
from recbole_coupledcf.nn.kernel.lanes import LANES

if TYPE_CHECKING:
    from recbole_coupledcf.nn.fusion import PaperNetwork

Array = np.ndarray
_ROWS_FOR_A_THREAD = 256


def _array(tensor: Tensor) -> Array:
    return tensor.detach().numpy()


class _Encoder:
    def __init__(self, encoder: AttributeEncoder, entities: Entities) -> None:
        profiles, self.parameters = entities.profiles, (encoder.weight, encoder.bias)
        self.cells = profiles.offsets.numpy(), profiles.columns.numpy(), profiles.values.numpy()
        self.weight, self.bias, self.profile = _array(encoder.weight), _array(encoder.bias), entities.profile.numpy()


class FusedStep:
    """It keeps views of the network's weights, so they must only be changed in place."""

    def __init__(self, network: "PaperNetwork", users: Entities, items: Entities) -> None:
        self.network, self.ids = network, (users.ids.numpy(), items.ids.numpy())
        self.tables = network.implicit.p, network.implicit.q
        layers = network.implicit.mlp.linears()[0], network.fusion.linears()[0], network.logit
        self.dense = [parameter for layer in layers for parameter in (layer.weight, layer.bias)]
        self.arrays = [_array(each) for each in (*(table.weight for table in self.tables), *self.dense)]
        self.table_grads = [None if table.sparse else torch.zeros_like(table.weight) for table in self.tables]
        self.encoders: list[_Encoder] = []
        if explicit := network.explicit:
            self.encoders = [_Encoder(explicit.user_encoder, users), _Encoder(explicit.item_encoder, items)]
            self.coupling, self.coupled_bias = CouplingPass(explicit.coupling), explicit.coupling.mlp.linears()[0].bias

    def __call__(self, users: Tensor, items: Tensor, labels: Tensor) -> Tensor:
        """The mean binary cross-entropy of a batch. It sets the ``grad`` of every parameter."""
        sides, dropout, count = (users.numpy(), items.numpy()), self.network.dropout, len(labels)
        ids = [own[side] for own, side in zip(self.ids, sides, strict=True)]
        pair, coupled, bias = ids[0], np.zeros((1, 0, LANES), np.float32), np.zeros(0, np.float32)
        if self.encoders:
            pair, profiles, counts = pairs.distinct(*(e.profile[s] for e, s in zip(self.encoders, sides, strict=True)))
            vectors = [
                pairs.encode(*e.cells, e.weight, e.bias, own) for e, own in zip(self.encoders, profiles, strict=True)
            ]
            coupled, bias = self.coupling.forward(vectors[0], vectors[1], counts), _array(self.coupled_bias)
        width = self.dense[2].shape[1]
        kept = dropout(torch.ones(count, width)).numpy() if dropout.p else np.zeros((0, width), np.float32)
        loss, *dense, d_p, d_q, d_coupled = rows.loss_and_gradients(
            count // _ROWS_FOR_A_THREAD, *ids, labels.float().numpy(), pair, coupled, bias, kept, *self.arrays
        )
        grads: list[tuple[Any, Array]] = list(zip(self.dense, dense, strict=True))
        for table, own, grad, whole in zip(self.tables, ids, (d_p, d_q), self.table_grads, strict=True):
            _set_table_grad(table, own, grad, whole)
        if self.encoders:
            top, d_bias = pairs.gather_gradients(d_coupled, pair, len(coupled))
            *d_vectors, inner = self.coupling.backward(top)
            grads += [(self.coupled_bias, d_bias), *zip(self.coupling.parameters, inner, strict=True)]
            for encoder, own, vector, grad in zip(self.encoders, profiles, vectors, d_vectors, strict=True):
                found = pairs.encode_backward(*encoder.cells, len(encoder.weight), own, vector, grad)
                grads += zip(encoder.parameters, found, strict=True)
        for parameter, grad in grads:
            parameter.grad = torch.from_numpy(grad)
        return torch.tensor(loss)


def _set_table_grad(table: nn.Embedding, ids: Array, grad: Array, whole: Tensor | None) -> None:
    if whole is None:
        cells = torch.from_numpy(ids[None]), torch.from_numpy(grad)
        table.weight.grad = torch.sparse_coo_tensor(*cells, table.weight.shape, check_invariants=False)
    else:
        pairs.add_rows(grad, ids, whole.zero_().numpy())
        table.weight.grad = whole
