"""Our models inside stock RecBole."""

import sys
from importlib.machinery import ModuleSpec
from importlib.util import module_from_spec

from recbole_coupledcf.adapters import patches
from recbole_coupledcf.options.registry import registry


def register() -> None:
    """Let RecBole's own look-ups, such as ``Config(model="CoupledCF")``, find our five models."""
    patches.apply()
    for name, spec in registry().items():
        if spec.network:
            module = module_from_spec(ModuleSpec(f"recbole.model.context_aware_recommender.{name.lower()}", None))
            setattr(module, name, spec.model_class())
            sys.modules[module.__name__] = module
