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
# For each of RecBole's input types: the loss, and the default number of negatives.
_LOSSES = {"POINTWISE": ("pointwise", 4), "PAIRWISE": ("pairwise", 1), "LISTWISE": ("per_user", 0)}
# A parent's network and fast ranker run in place of its code, so they would ignore the subclass's.
_NOT_INHERITED = {"network", "fast_ranker", "groups", "strong"}


def find_model(model: Model) -> ModelSpec:
    """The entry for a built-in model's name, for ``module:Class`` or ``file.py:Class``, or for a class."""
    if isinstance(model, ModelSpec):
        return model
    if not isinstance(model, str):
        return _describe(model)
    if ":" in model:
        return _describe(_import_class(model))
    return built_in_model(model)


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


def _add_to_import_path(folder: Path) -> None:
    if str(folder) not in sys.path:
        sys.path.append(str(folder))


def _import_module(name: str) -> ModuleType:
    _add_to_import_path(Path.cwd())  # as `python -m` does
    return import_module(name)


def _import_file(path: Path) -> ModuleType:
    """Import a file, named for its content so that it hides no other module and an edited file is read again."""
    location = path.resolve()
    digest = hashlib.sha256(bytes(location) + path.read_bytes()).hexdigest()
    name = f"{path.stem.replace('.', '_')}_{digest[:8]}"
    if name in sys.modules:
        return sys.modules[name]

    _add_to_import_path(location.parent)  # it may import the files beside it
    spec = spec_from_file_location(name, location)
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
    return [ancestor for ancestor in model.__mro__ if not _is_library(ancestor.__module__)]


def _is_library(module_name: str) -> bool:
    package = module_name.partition(".")[0]
    return package in _LIBRARIES


def _describe(model: Any) -> ModelSpec:
    """The registry entry of a class, inferred from its ancestors, its attributes and its source."""
    family = _family(model)
    parent = registered_ancestor(model)
    if parent and parent.model_class() is model:
        return parent

    entry = parent.model_dump(exclude=_NOT_INHERITED) if parent else {}
    if not parent or not _trains_like(model, parent):
        entry |= _training_fields(model, family)

    inputs = {*entry.get("inputs", ()), "feature_fields", "event_values"}  # all that RecBole would give it
    if family == "sequential":
        inputs |= {"history", "prefix_table"}
        entry["needs"] = (*entry.get("needs", ()), "order")
    elif entry["loss"] == "pointwise" and not parent:
        inputs.add("labels")

    declared = _declared_defaults(model)
    by_density = entry.get("by_density", {})
    entry |= {
        "name": model.__name__,
        "source": model,
        "family": family,
        "inputs": inputs,
        "defaults": _inferred_defaults(model, family, parent) | declared,
        "by_density": {key: points for key, points in by_density.items() if key not in declared},
        "code": _code_digest(model),
    }
    if hasattr(model, "search_space"):
        entry["search_space"] = model.search_space
    return checked(ModelSpec.model_validate, entry, model.__name__)


def _family(model: Any) -> str:
    """Which of RecBole's base classes the model extends. Anything else is refused."""
    ancestors = getattr(model, "__mro__", ())
    bases = {ancestor.__name__ for ancestor in ancestors if ancestor.__module__.startswith("recbole.")}
    for base, family in _FAMILIES.items():
        if base in bases:
            return family
    raise UserError(
        f"{getattr(model, '__name__', model)!r} cannot run here: a model is a subclass of RecBole's "
        "GeneralRecommender, ContextRecommender or SequentialRecommender."
    )


def _input_type(model: type) -> Any:
    """The class's ``InputType``. Without one, RecBole asks the option ``loss_type``."""
    return getattr(model, "input_type", None)


def _trains_like(model: Any, parent: ModelSpec) -> bool:
    """Whether a subclass takes the same batches as its built-in parent."""
    original = parent.model_class()
    return model.type == original.type and _input_type(model) == _input_type(original)


def _training_fields(model: Any, family: str) -> dict[str, Any]:
    """The fields of the entry that say how the class is trained."""
    input_type = _input_type(model)
    loss, negatives = _LOSSES[input_type.name if input_type else "PAIRWISE"]
    if model.type.name == "TRADITIONAL":
        return {"loss": "none", "search_space": None}
    if family == "sequential" and not input_type:
        return {"loss": "softmax"}
    return {"loss": loss, "negatives": negatives}


def _inferred_defaults(model: type, family: str, parent: ModelSpec | None) -> dict[str, Any]:
    """The options that the user's code looks up and those of its parent, with any default that they have."""
    defaults: dict[str, Any] = {}
    for own_class in own_classes(model):
        with suppress(OSError, TypeError):  # typed at a prompt, so there is no source
            defaults |= options_read_by(inspect.getsource(own_class))

    namesake = registry().get(model.__name__)
    if namesake:  # the class is an edited copy, to which RecBole gives the original's defaults
        defaults |= {key: value for key, value in namesake.declared_options().items() if key in defaults}

    if parent:
        defaults |= parent.declared_options()
        if not _trains_like(model, parent):
            defaults.pop("train_neg_sample_args", None)

    if family == "sequential" and not defaults.get("loss_type"):
        defaults["loss_type"] = None if _input_type(model) else "CE"
    return defaults


def _declared_defaults(model: type) -> dict[str, Any]:
    """The ``default_options`` of the class, on top of those of its ancestors."""
    as_mapping = TypeAdapter(dict[str, Any]).validate_python
    defaults: dict[str, Any] = {}
    for ancestor in reversed(model.__mro__):
        defaults |= checked(as_mapping, vars(ancestor).get("default_options", {}), "default_options")
    return defaults


def _code_digest(model: type) -> str:
    """A digest of the files that define the class, and of the user's other modules that they import."""
    import cloudpickle

    digest = hashlib.sha256()
    modules: list[Any] = []
    for own_class in own_classes(model):
        module = sys.modules.get(own_class.__module__)
        if "<locals>" in own_class.__qualname__ or not Path(getattr(module, "__file__", "")).is_file():
            digest.update(cloudpickle.dumps(own_class))  # no file tells all about it
        elif module not in modules:
            modules.append(module)

    installed = tuple(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib"))
    for module in modules:  # the list grows as imports are found
        digest.update(Path(module.__file__).read_bytes())
        for value in list(vars(module).values()):
            imported = inspect.getmodule(value)
            if imported not in modules and _is_own_module(imported, installed):
                modules.append(imported)
    return digest.hexdigest()[:12]


def _is_own_module(module: ModuleType | None, installed: tuple[str, ...]) -> bool:
    """Whether a module is a file of the user's, outside the folders of ``installed`` packages."""
    if module is None or _is_library(module.__name__):
        return False
    file = getattr(module, "__file__", None) or ""
    return not file.startswith(installed) and Path(file).is_file()
