"""Which user attribute values couple with which item attribute values."""

import re
from dataclasses import dataclass

import numpy as np
import torch
from scipy.sparse import csr_matrix, hstack
from scipy.stats import norm

from recbole_coupledcf.data.attributes.schema import Attribute
from recbole_coupledcf.errors import UserError
from recbole_coupledcf.report.records import MISSING, OTHER, CouplingMap
from recbole_coupledcf.scoring.contract import Items, Queries
from recbole_coupledcf.store.entity_table import EntityTable
from recbole_coupledcf.store.saved_model import SavedModel

METHOD = (
    "A cell is the model's mean score for users with the row's value and items with the column's, less the row's "
    "mean and the column's, plus the overall mean. It is marked when those users' share of such items also differs "
    "from other users' in that direction, at the 5% level over all cells. Numbers are grouped by quintile."
)
_MOST_VALUES = 23  # of one attribute, beside the groups for the other values and for none
_BINS = 5
_SCORED_PAIRS = 50_000_000  # past this, scores are averaged over a fixed sample of users
_LEAST_SAMPLE = 1000
_PAIRS_PER_BLOCK = 1 << 20
_LEAST_USERS = 10
_LEAST_EXPECTED = 20  # for the normal approximation to hold
_SIGNIFICANCE = 0.05


@dataclass
class _Groups:
    """The users, or the items, grouped by their values of one attribute. One may be in several groups."""

    attribute: str
    labels: list[str]
    members: csr_matrix
    """``[users or items, labels]``, with 1 for a member."""

    def add_the_rest(self, has_value: np.ndarray | bool) -> None:
        """Add groups for those in none: one for those with some other value, and one for those without a value.

        Effects are centred on everyone, so everyone must be in a group that is shown.
        """
        ungrouped = self.members.getnnz(1) == 0
        self._add(OTHER, ungrouped & has_value)
        self._add(MISSING, ungrouped & np.logical_not(has_value))

    def _add(self, label: str, is_member: np.ndarray) -> None:
        if is_member.any():
            column = csr_matrix(is_member[:, None], dtype=float)
            self.members = hstack([self.members, column], format="csr")
            self.labels.append(label)


