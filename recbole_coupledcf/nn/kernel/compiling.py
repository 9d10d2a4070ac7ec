"""The decorators that compile a kernel, and the types that its arguments are annotated with.

Compiled code allocates nothing: its caller passes the outputs and any scratch space. That halves the time to compile.
"""

from collections.abc import Callable, Sequence
from typing import Annotated, Any, get_args, get_type_hints

import numba
import numpy as np
import torch
from numba import types

from recbole_coupledcf.nn.kernel import private
from recbole_coupledcf.nn.kernel.cache import KernelCache

# Contiguous arrays. The digit is the number of dimensions.
Floats = Annotated[np.ndarray, types.float32[::1]]
Floats2 = Annotated[np.ndarray, types.float32[:, ::1]]
Floats3 = Annotated[np.ndarray, types.float32[:, :, ::1]]
Floats4 = Annotated[np.ndarray, types.float32[:, :, :, ::1]]
Floats5 = Annotated[np.ndarray, types.float32[:, :, :, :, ::1]]
Doubles = Annotated[np.ndarray, types.float64[::1]]
Doubles2 = Annotated[np.ndarray, types.float64[:, ::1]]
Ints = Annotated[np.ndarray, types.int32[::1]]
Longs = Annotated[np.ndarray, types.int64[::1]]
Longs2 = Annotated[np.ndarray, types.int64[:, ::1]]
Strided2 = Annotated[np.ndarray, types.float32[:, :]]

_NUMBERS = {int: types.int64, float: types.float64}
_OPTIONS: dict[str, Any] = {
    "error_model": "numpy",
    "fastmath": {"contract", "reassoc"},
    **private.WITHOUT_REFERENCE_COUNTS,
}


def argument_types(function: Callable[..., Any]) -> tuple[Any, ...]:
    """Numba's types for the function's annotations."""
    hints = get_type_hints(function, include_extras=True)
    del hints["return"]
    return tuple(_NUMBERS[hint] if hint in _NUMBERS else get_args(hint)[1] for hint in hints.values())


def _name(function: Callable[..., Any]) -> str:
    return f"{function.__module__.rpartition('.')[2]}.{function.__name__}"


def kernel(function: Callable[..., Any], arguments: Sequence[Any] | None = None) -> Any:
    """Compile a function for Python to call. By default its ``arguments`` have the annotated types."""
    compiled: Any = numba.njit(nogil=True, **_OPTIONS, **private.ONLY_FOR_PYTHON)(function)
    private.set_cache(compiled, KernelCache(_name(function)))
    compiled.compile(tuple(arguments or argument_types(function)))
    compiled.disable_compile()
    return compiled


def c_kernel(function: Callable[..., Any], parallel: bool = False) -> Any:
    """Compile a function that returns nothing, for other compiled code to call at its ``address``."""
    signature = types.none(*argument_types(function))
    compiled = private.c_function(function, signature, {"parallel": True} if parallel else dict(_OPTIONS))
    private.set_cache(compiled, KernelCache(_name(function) + (".parallel" if parallel else "")))
    compiled.compile()
    return compiled


def helper(function: Callable[..., Any]) -> Any:
    """Mark a function that only kernels call. It is compiled into them, and cached with them."""
    return numba.njit(**_OPTIONS, **private.WITHOUT_WRAPPERS)(function)


def empty(*shape: int) -> np.ndarray:
    """An uninitialised float32 array that starts on a cache line."""
    return torch.empty(shape, dtype=torch.float32).numpy()


def zeros(*shape: int) -> np.ndarray:
    return torch.zeros(shape, dtype=torch.float32).numpy()


def arrays(*tensors: torch.Tensor) -> list[np.ndarray]:
    """The tensors as a kernel takes them."""
    return [tensor.detach().contiguous().numpy() for tensor in tensors]
