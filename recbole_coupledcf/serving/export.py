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
_SHORT = 10
_LONG = 100


def _table(name: str, ids: np.ndarray, vectors: Tensor) -> pa.Table:
    lists = pa.FixedSizeListArray.from_arrays(vectors.float().cpu().numpy().ravel(), vectors.shape[1])
    return pa.table({name: pa.array(ids, pa.string()), "vector": lists})


def _factors(everyone: Audience, part: np.ndarray) -> Factors:
    catalogue = everyone.catalogue
    if (factors := catalogue.model.scorer.factors(everyone.queries(part), catalogue.all_items)) is None:
        raise UserError(
            f"The score of {catalogue.model.spec.name} is not a dot product of two vectors, as those of CoupledCFPlus, "
            "BPR, LightGCN and SASRec are. `recommend --all --output=FILE` writes its lists."
        )
    return factors


def _recalls(everyone: Audience, step: int) -> dict[str, float]:
    """The share of a sample of users' ten best items that the vectors put among their first 10, and their first 100."""
    sample = np.random.default_rng(0).permutation(len(everyone.names))[:_COMPARED_USERS]
    found = []
    for part in np.split(sample, range(step, len(sample), step)):
        factors = _factors(everyone, part)
        rules = (everyone.catalogue.offered, everyone.had(part))
        values, best = top_k(hide(everyone.scores(part), *rules), _SHORT)
        near = top_k(hide(factors.queries @ factors.items.T, *rules), _LONG)[1]
        found.append((best[..., None] == near[:, None])[values > -np.inf].cpu().numpy())
    return {str(k): round(float(np.concatenate(found)[:, :k].any(1).mean()), 4) for k in (_SHORT, _LONG)}


def export(everyone: Audience, folder: Path) -> dict[str, Any]:
    """Replace the files once both are written, and return what ``export.json`` holds."""
    catalogue = everyone.catalogue
    count = len(everyone.names)
    first = _factors(everyone, np.arange(1))
    offered = np.flatnonzero(catalogue.offered)
    step = int(np.clip(_PAIRS_AT_ONCE // len(first.items), 1, _USERS_AT_ONCE))
    size = first.items.shape[1]
    recalls = _recalls(everyone, step)
    summary = f"Wrote vectors of {size} numbers for {count:,} users and {len(offered):,} items to {folder}. " + (
        f"Their dot product leaves out {', '.join(first.left_out)}. Of the model's ten best items for a user, it puts "
        f"{recalls['10']:.0%} among its first 10 and {recalls['100']:.0%} among its first 100."
        if first.left_out
        else "Their dot product is the whole score."
    )
    summary += " It does not hide the items that a user has had."
    record = {"model": catalogue.model.spec.name, "size": size, "left_out": list(first.left_out), "recall": recalls}
    folder.mkdir(parents=True, exist_ok=True)
    with writing(folder / "users.parquet") as users_file, writing(folder / "items.parquet") as items_file:
        items = _table("item_id", catalogue.items.names[offered], first.items.cpu()[offered])
        if catalogue.model.titles:
            items = items.append_column("title", pa.array(catalogue.titles[offered], pa.string()))
        pq.write_table(items, items_file)
        with pq.ParquetWriter(users_file, _table("user_id", everyone.names[:1], first.queries).schema) as file:
            for part in np.split(np.arange(count), range(step, count, step)):
                file.write_table(_table("user_id", everyone.names[part], _factors(everyone, part).queries))
    write_json(folder / "export.json", record := record | {"summary": summary})
    return record
