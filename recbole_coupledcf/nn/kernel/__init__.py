"""Parts of the networks compiled by Numba for CPUs. Each has a form in torch that it is tested against.

A module here compiles its kernels when it is imported. Ask ``compiles`` first, and use the torch form if it says no.
"""

import logging
from functools import cache
from importlib import import_module

log = logging.getLogger(__name__)


@cache
def compiles(module: str) -> bool:
    """Whether the kernels in that module of this package can run. Ask last, because Numba takes a moment to import."""
    try:
        import_module(f"{__name__}.{module}")
    except Exception as error:  # Numba and LLVM raise many kinds
        cause = " ".join(str(error).split())[:200]
        log.warning(f"The kernel {module} did not compile ({cause}). Its slower form in torch is used instead.")
        return False
    return True
