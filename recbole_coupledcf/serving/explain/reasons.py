"""Why an item is on a list: the parts of the query whose absence lowers its score most."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import torch
from scipy.sparse import csr_matrix, hstack, vstack

from recbole_coupledcf.data.attributes.schema import Attribute, Schema
from recbole_coupledcf.data.history import Histories
from recbole_coupledcf.scoring.contract import Items, Queries
from recbole_coupledcf.serving.audience import Audience

_REASONS = 3
_LATEST_ITEMS = 300
_QUERIES_AT_ONCE = 64
_LEAST = 1e-4  # of the score's size; less may be rounding
Without = Iterator[tuple[str, np.ndarray]]
"""A part's name, and the score of each listed item without it."""


def _named(attribute: Attribute, cells: np.ndarray) -> str | None:
    """Such as ``home=coast``. None if the value is missing."""
    if (attribute.has_missing and cells[-1]) or np.allclose(cells, attribute.average):
        return None
    if attribute.type == "float":
        if cells[0] == 0.5:  # which stands in for a missing number
            return None
        return f"{attribute.name}={np.interp(cells[0], attribute.scales[0][1], attribute.scales[0][0]):.4g}"
    values = [value for value, cell in zip(attribute.values, cells, strict=False) if cell == 1]
    return f"{attribute.name}={'|'.join(values)}" if values else attribute.name


def _averaged(schema: Schema, attribute: Attribute, rows: csr_matrix) -> csr_matrix:
    columns = schema.columns(attribute.name)
    average = csr_matrix([attribute.average], dtype=np.float32)
    return hstack([rows[:, : columns.start], vstack([average] * rows.shape[0]), rows[:, columns.stop :]], format="csr")


def _closed_up(history: Histories, kept: np.ndarray) -> Histories:
    """The ``kept`` events, each with the gap in time that it had before it."""
    shorter = history.keep(kept)
    times = history.values.get("time")
    if times is None or "basket" in history.values:
        return shorter
    return replace(shorter, values=shorter.values | {"time": np.diff(times, prepend=0)[kept].cumsum()})


class Reasons:
    """Scores each listed item again without one item of the history, or with one attribute at its average."""

    def __init__(self, audience: Audience) -> None:
        self.audience = audience
        self.catalogue = audience.catalogue
        self.model = audience.catalogue.model
        self.scorer = scorer = self.model.scorer
        reads = "attributes" in self.model.spec.inputs
        self.users, self.items = (
            table.schema.attributes if reads and (scorer.explains or new in scorer.serves) else []
            for table, new in ((self.model.users, "new_users"), (self.model.items, "new_items"))
        )
        if not (audience.histories or self.users or self.items):
            raise self.model.unable("history", " or given attributes, so it cannot say why")

    def of(self, whose: np.ndarray, items: np.ndarray) -> np.ndarray:
        """A text for each of the ``items``, which are on the lists that ``whose`` numbers."""
        texts = np.full(len(items), "popular", object)
        for number in np.unique(whose[self.audience.served[whose]]):
            texts[whose == number] = self._of_list(number, items[whose == number])
        return texts

    def _of_list(self, number: int, rows: np.ndarray) -> list[str]:
        query = self.audience.queries(np.array([number]))
        items = Items(torch.from_numpy(rows).to(self.scorer.device))
        if self.items:
            items = Items(self.catalogue.all_items.rows[items.rows], self.catalogue.items.attributes(rows))
        scores = self._scores(query, items)[0]
        gains = list[dict[str, float]]({} for _ in rows)
        for name, changed in (*self._without_items(query, items), *self._without_attributes(number, query, items)):
            for own, gain in zip(gains, scores - changed, strict=True):
                own[name] = gain
        for attribute in self.items:
            assert items.attributes is not None
            cells = items.attributes[:, self.model.items.schema.columns(attribute.name)].toarray()
            plain = replace(items, attributes=_averaged(self.model.items.schema, attribute, items.attributes))
            for own, row, gain in zip(gains, cells, scores - self._scores(query, plain)[0], strict=True):
                if label := _named(attribute, row):
                    own[f"item {label}"] = gain
        best = [sorted(own.items(), key=lambda entry: -entry[1])[:_REASONS] for own in gains]
        least = _LEAST * abs(scores).max()
        return ["; ".join(f"{name} ({gain:+.3g})" for name, gain in own if gain > least) for own in best]

    def _scores(self, queries: Queries, items: Items) -> np.ndarray:
        return self.scorer.scores(queries, items).cpu().numpy()

    def _without_items(self, query: Queries, items: Items) -> Without:
        if not (history := query.history):
            return
        latest = np.array(list(dict.fromkeys(history.items[::-1]))[:_LATEST_ITEMS], np.int64)
        labels = Counter(map(self.catalogue.label, latest))
        for start in range(0, len(latest), _QUERIES_AT_ONCE):
            copies = 0 * (gone := latest[start : start + _QUERIES_AT_ONCE])
            shorter = history.take(copies)
            attributes = None if query.attributes is None else query.attributes[copies]
            shorter = _closed_up(shorter, shorter.items != gone[shorter.owners])
            # Someone whose only item is taken away is still scored on the same scale.
            scores = self._scores(Queries(query.users.repeat(len(gone)), shorter, attributes, True), items)
            for row, changed in zip(gone, scores, strict=True):
                label = self.catalogue.label(row)
                yield f"had {label}" + f" [{self.catalogue.items.names[row]}]" * (labels[label] > 1), changed

    def _without_attributes(self, number: int, query: Queries, items: Items) -> Without:
        schema = self.model.users.schema
        own = query.attributes
        own = self.model.everyone.attributes(self.audience.rows[[number]]) if own is None else own
        for attribute in self.users if own.nnz else ():
            if name := _named(attribute, own[:, schema.columns(attribute.name)].toarray()[0]):
                plain = replace(query, attributes=_averaged(schema, attribute, own))
                yield f"user {name}", self._scores(plain, items)[0]
