"""What a history says about each item, by CoupledCFPlus's counts."""

from collections.abc import Sequence

import numpy as np
import torch
from scipy.sparse import csr_matrix, diags
from torch import Tensor

from recbole_coupledcf.data.history import Histories
from recbole_coupledcf.nn.counts import DENSE_ITEMS, POPULARITIES, Counts
from recbole_coupledcf.nn.item_weights import times

_FADES, _REPEAT_FADES = (0.9, 0.5), (1, 0.9, 0.7, 0.3)
VIEWS = len(_FADES) + 3
REPEAT_FEATURES = len(_REPEAT_FADES) + 6 + POPULARITIES


class Signals:
    """It is valid until the ``counts`` change."""

    def __init__(self, counts: Counts) -> None:
        self.device, self.count, self.popularity = counts.popularity.device, len(counts.popularity), counts.popularity
        self.usual_gap, links = counts.usual_gap.item(), counts.links()
        self.links = torch.from_numpy(links.toarray()).to(self.device) if self.count <= DENSE_ITEMS + 1 else links

    def views(self, histories: Histories) -> list[csr_matrix]:
        """``[users, items]`` each: all the events, the same fading slowly and fast, their ratings, and dislikes.

        A rating counts by how far it is from its user's mean. A view that the data does not offer is empty.
        """
        empty = csr_matrix((len(histories), self.count), dtype=np.float32)
        views = [histories.matrix(self.count), *[empty] * (VIEWS - 1)]
        if self.usual_gap:
            ages = histories.baskets()[0] if "basket" in histories.values else histories.ages
            for view, fade in enumerate(_FADES, 1):
                felt = (weights := (fade**ages).astype(np.float32)) > 1e-4
                views[view] = histories.keep(felt).matrix(self.count, weights[felt])
        if (ratings := histories.values.get("rating")) is not None:
            rated = histories.keep(np.isfinite(ratings))

            def own_mean(values: np.ndarray) -> np.ndarray:
                return (np.bincount(rated.owners, values, len(rated)) / rated.lengths.clip(1))[rated.owners]

            centred = rated.values["rating"] - own_mean(rated.values["rating"])
            views[-2] = rated.matrix(self.count, (centred / np.sqrt(own_mean(centred**2) + 1e-6)).astype(np.float32))
        if histories.disliked:
            views[-1] = histories.disliked.matrix(self.count)
        return views

    def linked(self, view: csr_matrix) -> Tensor:
        """``[users, items]``: the sum of the links from the items in the view."""
        if isinstance(self.links, Tensor):
            return times(view, self.links)
        return torch.from_numpy((view @ self.links).toarray()).to(self.device)

    def repeats(self, histories: Histories) -> tuple[Tensor, Tensor, Tensor]:
        """For each item that a user has had: the user, the item, and ``[pairs, REPEAT_FEATURES]``.

        Those are the logs of how often they had it under four fades, of the baskets and the time since they last
        did, of the mean baskets since, of their baskets, events and repeats per item, and the item's popularity.
        """
        (ages, baskets), owners = histories.baskets(), histories.owners
        # From the end, so that each pair's first entry is its latest event.
        keys, first, pair = np.unique((owners * self.count + histories.items)[::-1], True, True)
        (users, items), latest = np.divmod(keys, self.count), len(owners) - 1 - first
        time = histories.values.get("time", np.zeros(len(owners)))
        waited = (time[histories.offsets[users + 1] - 1] - time[latest]).clip(0) / (self.usual_gap or 1)
        often = [np.bincount(pair, fade ** ages[::-1], len(keys)) for fade in _REPEAT_FADES]
        mean_age, distinct = np.bincount(pair, ages[::-1], len(keys)) / often[0], np.bincount(users)[users]
        of_user = [baskets[users], histories.lengths[users] / 10, histories.lengths[users] / distinct - 1]
        logs = np.log1p(np.stack([*often, ages[latest], waited, mean_age, *of_user], 1))
        rows, columns, own = (torch.from_numpy(part).to(self.device) for part in (users, items, logs.astype("f4")))
        return rows, columns, torch.cat([own, self.popularity[columns] / 2], 1)


def weighted_sum(matrices: Sequence[csr_matrix], weights: np.ndarray) -> csr_matrix:
    """The sum of the ``matrices``, each of whose rows is scaled by its entry in ``weights [rows, matrices]``."""
    total = csr_matrix(matrices[0].shape, dtype=np.float32)
    for matrix, column in zip(matrices, weights.T, strict=True):
        total = total + diags(column) @ matrix if matrix.nnz else total
    return total
