"""A user's own model: importing it, and describing it as the registry describes ours.

Call ``find_model`` only with what the user typed on the command line or passed in Python, never with a file's content.
"""

import hashlib
import inspect
import sys
import sysconfig
from contextlib import suppress
from importlib import import_module
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path
from types import ModuleType
from typing import Any

from pydantic import TypeAdapter

from recbole_coupledcf.errors import UserError, suggestion
from recbole_coupledcf.options.registry import ModelSpec, built_in_model, options_read_by, registered_ancestor, registry
from recbole_coupledcf.options.values import checked

Model = str | type | ModelSpec
_LIBRARIES = ("recbole", "recbole_coupledcf", "torch", "builtins", "abc", "typing")
_FAMILIES = {"ContextRecommender": "context", "SequentialRecommender": "sequential", "GeneralRecommender": "general"}
_LOSSES = {"POINTWISE": ("pointwise", 4), "PAIRWISE": ("pairwise", 1), "LISTWISE": ("per_user", 0)}


def find_model(model: Model) -> ModelSpec:
    """The entry for a built-in model's name, for ``module:Class`` or ``file.py:Class``, or for a class."""
    if isinstance(model, ModelSpec):
        return model
    if isinstance(model, str) and ":" not in model:
        return built_in_model(model)
    return _describe(_import_class(model) if isinstance(model, str) else model)


def _import_class(reference: str) -> Any:
    where, _, name = reference.rpartition(":")
    try:
        module = _import_file(Path(where).expanduser()) if where.endswith(".py") else _import_module(where)
    except Exception as error:
        raise UserError(f"Cannot import {where}: {type(error).__name__}: {error}") from error
    if not hasattr(module, name):
        classes = [key for key, value in vars(module).items() if isinstance(value, type)]
        raise UserError(f"{where} has no class {name!r}.{suggestion(name, classes)}")
    return getattr(module, name)


def _search(folder: Path) -> None:
    if str(folder) not in sys.path:
        sys.path.append(str(folder))


def _import_module(name: str) -> ModuleType:
    _search(Path.cwd())  # as `python -m` does
    return import_module(name)


def _import_file(path: Path) -> ModuleType:
    # Named for its content, so that it hides no other module and an edited file is read again.
    name = f"{path.stem.replace('.', '_')}_{hashlib.sha256(bytes(path.resolve()) + path.read_bytes()).hexdigest()[:8]}"
    if name not in sys.modules:
        _search(path.resolve().parent)  # it may import the files beside it
        spec = spec_from_file_location(name, path.resolve())
        assert spec and spec.loader
        sys.modules[name] = module_from_spec(spec)
        try:
            spec.loader.exec_module(sys.modules[name])
        except BaseException:
            del sys.modules[name]
            raise
    return sys.modules[name]


def own_classes(model: type) -> list[type]:
    """The class and those of its ancestors that the user wrote."""
    return [kind for kind in model.__mro__ if kind.__module__.partition(".")[0] not in _LIBRARIES]


def _describe(model: Any) -> ModelSpec:
    bases = {kind.__name__ for kind in getattr(model, "__mro__", ()) if kind.__module__.startswith("recbole.")}
    if not (family := next((family for base, family in _FAMILIES.items() if base in bases), None)):
        raise UserError(
            f"{getattr(model, '__name__', model)!r} cannot run here: a model is a subclass of RecBole's "
            "GeneralRecommender, ContextRecommender or SequentialRecommender."
        )
    parent = registered_ancestor(model)
    if parent and parent.model_class() is model:
        return parent
    input_type = getattr(model, "input_type", None)
    loss, negatives = _LOSSES[input_type.name if input_type else "PAIRWISE"]  # or else RecBole asks `loss_type`
    entry: dict[str, Any] = {"loss": loss, "negatives": negatives}
    if family == "sequential" and not input_type:
        entry = {"loss": "softmax"}
    if model.type.name == "TRADITIONAL":
        entry = {"loss": "none", "search_space": None}
    if parent:
        # What stands in for the parent's code, its network and its fast ranker, would ignore the subclass's.
        inherited = parent.model_dump(exclude={"network", "fast_ranker", "groups", "strong"})
        original = parent.model_class()
        trains_alike = (model.type, input_type) == (original.type, getattr(original, "input_type", None))
        entry = inherited | ({} if trains_alike else entry)

    defaults: dict[str, Any] = {}
    for kind in own_classes(model):
        with suppress(OSError, TypeError):  # typed at a prompt, so there is no source
            defaults |= options_read_by(inspect.getsource(kind))
    if namesake := registry().get(model.__name__):  # an edited copy, to which RecBole gives the original's defaults
        defaults |= {key: value for key, value in namesake.declared_options().items() if key in defaults}
    defaults |= parent.declared_options() if parent else {}
    if parent and not trains_alike:
        defaults.pop("train_neg_sample_args", None)
    inputs = {*entry.get("inputs", ()), "feature_fields", "event_values"}  # all that RecBole would give it
    if family == "sequential":
        inputs = inputs | {"history", "prefix_table"}
        entry["needs"] = (*entry.get("needs", ()), "order")
        defaults["loss_type"] = defaults.get("loss_type") or (None if input_type else "CE")
    elif entry["loss"] == "pointwise" and not parent:
        inputs.add("labels")
    declared = {key for kind in model.__mro__ for key in vars(kind).get("default_options") or ()}
    entry["by_density"] = {key: points for key, points in entry.get("by_density", {}).items() if key not in declared}
    for kind in reversed(model.__mro__):
        defaults |= checked(
            TypeAdapter(dict[str, Any]).validate_python, vars(kind).get("default_options", {}), "default_options"
        )
    entry |= {
        "name": model.__name__,
        "source": model,
        "family": family,
        "inputs": inputs,
        "defaults": defaults,
        "code": _code_digest(model),
    }
    if hasattr(model, "search_space"):
        entry["search_space"] = model.search_space
    return checked(ModelSpec.model_validate, entry, model.__name__)


def _code_digest(model: type) -> str:
    """Changes with the files that define the class, and with the user's other modules that they import."""
    import cloudpickle

    digest = hashlib.sha256()
    installed = [sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")]
    modules: list[Any] = []
    for kind in own_classes(model):
        module = sys.modules.get(kind.__module__)
        if "<locals>" in kind.__qualname__ or not Path(getattr(module, "__file__", "")).is_file():
            digest.update(cloudpickle.dumps(kind))  # no file tells all about it
        elif module not in modules:
            modules.append(module)
    for module in modules:  # which grows
        digest.update(Path(module.__file__).read_bytes())
        for other in map(inspect.getmodule, list(vars(module).values())):
            file = getattr(other, "__file__", None) or ""
            own = other and other.__name__.partition(".")[0] not in _LIBRARIES and not file.startswith(tuple(installed))
            if own and other not in modules and Path(file).is_file():
                modules.append(other)
    return digest.hexdigest()[:12]
