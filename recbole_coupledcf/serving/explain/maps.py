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
_VALUES = 23
_BINS = 5
_SCORED_PAIRS = 50_000_000  # past this, scores are averaged over a fixed sample of users
_LEAST_USERS = 10
_LEAST_EXPECTED = 20  # for the normal approximation to hold


@dataclass
class _Groups:
    attribute: str
    labels: list[str]
    members: csr_matrix  # [users or items, labels]

    def add_the_rest(self, has_value: np.ndarray | bool) -> None:
        """Effects are centred on everyone, so everyone must be in a group that is shown."""
        rest = self.members.getnnz(1) == 0
        for label, rows in ((OTHER, rest & has_value), (MISSING, rest & np.logical_not(has_value))):
            if rows.any():
                self.labels.append(label)
                self.members = hstack([self.members, csr_matrix(rows[:, None], dtype=float)], format="csr")


def _natural(label: str) -> list[tuple[int, str]]:
    return [(int(digits), "") if digits else (0, text) for digits, text in re.findall(r"(\d+)|(\D+)", label)]


def _bins(attribute: Attribute, columns: csr_matrix) -> tuple[list[str], csr_matrix]:
    ranks = columns[:, 0].toarray().ravel()
    present = np.flatnonzero(columns[:, -1].toarray().ravel() == 0) if attribute.has_missing else np.arange(len(ranks))
    edges = np.quantile(ranks[present], np.arange(1, _BINS) / _BINS) if len(present) else []
    _, number = np.unique(np.searchsorted(edges, ranks[present]), return_inverse=True)
    numbers = np.interp(ranks[present], attribute.scales[0][1], attribute.scales[0][0])
    labels = [f"{numbers[number == n].min():.4g} to {numbers[number == n].max():.4g}" for n in np.unique(number)]
    return labels, csr_matrix((np.ones(len(present)), (present, number)), shape=(len(ranks), len(labels)))


def _groups(table: EntityTable, rows: np.ndarray, activity: np.ndarray) -> list[_Groups]:
    """Each attribute's most active values, and the rest. Vectors and texts have no values to name."""
    matrix = table.entities.attributes()[rows]
    found = []
    for attribute in table.schema.attributes:
        columns = matrix[:, table.schema.columns(attribute.name)]
        if attribute.type == "float":
            found.append(_Groups(attribute.name, *_bins(attribute, columns)))
        elif not attribute.is_numeric:
            members = (columns[:, : len(attribute.values)] == 1).astype(np.float64)
            top = sorted(
                np.argsort(-(activity @ members), kind="stable")[:_VALUES], key=lambda n: _natural(attribute.values[n])
            )
            found.append(_Groups(attribute.name, [attribute.values[n] for n in top], members[:, top]))
        else:
            continue
        has_value = columns[:, : len(attribute.values)].max(1).toarray().ravel() == 1 if attribute.values else False
        found[-1].add_the_rest(has_value)
    return [groups for groups in found if len(groups.labels) > 1]


def _means(members: csr_matrix, values: np.ndarray) -> np.ndarray:
    with np.errstate(invalid="ignore", divide="ignore"):
        return (members.T @ values) / np.asarray(members.sum(0)).T


def coupling_maps(model: SavedModel) -> list[CouplingMap]:
    """A map for every pair of a user attribute and an item attribute, over the users and items in training."""
    users, items = (np.flatnonzero(table.trained) for table in (model.users, model.items))
    pairs = model.task.positives[users][:, items].astype(np.float64)
    activity = pairs.getnnz(1)
    user_groups = _groups(model.users, users, activity)
    item_groups = _groups(model.items, items, pairs.getnnz(0))
    if not user_groups or not item_groups:
        raise UserError("A map needs both user and item attributes, and this model's data lacks one or the other.")
    item_members = hstack([groups.members for groups in item_groups], format="csr")

    device = model.scorer.device
    sample = np.sort(np.random.default_rng(0).permutation(len(users))[: max(_SCORED_PAIRS // len(items), 1000)])
    trained_items = Items(torch.from_numpy(items).to(device))
    blocks = []
    for block in torch.from_numpy(users[sample]).to(device).split(max(1, (1 << 20) // len(items))):
        scores = model.scorer.scores(Queries(block), trained_items).cpu().numpy()
        blocks.append(_means(item_members, (scores - scores.mean(1, keepdims=True)).T).T)
    taste = np.vstack(blocks)  # [sampled users, item values]
    taste -= taste.mean(0)

    counts = (pairs @ item_members).toarray()
    shares = counts / np.maximum(activity, 1)[:, None]
    cells = sum(len(groups.labels) for groups in user_groups) * item_members.shape[1]
    maps = []
    for own in user_groups:
        effect = _means(own.members[sample], taste)
        # Users are the units: how far is the group's mean share from that of a random group of its size?
        size = np.asarray(own.members.sum(0)).T
        with np.errstate(invalid="ignore", divide="ignore"):
            z = (_means(own.members, shares) - shares.mean(0)) / (
                shares.std(0, ddof=1) * np.sqrt(1 / size - 1 / len(users))
            )
        smaller = np.minimum(size, len(users) - size)
        enough = (smaller >= _LEAST_USERS) & (smaller * counts.mean(0) >= _LEAST_EXPECTED)
        supported = enough & (z * np.sign(effect) > norm.isf(0.025 / cells))
        parts = (effect, (own.members.T @ counts).astype(np.int64), supported)
        start = 0
        for other in item_groups:
            columns = slice(start, start := start + len(other.labels))
            maps.append(
                CouplingMap(
                    own.attribute, other.attribute, own.labels, other.labels, *(part[:, columns] for part in parts)
                )
            )
    return maps
