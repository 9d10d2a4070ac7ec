"""Other histories for those of RecBole's models that keep each user's items in tables of their own.

Each public function takes a model and its data set. It returns a function that makes the tables' rows for a batch of
histories, by the tables' names, or None if this model's settings do not allow it.
"""

from typing import Any

import numpy as np
import torch
from scipy.sparse import csr_matrix, diags
from torch import Tensor

from recbole_coupledcf.adapters.intercept import Tables
from recbole_coupledcf.data.history import Histories

_ASYM_KNN_EPSILON = 1e-6  # RecBole's, against a division by zero


def _padded(model: Any, histories: Histories, values: np.ndarray) -> Tensor:
    """``[users, longest history]``: the ``values`` of each user's events, padded with 0, on the model's device."""
    width = max(histories.lengths.max(), 1)
    filled = np.arange(width) < histories.lengths[:, None]
    table = np.zeros(filled.shape, values.dtype)
    table[filled] = values
    return torch.from_numpy(table).to(model.device)


def _padded_items(model: Any, histories: Histories) -> Tensor:
    return _padded(model, histories, histories.items.astype(np.int64))


def rating_rows(model: Any, dataset: Any) -> Tables:
    """Each user's items with their ratings, or with ones, for the autoencoders, the diffusion models and DMF."""

    def tables(histories: Histories) -> dict[str, Any]:
        if dataset.config["inter_matrix_type"] == "rating" and "rating" in histories.values:
            values = histories.values["rating"].astype(np.float32)
        else:
            values = np.ones(len(histories.items), np.float32)
        return {
            "history_item_id": _padded_items(model, histories),
            "history_item_value": _padded(model, histories, values),
        }

    return tables


def item_lists(model: Any, dataset: Any) -> Tables:
    """Each user's items and their number, for FISM and NAIS.

    These cannot take an empty list, and get the padding item for it.
    """

    def tables(histories: Histories) -> dict[str, Any]:
        lengths = torch.from_numpy(histories.lengths.clip(1)).to(model.device)
        return {"history_item_matrix": _padded_items(model, histories), "history_lens": lengths}

    return tables


def simplex(model: Any, dataset: Any) -> Tables:
    """Each user's first ``history_len`` items and their number, for SimpleX."""

    def tables(histories: Histories) -> dict[str, Any]:
        items = _padded_items(model, histories)[:, : dataset.config["history_len"]]
        return {"history_item_id": items, "history_item_len": items.count_nonzero(1)}

    return tables


def matrix(model: Any, dataset: Any) -> Tables:
    """Each user's sparse row of item counts, for the models that multiply it by item-to-item weights."""

    def tables(histories: Histories) -> dict[str, Any]:
        return {"interaction_matrix": histories.matrix(model.n_items)}

    return tables


def item_knn(model: Any, dataset: Any) -> Tables | None:
    """ItemKNN's scores ``x W``, for a row ``x`` of item counts. None if its neighbours are users."""
    if dataset.config["knn_method"] == "user":
        return None

    def tables(histories: Histories) -> dict[str, Any]:
        return {"pred_mat": histories.matrix(model.n_items) @ model.w}

    return tables


def asym_knn(model: Any, dataset: Any) -> Tables | None:
    """AsymKNN's scores, for a row ``x`` of item counts::

        score(i) = ((x W)[i] / (|x| ** (2 beta) * |row i of W| ** (2 - 2 beta) + 1e-6)) ** q

    None if its neighbours are users.
    """
    if dataset.config["knn_method"] == "user":
        return None

    def tables(histories: Histories) -> dict[str, Any]:
        counts = histories.matrix(model.n_items)
        user_scales = _squared_norms(counts) ** model.beta
        item_scales = _squared_norms(model.w) ** (1 - model.beta)
        scales = user_scales @ item_scales.T + _ASYM_KNN_EPSILON

        scores = (counts @ model.w).toarray() / scales
        scores = scores**model.q
        return {"pred_mat": csr_matrix(scores)}

    return tables


def _squared_norms(rows: csr_matrix) -> np.ndarray:
    """``[rows, 1]``: each row's sum of squares."""
    return np.asarray(rows.power(2).sum(1))


def nceplrec(model: Any, dataset: Any) -> Tables:
    """NCEPLRec's user vectors: each row of item counts times the model's projection."""
    projection = _nceplrec_projection(dataset)

    def tables(histories: Histories) -> dict[str, Any]:
        vectors = torch.from_numpy(histories.matrix(model.n_items) @ projection)
        return {"user_embeddings": vectors.to(model.device, model.item_embeddings.dtype)}

    return tables


def _nceplrec_projection(dataset: Any) -> np.ndarray:
    """``[items, rank]``: the projection ``V sqrt(S)``, where ``U S V'`` is a truncated SVD of::

        D[u, i] = max(log(users / count(i) ** beta), 0) if the user has the item, else 0

    The model does not keep the projection that made its users' vectors, so it is computed again.
    """
    from sklearn.utils.extmath import randomized_svd

    config = dataset.config
    interactions = dataset.inter_matrix("csr").astype(np.float32)
    user_count = interactions.shape[0]
    item_counts = np.asarray(interactions.sum(0)).ravel().clip(1)
    item_weights = np.log(user_count / item_counts ** config["beta"]).clip(0).astype(np.float64)
    weighted = interactions.sign() @ diags(item_weights)

    _, singular_values, directions = randomized_svd(
        weighted, int(config["rank"]), power_iteration_normalizer="QR", random_state=config["seed"]
    )
    return directions.T * np.sqrt(singular_values)
