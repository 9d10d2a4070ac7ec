"""Recommendations from a saved model, in the user's own ids."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from scipy.sparse import csr_matrix

from recbole_coupledcf.data.task import TEST, UNUSED
from recbole_coupledcf.errors import UserError, unknown
from recbole_coupledcf.nn.blocks import in_blocks
from recbole_coupledcf.nn.devices import named_device
from recbole_coupledcf.options.own_models import Model
from recbole_coupledcf.options.registry import registry
from recbole_coupledcf.scoring.contract import Items, Queries
from recbole_coupledcf.scoring.lists import open_scores, top_k
from recbole_coupledcf.serving.ids import EntityTable
from recbole_coupledcf.serving.newcomers import Newcomers, encode, read_new_items
from recbole_coupledcf.serving.saved import SavedModel, read_model

_PAIRS_PER_BLOCK = 1 << 20
_EXCLUDE = ("all", "history", "none")


def load(path: str | Path, device: str = "cpu", model: Model | None = None) -> "Recommender":
    """Open the model in a run's folder. The data files are not needed. If it is your own, ``model`` is its class."""
    return Recommender(read_model(Path(path).expanduser(), named_device(device), model))


@dataclass
class Catalogue:
    """The model's items and then some newcomers. ``given`` is what the scorer needs, if there are any."""

    items: EntityTable
    titles: list[str]
    given: Items | None

    @classmethod
    def of(cls, model: SavedModel, newcomers: Newcomers | None) -> "Catalogue":
        if newcomers is None or not len(newcomers.ids):
            return cls(model.items, model.titles or [], None)
        items = model.items.followed_by(newcomers.ids, newcomers.attributes)
        given = Items(items.entities.ids.to(model.scorer.device), items.entities.attributes())
        return cls(items, (model.titles or []) + newcomers.titles, given)


