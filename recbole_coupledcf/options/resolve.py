"""Merging every layer of options into the ``Options`` that a run uses."""

from collections.abc import Iterable, Mapping, Sequence
from copy import deepcopy
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter

from recbole_coupledcf.errors import UserError, suggestion, unknown
from recbole_coupledcf.options.own_models import Model, find_model
from recbole_coupledcf.options.parse import file_list, parse_value, plain, read_yaml
from recbole_coupledcf.options.registry import (
    ModelSpec,
    built_in_model,
    general_defaults,
    registered_ancestor,
    registry,
)
from recbole_coupledcf.options.schema import Options
from recbole_coupledcf.options.values import Counts, Names, checked, conform
from recbole_coupledcf.resources import PROPERTIES, recbole_folder

Layer = dict[str, Any]
Files = str | Path | Sequence[str | Path] | None

IN_MEMORY = "DataFrame"  # the name of a data set that is passed in Python
_MERGED_BY_KEY = ("eval_args", "train_neg_sample_args")
_OFF_WHEN_UNSET = ("train_neg_sample_args", "pooling")  # any other option that is unset keeps its default
_PREPARED = ("ml-1m", "ta-feng")


def merge(layers: Iterable[Mapping[str, Any]]) -> Layer:
    """Later layers win. ``eval_args`` and ``train_neg_sample_args`` are overridden key by key."""
    merged: Layer = {}
    for layer in layers:
        for key, value in deepcopy(layer).items():
            before = merged.get(key)
            if key in _MERGED_BY_KEY and isinstance(value, dict) and isinstance(before, dict):
                if isinstance(value.get("mode"), dict):
                    value["mode"] = _modes(before.get("mode")) | value["mode"]
                value = before | value
            merged[key] = value
    return merged


def _modes(mode: Any) -> Layer:
    return mode if isinstance(mode, dict) else {"valid": mode, "test": mode} if mode else {}


def names_model(text: str, spec: ModelSpec, others: Sequence[ModelSpec] = ()) -> bool:
    """Whether ``text`` in a file means this model, and not one of the ``others``. Nothing is imported to find out."""
    where, _, name = text.rpartition(":")
    if where:
        return name == spec.name and not spec.built_in
    return name == spec.name and (spec.built_in or not any(other.built_in and other.name == name for other in others))


def _for_model(layer: Mapping[str, Any], spec: ModelSpec, others: Sequence[ModelSpec] = ()) -> Layer:
    """A layer's options, with its ``models:`` section for the model on top and the other sections left out."""
    sections = layer.get("models") or {}
    if not isinstance(sections, dict) or not all(isinstance(part or {}, dict) for part in sections.values()):
        raise UserError("`models` must map model names to their options, as in `models: {EASE: {reg_weight: 500}}`.")
    own = []
    for name, section in sections.items():
        owners = [each for each in (spec, *others) if names_model(str(name), each, others)]
        if owners or ":" not in str(name):
            check_names(section or {}, owners or [built_in_model(str(name))])
        if any(owner is spec for owner in owners):
            own.append({key: value for key, value in (section or {}).items() if key in spec.option_names()})
    return merge([{key: value for key, value in layer.items() if key != "models"}, *own])


def check_names(options: Iterable[str], specs: Sequence[ModelSpec], source: str = "") -> None:
    """Refuse an option that none of the models takes."""
    known = set[str]().union(*(spec.option_names() for spec in specs))
    for key in options:
        if key not in known:
            owner = f" for {specs[0].name}" if len(specs) == 1 else ""
            raise UserError(f"Unknown option {key!r}{owner}{source}.{suggestion(str(key), known)}")


def parse_dict(options: Mapping[str, Any] | None) -> Layer:
    """Read text values as the command line would, and turn ``eval_args.mode`` into a nested key."""
    layers = []
    for key, value in (options or {}).items():
        *outer, inner = key.split(".")
        layer = {inner: parse_value(inner, value) if isinstance(value, str) else plain(value)}
        for name in reversed(outer):
            layer = {name: layer}
        layers.append(layer)
    return merge(layers)


def _choose_model(model: Model | None, files: Mapping[Path, Layer]) -> ModelSpec:
    if model:
        return find_model(model)
    for path, layer in reversed(list(files.items())):
        if ":" in (name := str(layer.get("model") or "")):
            raise UserError(
                f"{path} names the model {name}, and a file never makes this program import code. "
                f"Name it yourself, as in --model=FILE.py:{name.rpartition(':')[2]}."
            )
        if name:
            return built_in_model(name)
    return built_in_model("CoupledCF")


