"""Every use of a name that Numba keeps private. Without them, the networks run in their torch form."""

import hashlib
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import numba
from platformdirs import user_cache_dir

try:
    from numba.core import cgutils
    from numba.core.base import BaseContext
    from numba.core.options import DefaultOptions
except ImportError:
    BaseContext = DefaultOptions = cgutils = object  # type: ignore[assignment, misc]


@cache
def has_intrinsics() -> bool:
    """Whether ``array_data`` and ``cgutils`` work, which the vectorised kernels need."""
    return hasattr(BaseContext, "make_array")


def array_data(context: Any, builder: Any, array_type: Any, array: Any) -> Any:
    """Inside an intrinsic, the pointer to an array's first element."""
    return context.make_array(array_type)(context, builder, array).data


def without_reference_counts() -> dict[str, Any]:
    """The option of ``njit`` that spares code which allocates nothing from counting references."""
    return {"_nrt": False} if hasattr(DefaultOptions, "_nrt") else {}


@cache
def _version() -> str:
    """Numba notices a change in a function's own file, but not in the files of those that it calls."""
    code = b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py")))
    return f"kernels-{hashlib.sha256(code).hexdigest()[:12]}"


def cached_njit(**options: Any) -> Callable[[Any], Any]:
    """``njit``, cached in the user's cache folder unless ``NUMBA_CACHE_DIR`` is set."""

    def compile(function: Any) -> Any:
        settings: Any = numba.config
        before = getattr(settings, "CACHE_DIR", "")
        settings.CACHE_DIR = str(Path(before or user_cache_dir("recbole-coupledcf", appauthor=False), _version()))
        try:
            return numba.njit(cache=True, nogil=True, **options)(function)
        finally:
            settings.CACHE_DIR = before

    return compile
