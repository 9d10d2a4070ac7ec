"""A data set as a run uses it: read, filtered and split, with its attributes."""

import hashlib
import json
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from recbole_coupledcf.data.attributes.columns import (
    check_text_columns,
    choose_attributes,
    find_titles,
    item_columns,
    title_column,
)
from recbole_coupledcf.data.attributes.table import AttributeTable
from recbole_coupledcf.data.events import Events, value_columns
from recbole_coupledcf.data.filters import filter_events
from recbole_coupledcf.data.protocol import make_task
from recbole_coupledcf.data.task import TRAIN, Task
from recbole_coupledcf.errors import UserError, unknown
from recbole_coupledcf.options.resolve import IN_MEMORY, Traits, dataset_folder, for_baskets, with_data_defaults
from recbole_coupledcf.options.schema import Options
from recbole_coupledcf.tables import movielens
from recbole_coupledcf.tables.atomic import AtomicData, Table, read_dataset


@dataclass
class PreparedData:
    """A task with the attributes of its users and items.

    ``attributes`` has the tables ``user`` and ``item``. ``notes`` says what was dropped or changed. ``titles`` are
    those of the task's items, and then of the cold-start items.

    Attribute files never change the task: users and items are those with interactions, numbered in sorted order.
    """

    name: str
    task: Task
    attributes: dict[str, AttributeTable]
    titles: list[str] | None
    notes: list[str]
    has_baskets: bool = False
    item_columns: pd.DataFrame = field(default_factory=pd.DataFrame)
    title_field: str | None = None

    @cached_property
    def traits(self) -> Traits:
        counts = self.task.item_counts(TRAIN)
        return Traits(self.has_baskets, counts[counts > 0].mean(), self.task.kind_name)

    def with_data_defaults(self, options: Options) -> Options:
        return with_data_defaults(options, self.traits)

    def for_model(self) -> "PreparedData":
        """The data that a model is built on. After a cut in time, it must not even know how many ids follow."""
        task = self.task.for_model()
        if task is self.task:
            return self
        attributes = {side: table.warm_rows() for side, table in self.attributes.items()}
        return PreparedData(self.name, task, attributes, titles=None, notes=[])

    def all_for_training(self) -> "PreparedData":
        """The same data with nothing held out."""
        task = self.task.all_for_training()
        attributes = {side: table.refit() for side, table in self.attributes.items()}
        return replace(self, task=task, attributes=attributes)

    @cached_property
    def fingerprint(self) -> str:
        """A digest of what training reads: the split, the order of events and the attributes."""
        digest = hashlib.sha256(self.task.pairs_hash.encode() + self.task.events.items.tobytes())
        for table in self.attributes.values():
            digest.update(json.dumps(table.schema.to_json()).encode())
            for part in (table.matrix.indptr, table.matrix.indices, table.matrix.data):
                digest.update(part.tobytes())
        return digest.hexdigest()[:16]

    @cached_property
    def values_fingerprint(self) -> str:
        """A digest of what ``fingerprint`` leaves out: ratings, times and the events that are no positives."""
        events = self.task.events
        pairs = self.task.non_positive_pairs
        digest = hashlib.sha256()
        for column in (
            events.rating,
            events.time,
            events.label,
            events.basket,
            pairs.indptr,
            pairs.indices,
            pairs.data,
        ):
            if column is not None:
                digest.update(np.ascontiguousarray(column, "<f8").data)
        return digest.hexdigest()[:16]

    @cached_property
    def _sizes(self) -> dict[str, int]:
        """The numbers of users and items that have a positive, and of distinct positive pairs."""
        pairs = self.task.positives
        users = int(np.count_nonzero(pairs.getnnz(axis=1)))
        items = int(np.count_nonzero(pairs.getnnz(axis=0)))
        return {"users": users, "items": items, "interactions": pairs.nnz}

    def summary(self) -> dict[str, Any]:
        """The name, the sizes and the attributes, as a run's result holds them."""
        attributes = {f"{side}_attributes": table.schema.names for side, table in self.attributes.items()}
        return {"name": self.name, **self._sizes, **attributes}

    def headline(self) -> str:
        """The name and the sizes in one line."""
        return "{name}: {users:,} users, {items:,} items, {interactions:,} interactions".format(**self.summary())


