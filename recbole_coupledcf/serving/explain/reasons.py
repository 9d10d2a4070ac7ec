"""Why an item is on a list: the parts of the query whose absence lowers its score most."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import chain

import numpy as np
import torch
from scipy.sparse import csr_matrix, hstack, vstack

from recbole_coupledcf.data.attributes.schema import Attribute, Schema
from recbole_coupledcf.data.history import Histories
from recbole_coupledcf.scoring.contract import Items, Queries
from recbole_coupledcf.serving.audience import Audience

_MOST_REASONS = 3
_LATEST_ITEMS = 300  # of a history, which are each left out in turn
_QUERIES_AT_ONCE = 64
_LEAST_GAIN = 1e-4  # of the score's size; less may be rounding
_IMPUTED_RANK = 0.5  # what a missing number is encoded as

_Ablations = Iterator[tuple[str, np.ndarray]]
"""For each part of a query, its name and the score of each listed item without it."""


class Reasons:
    """The column ``why`` of an audience's lists.

    It scores each listed item again without one item of the history, or with one attribute at its average.
    """

    def __init__(self, audience: Audience) -> None:
        self.audience = audience
        self.catalogue = audience.catalogue
        self.model = audience.catalogue.model
        self.scorer = self.model.scorer

        self.user_attributes = self._changeable(self.model.users.schema, "new_users")
        self.item_attributes = self._changeable(self.model.items.schema, "new_items")
        if not (audience.histories or self.user_attributes or self.item_attributes):
            raise self.model.unable("history", " or given attributes, so it cannot say why")

    def _changeable(self, schema: Schema, cold_start: str) -> Sequence[Attribute]:
        """The schema's attributes if the scorer can be given other values for them, or else none."""
        reads_attributes = "attributes" in self.model.spec.inputs
        takes_other_values = self.scorer.explains or cold_start in self.scorer.serves
        return schema.attributes if reads_attributes and takes_other_values else []

    def of(self, owners: np.ndarray, items: np.ndarray) -> np.ndarray:
        """A text for each of the ``items``. ``owners`` has the position in the audience of the list that each is on."""
        texts = np.full(len(items), "popular", object)
        served_owners = owners[self.audience.served[owners]]
        for owner in np.unique(served_owners):
            on_list = owners == owner
            texts[on_list] = self._of_list(owner, items[on_list])
        return texts

    def _of_list(self, owner: int, rows: np.ndarray) -> list[str]:
        """A text for each item on one list, such as ``had Kite (+0.52); user home=coast (+0.2)``."""
        query = self.audience.queries(np.array([owner]))
        items = Items(torch.from_numpy(rows).to(self.scorer.device))
        if self.item_attributes:
            items = Items(self.catalogue.all_items.rows[items.rows], self.catalogue.items.attributes(rows))
        scores = self._scores(query, items)[0]

        gains: list[dict[str, float]] = [{} for _ in rows]  # what each part adds to each item's score
        ablations = chain(self._without_history_items(query, items), self._without_user_attributes(owner, query, items))
        for name, scores_without in ablations:
            for item_gains, gain in zip(gains, scores - scores_without, strict=True):
                item_gains[name] = gain
        self._add_item_attribute_gains(gains, query, items, scores)

        least = _LEAST_GAIN * abs(scores).max()
        return [_text(item_gains, least) for item_gains in gains]

    def _scores(self, queries: Queries, items: Items) -> np.ndarray:
        return self.scorer.scores(queries, items).cpu().numpy()

    def _without_history_items(self, query: Queries, items: Items) -> _Ablations:
        """Leave out each of the history's latest distinct items, with all of its events."""
        history = query.history
        if not history:
            return
        newest_first = list(dict.fromkeys(history.items[::-1]))
        latest = np.array(newest_first[:_LATEST_ITEMS], np.int64)
        label_counts = Counter(map(self.catalogue.label, latest))

        for start in range(0, len(latest), _QUERIES_AT_ONCE):
            left_out = latest[start : start + _QUERIES_AT_ONCE]
            scores = self._scores(_without_each(query, history, left_out), items)
            for row, scores_without in zip(left_out, scores, strict=True):
                label = self.catalogue.label(row)
                if label_counts[label] > 1:  # the id tells items of one title apart
                    label = f"{label} [{self.catalogue.items.names[row]}]"
                yield f"had {label}", scores_without

    def _without_user_attributes(self, owner: int, query: Queries, items: Items) -> _Ablations:
        """Put each attribute that the user has at its average."""
        schema = self.model.users.schema
        encoded = query.attributes
        if encoded is None:
            encoded = self.model.all_users.attributes(self.audience.rows[[owner]])
        if not encoded.nnz:
            return

        for attribute in self.user_attributes:
            values = encoded[:, schema.columns(attribute.name)].toarray()[0]
            if label := _label(attribute, values):
                averaged = replace(query, attributes=_averaged(schema, attribute, encoded))
                yield f"user {label}", self._scores(averaged, items)[0]

    def _add_item_attribute_gains(
        self, gains: list[dict[str, float]], query: Queries, items: Items, scores: np.ndarray
    ) -> None:
        """Add to each item's ``gains`` what its score loses with each of its own attributes at the average."""
        schema = self.model.items.schema
        for attribute in self.item_attributes:
            assert items.attributes is not None
            values = items.attributes[:, schema.columns(attribute.name)].toarray()
            averaged = replace(items, attributes=_averaged(schema, attribute, items.attributes))
            attribute_gains = scores - self._scores(query, averaged)[0]
            for item_gains, item_values, gain in zip(gains, values, attribute_gains, strict=True):
                if label := _label(attribute, item_values):
                    item_gains[f"item {label}"] = gain


