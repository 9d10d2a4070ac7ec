"""Recommendations from a saved model, in the user's own ids."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch

from recbole_coupledcf.options.own_models import Model
from recbole_coupledcf.runtime.devices import named_device
from recbole_coupledcf.runtime.memory import in_blocks
from recbole_coupledcf.scoring.lists import hide
from recbole_coupledcf.serving.audience import Audience, audience
from recbole_coupledcf.serving.catalogue import Catalogue
from recbole_coupledcf.serving.explain.reasons import Reasons
from recbole_coupledcf.serving.request import Ids, Request
from recbole_coupledcf.serving.rules import Rules
from recbole_coupledcf.serving.similar import SimilarItems
from recbole_coupledcf.store.finding import find_model_file
from recbole_coupledcf.store.reading import read_model
from recbole_coupledcf.store.saved_model import SavedModel
from recbole_coupledcf.tables.sources import Source, version_of

_PAIRS_PER_BLOCK = 1 << 20
_FEWEST_USERS = 16
Columns = dict[str, np.ndarray]


def load(
    path: str | Path, device: str = "cpu", model: Model | None = None, dataset: str | None = None
) -> "Recommender":
    """Open the model of a run, or the best on validation of a benchmark or a search. The data files are not needed.

    If the model is your own, ``model`` is its class. In a benchmark, it and ``dataset`` narrow the choice.
    """
    file = find_model_file(Path(path).expanduser(), model, dataset)
    return Recommender(read_model(file, named_device(device), model))


@dataclass
class Answer:
    """A request that has been checked. ``ignored`` counts what could not be used."""

    request: Request
    asked: Audience | SimilarItems
    rules: Rules
    ignored: dict[str, int]
    reasons: Reasons | None
    titles: np.ndarray | None

    def blocks(self) -> Iterator[Columns]:
        """At least one block, so that there are always columns."""
        served = self.asked.served
        listed = np.flatnonzero(served | (self.request.unknown == "fallback"))
        step = max(_FEWEST_USERS, _PAIRS_PER_BLOCK // len(self.rules.offered))
        if not len(listed):
            yield self._columns(listed, np.zeros((0, 1), np.float32), np.zeros((0, 1), np.int64))
        yield from in_blocks(lambda part: self._block(listed[part]), len(listed), step)

    def _block(self, part: np.ndarray) -> Columns:
        asked = self.asked
        served = self.asked.served[part]
        if served.all():
            scores = asked.scores(part)
        else:
            scores = torch.from_numpy(asked.catalogue.popularity).repeat(len(part), 1)
            if served.any():
                scores[torch.from_numpy(served)] = asked.scores(part[served]).cpu().double()
        return self._columns(part, *self.rules.best(hide(scores, self.rules.offered, asked.had(part)), self.request.k))

    def _columns(self, part: np.ndarray, values: np.ndarray, best: np.ndarray) -> Columns:
        asked = self.asked
        (owner, position) = np.nonzero(values > -np.inf)
        whose = part[owner]
        items = best[owner, position]
        columns = {asked.column: asked.names[whose], "item_id": asked.catalogue.items.names[items]}
        columns |= {"rank": position + 1, "score": values[owner, position]}
        if self.titles is not None:
            columns["title"] = self.titles[items]
        if self.request.unknown != "error":
            columns["source"] = np.array(["popular", "model"], object)[asked.served[whose].astype(int)]
        if self.reasons:
            columns["why"] = self.reasons.of(whose, items)
        return columns

    def frames(self) -> Iterator[pd.DataFrame]:
        return map(self._frame, self.blocks())

    def frame(self) -> pd.DataFrame:
        if len(blocks := list(self.blocks())) == 1:
            return self._frame(blocks[0])
        return self._frame({name: np.concatenate([block[name] for block in blocks]) for name in blocks[0]})

    def _frame(self, columns: Columns) -> pd.DataFrame:
        frame = pd.DataFrame(columns, copy=False)
        frame.attrs["ignored"] = self.ignored
        return frame


class Recommender:
    def __init__(self, model: SavedModel) -> None:
        self.model = model
        new = model.cold_start["item"]
        self.serves_new_users, self.serves_new_items = (
            new in model.scorer.serves for new in ("new_users", "new_items")
        )
        self._as_tested = Catalogue(model, new.take(np.arange(0)))
        self.catalogue = Catalogue(model, new) if self.serves_new_items and len(new.ids) else self._as_tested
        self._last: tuple[object, Catalogue] | None = None

    def recommend(self, users: Ids = None, k: int = 10, **choices: Any) -> pd.DataFrame:
        """The columns ``user_id``, ``item_id``, ``rank`` and ``score``, with up to ``k`` rows for each user.

        ``users`` is one id, several, or None for everyone. The ``choices`` are the other fields of ``Request``.
        ``attrs["ignored"]`` counts the ids and values that could not be used.
        """
        return self.answer(Request.of(users=users, k=k, **choices)).frame()

    def stream(self, users: Ids = None, k: int = 10, **choices: Any) -> Iterator[pd.DataFrame]:
        """The same rows as ``recommend`` gives, a block of users at a time."""
        return self.answer(Request.of(users=users, k=k, **choices)).frames()

    def add_items(self, source: Source, unknown: str = "error", encoding: str | None = None) -> None:
        """Offer the items of a table in every later request. The saved file does not change."""
        self.catalogue = self.catalogue.with_items(source, Request.of(unknown=unknown).unknown, encoding)

    def export(self, folder: str | Path) -> dict[str, Any]:
        """Write ``users.parquet`` and ``items.parquet``. Returns what their dot product leaves out of the score."""
        from recbole_coupledcf.serving.export import export

        return export(audience(self.catalogue, Request(), Counter()), Path(folder).expanduser())

    def answer(self, request: Request) -> Answer:
        catalogue = self._catalogue(request)
        ignored: Counter[str] = Counter()
        asked = (
            audience(catalogue, request, ignored) if request.similar_to is None else SimilarItems.of(catalogue, request)
        )
        rules = Rules.of(catalogue, request, ignored)
        ignored.update({} if request.new_items is None else catalogue.ignored)
        ignored["skipped" if request.unknown == "skip" else "popular"] = int((~asked.served).sum())
        reasons = Reasons(asked) if request.why and isinstance(asked, Audience) else None
        return Answer(request, asked, rules, dict(+ignored), reasons, catalogue.titles if request.titles else None)

    def _catalogue(self, request: Request) -> Catalogue:
        """The last table of new items stays encoded until it changes."""
        as_tested = request.exclude == "history" and (request.allowed is None or request.new_items is not None)
        catalogue = self._as_tested if as_tested else self.catalogue
        if request.new_items is None:
            return catalogue
        self.model.require("new_items")
        key = catalogue, version_of(request.new_items), request.unknown, request.encoding
        if not self._last or self._last[0] != key:
            self._last = key, catalogue.with_items(request.new_items, request.unknown, request.encoding)
        return self._last[1]
