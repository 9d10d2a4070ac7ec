"""Finding models by name."""

import sys
from importlib.machinery import ModuleSpec
from importlib.util import module_from_spec

from recbole.utils import get_model

from recbole_coupledcf.model.baselines import AttributeCosine, AttributeRidge, Pop, WideDeep
from recbole_coupledcf.model.paper import CoupledCF, DeepCF, gCoupledCF, lCoupledCF
from recbole_coupledcf.model.plus import CoupledCFPlus
from recbole_coupledcf.toolkit import patches

_OURS = (CoupledCF, lCoupledCF, gCoupledCF, DeepCF, CoupledCFPlus)
_BASELINES = (AttributeCosine, AttributeRidge, Pop, WideDeep)


def model_class(name: str) -> type:
    return {model.__name__: model for model in (*_OURS, *_BASELINES)}.get(name) or get_model(name)


def register() -> None:
    """Let RecBole's own look-ups, such as ``Config(model="CoupledCF")``, find our five models."""
    patches.apply()
    for model in _OURS:
        module = module_from_spec(ModuleSpec(f"recbole.model.context_aware_recommender.{model.__name__.lower()}", None))
        setattr(module, model.__name__, model)
        sys.modules[module.__name__] = module
