"""Users and items that a model has never seen, from their attributes."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy.sparse import csr_matrix, vstack

from recbole_coupledcf.data.attributes.schema import Attribute, Schema
from recbole_coupledcf.data.attributes.selection import find_title
from recbole_coupledcf.data.attributes.text import as_texts
from recbole_coupledcf.errors import UserError, suggestion, unknown
from recbole_coupledcf.io.atomic import read_attributes
from recbole_coupledcf.serving.ids import EntityTable, as_text


@dataclass
class Newcomers:
    """Users or items without events: their ids, encoded attributes and titles."""

    ids: pd.Index
    attributes: csr_matrix
    titles: list[str]

    def updated(self, later: "Newcomers") -> "Newcomers":
        """With ``later`` added, and in place of those with the same ids."""
        kept = np.flatnonzero(~self.ids.isin(later.ids))
        attributes = vstack([self.attributes[kept], later.attributes], format="csr")
        return Newcomers(self.ids[kept].append(later.ids), attributes, [self.titles[n] for n in kept] + later.titles)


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
        tokens = [as_text(part) for part in parts]
        for token in tokens:
            if token not in attribute.values:
                raise unknown(f"value of {attribute.name}", token, attribute.values)
        return tokens
    try:
        numbers = [float(part) for part in parts]
    except (TypeError, ValueError):
        numbers = [math.inf]
    if any(map(math.isinf, numbers)) or len(numbers) > len(attribute.scales):
        count = "a number" if len(attribute.scales) == 1 else f"up to {len(attribute.scales)} numbers"
        raise UserError(f"{attribute.name} takes {count}, not {value!r}.")
    return numbers


def encode(schema: Schema, records: Iterable[tuple[str, Mapping[str, Any]]]) -> csr_matrix:
    """A row for each ``(label, attributes)``. An unknown attribute or value is an error that begins with the label."""
    rows = []
    for label, record in records:
        try:
            rows.append({name: _cell(schema[name], value) for name, value in record.items()})
        except UserError as error:
            raise UserError(f"{label}: {error}") from None
    return schema.encode(pd.DataFrame(rows, index=range(len(rows)), dtype=object))


def read_new_items(items: EntityTable, source: str | Path | pd.DataFrame, encoding: str | None) -> Newcomers:
    schema, label = items.schema, "new_items" if isinstance(source, pd.DataFrame) else str(source)
    if isinstance(source, pd.DataFrame):
        frame = source
    else:
        types = {attribute.name: attribute.type for attribute in schema.attributes}
        known = {attribute.name: attribute.values for attribute in schema.attributes}
        frame = read_attributes(Path(source).expanduser(), items.field, types, known=known, encoding=encoding).frame
    for name in (items.field, *schema.names):
        if name not in frame:
            hint = suggestion(name, map(str, frame.columns))
            raise UserError(f"{label} has no column {name!r}.{hint} Its cells may be empty, but the model needs it.")
    ids = pd.Index([as_text(value) for value in frame[items.field].dropna()], dtype=object)
    if len(ids) < len(frame) or not len(ids):
        raise UserError(f"{label} needs at least one row, and an id in every row.")
    everyone = items.ids.append(ids)
    if everyone.has_duplicates:
        raise UserError(
            f"{label}: item {everyone[everyone.duplicated()][0]!r} is listed twice, or the model knows it already."
        )
    records = frame[schema.names].to_dict("records") if schema.names else [{}] * len(ids)
    rows = encode(schema, zip((f"{label}, item {item!r}" for item in ids), records, strict=True))
    title = find_title({str(name): "token" for name in frame if name != items.field})
    titles = as_texts(frame[title]) if title else [""] * len(ids)
    return Newcomers(ids, rows, titles)
