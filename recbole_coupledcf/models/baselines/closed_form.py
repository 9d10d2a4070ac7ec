"""What the baselines that are complete once they are built share."""

from typing import Any

import torch
from recbole.config import Config
from recbole.data import Interaction
from recbole.model.abstract_recommender import GeneralRecommender
from recbole.utils import InputType, ModelType
from scipy import sparse
from torch import Tensor, nn

from recbole_coupledcf.adapters.attributes import attribute_tables
from recbole_coupledcf.data.history import Histories
from recbole_coupledcf.options.registry import entry_of
from recbole_coupledcf.scoring.contract import Items, Queries, Scorer, refuse_given


class ClosedForm(GeneralRecommender):
    """Subclasses give ``scores(queries) -> [n, items]``, and ``new_item_scores`` if they serve new items.

    Scores are computed on the model's device. Only the queries' few events or attributes are prepared on the host.
    """

    input_type = InputType.POINTWISE
    type = ModelType.TRADITIONAL
    precision = torch.float32

    def __init__(self, config: Config, dataset: Any) -> None:
        super().__init__(config, dataset)
        self.placeholder = nn.Parameter(torch.zeros(1))  # RecBole's trainer cannot build an optimiser without one
        self.histories: Histories = dataset.histories
        self.interactions = self.histories.matrix(self.n_items)
        self.spec = entry_of(self)
        self.tables = attribute_tables(dataset, entry_of(self))

    def history(self, queries: Queries) -> Histories:
        return queries.history or self.histories.take(queries.users.cpu().numpy())

    def scores(self, queries: Queries) -> Tensor:
        raise NotImplementedError

    def new_item_scores(self, queries: Queries, attributes: sparse.csr_matrix) -> Tensor:
        raise NotImplementedError

    def make_scorer(self) -> Scorer:
        return _ClosedFormScorer(self)

    def full_sort_predict(self, interaction: Interaction) -> Tensor:
        return self.make_scorer().scores(Queries(interaction[self.USER_ID])).reshape(-1)

    def predict(self, interaction: Interaction) -> Tensor:
        users, owners = interaction[self.USER_ID].unique(return_inverse=True)
        return self.make_scorer().pair_scores(Queries(users), owners, Items(interaction[self.ITEM_ID]))


class _ClosedFormScorer(Scorer):
    def __init__(self, model: ClosedForm) -> None:
        super().__init__(model.device)
        self.model = model
        self.serves = model.spec.serves
        self.reads_history = "history" in model.spec.inputs

    def scores(self, queries: Queries, items: Items | None = None) -> Tensor:
        refuse_given(
            history=None if self.reads_history else queries.history,
            attributes=None if "new_users" in self.serves else queries.attributes,
        )
        if items is None:
            scores = self.model.scores(queries)
        elif items.attributes is not None and "new_items" in self.serves:
            scores = self.model.new_item_scores(queries, items.attributes)
        else:
            refuse_given(attributes=items.attributes)
            return self.scores(queries)[:, items.rows]
        return torch.as_tensor(scores).to(self.model.precision).contiguous().to(self.device)
