"""One score, shared out among the ids and attributes by Shapley values."""

from collections.abc import Callable
from math import comb
from typing import Any

import numpy as np
import torch
from scipy.sparse import csr_matrix, hstack

from recbole_coupledcf.errors import UserError
from recbole_coupledcf.models.coupledcf.coupling import coupling_matrix
from recbole_coupledcf.report.records import PairExplanation
from recbole_coupledcf.scoring.contract import Items, Queries
from recbole_coupledcf.store.entity_table import EntityTable
from recbole_coupledcf.store.saved_model import SavedModel

BASELINE = "the score of a user and an item with no ids and with average attributes"
_EXACT_PLAYERS = 12
_ORDERS = 128


def shapley(value: Callable[[np.ndarray], np.ndarray], players: int) -> np.ndarray:
    """``value`` scores rows of who is present. Many players get fixed random orders; the sum stays exact."""
    if players <= _EXACT_PLAYERS:
        codes = np.arange(1 << players)
        present = (codes[:, None] >> np.arange(players) & 1).astype(bool)
        values = value(present)
        weights = np.array([1 / (players * comb(players - 1, size)) for size in range(players)])
        absent = [codes[~present[:, player]] for player in range(players)]
        gains = [values[rows | 1 << player] - values[rows] for player, rows in enumerate(absent)]
        return np.array([weights[present[rows].sum(1)] @ gain for rows, gain in zip(absent, gains, strict=True)])
    turns = np.random.default_rng(0).permuted(np.tile(np.arange(players), (_ORDERS, 1)), axis=1)
    return np.mean([np.diff(value(turn < np.arange(players + 1)[:, None]))[turn] for turn in turns], axis=0)


def _variants(
    table: EntityTable, row: int, present: np.ndarray, device: torch.device
) -> tuple[torch.Tensor, csr_matrix]:
    """The user or item with some of its id (column 0 of ``present``) and attributes replaced by the baseline's."""
    own = table.entities.attributes()[row]
    parts = [csr_matrix((len(present), 0))]
    for attribute, kept in zip(table.schema.attributes, present[:, 1:].T, strict=True):
        choices = csr_matrix(np.vstack([attribute.average, own[:, table.schema.columns(attribute.name)].toarray()]))
        parts.append(choices[kept.astype(int)])
    return torch.from_numpy(present[:, 0] * row).to(device), hstack(parts, format="csr")


def explain_pair(model: SavedModel, user: Any, item: Any) -> PairExplanation:
    scorer = model.scorer
    if not scorer.explains:
        raise UserError(
            f"One score of {model.spec.name} cannot be shared out. Leave out --user and --item for its maps."
        )
    user_row = model.users.find(user, "user")
    item_row = model.items.find(item, "item")
    if not model.users.trained[user_row] or not model.items.trained[item_row]:
        raise UserError("Only a user and an item that the model trained on can be explained.")
    names = [
        f"{side} {name}"
        for side, table in (("user", model.users), ("item", model.items))
        for name in ("id", *table.schema.names)
    ]
    split = 1 + len(model.users.schema.names)

    def pairs(present: np.ndarray) -> tuple[Queries, Items]:
        rows, attributes = _variants(model.users, user_row, present[:, :split], scorer.device)
        items = Items(*_variants(model.items, item_row, present[:, split:], scorer.device))
        history = (histories := model.histories()) and histories.take(present[:, 0] * user_row)
        return Queries(rows, history, attributes, ids_left_out=True), items

    def value(present: np.ndarray) -> np.ndarray:
        queries, items = pairs(present)
        return (
            scorer.pair_scores(queries, torch.arange(len(present), device=scorer.device), items).double().cpu().numpy()
        )

    nobody, everybody = ends = np.array([[False], [True]]).repeat(len(names), 1)
    baseline, score = value(ends)
    contributions: dict[str, float] = {}
    for name, share in zip(names, shapley(value, len(nobody)).tolist(), strict=True):
        contributions[f"{name} (attribute)" if name in contributions else name] = share
    vectors = scorer.attribute_vectors(*pairs(everybody[None]))
    matrix = None if vectors is None else coupling_matrix(*vectors)[0].cpu().numpy()
    return PairExplanation(
        model.users.ids[user_row], model.items.ids[item_row], score, baseline, BASELINE, contributions, matrix
    )