def coupling_maps(model: SavedModel) -> list[CouplingMap]:
    """A map for every pair of a user attribute and an item attribute, over the users and items in training."""
    users = np.flatnonzero(model.users.trained)
    items = np.flatnonzero(model.items.trained)
    positives = model.task.positives[users][:, items].astype(np.float64)
    user_activity = positives.getnnz(1)

    user_groups = _groups(model.users, users, user_activity)
    item_groups = _groups(model.items, items, positives.getnnz(0))
    if not user_groups or not item_groups:
        raise UserError("A map needs both user and item attributes, and this model's data lacks one or the other.")
    item_members = hstack([groups.members for groups in item_groups], format="csr")  # [items, item values]

    sample_size = max(_SCORED_PAIRS // len(items), _LEAST_SAMPLE)
    sample = np.sort(np.random.default_rng(0).permutation(len(users))[:sample_size])
    preferences = _centred_scores(model, users[sample], items, item_members)

    counts = (positives @ item_members).toarray()  # [users, item values]
    shares = counts / np.maximum(user_activity, 1)[:, None]
    tests = sum(len(groups.labels) for groups in user_groups) * item_members.shape[1]

    maps = []
    for groups in user_groups:
        effect = _group_means(groups.members[sample], preferences)
        supported = _supported(groups.members, effect, counts, shares, tests)
        group_counts = (groups.members.T @ counts).astype(np.int64)
        maps += _maps_by_item_attribute(groups, item_groups, effect, group_counts, supported)
    return maps


def _groups(table: EntityTable, rows: np.ndarray, activity: np.ndarray) -> list[_Groups]:
    """The groups of some rows by each attribute that divides them. Vectors and texts have no values to name."""
    matrix = table.entities.attributes()[rows]
    all_groups = []
    for attribute in table.schema.attributes:
        columns = matrix[:, table.schema.columns(attribute.name)]
        if attribute.type == "float":
            all_groups.append(_groups_by_quintile(attribute, columns))
        elif not attribute.is_numeric:
            all_groups.append(_groups_by_token(attribute, columns, activity))
    return [groups for groups in all_groups if len(groups.labels) > 1]


def _groups_by_quintile(attribute: Attribute, columns: csr_matrix) -> _Groups:
    """The quintiles of a number, from its encoded ``columns``: its rank, and perhaps a mark that it is missing."""
    ranks = columns[:, 0].toarray().ravel()
    present = np.arange(len(ranks))
    if attribute.has_missing:
        missing_marks = columns[:, -1].toarray().ravel()
        present = present[missing_marks == 0]

    edges = np.quantile(ranks[present], np.arange(1, _BINS) / _BINS) if len(present) else []
    quintiles = np.searchsorted(edges, ranks[present])
    _, bins = np.unique(quintiles, return_inverse=True)  # ties may leave a quintile empty

    knot_numbers, knot_ranks = attribute.scales[0]
    numbers = np.interp(ranks[present], knot_ranks, knot_numbers)
    labels = []
    for index in np.unique(bins):
        in_bin = numbers[bins == index]
        labels.append(f"{in_bin.min():.4g} to {in_bin.max():.4g}")

    members = csr_matrix((np.ones(len(present)), (present, bins)), shape=(len(ranks), len(labels)))
    groups = _Groups(attribute.name, labels, members)
    groups.add_the_rest(has_value=False)
    return groups


def _groups_by_token(attribute: Attribute, columns: csr_matrix, activity: np.ndarray) -> _Groups:
    """A group for each of the values with the most interactions, and the rest. ``activity`` counts each row's."""
    tokens = attribute.values
    token_columns = columns[:, : len(tokens)]
    members = (token_columns == 1).astype(np.float64)

    most_active = np.argsort(-(activity @ members), kind="stable")[:_MOST_VALUES]
    shown = sorted(most_active, key=lambda index: _natural_order(tokens[index]))
    groups = _Groups(attribute.name, [tokens[index] for index in shown], members[:, shown])

    has_value = token_columns.max(1).toarray().ravel() == 1 if tokens else False
    groups.add_the_rest(has_value)
    return groups


def _natural_order(label: str) -> list[tuple[int, str]]:
    """A sort key that compares runs of digits as numbers, so that ``t2`` comes before ``t10``."""
    runs = re.findall(r"(\d+)|(\D+)", label)
    return [(int(digits), "") if digits else (0, text) for digits, text in runs]


def _group_means(members: csr_matrix, values: np.ndarray) -> np.ndarray:
    """The means ``[groups, n]`` of ``values [rows, n]`` over ``members [rows, groups]``. An empty group has NaN."""
    sizes = np.asarray(members.sum(0)).T
    with np.errstate(invalid="ignore", divide="ignore"):
        return (members.T @ values) / sizes


def _centred_scores(model: SavedModel, users: np.ndarray, items: np.ndarray, item_members: csr_matrix) -> np.ndarray:
    """Each user's mean score for each item value, ``[users, item values]``, less the user's mean and the value's."""
    device = model.scorer.device
    scored_items = Items(torch.from_numpy(items).to(device))
    block_size = max(1, _PAIRS_PER_BLOCK // len(items))

    blocks = []
    for block in torch.from_numpy(users).to(device).split(block_size):
        scores = model.scorer.scores(Queries(block), scored_items).cpu().numpy()
        scores = scores - scores.mean(1, keepdims=True)
        blocks.append(_group_means(item_members, scores.T).T)

    means = np.vstack(blocks)
    means -= means.mean(0)
    return means


def _supported(
    members: csr_matrix, effect: np.ndarray, counts: np.ndarray, shares: np.ndarray, tests: int
) -> np.ndarray:
    """A mask of where the interactions confirm the sign of ``effect [user values, item values]``.

    ``counts [users, item values]`` are each user's interactions, and ``shares`` the same as parts of all that the user
    has. The level is divided among all the ``tests``, as Bonferroni's correction has it.
    """
    users = members.shape[0]
    sizes = np.asarray(members.sum(0)).T

    # Users are the units: how far is the group's mean share from that of a random group of its size?
    with np.errstate(invalid="ignore", divide="ignore"):
        difference = _group_means(members, shares) - shares.mean(0)
        standard_error = shares.std(0, ddof=1) * np.sqrt(1 / sizes - 1 / users)
        z = difference / standard_error
    critical_z = norm.isf(_SIGNIFICANCE / 2 / tests)

    smaller_side = np.minimum(sizes, users - sizes)
    enough = (smaller_side >= _LEAST_USERS) & (smaller_side * counts.mean(0) >= _LEAST_EXPECTED)
    return enough & (z * np.sign(effect) > critical_z)


def _maps_by_item_attribute(
    user_groups: _Groups, item_groups: list[_Groups], effect: np.ndarray, counts: np.ndarray, supported: np.ndarray
) -> list[CouplingMap]:
    """Cut one user attribute's arrays ``[user values, item values]`` into a map for each item attribute."""
    maps = []
    start = 0
    for groups in item_groups:
        end = start + len(groups.labels)
        coupling_map = CouplingMap(
            user_attribute=user_groups.attribute,
            item_attribute=groups.attribute,
            user_values=user_groups.labels,
            item_values=groups.labels,
            effect=effect[:, start:end],
            counts=counts[:, start:end],
            supported=supported[:, start:end],
        )
        maps.append(coupling_map)
        start = end
    return maps