def _text(gains: dict[str, float], least: float) -> str:
    """The few largest gains, as far as they are above ``least``."""
    largest = sorted(gains.items(), key=lambda entry: -entry[1])[:_MOST_REASONS]
    return "; ".join(f"{name} ({gain:+.3g})" for name, gain in largest if gain > least)


def _label(attribute: Attribute, values: np.ndarray) -> str | None:
    """A name such as ``home=coast`` for an attribute's encoded ``values``. None if they are missing or average."""
    if (attribute.has_missing and values[-1]) or np.allclose(values, attribute.average):
        return None

    if attribute.type == "float":
        rank = values[0]
        if rank == _IMPUTED_RANK:
            return None
        knot_numbers, knot_ranks = attribute.scales[0]
        return f"{attribute.name}={np.interp(rank, knot_ranks, knot_numbers):.4g}"

    tokens = [token for token, value in zip(attribute.values, values, strict=False) if value == 1]
    return f"{attribute.name}={'|'.join(tokens)}" if tokens else attribute.name


def _averaged(schema: Schema, attribute: Attribute, encoded: csr_matrix) -> csr_matrix:
    """The ``encoded [rows, width]`` attributes, with one of them at its average in every row."""
    columns = schema.columns(attribute.name)
    average = csr_matrix([attribute.average], dtype=np.float32)
    averages = vstack([average] * encoded.shape[0])
    return hstack([encoded[:, : columns.start], averages, encoded[:, columns.stop :]], format="csr")


def _without_each(query: Queries, history: Histories, left_out: np.ndarray) -> Queries:
    """A copy of one user's query for each item of ``left_out``, with that item taken out of the ``history``."""
    copies = np.zeros_like(left_out)
    histories = history.take(copies)
    histories = _closed_up(histories, histories.items != left_out[histories.owners])
    attributes = None if query.attributes is None else query.attributes[copies]
    # With ids_left_out, someone whose only item is taken away is still scored on the same scale.
    return Queries(query.users.repeat(len(left_out)), histories, attributes, ids_left_out=True)


def _closed_up(history: Histories, kept: np.ndarray) -> Histories:
    """The ``kept`` events, each with the gap in time that it had before it."""
    shorter = history.keep(kept)
    times = history.values.get("time")
    if times is None or "basket" in history.values:
        return shorter
    gaps = np.diff(times, prepend=0)
    return replace(shorter, values=shorter.values | {"time": gaps[kept].cumsum()})
