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

# A matrix with any strides, such as a transpose or a band of columns.
Strided2 = Annotated[np.ndarray, types.float32[:, :]]

_SCALAR_TYPES = {int: types.int64, float: types.float64}
_OPTIONS: dict[str, Any] = {
    "error_model": "numpy",
    "fastmath": {"contract", "reassoc"},
    **private.WITHOUT_REFERENCE_COUNTS,
}


def _numba_type(annotation: Any) -> Any:
    if annotation in _SCALAR_TYPES:
        return _SCALAR_TYPES[annotation]
    _, array_type = get_args(annotation)
    return array_type


def argument_types(function: Callable[..., Any]) -> tuple[Any, ...]:
    """Numba's types for the function's annotations."""
    hints = get_type_hints(function, include_extras=True)
    del hints["return"]
    return tuple(_numba_type(hint) for hint in hints.values())


def _cache_name(function: Callable[..., Any]) -> str:
    """The start of the names of a function's cache files, such as ``bags._gather``."""
    module = function.__module__.rpartition(".")[2]
    return f"{module}.{function.__name__}"


def kernel(function: Callable[..., Any], arguments: Sequence[Any] | None = None) -> Any:
    """Compile a function for Python to call. By default its ``arguments`` have the annotated types."""
    compiled: Any = numba.njit(nogil=True, **_OPTIONS, **private.ONLY_FOR_PYTHON)(function)
    private.set_cache(compiled, KernelCache(_cache_name(function)))
    if arguments is None:
        arguments = argument_types(function)
    compiled.compile(tuple(arguments))
    compiled.disable_compile()
    return compiled


def c_kernel(function: Callable[..., Any], parallel: bool = False) -> Any:
    """Compile a function that returns nothing, for other compiled code to call at its ``address``."""
    signature = types.none(*argument_types(function))
    options = {"parallel": True} if parallel else dict(_OPTIONS)
    suffix = ".parallel" if parallel else ""
    compiled = private.c_function(function, signature, options)
    private.set_cache(compiled, KernelCache(_cache_name(function) + suffix))
    compiled.compile()
    return compiled


def helper(function: Callable[..., Any]) -> Any:
    """Mark a function that only kernels call. It is compiled into them, and cached with them."""
    return numba.njit(**_OPTIONS, **private.WITHOUT_WRAPPERS)(function)


def empty(*shape: int) -> np.ndarray:
    """An uninitialised float32 array that starts on a cache line."""
    return torch.empty(shape, dtype=torch.float32).numpy()


def zeros(*shape: int) -> np.ndarray:
    """A float32 array of zeros that starts on a cache line."""
    return torch.zeros(shape, dtype=torch.float32).numpy()


def arrays(*tensors: torch.Tensor) -> list[np.ndarray]:
    """The tensors as contiguous arrays, which is how a kernel takes them."""
    return [tensor.detach().contiguous().numpy() for tensor in tensors]