def resolve(
    model: Model | None,
    dataset: str | None,
    files: Files = None,
    given: Mapping[str, Any] | None = None,
    others: Sequence[ModelSpec] = (),
    on_top: Layer | None = None,
) -> Options:
    """RecBole's defaults < ours < model < data set < protocol < ``files`` < ``given``, checked.

    ``others`` are the models that share these options, as those of a benchmark do. ``on_top`` is a search's point.
    """
    from_files = {path: read_yaml(path) for path in file_list(files)}
    if empty := [path for path, layer in from_files.items() if not layer]:
        raise UserError(f"{empty[0]} holds no options. Fill it in, or leave it out of config_files.")
    given = parse_dict(given)
    spec = _choose_model(model or given.get("model"), from_files)
    given = _for_model(given, spec, others)
    check_names(given, [spec])
    layers, names = [], spec.option_names()
    for path, layer in from_files.items():
        layer = _for_model(layer, spec, others)
        # One file may serve several models, so it may hold options that only others take.
        if foreign := [key for key in layer if key not in names]:
            check_names(foreign, [spec, *others, *registry().values()], f" in {path}")
        layers.append({key: value for key, value in layer.items() if key in names})
    user = {
        key: value
        for key, value in merge([*layers, given, on_top or {}]).items()
        if value is not None or key in _OFF_WHEN_UNSET
    }

    dataset = str(dataset or user.get("dataset") or "")
    supplied = user.get("test_candidates") or user.get("valid_candidates")
    protocol = str(user.get("protocol") or ("paper" if supplied else general_defaults()[-1]["protocol"]))
    defaults = [*general_defaults(), spec.default_options(), _dataset_layer(dataset, spec, user), _protocol(protocol)]
    named = {"model": spec.reference, "dataset": dataset, "protocol": protocol}
    options = _typed(spec, merge([*defaults, user, named]), user.keys())
    dataset_folder(options)
    return options


def _dataset_layer(dataset: str, spec: ModelSpec, user: Layer) -> Layer:
    if not dataset:
        raise UserError("Name a data set, as in --dataset=ml-100k.")
    if (path := Path(dataset)).name != dataset:
        raise UserError(f"--dataset takes a name. Try --data_path={path.parent} --dataset={path.name}.")
    if not (path := PROPERTIES / "dataset" / f"{dataset}.yaml").is_file():
        return {}
    layer = read_yaml(path)
    sections, base = layer.pop("models", {}), spec if spec.built_in else registered_ancestor(spec.model_class())
    for side in ("user", "item"):
        if isinstance(user.get("load_col"), dict) and side in user["load_col"]:
            layer.pop(f"{side}_attributes", None)
    declared = {} if spec.built_in else getattr(spec.source, "default_options", {})
    return layer | {key: value for key, value in sections.get(base and base.name, {}).items() if key not in declared}


def _protocol(name: str) -> Layer:
    protocols = {path.stem: path for path in (PROPERTIES / "protocol").glob("*.yaml")}
    if name not in protocols:
        raise unknown("protocol", name, protocols)
    return read_yaml(protocols[name])


def _typed(spec: ModelSpec, values: Layer, chosen: Iterable[str]) -> Options:
    """Check the merged ``values``, of which the user has ``chosen`` some."""
    network = spec.typed_network_options(values) if spec.network_options else None
    typed = network.model_dump(mode="json") if network else {}
    declared = merge([*general_defaults(), spec.declared_options()])
    for key in chosen:
        if key not in Options.model_fields and key not in typed and values[key] is not None:
            typed[key] = conform(key, values[key], declared.get(key))
    if isinstance(values["eval_args"], dict):
        values["eval_args"]["mode"] = _modes(values["eval_args"]["mode"])

    # Have the validation metric computed. Unless the user chose it, its cut-off follows `topk`.
    name, _, k = str(values["valid_metric"]).partition("@")
    metrics = checked(TypeAdapter(Names).validate_python, values["metrics"], "metrics")
    topk = checked(TypeAdapter(Counts).validate_python, values["topk"], "topk")
    if name.lower() not in map(str.lower, metrics):
        typed["metrics"] = [*metrics, name]
    if "valid_metric" not in chosen and topk and k and int(k) not in topk:
        typed["valid_metric"] = f"{name}@{topk[0]}"

    options = checked(Options.model_validate, values | typed | {"spec": spec})
    if network:
        network.check_batch(options.train_batch_size)
    return options


def restore(spec: ModelSpec, stored: Mapping[str, Any]) -> Options:
    """The options that a saved model was built with, checked again. Those it lacks have today's defaults."""
    known = {key: value for key, value in stored.items() if key in spec.option_names()}
    values = merge([*general_defaults(), spec.default_options(), known])
    return _typed(spec, values | {"model": spec.reference}, known.keys())


def dataset_folder(options: Options) -> Path:
    """Where the atomic files are, or will be once MovieLens-1M is downloaded."""
    name, parent = options.dataset, Path(options.data_path)
    if (parent / name).is_dir() or name in ("ml-1m", IN_MEMORY):
        return parent / name
    if name == "ml-100k":
        return recbole_folder() / "dataset_example" / name
    if name in _PREPARED:
        raise UserError(f"{name} is not in {parent}. Run `data prepare {name} --source=...` first.")
    present = [path.name for path in parent.iterdir() if path.is_dir()] if parent.is_dir() else []
    raise UserError(
        f"Unknown data set {name!r}: there is no folder {parent / name}."
        f"{suggestion(name, [*present, *_PREPARED, 'ml-100k'])} `data import` makes one from your own files."
    )
