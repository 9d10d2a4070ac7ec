"""Keys that change whenever a result could, so that stored results are never served for something else."""

import hashlib
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from recbole_coupledcf import __version__
from recbole_coupledcf.options.resolve import PATH_OPTIONS, PLACE_OPTIONS, dataset_folder


def digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True, default=str).encode()).hexdigest()[:12]


def data_key(options: Mapping[str, Any]) -> str:
    """From the content of every file that a run reads, wherever it lies."""
    folder = dataset_folder(options)
    files = {path.name: path for suffix in ("inter", "user", "item") for path in folder.glob(f"*.{suffix}")}
    files |= {key: Path(options[key]) for key in PATH_OPTIONS if key != "data_path" and options[key]}
    hashes = {}
    for name, path in files.items():
        with path.open("rb") as file:
            hashes[name] = hashlib.file_digest(file, "sha256").hexdigest()
    return digest(hashes)


def run_key(options: Mapping[str, Any], data: str) -> str:
    computed = {key: value for key, value in options.items() if key not in PLACE_OPTIONS and key not in PATH_OPTIONS}
    return digest([computed, data, __version__])
