"""Reading what users did after training, for one request or for an update."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pandas as pd

from recbole_coupledcf.data.events import Events
from recbole_coupledcf.errors import unknown
from recbole_coupledcf.serving.request import EVENT_OPTIONS
from recbole_coupledcf.store.entity_table import EntityTable
from recbole_coupledcf.store.saved_model import SavedModel
from recbole_coupledcf.tables.ids import refuse_respelt
from recbole_coupledcf.tables.sources import Source


def read_events(model: SavedModel, source: Source, reading: Mapping[str, Any], notes: list[str]) -> Events:
    """As ``data import`` reads interactions, but without the columns that training did not have."""
    from recbole_coupledcf.tables import importer

    for name in reading.keys() - set(EVENT_OPTIONS):
        raise unknown("option for reading events", name, EVENT_OPTIONS)
    had = model.task.events
    given = {name: value for name, value in reading.items() if value is not None}
    given |= {f"{role}_column": "none" for role in ("time", "rating", "basket") if getattr(had, role) is None}
    if given.get("time_column") == "row":  # which is how events without times are taken
        given["time_column"] = "none"
    options = importer.ImportOptions(threshold="none", **given)  # a few rows cannot show the scale, but training did
    data = importer.convert({"interactions": source}, options, Path("events")).data
    table = data.inter
    notes += [note for note in data.notes if re.search(r"left out \d", note)]  # such as the rows of guests
    names = {role: name for role, name in importer.ROLE_COLUMNS.items() if name in table.frame}
    events = Events.of_frame(table.frame, names)
    if events.time is not None:
        model.event_defaults.check_times(events.time, label_of(source))
    return events


def label_of(source: Source) -> str:
    return "The table of events" if isinstance(source, pd.DataFrame) else str(source)


def with_new_ids(table: EntityTable, ids: pd.Index, label: str) -> pd.Index:
    """The table's ids, and then those of ``ids`` that it lacks."""
    new = ids.difference(table.ids)
    refuse_respelt(new, table.ids.difference(ids) if len(new) else new, label)
    return table.ids.append(new)
