"""Every use of a name that Numba keeps private. Without them, the kernels do not compile and torch's forms run."""

import pickle
from typing import Any

from numba.core import cgutils, serialize
from numba.core.caching import NullCache
from numba.core.ccallback import CFunc
from numba.core.compiler import CompileResult
from numba.core.registry import cpu_target

__all__ = ["NullCache", "cgutils"]

WITHOUT_REFERENCE_COUNTS = {"_nrt": False}
"""The option of ``njit`` for code that allocates nothing."""
ONLY_FOR_PYTHON: dict[str, Any] = {"no_cfunc_wrapper": True}
"""The option for code that needs no entry for C."""
WITHOUT_WRAPPERS: dict[str, Any] = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True}
"""The options for code that only other compiled code calls."""


def array_data(context: Any, builder: Any, array_type: Any, array: Any) -> Any:
    """Inside an intrinsic, the pointer to an array's first element."""
    return context.make_array(array_type)(context, builder, array).data


def processor() -> tuple[str, ...]:
    """The system, the processor and the instructions that Numba compiles for."""
    return cpu_target.target_context.codegen().magic_tuple()


def c_function(function: Any, signature: Any, options: dict[str, Any]) -> Any:
    """What ``numba.cfunc`` makes, but not yet compiled, so that it can be given a cache first."""
    return CFunc(function, (signature.args, signature.return_type), {}, options)


def set_cache(function: Any, cache: NullCache) -> None:
    """Make a Numba function load and save its machine code through ``cache``."""
    function._cache = cache


def to_bytes(compiled: Any) -> bytes:
    """The result of a compilation, serialised as in Numba's own cache."""
    return serialize.dumps(compiled._reduce())


def from_bytes(content: bytes, context: Any) -> Any:
    """The inverse of ``to_bytes``. Like Numba's own cache, it unpickles what this package wrote."""
    context.refresh()
    return CompileResult._rebuild(context, *pickle.loads(content))  # noqa: S301
