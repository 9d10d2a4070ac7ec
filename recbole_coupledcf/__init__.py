"""CoupledCF for RecBole. Names are imported on first use, so that the command line starts without torch."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from recbole_coupledcf.errors import UserError
    from recbole_coupledcf.experiment.objective import objective_function
    from recbole_coupledcf.experiment.run import run
    from recbole_coupledcf.model.paper import CoupledCF, DeepCF, gCoupledCF, lCoupledCF
    from recbole_coupledcf.model.plus import CoupledCFPlus
    from recbole_coupledcf.serving.recommender import load
    from recbole_coupledcf.tables.importer import import_data
    from recbole_coupledcf.toolkit.registry import register

__version__ = "0.1.0"
__all__ = [
    "CoupledCF", "CoupledCFPlus", "DeepCF", "UserError", "gCoupledCF", "import_data", "lCoupledCF", "load",
    "objective_function", "register", "run",
]  # fmt: skip

_MODULES = {
    **dict.fromkeys(("CoupledCF", "lCoupledCF", "gCoupledCF", "DeepCF"), "model.paper"),
    "CoupledCFPlus": "model.plus",
    "UserError": "errors",
    "import_data": "tables.importer",
    "load": "serving.recommender",
    "objective_function": "experiment.objective",
    "register": "toolkit.registry",
    "run": "experiment.run",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f".{_MODULES[name]}", __name__), name)
