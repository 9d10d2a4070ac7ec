"""Saving any RecBole model: its file holds the options and data to build it again, and then its weights."""

import random
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from recbole_coupledcf.data.attributes.table import AttributeTable
from recbole_coupledcf.data.prepared import PreparedData
from recbole_coupledcf.data.task import Task
from recbole_coupledcf.errors import UserError
from recbole_coupledcf.options.registry import ModelSpec
from recbole_coupledcf.options.resolve import restore
from recbole_coupledcf.runtime import devices
from recbole_coupledcf.scoring.contract import Scorer
from recbole_coupledcf.store.entity_table import EntityTable


def cells(data: PreparedData) -> dict[str, Any]:
    """The attributes as they were before encoding."""
    return {
        side: {name: column.astype(object).where(column.notna(), None).tolist() for name, column in table.frame.items()}
        for side, table in data.attributes.items()
    }


def prepared_data(document: dict[str, Any], task: Task, users: EntityTable, items: EntityTable) -> PreparedData:
    tables = {
        side: AttributeTable(
            pd.DataFrame(document["cells"][side], index=range(len(known.ids))),
            known.schema,
            known.entities.attributes(),
            known.trained,
            "it had none",
        )
        for side, known in (("user", users), ("item", items))
    }
    return PreparedData(document["options"]["dataset"], task, tables, document["titles"], [])


def scorer(
    spec: ModelSpec, stored: dict[str, Any], data: PreparedData, weights: dict[str, Tensor], device: torch.device
) -> Scorer:
    from recbole_coupledcf.adapters.model import BuiltModel  # RecBole takes a second to import

    with _callers_random_state():
        built = BuiltModel(
            restore(spec, stored | {"device": "cpu" if device.type == "cpu" else f"cuda:{device.index}"}),
            data,
            trains=False,
        )
    if not spec.closed_form:
        try:
            built.load_weights(weights)
        except RuntimeError as error:
            raise UserError(f"The saved weights do not fit {spec.reference}: {' '.join(str(error).split())}") from None
    return built.scorer()


@contextmanager
def _callers_random_state() -> Iterator[None]:
    python = random.getstate()
    numpy = np.random.get_state()
    try:
        with torch.random.fork_rng(devices=range(devices.gpu_count()), device_type=devices.GPU):
            yield
    finally:
        random.setstate(python)
        np.random.set_state(numpy)
