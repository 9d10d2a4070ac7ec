"""Attributes from any RecBole data set."""

from typing import Any

import numpy as np
import pandas as pd
from recbole.utils import FeatureSource

from recbole_coupledcf.data.attributes.table import AttributeTable
from recbole_coupledcf.errors import UserError
from recbole_coupledcf.options.registry import ModelSpec


def _table(dataset: Any, side: str) -> AttributeTable:
    """Our data set has its attributes ready. From a stock one, they are read out of the feature fields."""
    if hasattr(dataset, "attributes"):
        return dataset.attributes[side]
    count = dataset.user_num if side == "user" else dataset.item_num
    features = getattr(dataset, f"{side}_feat")
    if isinstance(features, pd.DataFrame):  # the data set has not been split yet
        features = dataset._dataframe_to_interaction(features)
    types = {name: dataset.field2type[name].value for name in dataset.fields(source=[FeatureSource(side)])}
    columns = {name: _column(dataset, name, type, features[name].numpy()) for name, type in types.items()}
    frame = pd.DataFrame(columns, index=range(count))
    return AttributeTable.fit(frame, types, np.arange(count) > 0, f"load_col names no {side} attribute")


def _column(dataset: Any, name: str, type: str, cells: np.ndarray) -> pd.Series:
    if type.startswith("token"):
        tokens = dataset.field2id_token[name]
        return pd.Series(
            [[str(tokens[n]) for n in row if n > 0] for row in cells.reshape(len(cells), -1)], dtype=object
        )
    if name in dataset.config["numerical_features"]:  # RecBole pairs each value with a bucket
        cells = cells[..., int(name in (dataset.config["discretization"] or {}))]
    return pd.Series(cells.tolist())


def attribute_tables(dataset: Any, spec: ModelSpec) -> dict[str, AttributeTable]:
    """The users' and the items' attributes, with those that the model needs."""
    tables = {side: _table(dataset, side) for side in ("user", "item")}
    for side in tables:
        if side in spec.needs and not tables[side].schema.attributes:
            raise UserError(
                f"{spec.name} needs {side} attributes, but {tables[side].absence}. "
                "DeepCF and CoupledCFPlus run without them."
            )
    return tables
