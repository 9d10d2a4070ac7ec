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
from recbole_coupledcf.serving.cold_start import OTHERWISE
from recbole_coupledcf.serving.request import Request
from recbole_coupledcf.store.entity_table import as_ids

_JUDGES = 128


@dataclass
class SimilarItems:
    """The items that lists are asked for. It answers as an ``Audience`` does."""

    catalogue: Catalogue
    names: np.ndarray
    rows: np.ndarray
    served: np.ndarray
    column = "similar_to"

    @classmethod
    def of(cls, catalogue: Catalogue, request: Request) -> "SimilarItems":
        spec = catalogue.model.spec
        if spec.closed_form and not (spec.history_tables or "new_items" in spec.serves):
            raise _no_likeness(spec.name)
        rows = catalogue.items.rows(names := as_ids(request.similar_to))
        served = (catalogue.items.trained if spec.closed_form else catalogue.offered)[rows]
        if request.unknown == "error" and not served.all():
            raise UserError(f"The item {names[served.argmin()]!r} is unknown to this model.{OTHERWISE}")
        return cls(catalogue, np.array(names, object), rows, served)

    def had(self, part: np.ndarray) -> Histories:
        return Histories(np.arange(len(part) + 1), self.rows[part])

    def scores(self, part: np.ndarray) -> Tensor:
        """A closed form's weights from the item, or else the cosine of the items' vectors."""
        catalogue = self.catalogue
        scorer = self.catalogue.model.scorer
        if catalogue.model.spec.closed_form:
            nobody = torch.zeros(len(part), dtype=torch.long, device=scorer.device)
            return scorer.scores(Queries(nobody, self.had(part)), catalogue.given)
        vectors = catalogue.kept(("directions",), self._directions)
        return vectors[torch.from_numpy(self.rows[part]).to(scorer.device)] @ vectors.T

    def _directions(self) -> Tensor:
        """Where the score is no dot product, an item's vector is what a sample of users make of it."""
        catalogue = self.catalogue
        model = self.catalogue.model
        if (vectors := model.scorer.item_vectors(catalogue.all_items)) is None:
            users = np.random.default_rng(0).permutation(np.flatnonzero(model.users.trained))[:_JUDGES]
            blocks = torch.from_numpy(users).to(model.scorer.device).split(8)
            scores = torch.cat([model.scorer.scores(Queries(block), catalogue.given) for block in blocks]).T
            offered = torch.from_numpy(catalogue.offered).to(scores.device)
            scores = scores * offered[:, None]
            vectors = scores - scores[offered].mean(0)
            vectors -= vectors.mean(1, keepdim=True)
            if vectors[offered].abs().max() <= 1e-5 * scores.abs().max():  # all users rank alike
                raise _no_likeness(model.spec.name)
        return F.normalize(vectors)


def _no_likeness(name: str) -> UserError:
    return UserError(f"{name} has no item vectors or weights to compare items by. Train CoupledCFPlus or EASE.")
