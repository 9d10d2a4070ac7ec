"""CoupledCF for RecBole. Names are imported on first use, so that the command line starts without torch."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from recbole_coupledcf.errors import UserError
    from recbole_coupledcf.experiment.benchmark.run import benchmark
    from recbole_coupledcf.experiment.run import objective_function, run
    from recbole_coupledcf.experiment.tuning.search import tune
    from recbole_coupledcf.experiment.updating.run import update
    from recbole_coupledcf.io.importer import import_data
    from recbole_coupledcf.models.paper import CoupledCF, DeepCF, gCoupledCF, lCoupledCF
    from recbole_coupledcf.models.plus import CoupledCFPlus
    from recbole_coupledcf.models.stock import register
    from recbole_coupledcf.serving.recommender import load

__version__ = "0.5.0"
__all__ = [
    "CoupledCF", "CoupledCFPlus", "DeepCF", "UserError", "benchmark", "gCoupledCF", "import_data", "lCoupledCF", "load",
    "objective_function", "register", "run", "tune", "update",
]  # fmt: skip

_MODULES = {
    **dict.fromkeys(("CoupledCF", "lCoupledCF", "gCoupledCF", "DeepCF"), "models.paper"),
    **dict.fromkeys(("run", "objective_function"), "experiment.run"),
    "CoupledCFPlus": "models.plus",
    "UserError": "errors",
    "benchmark": "experiment.benchmark.run",
    "import_data": "io.importer",
    "load": "serving.recommender",
    "register": "models.stock",
    "tune": "experiment.tuning.search",
    "update": "experiment.updating.run",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f".{_MODULES[name]}", __name__), name)
