"""The items that a model takes to be like an item."""

from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from recbole_coupledcf.data.history import Histories
from recbole_coupledcf.errors import UserError
from recbole_coupledcf.scoring.contract import Queries
from recbole_coupledcf.serving.catalogue import Catalogue
from recbole_coupledcf.serving.cold_start import UNKNOWN_HINT
from recbole_coupledcf.serving.request import Request
from recbole_coupledcf.store.entity_table import as_ids

_SAMPLED_USERS = 128
_USERS_AT_ONCE = 8
_ROUNDING = 1e-5  # of the largest score


@dataclass
class SimilarItems:
    """The items that lists are asked for. Its fields and methods mean what those of an ``Audience`` do."""

    catalogue: Catalogue
    names: np.ndarray
    rows: np.ndarray
    served: np.ndarray
    column = "similar_to"

    @classmethod
    def of(cls, catalogue: Catalogue, request: Request) -> "SimilarItems":
        spec = catalogue.model.spec
        if spec.closed_form and not (spec.history_tables or "new_items" in spec.serves):
            raise _no_similarity_error(spec.name)

        names = as_ids(request.similar_to)
        rows = catalogue.items.rows(names)
        comparable = catalogue.items.trained if spec.closed_form else catalogue.offered
        served = comparable[rows]
        if request.unknown == "error" and not served.all():
            raise UserError(f"The item {names[served.argmin()]!r} is unknown to this model.{UNKNOWN_HINT}")
        return cls(catalogue, np.array(names, object), rows, served)

    def hidden_items(self, lists: np.ndarray) -> Histories:
        """Each list's own item, as a history of one event."""
        return Histories(np.arange(len(lists) + 1), self.rows[lists])

    def scores(self, lists: np.ndarray) -> Tensor:
        """Similarities ``[lists, items]``: a closed form's weights from the item, or else the cosine of vectors."""
        catalogue = self.catalogue
        scorer = catalogue.model.scorer
        if catalogue.model.spec.closed_form:
            no_users = torch.zeros(len(lists), dtype=torch.long, device=scorer.device)
            only_the_item = self.hidden_items(lists)
            return scorer.scores(Queries(no_users, only_the_item), catalogue.scorer_items)

        vectors = catalogue.cached(("unit vectors",), self._unit_vectors)
        rows = torch.from_numpy(self.rows[lists]).to(scorer.device)
        return vectors[rows] @ vectors.T

    def _unit_vectors(self) -> Tensor:
        """The items' vectors ``[items, size]``, each of length 1."""
        vectors = self.catalogue.model.scorer.item_vectors(self.catalogue.all_items)
        if vectors is None:
            vectors = self._centred_scores()
        return F.normalize(vectors)

    def _centred_scores(self) -> Tensor:
        """Item vectors ``[items, sampled users]`` for a model whose score is no dot product.

        An item's vector is its scores for a sample of users, less each user's mean and then its own.
        """
        catalogue = self.catalogue
        model = catalogue.model
        users = np.random.default_rng(0).permutation(np.flatnonzero(model.users.trained))[:_SAMPLED_USERS]
        blocks = torch.from_numpy(users).to(model.scorer.device).split(_USERS_AT_ONCE)
        scores = torch.cat([model.scorer.scores(Queries(block), catalogue.scorer_items) for block in blocks]).T

        offered = torch.from_numpy(catalogue.offered).to(scores.device)
        scores = scores * offered[:, None]
        vectors = scores - scores[offered].mean(0)
        vectors -= vectors.mean(1, keepdim=True)
        if vectors[offered].abs().max() <= _ROUNDING * scores.abs().max():  # all users rank alike
            raise _no_similarity_error(model.spec.name)
        return vectors


def _no_similarity_error(name: str) -> UserError:
    return UserError(f"{name} has no item vectors or weights to compare items by. Train CoupledCFPlus or EASE.")
