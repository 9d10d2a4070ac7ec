"""A model's user and item vectors as Parquet files, with a measure of what their dot product leaves out."""

from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from torch import Tensor

from recbole_coupledcf.errors import UserError
from recbole_coupledcf.files import write_json, writing
from recbole_coupledcf.scoring.contract import Factors
from recbole_coupledcf.scoring.lists import hide, top_k
from recbole_coupledcf.serving.audience import Audience

_USERS_AT_ONCE = 4096
_PAIRS_AT_ONCE = 1 << 24
_COMPARED_USERS = 500
_TOP = 10  # the model's best items, which the vectors should find
_CANDIDATES = 100  # the longer list of the vectors that they are also looked for in


def export(everyone: Audience, folder: Path) -> dict[str, Any]:
    """Write the users' and the items' vectors to a folder, and return what its ``export.json`` holds."""
    first = _factors(everyone, np.arange(1))  # the first user's, which come with all the items' vectors
    block_size = int(np.clip(_PAIRS_AT_ONCE // len(first.items), 1, _USERS_AT_ONCE))
    recalls = _recalls(everyone, block_size)

    _write_vectors(everyone, first, folder, block_size)
    record = {
        "model": everyone.catalogue.model.spec.name,
        "size": first.items.shape[1],
        "left_out": list(first.left_out),
        "recall": recalls,
        "summary": _summary(everyone, first, recalls, folder),
    }
    write_json(folder / "export.json", record)
    return record


def _factors(everyone: Audience, users: np.ndarray) -> Factors:
    """The vectors ``[users, size]`` of some of the audience, and those ``[items, size]`` of the whole catalogue."""
    catalogue = everyone.catalogue
    factors = catalogue.model.scorer.factors(everyone.queries(users), catalogue.all_items)
    if factors is None:
        raise UserError(
            f"The score of {catalogue.model.spec.name} is not a dot product of two vectors, as those of CoupledCFPlus, "
            "BPR, LightGCN and SASRec are. `recommend --all --output=FILE` writes its lists."
        )
    return factors


def _blocks(users: np.ndarray, size: int) -> list[np.ndarray]:
    return np.split(users, range(size, len(users), size))


def _recalls(everyone: Audience, block_size: int) -> dict[str, float]:
    """The share of a sample of users' ten best items that the vectors put among their first 10, and their first 100."""
    sample = np.random.default_rng(0).permutation(len(everyone.names))[:_COMPARED_USERS]
    offered = everyone.catalogue.offered

    blocks = []
    for users in _blocks(sample, block_size):
        factors = _factors(everyone, users)
        hidden = everyone.hidden_items(users)
        best_scores, best = top_k(hide(everyone.scores(users), offered, hidden), _TOP)
        candidates = top_k(hide(factors.queries @ factors.items.T, offered, hidden), _CANDIDATES)[1]
        is_match = best[..., None] == candidates[:, None]  # [users, top, candidates]
        blocks.append(is_match[best_scores > -np.inf].cpu().numpy())
    matches = np.concatenate(blocks)  # [best items of all users, candidates]

    recalls = {}
    for k in (_TOP, _CANDIDATES):
        is_found = matches[:, :k].any(1)
        recalls[str(k)] = round(float(is_found.mean()), 4)
    return recalls


def _table(id_column: str, ids: np.ndarray, vectors: Tensor) -> pa.Table:
    """A table of ids and their ``vectors [ids, size]``."""
    numbers = vectors.float().cpu().numpy().ravel()
    lists = pa.FixedSizeListArray.from_arrays(numbers, vectors.shape[1])
    return pa.table({id_column: pa.array(ids, pa.string()), "vector": lists})


def _write_vectors(everyone: Audience, first: Factors, folder: Path, block_size: int) -> None:
    """Write ``users.parquet`` and ``items.parquet``. The files are replaced only once both are written."""
    catalogue = everyone.catalogue
    offered = np.flatnonzero(catalogue.offered)
    folder.mkdir(parents=True, exist_ok=True)

    with writing(folder / "users.parquet") as users_file, writing(folder / "items.parquet") as items_file:
        items = _table("item_id", catalogue.items.names[offered], first.items.cpu()[offered])
        if catalogue.model.titles:
            items = items.append_column("title", pa.array(catalogue.titles[offered], pa.string()))
        pq.write_table(items, items_file)

        schema = _table("user_id", everyone.names[:1], first.queries).schema
        with pq.ParquetWriter(users_file, schema) as writer:
            for users in _blocks(np.arange(len(everyone.names)), block_size):
                vectors = _factors(everyone, users).queries
                writer.write_table(_table("user_id", everyone.names[users], vectors))


def _summary(everyone: Audience, first: Factors, recalls: dict[str, float], folder: Path) -> str:
    """A few sentences on what was written, and on how near it comes to the model."""
    size = first.items.shape[1]
    users = len(everyone.names)
    items = np.count_nonzero(everyone.catalogue.offered)
    written = f"Wrote vectors of {size} numbers for {users:,} users and {items:,} items to {folder}."

    if first.left_out:
        fidelity = (
            f"Their dot product leaves out {', '.join(first.left_out)}. Of the model's ten best items for a user, it "
            f"puts {recalls['10']:.0%} among its first 10 and {recalls['100']:.0%} among its first 100."
        )
    else:
        fidelity = "Their dot product is the whole score."
    return f"{written} {fidelity} It does not hide the items that a user has had."
