"""The tools for compiling kernels with Numba, and the kernels that several models share.

Each kernel has a form in torch that it is tested against. A module compiles its kernels when it is imported, so ask
``compiles`` first, and use the torch form if it says no.
"""

import logging
from functools import cache
from importlib import import_module

log = logging.getLogger(__name__)


@cache
def compiles(module: str) -> bool:
    """Whether the kernels in a module, such as ``nn.kernel.softmax``, can run. Ask last: Numba is slow to import."""
    try:
        import_module(f"recbole_coupledcf.{module}")
    except Exception as error:  # Numba and LLVM raise many kinds
        cause = " ".join(str(error).split())[:200]
        log.warning(f"The kernel {module} did not compile ({cause}). Its slower form in torch is used instead.")
        return False
    return True
