"""Keys that change whenever a result could, so that stored results are never served for something else."""

import hashlib
import json
from pathlib import Path
from typing import TYPE_CHECKING, Any

from recbole_coupledcf.options.protocols import SUPPLIED
from recbole_coupledcf.options.resolve import dataset_folder
from recbole_coupledcf.options.schema import Options, portable
from recbole_coupledcf.version import __version__

if TYPE_CHECKING:
    from recbole_coupledcf.tables.atomic import AtomicData


def digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True, default=str).encode()).hexdigest()[:12]


def data_key(options: Options, frames: "AtomicData | None" = None) -> str:
    """From the content of every table that a run reads, wherever it lies."""
    paths = {key: Path(getattr(options, key)) for key in SUPPLIED if getattr(options, key)}
    hashes = {}
    if frames:
        from pandas.util import hash_pandas_object

        for table in filter(None, (frames.inter, frames.user, frames.item)):
            lists = {name: table.frame[name].map(repr) for name, kind in table.types.items() if kind.endswith("_seq")}
            rows = hash_pandas_object(table.frame.assign(**lists)).to_numpy()
            hashes[table.path.name] = digest([list(table.types.items()), hashlib.sha256(rows.tobytes()).hexdigest()])
    else:
        folder = dataset_folder(options)
        paths |= {path.name: path for suffix in ("inter", "user", "item") for path in folder.glob(f"*.{suffix}")}
    for name, path in paths.items():
        with path.open("rb") as file:
            hashes[name] = hashlib.file_digest(file, "sha256").hexdigest()
    return digest(hashes)


def run_key(options: Options, data: str) -> str:
    computed = portable(options.to_dict())
    return digest([computed | {"model": options.spec.name}, options.spec.code, data, __version__])
