"""The items that a request can be answered with."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import torch

from recbole_coupledcf.data.popularity import popularity
from recbole_coupledcf.errors import UserError, unknown
from recbole_coupledcf.scoring.contract import Items
from recbole_coupledcf.serving.cold_start import DescribedTable
from recbole_coupledcf.store import item_table
from recbole_coupledcf.store.cold_start import ColdStartTable
from recbole_coupledcf.store.entity_table import EntityTable
from recbole_coupledcf.store.saved_model import SavedModel
from recbole_coupledcf.tables.sources import Source

_KEPT = 64


@dataclass(eq=False)
class Catalogue:
    """The model's items and then some ``cold_start``. ``added`` has the columns of those that the model did not save."""

    model: SavedModel
    cold_start: ColdStartTable
    added: tuple[pd.DataFrame, ...] = ()
    ignored: dict[str, int] = field(default_factory=dict)
    _kept: dict[Any, Any] = field(default_factory=dict)

    def with_items(self, source: Source, policy: str, encoding: str | None) -> "Catalogue":
        """With a table of new items. ``policy`` says what an attribute value that training never saw does."""
        model = self.model
        model.require("new_items")
        table = DescribedTable.read(model.items, source, encoding, item_table.types_of(model.item_columns))
        if len(known := table.frame.index[model.items.rows(table.frame.index) > 0]):
            raise UserError(f"{table.label}: the model knows the item {known[0]!r} already. `update` can change it.")
        if policy == "error":
            table.refuse_unknown_values()
        new = table.encoded(table.title_column(model.title_field))
        ignored = {"values": len(table.unknown_values)}
        if policy == "skip":
            new = new.take(np.setdiff1d(np.arange(len(new.ids)), [row for row, _, _ in table.unknown_values]))
            ignored = {"new_items": len(table.frame) - len(new.ids)}
        return Catalogue(model, self.cold_start.updated(new), (*self.added, table.frame), ignored)

    @cached_property
    def items(self) -> EntityTable:
        return self.model.items.followed_by(self.cold_start.ids, self.cold_start.attributes)

    @cached_property
    def given(self) -> Items | None:
        """What the scorer needs, if there are newcomers. It keeps their vectors for as long as this lives."""
        entities = self.items.entities
        return (
            Items(entities.ids.to(self.model.scorer.device), entities.attributes())
            if len(self.cold_start.ids)
            else None
        )

    @cached_property
    def all_items(self) -> Items:
        return self.given or Items(torch.arange(len(self.items.ids), device=self.model.scorer.device))

    @cached_property
    def titles(self) -> np.ndarray:
        if self.model.titles is None and not any(self.cold_start.titles):
            raise UserError("This model has no titles. Train it with --title_field=COLUMN.")
        return np.array((self.model.titles or [""] * len(self.model.items.ids)) + self.cold_start.titles, object)

    def label(self, row: int) -> str:
        """An item's title, or else its id."""
        return (self.model.titles and self.titles[row]) or self.items.names[row]

    @cached_property
    def offered(self) -> np.ndarray:
        offered = self.items.trained | ("new_items" in self.model.scorer.serves)
        offered[0] = False
        return offered

    @cached_property
    def popularity(self) -> np.ndarray:
        task = self.model.task
        return popularity(task.events.items[task.labels > 0], len(self.items.ids))

    @cached_property
    def _columns(self) -> pd.DataFrame:
        frame = self.model.item_columns
        for later in self.added:
            frame = item_table.overlaid(frame, later)
        return frame.reindex(self.items.ids).reset_index(drop=True).assign(**{self.items.field: self.items.names})

    def cells(self, name: str) -> pd.Series:
        """A column's values by their item's row, which repeats where a cell has several and is absent where none."""
        if name not in self._columns:
            remedy = " This model has no item file. `update --items=FILE` adds one." * (self._columns.shape[1] == 1)
            raise UserError(f"{unknown('item column', name, self._columns)}{remedy}")
        column = self._columns[name]
        return self.kept(name, lambda: (column.explode() if column.dtype == object else column).dropna())

    def kept(self, key: Any, compute: Callable[[], Any]) -> Any:
        """What ``compute`` gives, once for all the requests that share the ``key``."""
        value = self._kept.pop(key) if key in self._kept else compute()
        self._kept[key] = value
        if len(self._kept) > _KEPT:
            del self._kept[next(iter(self._kept))]
        return value
