"""Held-out items and candidate lists in files: the user's in, ours out."""

from pathlib import Path

import numpy as np
import pandas as pd
import yaml
from scipy.sparse import csr_matrix

from recbole_coupledcf.data.task import PHASES, Task, pair_matrix
from recbole_coupledcf.errors import UserError
from recbole_coupledcf.files import write_atomic
from recbole_coupledcf.options.declarations import PATH_OPTIONS
from recbole_coupledcf.options.resolve import SPLIT_OPTIONS, task_settings
from recbole_coupledcf.options.schema import Options
from recbole_coupledcf.tables.lists import read_candidates, read_held_out


def _numbers(rows: pd.DataFrame, column: str, ids: pd.Index, path: str) -> np.ndarray:
    numbers = ids.get_indexer(pd.Index(rows[column].astype(object)))
    if (numbers < 1).any():
        row = rows[numbers < 1].iloc[0]
        raise UserError(f"{path}, line {row['line']}: {column} {row[column]!r} is not in the data set's interactions.")
    return numbers


def supplied_rows(task: Task, options: Options, name: str, notes: list[str]) -> np.ndarray | None:
    """Which interactions the user's files hold out for ``name`` (valid or test), or None if they do not say."""
    if path := getattr(options, f"{name}_items"):
        rows = read_held_out(Path(path), encoding=options.encoding, notes=notes)
    elif path := getattr(options, f"{name}_candidates"):
        rows = (
            read_candidates(Path(path), encoding=options.encoding)
            .dropna(subset="held_out")
            .drop_duplicates(["user", "held_out"])
        )
        if rows.empty:
            return None
        rows = rows.assign(item=rows["held_out"])
    else:
        return None
    keys = _numbers(rows, "user", task.events.user_ids, path) * task.shape[1] + _numbers(
        rows, "item", task.events.item_ids, path
    )
    ours = task.events.pair_keys()
    if (absent := ~np.isin(keys, ours)).any():
        row = rows[absent].iloc[0]
        raise UserError(
            f"{path}, line {row['line']}: user {row['user']!r} never had item {row['item']!r}. "
            "Held-out pairs must be among the data set's positives. A separate test file goes to `data import --test`."
        )
    held_out = np.zeros(len(ours), bool)  # where a pair's repeats are kept, only its last
    listed = np.flatnonzero(np.isin(ours, keys))[::-1]
    held_out[listed[np.unique(ours[listed], return_index=True)[1]]] = True
    return held_out


def supplied_candidates(task: Task, phase: int, path: str, encoding: str | None, notes: list[str]) -> csr_matrix:
    rows = read_candidates(Path(path), encoding=encoding, notes=notes)
    users = _numbers(rows, "user", task.events.user_ids, path)
    items = task.events.item_ids.get_indexer(pd.Index(rows["item"].astype(object)))
    held_out = task.targets(phase)
    if (named := rows["held_out"].notna().to_numpy()).any():
        agrees = np.asarray(
            held_out[users[named], _numbers(rows[named], "held_out", task.events.item_ids, path)]
        ).ravel()
        if not agrees.all():
            row = rows[named][~agrees].iloc[0]
            raise UserError(f"{path}, line {row['line']}: item {row['held_out']!r} is not held out for that user.")
    known = items > 0
    if known.mean() < 0.5:
        row = rows[~known].iloc[0]
        raise UserError(
            f"{path}: most candidates, such as {row['item']!r} on line {row['line']}, are not in the data set."
        )
    lists = pair_matrix(users[known], items[known], task.shape)
    repeats = known.sum() - lists.nnz
    lists = lists > held_out
    had = task.positives
    choices = task.pool(phase).sum() - np.diff(had.indptr)
    if len(bare := np.flatnonzero((np.diff(held_out.indptr) > 0) & (np.diff(lists.indptr) == 0) & (choices > 0))):
        raise UserError(
            f"{path} has no candidates for user {task.events.user_ids[bare[0]]!r}, who has a held-out item."
        )
    if repeats or not known.all():
        notes.append(
            f"{Path(path).name}: {repeats:,} repeated candidates count once, and {(~known).sum():,} that have no "
            "interactions are left out."
        )
    if seen := lists.multiply(had).nnz:
        notes.append(f"{Path(path).name}: {seen:,} candidates are items that their user has had. They are kept.")
    return lists


def export_split(task: Task, options: Options, folder: Path) -> None:
    """Write each phase's pairs and candidates in the form that ``test_items`` and ``test_candidates`` read.

    The options beside them are read with them, and restore what the pairs do not say, such as the order of events.
    """
    folder.mkdir(exist_ok=True)
    kept = {key: value for key, value in task_settings(options).items() if key not in PATH_OPTIONS}
    write_atomic(folder / SPLIT_OPTIONS, yaml.safe_dump(kept, sort_keys=False))
    for name, phase in PHASES.items():
        for kind, matrix in {"items": task.matrix(phase), "candidates": task.candidates.get(phase)}.items():
            if matrix is not None:
                users, items = matrix.nonzero()
                frame = pd.DataFrame({"user_id": task.events.user_ids[users], "item_id": task.events.item_ids[items]})
                text = frame.to_csv(sep="\t", index=False, lineterminator="\n")
                # A byte-order mark keeps the file readable beside data in another encoding.
                write_atomic(folder / f"{name}_{kind}.tsv", "\ufeff" * bool(options.encoding) + text)
