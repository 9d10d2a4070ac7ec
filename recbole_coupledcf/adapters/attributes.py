"""The users' and items' attribute tables of any RecBole data set."""

from typing import Any

import numpy as np
import pandas as pd
from recbole.utils import FeatureSource

from recbole_coupledcf.data.attributes.table import AttributeTable
from recbole_coupledcf.errors import UserError
from recbole_coupledcf.options.registry import ModelSpec


def attribute_tables(dataset: Any, spec: ModelSpec) -> dict[str, AttributeTable]:
    """The users' and the items' attributes, by side. A side that the model needs must have some."""
    tables = {side: _table(dataset, side) for side in ("user", "item")}
    for side, table in tables.items():
        if side in spec.needs and not table.schema.attributes:
            raise UserError(
                f"{spec.name} needs {side} attributes, but {table.absence}. DeepCF and CoupledCFPlus run without them."
            )
    return tables


def _table(dataset: Any, side: str) -> AttributeTable:
    """One side's attributes. Our data set has them ready. From a stock one, they are read out of the feature fields."""
    if hasattr(dataset, "attributes"):
        return dataset.attributes[side]

    count = dataset.user_num if side == "user" else dataset.item_num
    features = getattr(dataset, f"{side}_feat")
    if isinstance(features, pd.DataFrame):  # the data set has not been split yet
        features = dataset._dataframe_to_interaction(features)

    names = dataset.fields(source=[FeatureSource(side)])
    types = {name: dataset.field2type[name].value for name in names}
    columns = {name: _column(dataset, name, types[name], features[name].numpy()) for name in types}
    frame = pd.DataFrame(columns, index=range(count))
    warm = np.arange(count) > 0  # all but the padding
    return AttributeTable.fit(frame, types, warm, f"load_col names no {side} attribute")


def _column(dataset: Any, name: str, field_type: str, values: np.ndarray) -> pd.Series:
    """A feature field as an attribute column: for each row, a list of tokens, a number or a list of numbers."""
    if field_type.startswith("token"):
        vocabulary = dataset.field2id_token[name]
        token_lists = []
        for row in values.reshape(len(values), -1):
            token_lists.append([str(vocabulary[token]) for token in row if token > 0])
        return pd.Series(token_lists, dtype=object)

    if name in dataset.config["numerical_features"]:  # RecBole pairs each value with a bucket
        discretized = name in (dataset.config["discretization"] or {})
        values = values[..., 1] if discretized else values[..., 0]
    return pd.Series(values.tolist())
