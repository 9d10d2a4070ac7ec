"""One score, shared out among the ids and attributes by Shapley values."""

from collections.abc import Callable
from functools import partial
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
_MOST_EXACT_PLAYERS = 12
_SAMPLED_ORDERS = 128

CoalitionValue = Callable[[np.ndarray], np.ndarray]
"""A function from a mask ``[coalitions, players]`` of who is present to the values ``[coalitions]``."""


def shapley(value: CoalitionValue, players: int) -> np.ndarray:
    """Each player's Shapley value. For many players it is estimated from fixed random orders; the sum stays exact."""
    if players <= _MOST_EXACT_PLAYERS:
        return _exact_shapley(value, players)
    return _sampled_shapley(value, players)


def _exact_shapley(value: CoalitionValue, players: int) -> np.ndarray:
    """The weighted sum of what each player adds to every coalition of the others."""
    coalitions = np.arange(1 << players)  # bit n says whether player n is present
    present = ((coalitions[:, None] >> np.arange(players)) & 1).astype(bool)
    values = value(present)
    weight_by_size = np.array([1 / (players * comb(players - 1, size)) for size in range(players)])

    shares = []
    for player in range(players):
        without = coalitions[~present[:, player]]
        gains = values[without | (1 << player)] - values[without]
        sizes = present[without].sum(1)
        shares.append(weight_by_size[sizes] @ gains)
    return np.array(shares)


def _sampled_shapley(value: CoalitionValue, players: int) -> np.ndarray:
    """The mean of what each player adds when all join one by one, in random orders."""
    in_order = np.tile(np.arange(players), (_SAMPLED_ORDERS, 1))
    orders = np.random.default_rng(0).permuted(in_order, axis=1)

    gains = []
    for turns in orders:  # each player's turn to join
        present = turns < np.arange(players + 1)[:, None]
        gain_by_turn = np.diff(value(present))
        gains.append(gain_by_turn[turns])
    return np.mean(gains, axis=0)


def explain_pair(model: SavedModel, user: Any, item: Any) -> PairExplanation:
    """Share out one score. The players are the user's id and attributes, and then the item's."""
    scorer = model.scorer
    if not scorer.explains:
        name = model.spec.name
        raise UserError(f"One score of {name} cannot be shared out. Leave out --user and --item for its maps.")
    user_row = model.users.find(user, "user")
    item_row = model.items.find(item, "item")
    if not model.users.trained[user_row] or not model.items.trained[item_row]:
        raise UserError("Only a user and an item that the model trained on can be explained.")

    players = [f"user {name}" for name in ("id", *model.users.schema.names)]
    players += [f"item {name}" for name in ("id", *model.items.schema.names)]
    inputs = partial(_scorer_inputs, model, user_row, item_row)

    def value(present: np.ndarray) -> np.ndarray:
        queries, items = inputs(present)
        owners = torch.arange(len(present), device=scorer.device)
        return scorer.pair_scores(queries, owners, items).double().cpu().numpy()

    nobody = np.zeros((1, len(players)), bool)
    everybody = ~nobody
    baseline, score = value(np.vstack([nobody, everybody]))

    contributions: dict[str, float] = {}
    for player, share in zip(players, shapley(value, len(players)).tolist(), strict=True):
        label = f"{player} (attribute)" if player in contributions else player  # an attribute may be called id
        contributions[label] = share

    vectors = scorer.attribute_vectors(*inputs(everybody))
    matrix = None if vectors is None else coupling_matrix(*vectors)[0].cpu().numpy()
    user_id = model.users.ids[user_row]
    item_id = model.items.ids[item_row]
    return PairExplanation(user_id, item_id, score, baseline, BASELINE, contributions, matrix)


def _scorer_inputs(model: SavedModel, user_row: int, item_row: int, present: np.ndarray) -> tuple[Queries, Items]:
    """A query and an item for each row of ``present [coalitions, players]``. The user's history goes with their id."""
    device = model.scorer.device
    user_players = 1 + len(model.users.schema.names)
    users, user_attributes = _variants(model.users, user_row, present[:, :user_players], device)
    items, item_attributes = _variants(model.items, item_row, present[:, user_players:], device)

    histories = model.histories()
    history = histories.take(present[:, 0] * user_row) if histories else None
    return Queries(users, history, user_attributes, ids_left_out=True), Items(items, item_attributes)


def _variants(
    table: EntityTable, row: int, present: np.ndarray, device: torch.device
) -> tuple[torch.Tensor, csr_matrix]:
    """Variants of a user or item, as rows ``[coalitions]`` and encoded attributes ``[coalitions, width]``.

    Column 0 of ``present`` is for the id, and the others for the attributes. What is absent is the baseline's.
    """
    actual = table.entities.attributes()[row]
    parts = [csr_matrix((len(present), 0))]
    for attribute, is_present in zip(table.schema.attributes, present[:, 1:].T, strict=True):
        values = actual[:, table.schema.columns(attribute.name)].toarray()
        average_and_actual = csr_matrix(np.vstack([attribute.average, values]))
        parts.append(average_and_actual[np.where(is_present, 1, 0)])

    rows = torch.from_numpy(present[:, 0] * row).to(device)
    return rows, hstack(parts, format="csr")
