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
    """Read events as ``data import`` reads interactions, but without the columns that training did not have.

    ``reading`` has options of ``data import``. Its notes about rows that were left out are appended to ``notes``.
    """
    from recbole_coupledcf.tables import importer

    options = importer.ImportOptions(**_import_options(model, reading))
    data = importer.convert({"interactions": source}, options, Path("events")).data
    notes += [note for note in data.notes if re.search(r"left out \d", note)]  # such as the rows of guests

    frame = data.inter.frame
    columns = {role: name for role, name in importer.ROLE_COLUMNS.items() if name in frame}
    events = Events.of_frame(frame, columns)
    if events.time is not None:
        model.event_defaults.check_times(events.time, events_label(source))
    return events


def _import_options(model: SavedModel, reading: Mapping[str, Any]) -> dict[str, Any]:
    """The user's options for reading events, with those that the model's training settles."""
    for name in reading:
        if name not in EVENT_OPTIONS:
            raise unknown("option for reading events", name, EVENT_OPTIONS)
    options = {name: value for name, value in reading.items() if value is not None}

    for role in ("time", "rating", "basket"):
        if getattr(model.task.events, role) is None:
            options[f"{role}_column"] = "none"
    if options.get("time_column") == "row":  # which is how events without times are taken
        options["time_column"] = "none"
    options["threshold"] = "none"  # a few rows cannot show the ratings' scale, but training did
    return options


def events_label(source: Source) -> str:
    """What messages call a source of events."""
    return "The table of events" if isinstance(source, pd.DataFrame) else str(source)


def with_new_ids(table: EntityTable, ids: pd.Index, label: str) -> pd.Index:
    """The table's ids, and then those of ``ids`` that it lacks. One that only respells a known id is refused."""
    new = ids.difference(table.ids)
    if len(new):
        refuse_respelt(new, table.ids.difference(ids), label)
    return table.ids.append(new)
