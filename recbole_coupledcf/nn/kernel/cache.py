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
_HASH_DIGITS = 12  # in the name of a file or a folder


def _short_hash(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:_HASH_DIGITS]


@cache
def folder() -> Path:
    """The kernels' folder, named for everything that their machine code depends on."""
    package = Path(__file__).parents[2]
    paths = [*package.glob("nn/kernel/*.py"), *package.glob("models/*/kernels/*.py")]
    sources = [path.read_bytes() for path in sorted(paths)]
    versions = (sys.version, numba.__version__, llvmlite.__version__, np.__version__)
    key = _short_hash(repr((sources, versions, private.processor())))
    parent = os.environ.get("NUMBA_CACHE_DIR") or user_cache_dir("recbole-coupledcf", appauthor=False)
    return Path(parent, f"kernels-{key}")


@cache
def _report_unwritable() -> None:
    """Warn once, however many kernels cannot be saved."""
    log.warning(f"Cannot write to {folder()}, so every run compiles its kernels. Set NUMBA_CACHE_DIR to keep them.")


class KernelCache(private.NullCache):
    """The cache of one function: a file for each signature, which starts with a checksum of the rest."""

    def __init__(self, name: str) -> None:
        self.name = name

    def _path(self, signature: Any) -> Path:
        return folder() / f"{self.name}-{_short_hash(str(signature))}"

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        """The function as compiled for ``sig``. If its file is missing or damaged, None makes Numba compile it."""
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
        """Save ``cres``, the result of compiling the function for ``sig``."""
        code = private.to_bytes(cres)
        checksum = hashlib.sha256(code).digest()
        try:
            folder().mkdir(parents=True, exist_ok=True)
            write_atomic(self._path(sig), checksum + code)
        except OSError:
            _report_unwritable()
