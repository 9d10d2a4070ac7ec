"""Users and items that a model has never seen, from their attributes."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from recbole_coupledcf.data.attributes.schema import Attribute, Schema, token_cells
from recbole_coupledcf.data.attributes.selection import find_title
from recbole_coupledcf.data.attributes.text import as_texts
from recbole_coupledcf.errors import UserError, suggestion, unknown
from recbole_coupledcf.store.cold_start import ColdStartTable
from recbole_coupledcf.store.entity_table import EntityTable, as_text
from recbole_coupledcf.tables.atomic import read_attributes
from recbole_coupledcf.tables.sources import Source

OTHERWISE = " --unknown=fallback or --unknown=skip lets the rest go through."


@dataclass
class DescribedTable:
    """A table of users or items by their ids. ``unknown_values`` has the row, attribute and text of each unknown value."""

    label: str
    frame: pd.DataFrame
    schema: Schema
    unknown_values: list[tuple[int, str, str]]

    @classmethod
    def read(
        cls, table: EntityTable, source: Source, encoding: str | None, further_types: Mapping[str, str]
    ) -> "DescribedTable":
        schema = table.schema
        types = {**further_types, **{attribute.name: attribute.type for attribute in schema.attributes}}
        known = {attribute.name: attribute.values for attribute in schema.attributes}
        found = read_attributes(source, table.field, types, known=known, encoding=encoding)
        frame = found.frame
        label = str(found.path)
        for name in schema.names:
            if name not in frame:
                hint = suggestion(name, map(str, frame.columns))
                raise UserError(
                    f"{label} has no column {name!r}.{hint} Its cells may be empty, but the model needs it."
                )
        frame = frame.set_index(pd.Index(frame.pop(table.field), dtype=object))
        unknown_values: list[tuple[int, str, str]] = []
        for attribute in schema.attributes:
            if not attribute.is_numeric:
                rows, tokens = token_cells(frame[attribute.name])
                new = ~tokens.isin(attribute.values)
                unknown_values += [
                    (row, attribute.name, token) for row, token in zip(rows[new], tokens[new], strict=True)
                ]
            elif (
                attribute.type == "float_seq" and (long := frame[attribute.name].map(len) > len(attribute.scales)).any()
            ):
                raise UserError(
                    f"{label}, {long.idxmax()!r}: {attribute.name} takes up to {len(attribute.scales)} numbers."
                )
        return cls(label, frame, schema, sorted(unknown_values))

    def refuse_unknown_values(self) -> None:
        for row, name, token in self.unknown_values[:1]:
            problem = unknown(f"value of {name}", token, self.schema[name].values)
            raise UserError(f"{self.label}, item {self.frame.index[row]!r}: {problem}{OTHERWISE}")

    def title_column(self, usual: str | None) -> str | None:
        return usual if usual in self.frame else find_title(dict.fromkeys(map(str, self.frame), "token"))

    def encoded(self, title: str | None = None) -> ColdStartTable:
        titles = as_texts(self.frame[title]) if title else [""] * len(self.frame)
        return ColdStartTable(self.frame.index, self.schema.encode(self.frame.reset_index(drop=True)), titles)


def _cell(attribute: Attribute, value: Any) -> Any:
    """A value as typed or as Python gives it, in the form that the schema encodes."""
    if attribute.text:
        return " ".join(map(str, value)) if isinstance(value, list | tuple | np.ndarray) else value
    if isinstance(value, str) and attribute.type.endswith("_seq") and value.strip() not in attribute.values:
        value = value.split("|" if "|" in value else None)
    several = isinstance(value, list | tuple | set | np.ndarray)
    parts = list(value) if several else [] if pd.isna(value) or not str(value).strip() else [value]
    if not parts:
        return None
    if len(parts) > 1 and not attribute.type.endswith("_seq"):
        raise UserError(f"{attribute.name} takes one value, not {value!r}.")
    if not attribute.is_numeric:
        return [as_text(part) for part in parts]
    try:
        numbers = [float(part) for part in parts]
    except (TypeError, ValueError):
        numbers = [math.inf]
    if any(map(math.isinf, numbers)) or len(numbers) > len(attribute.scales):
        count = "a number" if len(attribute.scales) == 1 else f"up to {len(attribute.scales)} numbers"
        raise UserError(f"{attribute.name} takes {count}, not {value!r}.")
    return numbers


def visitor_cells(schema: Schema, attributes: Mapping[str, Any]) -> tuple[dict[str, Any], list[UserError]]:
    """The cells that hold a value which the model knows, and an error for each value that it does not."""
    cells = {}
    unknown_values = []
    for name, value in attributes.items():
        cell = _cell(schema[name], value)
        known = schema[name].values
        if cell is not None and not schema[name].is_numeric:
            unknown_values += [unknown(f"value of {name}", token, known) for token in cell if token not in known]
            cell = [token for token in cell if token in known] or None
        if cell is not None:
            cells[name] = cell
    return cells, unknown_values
