"""From an attribute file to the columns that a run uses."""

import numpy as np
import pandas as pd

from recbole_coupledcf.data.attributes.schema import token_cells
from recbole_coupledcf.data.attributes.selection import find_title, why_useless
from recbole_coupledcf.data.attributes.table import AttributeTable
from recbole_coupledcf.errors import UserError, unknown
from recbole_coupledcf.io.atomic import Table
from recbole_coupledcf.options.resolve import dataset_folder
from recbole_coupledcf.options.schema import Options
from recbole_coupledcf.resources import PROPERTIES


def _aligned(table: Table, id_field: str, ids: pd.Index) -> pd.DataFrame:
    return table.frame.set_index(table.frame[id_field].astype(object)).reindex(ids).reset_index(drop=True)


def choose_attributes(
    side: str, table: Table | None, ids: pd.Index, warm: np.ndarray, options: Options, notes: list[str]
) -> AttributeTable:
    """The columns that the options name, or else all that can help. ``notes`` gets what is left out, and why."""
    id_field, wanted = getattr(options, f"{side.upper()}_ID_FIELD"), getattr(options, f"{side}_attributes")
    path = table.path if table else dataset_folder(options) / f"{options.dataset}.{side}"
    listed = (options.load_col or {}).get(side, "*")
    if wanted is None and listed != "*":
        wanted = [name for name in listed if name != id_field]
    if table is None:
        # A data set's own YAML may name attributes that this copy, and this model, can do without.
        if wanted and not (PROPERTIES / "dataset" / f"{path.stem}.yaml").exists():
            raise UserError(f"{side}_attributes names {wanted[0]!r}, but {path} does not exist.")
        return AttributeTable.fit(pd.DataFrame(index=range(len(ids))), {}, warm, f"{path} does not exist")

    types = {name: type for name, type in table.types.items() if name != id_field}
    unwanted = [name for listing in (options.unload_col, options.unused_col) for name in (listing or {}).get(side, ())]
    for name in [*(wanted or []), *unwanted]:
        if name not in types:
            raise unknown(f"column of {path.name}", name, types)
    frame = _aligned(table, id_field, ids)
    if idle := len(table.frame) - frame[id_field].count():
        notes.append(f"{idle:,} {side}s in {path.name} have no interactions and are left out.")

    reasons = {}
    for name, type in types.items():
        if name in unwanted or (wanted is not None and name not in wanted):
            reasons[name] = "not chosen"
        elif (reason := why_useless(frame[name][warm], type)) and wanted is None:
            reasons[name] = reason
        elif reason == "it is empty":
            raise UserError(f"Column {name!r} of {path.name} is empty. Take it out of {side}_attributes.")
    left_out = ", ".join(f"{name} ({reason})" for name, reason in reasons.items())
    if left_out:
        notes.append(f"Columns of {path.name} left out: {left_out}. {side}_attributes chooses them.")
    types = {name: types[name] for name in dict.fromkeys(types if wanted is None else wanted) if name not in reasons}
    for name, length in (options.seq_len or {}).items():
        if types.get(name, "").endswith("_seq"):
            frame[name] = frame[name].map(lambda cell, length=length: cell[:length], na_action="ignore")
            notes.append(f"seq_len keeps the first {length} values of {name}.")

    absence = f"{path.name} has no usable column: {left_out or 'only ids'}"
    result = AttributeTable.fit(frame[list(types)], types, warm, absence, options.float_seq_scaling == "rank")
    for attribute in result.schema.attributes:
        if not attribute.is_numeric and (
            new := token_cells(frame[attribute.name])[1].nunique() - len(attribute.values)
        ):
            notes.append(f"{new:,} values of {attribute.name} occur only outside training and count as missing.")
    return result


def find_titles(table: Table | None, ids: pd.Index, options: Options) -> list[str] | None:
    """A name to show for each item, if the item file has one."""
    types = {name: type for name, type in (table.types if table else {}).items() if name != options.ITEM_ID_FIELD}
    name = options.title_field or find_title(types)
    if name is not None and name not in types:
        raise unknown("title_field", name, types)
    return as_titles(_aligned(table, options.ITEM_ID_FIELD, ids)[name]) if table and name else None


def as_titles(column: pd.Series) -> list[str]:
    return [" ".join(cell) if isinstance(cell, list) else "" if pd.isna(cell) else str(cell) for cell in column]
