"""One layer of options, from a file, a dictionary or the command line: its keys, and merging it with others."""

from collections.abc import Iterable, Mapping, Sequence
from copy import deepcopy
from functools import cache
from pathlib import Path
from typing import Any

from recbole_coupledcf.errors import UserError, suggestion
from recbole_coupledcf.options.command_line import parse_value
from recbole_coupledcf.options.declarations import DeclaredOptions
from recbole_coupledcf.options.parse import MAX_DEPTH, plain, read_yaml
from recbole_coupledcf.options.registry import ModelSpec, built_in_model, options_read_by, registry
from recbole_coupledcf.options.spellings import respell
from recbole_coupledcf.options.values import Mark
from recbole_coupledcf.resources import recbole_folder

Layer = dict[str, Any]
SEARCH_SUMMARY = "found_by_search"
"""The key of a ``best.yaml`` that says how its settings were found. It is not an option."""
_MERGED_BY_KEY = DeclaredOptions.names(Mark.MERGED_BY_KEY)


def read_layer(path: Path) -> Layer:
    if not (layer := read_yaml(path)):
        raise UserError(f"{path} holds no options. Fill it in, or leave it out of config_files.")
    layer.pop(SEARCH_SUMMARY, None)
    return respell(layer)


def parse_dict(options: Mapping[str, Any] | None) -> Layer:
    """Read text values as the command line would, and turn ``eval_args.mode`` into a nested key."""
    layers = []
    for key, value in (options or {}).items():
        *outer, inner = key.split(".", MAX_DEPTH)
        layer = {inner: parse_value(inner, value) if isinstance(value, str) else plain(value)}
        for name in reversed(outer):
            layer = {name: layer}
        layers.append(layer)
    merged = merge(layers)
    merged.pop(SEARCH_SUMMARY, None)
    return respell(merged)


def merge(layers: Iterable[Mapping[str, Any]]) -> Layer:
    """Later layers win. ``eval_args`` and ``train_neg_sample_args`` are overridden key by key."""
    merged: Layer = {}
    for layer in layers:
        for key, value in deepcopy(layer).items():
            before = merged.get(key)
            if key in _MERGED_BY_KEY and isinstance(value, dict) and isinstance(before, dict):
                if isinstance(value.get("mode"), dict):
                    value["mode"] = modes(before.get("mode")) | value["mode"]
                value = before | value
            merged[key] = value
    return merged


def modes(mode: Any) -> Layer:
    return mode if isinstance(mode, dict) else {"valid": mode, "test": mode} if mode else {}


def names_model(text: str, spec: ModelSpec, others: Sequence[ModelSpec] = ()) -> bool:
    """Whether ``text`` in a file means this model, and not one of the ``others``. Nothing is imported to find out."""
    where, _, name = text.rpartition(":")
    if where:
        return name == spec.name and not spec.built_in
    return name == spec.name and (spec.built_in or not any(other.built_in and other.name == name for other in others))


def _sections(layer: Mapping[str, Any]) -> dict[str, Layer]:
    sections = layer.get("models") or {}
    if not isinstance(sections, dict) or not all(isinstance(part or {}, dict) for part in sections.values()):
        raise UserError("`models` must map model names to their options, as in `models: {EASE: {reg_weight: 500}}`.")
    return {str(name): respell(section or {}) for name, section in sections.items()}


def _is_variant(name: str, section: Layer) -> bool:
    return section.get("model", name) != name


def for_model(layer: Mapping[str, Any], spec: ModelSpec, others: Sequence[ModelSpec] = ()) -> Layer:
    """A layer's options, with its ``models:`` section for the model on top and the other sections left out."""
    own = []
    for name, section in _sections(layer).items():
        if _is_variant(name, section):
            continue
        owners = [each for each in (spec, *others) if names_model(name, each, others)]
        if owners or ":" not in name:
            check_names(section, owners or [built_in_model(name)])
        if any(owner is spec for owner in owners):
            own.append(section)
    return merge([{key: value for key, value in layer.items() if key != "models"}, *own])


def variant_names(layers: Iterable[Layer]) -> list[str]:
    return list({name: 0 for layer in layers for name, part in _sections(layer).items() if _is_variant(name, part)})


def variant(name: str, layers: Sequence[Layer], known: Sequence[ModelSpec]) -> tuple[ModelSpec, Layer]:
    """The model and the options of a section such as ``EASE-500: {model: EASE, reg_weight: 500}``.

    A user's own class must be among those ``known``, since a file never imports one.
    """
    options = merge(_sections(layer).get(name, {}) for layer in layers)
    if name in registry():
        raise UserError(f"The variant {name} has the name of a model. Give it one of its own, such as {name}-2.")
    model = str(options.pop("model"))
    spec = next((each for each in known if names_model(model, each, known)), None)
    if not spec and ":" in model:
        raise UserError(f"The variant {name} is of {model}, and a file never imports code. Add that to --models too.")
    check_names(options, [spec := spec or built_in_model(model)], f" in the variant {name}")
    return spec, options


@cache
def _options_of_any_model() -> set[str]:
    """Those of RecBole's sequential and knowledge-aware models too, since one file often serves them all."""
    stock = recbole_folder()
    files = [*stock.glob("properties/model/*.yaml"), *stock.glob("properties/quick_start_config/*.yaml")]
    read = (options_read_by(path.read_text(encoding="utf-8")) for path in stock.glob("model/*_recommender/*.py"))
    return set[str]().union(*map(read_yaml, files), *read, *(spec.option_names() for spec in registry().values()))


def check_names(options: Mapping[str, Any], specs: Sequence[ModelSpec], source: str = "") -> list[str]:
    """Refuse an option that is set and that no model at all takes. Return those that none of ``specs`` takes."""
    known = set[str]().union(*(spec.option_names() for spec in specs))
    unused = [key for key, value in options.items() if key not in known and value is not None]
    for key in unused:
        if key not in _options_of_any_model():
            owner = f" for {specs[0].name}" if len(specs) == 1 else ""
            raise UserError(f"Unknown option {key!r}{owner}{source}.{suggestion(str(key), known)}")
    return unused
