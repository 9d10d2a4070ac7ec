"""The data of an update: all that a saved model holds, and what has come since."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from recbole_coupledcf.data.attributes.table import AttributeTable
from recbole_coupledcf.data.new_events import joined
from recbole_coupledcf.data.prepared import PreparedData
from recbole_coupledcf.data.task import TEST, TRAIN, VALID, Task
from recbole_coupledcf.errors import UserError
from recbole_coupledcf.serving.cold_start import DescribedTable
from recbole_coupledcf.serving.new_events import label_of, read_events, with_new_ids
from recbole_coupledcf.store import item_table
from recbole_coupledcf.store.cold_start import ColdStartTable
from recbole_coupledcf.store.entity_table import EntityTable
from recbole_coupledcf.store.saved_model import SavedModel
from recbole_coupledcf.tables.ids import refuse_respelt
from recbole_coupledcf.tables.sources import Source


@dataclass
class UpdatedData:
    """The old users and items keep their numbers. ``untrained`` marks the events that the model has not trained on."""

    data: PreparedData
    cold_start: dict[str, ColdStartTable]
    untrained: np.ndarray


@dataclass
class _Side:
    """The users, or the items: everyone that is ``listed``, the ``cells`` of their file, and their ``raw`` attributes.

    Only the items have ``cells``, and only a model that is built again has ``raw`` attributes.
    """

    name: str
    known: EntityTable
    listed: ColdStartTable
    cells: pd.DataFrame
    raw: pd.DataFrame
    title: str | None

    @classmethod
    def of(cls, model: SavedModel, name: str) -> "_Side":
        known = getattr(model, f"{name}s")
        items = name == "item"
        titles = model.titles if items and model.titles else [""] * len(known.ids)
        listed = ColdStartTable(known.ids, known.entities.attributes(), titles).updated(model.cold_start[name])
        raw = pd.DataFrame(model.document.get("cells", {}).get(name, {}), known.ids)
        cells, title = (model.item_columns, model.title_field) if items else (pd.DataFrame(), None)
        return cls(name, known, listed, cells, raw, title)

    def read(self, source: Source, encoding: str | None, notes: list[str]) -> None:
        given = DescribedTable.read(self.known, source, encoding, item_table.types_of(self.cells))
        ids = given.frame.index
        listed = self.listed.ids
        refuse_respelt(ids.difference(listed), listed.difference(ids), given.label)
        if given.unknown_values:
            _, name, value = given.unknown_values[0]
            notes.append(
                f"{given.label}: {len(given.unknown_values):,} values, such as {name}={value}, were not in training. "
                "The model takes them as missing until it is trained anew."
            )
        if self.name == "item":
            vectors = [each.name for each in self.known.schema.attributes if each.type == "float_seq"]
            self.cells = item_table.overlaid(self.cells, given.frame.drop(columns=vectors))
            self.title = self.title or given.title_column(None)
        self._take_in(given.frame)

    def _take_in(self, frame: pd.DataFrame) -> None:
        new = DescribedTable("", frame, self.known.schema, []).encoded(self.title if self.title in frame else None)
        before = dict(zip(self.listed.ids, self.listed.titles, strict=True))
        new.titles = [title or before.get(name, "") for name, title in zip(new.ids, new.titles, strict=True)]
        self.listed = self.listed.updated(new)
        self.raw = item_table.overlaid(self.raw, frame.reindex(columns=self.raw.columns))

    def split(
        self, ids: pd.Index, warm: np.ndarray, unwanted: pd.Index, notes: list[str]
    ) -> tuple[AttributeTable, list[str], ColdStartTable]:
        """The attributes and titles of those with the ``ids``, and the others but the ``unwanted``."""
        if len(unlisted := ids.difference(self.listed.ids)):
            self._take_in(self.cells.reindex(unlisted))
        if self.known.schema.names and len(blank := unlisted.difference(self.cells.index)):
            notes.append(
                f"{len(blank):,} new {self.name}s, such as {blank[0]!r}, have no attributes. --{self.name}s gives them."
            )
        own = self.listed.take(self.listed.ids.get_indexer(ids))
        raw = self.raw.reindex(ids).reset_index(drop=True)
        others = self.listed.take(np.flatnonzero(~self.listed.ids.isin(ids.append(unwanted))))
        return AttributeTable(raw, self.known.schema, own.attributes, warm, "it had none"), own.titles, others


def updated_data(
    model: SavedModel, name: str, sources: Mapping[str, Source | None], reading: Mapping[str, Any]
) -> UpdatedData:
    """``sources`` has the ``interactions``, and the tables of ``user`` and ``item``. Any of them may be None."""
    notes: list[str] = []
    task = model.task
    is_new = np.zeros(len(model.task.events), bool)
    seen = model.items.ids[:0]
    if (source := sources["interactions"]) is not None:
        task, is_new, seen = _with_events(model, source, reading, notes)
    untrained = is_new | (task.phase != TRAIN)
    others = task.non_positive_pairs.copy()
    others.data[others.data == TEST] = VALID
    task = replace(task.all_for_training(), non_positive_pairs=others, known_items=0, valid_in_history=True)

    users, items = sides = _Side.of(model, "user"), _Side.of(model, "item")
    for side in sides:
        if (source := sources[side.name]) is not None:
            side.read(source, reading.get("encoding"), notes)
    user_table, _, new_users = users.split(task.events.user_ids, task.warm_users, seen[:0], notes)
    # As in training, an item that was only disliked is dropped: it could be recommended to whoever disliked it.
    item_table, titles, new_items = items.split(task.events.item_ids, task.warm_items, seen, notes)
    tables = {"user": user_table, "item": item_table}
    named = titles if any(items.listed.titles) else None
    data = PreparedData(name, task, tables, named, notes, False, items.cells, items.title)
    return UpdatedData(data, {"user": new_users, "item": new_items}, untrained)


def _with_events(
    model: SavedModel, source: Source, reading: Mapping[str, Any], notes: list[str]
) -> tuple[Task, np.ndarray, pd.Index]:
    """The task, which of its events are new, and all the items in the ``source``."""
    events = read_events(model, source, reading, notes)
    label = label_of(source)
    counted = events.take(model.task.kind.counted(model.event_defaults.feedback_sign(events) > 0)).without_unused_ids()
    users, items = (
        with_new_ids(table, ids[1:], label)
        for table, ids in ((model.users, counted.user_ids), (model.items, counted.item_ids))
    )
    new_events = events.renumbered_as(replace(events, user_ids=users, item_ids=items))
    if events.time is None and model.task.kind.counts_every_row:
        old = replace(model.task.events, item_ids=items)
        if np.isin(old.pair_keys(), new_events.pair_keys()).mean() > 0.9:
            raise UserError(
                f"{label} seems to hold the old events too, and without times they cannot be told from repeats. "
                "Give only the new ones."
            )
    task, is_new = joined(model.task, new_events, model.event_defaults, model.run_options.get("tie_order") == "file")
    notes.append(
        f"{label}: {is_new.sum():,} new events, {len(users) - len(model.users.ids):,} new users and "
        f"{len(items) - len(model.items.ids):,} new items. {len(counted) - is_new.sum():,} rows were known already, "
        f"and {len(events) - len(counted):,} are not positives."
    )
    if events.time is None and model.task.timed:
        notes.append(f"{label} has no times, so its rows count as the latest events, in their order.")
    return task, is_new, events.item_ids[1:]
