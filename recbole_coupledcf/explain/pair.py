"""One score, shared out among the ids and attributes by Shapley values."""

from collections.abc import Callable
from math import comb
from typing import Any

import numpy as np
import torch
from scipy.sparse import csr_matrix, hstack

from recbole_coupledcf.errors import UserError
from recbole_coupledcf.nn.coupling import coupling_matrix
from recbole_coupledcf.nn.entities import Entities
from recbole_coupledcf.report.records import PairExplanation
from recbole_coupledcf.serving.saved import Roster, SavedModel

BASELINE = "the score of a user and an item with no ids and with average attributes"
_EXACT_PLAYERS, _ORDERS = 12, 128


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


def _variants(roster: Roster, row: int, present: np.ndarray) -> Entities:
    """The user or item with some of its id (column 0 of ``present``) and attributes replaced by the baseline's."""
    own = roster.entities.attributes()[row]
    parts = [csr_matrix((len(present), 0))]
    for attribute, kept in zip(roster.schema.attributes, present[:, 1:].T, strict=True):
        choices = csr_matrix(np.vstack([attribute.average, own[:, roster.schema.columns(attribute.name)].toarray()]))
        parts.append(choices[kept.astype(int)])
    return Entities.of(present[:, 0] * row, hstack(parts, format="csr")).to(roster.entities.ids.device)


def explain_pair(model: SavedModel, user: Any, item: Any) -> PairExplanation:
    (user_row,), (item_row,) = model.users.find(user, "user"), model.items.find(item, "item")
    if not model.users.entities.ids[user_row] or not model.items.entities.ids[item_row]:
        raise UserError("Only a user and an item that the model trained on can be explained.")
    names = [
        f"{side} {name}"
        for side, roster in (("user", model.users), ("item", model.items))
        for name in ("id", *roster.schema.names)
    ]
    split = 1 + len(model.users.schema.names)

    def sides(present: np.ndarray) -> tuple[Entities, Entities]:
        return _variants(model.users, user_row, present[:, :split]), _variants(
            model.items, item_row, present[:, split:]
        )

    def value(present: np.ndarray) -> np.ndarray:
        return model.network.learned(*sides(present)).double().cpu().numpy()

    with torch.no_grad():
        nobody, everybody = ends = np.array([[False], [True]]).repeat(len(names), 1)
        baseline, score = value(ends)
        contributions: dict[str, float] = {}
        for name, share in zip(names, shapley(value, len(nobody)).tolist(), strict=True):
            contributions[f"{name} (attribute)" if name in contributions else name] = share
        vectors = model.network.attribute_vectors(*sides(everybody[None]))
    matrix = None if vectors is None else coupling_matrix(*vectors)[0].cpu().numpy()
    return PairExplanation(
        model.users.ids[user_row], model.items.ids[item_row], score, baseline, BASELINE, contributions, matrix
    )