@dataclass
class Split:
    """A data set before its attributes are chosen. ``files`` no longer has the rows of the interactions."""

    files: AtomicData
    task: Task
    notes: list[str]
    has_baskets: bool


def read_and_split(options: Options, files: AtomicData | None = None) -> Split:
    """Filter and split the data set that the options name, or ``files`` that are already in memory."""
    files = files or _read(options)
    notes = list(files.notes)
    names = value_columns(files.inter, options)
    unloaded = _unloaded(files.inter, options)
    if names.get("basket") in unloaded:
        del names["basket"]

    events = Events.of(files.inter, options, names)
    has_baskets = events.part is None and events.has_baskets()
    if has_baskets:
        options = for_baskets(options)
    events, non_positives = filter_events(events, names, files, options, notes)

    # A filter may read a time or a rating that is not loaded, but the split and the models may not.
    if names.get("time") in unloaded:
        events = replace(events, time=None)
    if names.get("rating") in unloaded:
        events = replace(events, rating=None)
    files = _without_interaction_rows(files)

    task = make_task(events, non_positives, options, notes)
    if task.events.basket is None:
        names.pop("basket", None)
    accounted_for = {options.USER_ID_FIELD, options.ITEM_ID_FIELD, *unloaded, *names.values()}
    unused = [name for name in files.inter.types if name not in accounted_for]
    if unused:
        notes.append(f"Columns of {files.inter.path.name} that no model uses: {', '.join(unused)}.")
    return Split(files, task, notes, has_baskets)


def _without_interaction_rows(files: AtomicData) -> AtomicData:
    """The files with only the columns of the interactions, so that the rows' memory can be freed."""
    no_rows = files.inter.frame[:0].copy()
    return replace(files, inter=replace(files.inter, frame=no_rows))


def prepare(options: Options, source: AtomicData | Split | None = None) -> PreparedData:
    """The data set that the options name, ready for a run. ``source`` is that data set, if it is read or split."""
    split = source if isinstance(source, Split) else read_and_split(options, source)
    files = split.files
    task = split.task
    notes = list(split.notes)

    attributes = {
        "user": choose_attributes("user", files, task.events.user_ids, task.warm_users, options, notes),
        "item": choose_attributes("item", files, task.events.item_ids, task.warm_items, options, notes),
    }
    check_text_columns(files, attributes.values(), options)

    item_ids = task.events.item_ids.append(attributes["item"].cold_start.index)
    title_field = title_column(files.item, options)
    titles = find_titles(files.item, title_field, item_ids, options)
    columns = item_columns(files.item, item_ids[1:], attributes["item"], options)
    return PreparedData(options.dataset, task, attributes, titles, notes, split.has_baskets, columns, title_field)


def _read(options: Options) -> AtomicData:
    """The atomic files that the options name. MovieLens-1M is prepared first if it is absent."""
    folder = dataset_folder(options)
    name = options.dataset
    parts = options.benchmark_filename
    if name == IN_MEMORY and not folder.is_dir():
        raise UserError("These options are from a run on DataFrames. Pass them again, as `dataset` in Python.")
    if parts is not None and len(parts) not in (2, 3):
        raise UserError("benchmark_filename must list the parts, such as [train, valid, test] or [train, test].")
    if name == "ml-1m" and not any(folder.glob("*.inter")):
        movielens.prepare(folder)

    files = read_dataset(
        folder,
        name,
        user_id=options.USER_ID_FIELD,
        item_id=options.ITEM_ID_FIELD,
        time=options.TIME_FIELD,
        field_separator=options.field_separator,
        seq_separator=options.seq_separator,
        encoding=options.encoding,
        parts=parts,
    )
    return movielens.normalise(files) if name == "ml-1m" else files


def _unloaded(table: Table, options: Options) -> list[str]:
    """The columns of the interactions that ``load_col`` or ``unload_col`` leaves out."""
    listed = (options.load_col or {}).get("inter", "*")
    loaded = list(table.types if listed == "*" else listed)
    for name in loaded:
        if name not in table.types:
            raise unknown(f"column of {table.path.name}", name, table.types)

    unwanted = (options.unload_col or {}).get("inter", ())
    return [name for name in table.types if name in unwanted or name not in loaded]
