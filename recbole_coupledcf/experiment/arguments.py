"""What Python callers pass: options as keywords, and a data set as DataFrames."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeAlias

import pandas as pd

from recbole_coupledcf.errors import UserError, unknown
from recbole_coupledcf.options.own_models import Model
from recbole_coupledcf.options.resolve import IN_MEMORY
from recbole_coupledcf.options.schema import Options
from recbole_coupledcf.tables import importer
from recbole_coupledcf.tables.atomic import AtomicData

Dataset: TypeAlias = str | pd.DataFrame | Mapping[str, pd.DataFrame] | None
"""A name; the interactions; or the frames ``interactions`` and, if there are any, ``users``, ``items`` and ``test``."""


def as_options(
    model: Model | None, dataset: Dataset, config_dict: Mapping[str, Any] | None, keywords: Mapping[str, Any]
) -> dict[str, Any]:
    """The arguments of ``run``, ``tune`` or ``benchmark`` as the command line would give them."""
    named = {"model": model, "dataset": IN_MEMORY if isinstance(dataset, pd.DataFrame | Mapping) else dataset}
    return {**(config_dict or {}), **keywords, **{key: value for key, value in named.items() if value}}


def read_frames(dataset: Dataset, options: Options) -> AtomicData | None:
    """What ``data import`` would make of the frames, or None for a name. RecBole's field options name columns."""
    frames = {"interactions": dataset} if isinstance(dataset, pd.DataFrame) else dataset
    if not isinstance(frames, Mapping):
        return None
    for name in frames.keys() - {"interactions", "test", "users", "items"}:
        raise unknown("table", name, ["interactions", "test", "users", "items"])
    if not isinstance(frames.get("interactions"), pd.DataFrame):
        raise UserError("dataset needs a DataFrame under the key 'interactions'.")
    fields = {
        "user": options.USER_ID_FIELD, "item": options.ITEM_ID_FIELD,
        "rating": options.RATING_FIELD, "time": options.TIME_FIELD, "label": options.LABEL_FIELD,
    }  # fmt: skip
    columns: dict[str, Any] = {
        f"{role}_column": name for role, name in fields.items() if name in frames["interactions"] and name != role
    }
    if options.RATING_FIELD in (options.threshold or {}):
        columns["threshold"] = "none"  # the run's own applies
    files = importer.convert(frames, importer.ImportOptions(**columns), Path(IN_MEMORY)).data
    names = {importer.ROLE_COLUMNS[role]: name for role, name in fields.items()}
    user, item = (table and table.renamed(names) for table in (files.user, files.item))
    return AtomicData(files.inter.renamed(names), user, item, files.notes)