class Recommender:
    def __init__(self, model: SavedModel) -> None:
        self.model = model
        self._had: dict[str | None, csr_matrix] = {}
        self.serves_new_users, self.serves_new_items = (
            new in model.scorer.serves for new in ("new_users", "new_items")
        )

    @cached_property
    def users(self) -> EntityTable:
        """Everyone who can be asked for by id."""
        new = self.model.newcomers["user"]
        return self.model.users.followed_by(new.ids, new.attributes)

    @cached_property
    def catalogue(self) -> Catalogue:
        return Catalogue.of(self.model, self.model.newcomers["item"] if self.serves_new_items else None)

    def recommend(self, users: Iterable[Any] | str | int | None = None, k: int = 10, **choices: Any) -> pd.DataFrame:
        """All the rows of ``stream``, which describes the arguments, in one frame."""
        blocks = list(self.stream(users, k, **choices))
        return blocks[0] if len(blocks) == 1 else pd.concat(blocks, ignore_index=True)

    def stream(
        self,
        users: Iterable[Any] | str | int | None = None,
        k: int = 10,
        *,
        attributes: Mapping[str, Any] | None = None,
        exclude: str | None = None,
        allowed: Iterable[Any] | None = None,
        new_items: str | Path | pd.DataFrame | None = None,
        titles: bool = False,
        encoding: str | None = None,
    ) -> Iterator[pd.DataFrame]:
        """The columns ``user_id``, ``item_id``, ``rank`` and ``score``: up to ``k`` rows a user, in blocks of users.

        ``users`` is one id, several, or None for everyone. ``attributes`` describes a new user instead.
        ``exclude`` hides ``all`` of a user's items, only the ``history`` that the test hid, or ``none``. The default
        is ``all``, or only dislikes for a model that was trained with repeats.
        ``allowed`` limits the items, and ``new_items`` adds some from a file or frame of their attributes.
        Under ``history``, the lists are the evaluator's, so they leave out whoever was only in an attribute file.
        """
        model = self.model
        if isinstance(k, bool) or not isinstance(k, int | np.integer) or k < 1:
            raise UserError(f"k must be a whole number of at least 1, not {k!r}.")
        if exclude not in (None, *_EXCLUDE):
            raise unknown("value of exclude", exclude, _EXCLUDE)
        if titles and model.titles is None:
            raise UserError("This model has no titles. Train it with --title_field=COLUMN.")
        as_tested, device = exclude == "history", model.scorer.device
        if new_items is not None:
            self._require(self.serves_new_items, "items")
            added = read_new_items(model.items, new_items, encoding)
            catalogue = Catalogue.of(model, added if as_tested else model.newcomers["item"].updated(added))
        else:
            catalogue = Catalogue.of(model, None) if as_tested and allowed is None else self.catalogue
        items, names = catalogue.items, catalogue.titles
        offered, described = self._offered(items, allowed), None
        if attributes is None:
            rows, user_ids = self._user_rows(users), self.users.ids.to_numpy()
            rows = rows[rows < len(model.users.ids)] if as_tested and users is None else rows
        else:
            if users is not None:
                raise UserError("Give either users or the attributes of a new one, not both.")
            self._require(self.serves_new_users, "users")
            rows, user_ids = np.zeros(1, np.int64), np.array(["new"], dtype=object)  # row 0 has no interactions
            described = encode(model.users.schema, [("The new user", attributes)])

        if not len(rows):
            yield pd.DataFrame(columns=["user_id", "item_id", "rank", "score", *["title"] * titles])
        if exclude not in self._had:
            self._had[exclude] = self._hidden(exclude)

        histories = model.histories(TEST) if as_tested else model.histories()

        def best_of(part: slice) -> tuple[np.ndarray, ...]:
            known, given = rows[part] * (rows[part] < len(model.users.ids)), described
            if (known != rows[part]).any():
                given = self.users.entities.take(torch.from_numpy(rows[part])).attributes()
            queries = Queries(torch.from_numpy(known).to(device), histories and histories.take(known), given)
            scores = open_scores(model.scorer, queries, catalogue.given, offered, self._had[exclude][known])
            return rows[part], *(found.cpu().numpy() for found in top_k(scores, int(k)))

        for block, values, best in in_blocks(best_of, len(rows), max(1, _PAIRS_PER_BLOCK // len(items.ids))):
            owner, position = np.nonzero(values > -np.inf)
            chosen = best[owner, position]
            columns = {"user_id": user_ids[block[owner]], "item_id": items.ids.to_numpy()[chosen], "rank": position + 1}
            columns["score"] = values[owner, position]
            if titles:
                columns["title"] = [names[item] for item in chosen]
            yield pd.DataFrame(columns, copy=False)

    def _require(self, served: bool, what: str, detail: str = "") -> None:
        if not served:
            able = " or ".join(name for name, spec in registry().items() if f"new_{what}" in spec.serves)
            raise UserError(
                f"This {self.model.spec.name} was not trained to serve new {what}{detail}. "
                f"Train {able} with its defaults."
            )

    def _user_rows(self, users: Iterable[Any] | str | int | None) -> np.ndarray:
        served = self.users.trained | self.serves_new_users
        if histories := self.model.histories():
            served[: len(histories.lengths)] |= histories.lengths > 0
        if users is None:
            return np.flatnonzero(served[1:]) + 1
        rows = self.users.find(users, "user")
        if not served[rows].all():
            self._require(False, "users", f", and {self.users.ids[rows[~served[rows]][0]]!r} was held out of training")
        return rows

    def _offered(self, items: EntityTable, allowed: Iterable[Any] | None) -> np.ndarray:
        offered = items.trained | self.serves_new_items
        offered[0] = False
        if allowed is not None:
            rows = items.find(allowed, "item")
            if not offered[rows].all():
                self._require(False, "items", f", and {items.ids[rows[~offered[rows]][0]]!r} was held out of training")
            offered &= np.isin(np.arange(len(offered)), rows)
        return offered

    def _hidden(self, exclude: str | None) -> csr_matrix:
        task = self.model.task
        if exclude == "none":
            return csr_matrix(task.shape)
        if exclude == "history":
            return task.hidden(TEST)
        if exclude is None and task.repeats and not task.labeled:
            return task.disliked(UNUSED)
        return task.matrix(*range(UNUSED + 1)) + task.disliked(UNUSED)
