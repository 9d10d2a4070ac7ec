"""Giving other histories to RecBole's models that keep each user's items in tables of their own.

Each function takes a model and its data set. It returns what makes the tables' rows for a batch of histories, by the
tables' names, or None if this model's settings do not allow it.
"""

from typing import Any

import numpy as np
import torch
from scipy.sparse import csr_matrix, diags
from torch import Tensor

from recbole_coupledcf.adapters.intercept import Tables
from recbole_coupledcf.data.history import Histories


def _padded(model: Any, histories: Histories, column: np.ndarray) -> Tensor:
    filled = np.arange(max(histories.lengths.max(), 1)) < histories.lengths[:, None]
    table = np.zeros(filled.shape, column.dtype)
    table[filled] = column
    return torch.from_numpy(table).to(model.device)


def _items(model: Any, histories: Histories) -> Tensor:
    return _padded(model, histories, histories.items.astype(np.int64))


def rating_rows(model: Any, dataset: Any) -> Tables:
    """The autoencoders, the diffusion models and DMF."""

    def tables(histories: Histories) -> dict[str, Any]:
        rated = dataset.config["inter_matrix_type"] == "rating" and "rating" in histories.values
        values = (histories.values["rating"] if rated else np.ones(len(histories.items))).astype(np.float32)
        return {"history_item_id": _items(model, histories), "history_item_value": _padded(model, histories, values)}

    return tables


def item_lists(model: Any, dataset: Any) -> Tables:
    """FISM and NAIS, which cannot take an empty list and get the padding item for it."""

    def tables(histories: Histories) -> dict[str, Any]:
        lengths = torch.from_numpy(histories.lengths.clip(1)).to(model.device)
        return {"history_item_matrix": _items(model, histories), "history_lens": lengths}

    return tables


def simplex(model: Any, dataset: Any) -> Tables:
    def tables(histories: Histories) -> dict[str, Any]:
        items = _items(model, histories)[:, : dataset.config["history_len"]]
        return {"history_item_id": items, "history_item_len": items.count_nonzero(1)}

    return tables


def matrix(model: Any, dataset: Any) -> Tables:
    return lambda histories: {"interaction_matrix": histories.matrix(model.n_items)}


def item_knn(model: Any, dataset: Any) -> Tables | None:
    if dataset.config["knn_method"] == "user":
        return None
    return lambda histories: {"pred_mat": histories.matrix(model.n_items) @ model.w}


def asym_knn(model: Any, dataset: Any) -> Tables | None:
    def norms(rows: csr_matrix, power: float) -> np.ndarray:
        return np.asarray(rows.power(2).sum(1)) ** power

    def tables(histories: Histories) -> dict[str, Any]:
        had = histories.matrix(model.n_items)
        scale = norms(had, model.beta) @ norms(model.w, 1 - model.beta).T + 1e-6
        return {"pred_mat": csr_matrix(((had @ model.w).toarray() / scale) ** model.q)}

    return None if dataset.config["knn_method"] == "user" else tables


def nceplrec(model: Any, dataset: Any) -> Tables:
    """The model does not keep the projection that made its users' vectors, so it is computed again."""
    from sklearn.utils.extmath import randomized_svd

    had = dataset.inter_matrix("csr").astype(np.float32)
    config = dataset.config
    counts = np.asarray(had.sum(0)).ravel().clip(1)
    weighted = had.sign() @ diags(np.log(had.shape[0] / counts ** config["beta"]).clip(0).astype(np.float64))
    settings = {"power_iteration_normalizer": "QR", "random_state": config["seed"]}
    _, values, directions = randomized_svd(weighted, int(config["rank"]), **settings)
    projection = directions.T * np.sqrt(values)
    return lambda histories: {
        "user_embeddings": torch.from_numpy(histories.matrix(model.n_items) @ projection).to(
            model.device, model.item_embeddings.dtype
        )
    }
