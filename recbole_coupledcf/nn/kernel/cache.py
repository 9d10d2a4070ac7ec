"""Keeping compiled kernels on disk. A cache that cannot be read or written only costs the time to compile again.

Numba's own cache raises such errors, runs damaged machine code, and lets two processors race for one file.
"""

import hashlib
import logging
import os
import sys
from functools import cache
from pathlib import Path
from typing import Any

import llvmlite
import numba
import numpy as np
from platformdirs import user_cache_dir

from recbole_coupledcf.files import write_atomic
from recbole_coupledcf.nn.kernel import private

log = logging.getLogger(__name__)
_CHECKSUM_BYTES = 32


@cache
def folder() -> Path:
    """The kernels' folder, named for everything that their machine code depends on."""
    package = Path(__file__).parents[2]
    paths = [*package.glob("nn/kernel/*.py"), *package.glob("models/*/kernels/*.py")]
    sources = [path.read_bytes() for path in sorted(paths)]
    versions = (sys.version, numba.__version__, llvmlite.__version__, np.__version__)
    key = hashlib.sha256(repr((sources, versions, private.processor())).encode()).hexdigest()
    parent = os.environ.get("NUMBA_CACHE_DIR") or user_cache_dir("recbole-coupledcf", appauthor=False)
    return Path(parent, f"kernels-{key[:12]}")


@cache
def _report_unwritable() -> None:
    log.warning(f"Cannot write to {folder()}, so every run compiles its kernels. Set NUMBA_CACHE_DIR to keep them.")


class KernelCache(private.NullCache):
    """The cache of one function: a file for each signature, which starts with a checksum of the rest."""

    def __init__(self, name: str) -> None:
        self.name = name

    def _path(self, signature: Any) -> Path:
        key = hashlib.sha256(str(signature).encode()).hexdigest()
        return folder() / f"{self.name}-{key[:12]}"

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        try:
            content = self._path(sig).read_bytes()
        except OSError:
            return None
        checksum = content[:_CHECKSUM_BYTES]
        code = content[_CHECKSUM_BYTES:]
        if hashlib.sha256(code).digest() != checksum:
            return None
        return private.from_bytes(code, target_context)

    def save_overload(self, sig: Any, cres: Any) -> None:
        code = private.to_bytes(cres)
        try:
            folder().mkdir(parents=True, exist_ok=True)
            write_atomic(self._path(sig), hashlib.sha256(code).digest() + code)
        except OSError:
            _report_unwritable()
