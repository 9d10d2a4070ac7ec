"""From an attribute file to the columns that a run uses."""

from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from recbole_coupledcf.data.attributes.schema import Encoding, token_cells
from recbole_coupledcf.data.attributes.selection import find_title, holds_prose, why_useless, why_useless_text
from recbole_coupledcf.data.attributes.table import AttributeTable
from recbole_coupledcf.data.attributes.text import OFFLINE, as_texts
from recbole_coupledcf.errors import UserError, unknown
from recbole_coupledcf.options.resolve import dataset_folder
from recbole_coupledcf.options.schema import Options
from recbole_coupledcf.resources import PROPERTIES
from recbole_coupledcf.tables.atomic import AtomicData, Table


def _aligned(table: Table, id_field: str, ids: pd.Index) -> pd.DataFrame:
    return table.frame.set_index(table.frame[id_field].astype(object)).reindex(ids).reset_index(drop=True)


def _is_text(name: str, column: pd.Series, type: str, side: str, chosen: bool, useless: bool, options: Options) -> bool:
    """``useless`` says that the column cannot help as the type that it has."""
    if options.text_columns is not None:
        return name in options.text_columns and not type.startswith("float")
    if chosen and type == "token_seq":  # as in RecBole, it is a set of words
        return False
    return type == "text" or (type.startswith("token") and useless and holds_prose(name, column, side))


def check_text_columns(files: AtomicData, tables: Iterable[AttributeTable], options: Options) -> None:
    """Refuse options about text that would do nothing."""
    types = {name: type for table in (files.user, files.item) if table for name, type in table.types.items()}
    for name in options.text_columns or ():
        if name not in types:
            raise unknown("column in text_columns", name, types)
    used = {attribute.name for table in tables for attribute in table.schema.attributes if attribute.text}
    if idle := [name for name in options.text_columns or () if name not in used]:
        raise UserError(
            f"text_columns names {idle[0]!r}, which is not among the attributes, or holds no text that can help. "
            "Name it in item_attributes or user_attributes too."
        )
    if options.text_encoder != OFFLINE and not used:
        raise UserError(
            "text_encoder has no text to encode. Name a column in text_columns, and in item_attributes if that is set."
        )


def _judge(
    side: str, frame: pd.DataFrame, types: dict[str, str], wanted: Sequence[str] | None, unwanted: list[str],
    path: Path, options: Options,
) -> dict[str, str]:  # fmt: skip
    """Why each column that is left out is so. ``types`` gets the type that each is read as."""
    reasons = {}
    for name, type in list(types.items()):
        types[name] = type.replace("text", "token")
        if name in unwanted or (wanted is not None and name not in wanted):
            reasons[name] = "not chosen"
            continue
        column = frame[name]
        reason = why_useless(column, types[name])
        if _is_text(name, column, type, side, wanted is not None, bool(reason), options):
            if not (reason := why_useless_text(column, options.text_encoder == OFFLINE)):
                types[name] = "text"
            elif wanted is None:
                reasons[name] = reason
            elif type == "text" or options.text_columns:
                raise UserError(f"{name!r} in {path.name} cannot help: {reason}. Take it out of {side}_attributes.")
        elif reason and wanted is None:
            reasons[name] = reason
        elif reason == "it is empty":
            raise UserError(f"Column {name!r} of {path.name} is empty. Take it out of {side}_attributes.")
    return reasons


def _describe_encoding(table: AttributeTable, frame: pd.DataFrame, notes: list[str]) -> None:
    for attribute in table.schema.attributes:
        if text := attribute.text:
            notes.append(f"{attribute.name} is read as text, which {text.name} turns into {text.size} numbers.")
        elif not attribute.is_numeric and (
            new := token_cells(frame[attribute.name])[1].nunique() - len(attribute.values)
        ):
            notes.append(f"{new:,} values of {attribute.name} occur only outside training and count as missing.")


def choose_attributes(
    side: str, files: AtomicData, ids: pd.Index, warm: np.ndarray, options: Options, notes: list[str]
) -> AttributeTable:
    """The columns that the options name, or else all that can help. ``notes`` gets what is left out, and why."""
    table: Table | None = getattr(files, side)
    id_field = getattr(options, f"{side.upper()}_ID_FIELD")
    wanted = getattr(options, f"{side}_attributes")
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
    # One whose events were all filtered out is no newcomer: it could be recommended to someone who has had it.
    cold_start = table.frame[id_field].cat.categories.difference(files.inter.frame[id_field].cat.categories)
    frame = _aligned(table, id_field, ids)
    new_frame = _aligned(table, id_field, cold_start).set_index(cold_start)
    if len(cold_start):
        notes.append(
            f"{len(cold_start):,} {side}s in {path.name} have no interactions. "
            f"They are not evaluated, but a model that serves new {side}s keeps them."
        )
    if idle := len(table.frame) - frame[id_field].count() - len(cold_start):
        notes.append(f"{idle:,} {side}s in {path.name} have no interactions that count, and are left out.")

    reasons = _judge(side, frame[warm], types, wanted, unwanted, path, options)
    left_out = ", ".join(f"{name} ({reason})" for name, reason in reasons.items())
    if left_out:
        notes.append(f"Columns of {path.name} left out: {left_out}. {side}_attributes chooses them.")
    types = {name: types[name] for name in dict.fromkeys(types if wanted is None else wanted) if name not in reasons}
    for name, length in (options.seq_len or {}).items():
        if types.get(name, "").endswith("_seq"):
            for rows in (frame, new_frame):
                rows[name] = rows[name].map(lambda cell, length=length: cell[:length], na_action="ignore")
            notes.append(f"seq_len keeps the first {length} values of {name}.")

    absence = f"{path.name} has no usable column: {left_out or 'only ids'}"
    encoding = Encoding(options.float_seq_scaling == "rank", options.text_encoder, options.text_size)
    result = AttributeTable.fit(frame[list(types)], types, warm, absence, encoding)
    result.cold_start = new_frame[list(types)]
    _describe_encoding(result, frame, notes)
    return result


def title_column(table: Table | None, options: Options) -> str | None:
    """The column with a name to show for each item, if the item file has one."""
    types = {name: type for name, type in (table.types if table else {}).items() if name != options.ITEM_ID_FIELD}
    name = options.title_field or find_title(types)
    if name is not None and name not in types:
        raise unknown("title_field", name, types)
    return name


def item_columns(table: Table | None, ids: pd.Index, chosen: AttributeTable, options: Options) -> pd.DataFrame:
    """The item file's cells by id, without vectors and unloaded columns. A text is one string."""
    if table is None:
        return pd.DataFrame(index=ids[:0])
    left_out = [options.ITEM_ID_FIELD, *(options.unload_col or {}).get("item", ())]
    names = [name for name, type in table.types.items() if type != "float_seq" and name not in left_out]
    frame = _aligned(table, options.ITEM_ID_FIELD, ids)[names].set_index(ids)
    texts = [each.name for each in chosen.schema.attributes if each.text and table.types[each.name] == "token_seq"]
    return frame.assign(**{name: [text or None for text in as_texts(frame[name])] for name in texts})


def find_titles(table: Table | None, name: str | None, ids: pd.Index, options: Options) -> list[str] | None:
    return as_texts(_aligned(table, options.ITEM_ID_FIELD, ids)[name]) if table and name else None
