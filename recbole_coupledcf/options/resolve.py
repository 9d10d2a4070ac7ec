"""Merging every layer of options into the one dictionary that a run uses."""

from collections.abc import Iterable, Mapping, Sequence
from copy import deepcopy
from pathlib import Path
from typing import Any

from recbole_coupledcf.errors import UserError, suggestion, unknown
from recbole_coupledcf.options.catalogue import all_models, check_model, general_defaults, model_defaults, option_names
from recbole_coupledcf.options.checks import check, conform
from recbole_coupledcf.options.parse import file_list, parse_value, read_yaml
from recbole_coupledcf.resources import PROPERTIES, recbole_folder

Options = dict[str, Any]
Files = str | Path | Sequence[str | Path] | None

# The options that decide which interactions are used and how they are split and scored.
TASK_OPTIONS = frozenset({
    "dataset", "data_path", "protocol", "eval_args", "split_seed", "valid_items", "test_items", "valid_candidates",
    "test_candidates", "threshold", "val_interval", "user_inter_num_interval", "item_inter_num_interval",
    "rm_dup_inter", "filter_inter_by_user_or_item", "benchmark_filename", "load_col", "unload_col", "encoding",
    "field_separator", "seq_separator", "USER_ID_FIELD", "ITEM_ID_FIELD", "TIME_FIELD", "metrics", "topk", "ties",
    "also_full",
})  # fmt: skip
# The options that say where and how a run is carried out, not what it computes.
PLACE_OPTIONS = frozenset(
    {"output", "checkpoint_dir", "device", "use_gpu", "gpu_id", "threads", "show_progress", "state", "worker"}
)
_MERGED_BY_KEY = ("eval_args", "train_neg_sample_args")
PATH_OPTIONS = ("data_path", "valid_items", "test_items", "valid_candidates", "test_candidates")
_PREPARED = ("ml-1m", "ta-feng")


def merge(layers: Iterable[Mapping[str, Any]]) -> Options:
    """Later layers win. ``eval_args`` and ``train_neg_sample_args`` are overridden key by key."""
    merged: Options = {}
    for layer in layers:
        for key, value in deepcopy(layer).items():
            before = merged.get(key)
            if key in _MERGED_BY_KEY and isinstance(value, dict) and isinstance(before, dict):
                if isinstance(value.get("mode"), dict):
                    value["mode"] = _modes(before.get("mode")) | value["mode"]
                value = before | value
            merged[key] = value
    return merged


def _modes(mode: Any) -> Options:
    return mode if isinstance(mode, dict) else {"valid": mode, "test": mode} if mode else {}


def for_model(layer: Mapping[str, Any], model: str) -> Options:
    """A layer's options, with its ``models:`` section for ``model`` on top and the other sections left out."""
    sections = layer.get("models") or {}
    if not isinstance(sections, dict) or not all(isinstance(part or {}, dict) for part in sections.values()):
        raise UserError("`models` must map model names to their options, as in `models: {EASE: {reg_weight: 500}}`.")
    for name, section in sections.items():
        check_model(str(name))
        check_names(section or {}, [name])
    return merge([{key: value for key, value in layer.items() if key != "models"}, sections.get(model) or {}])


def check_names(options: Iterable[str], models: Sequence[str], source: str = "") -> None:
    """Refuse an option that none of ``models`` takes."""
    known = set().union(*map(option_names, models))
    for key in options:
        if key not in known:
            owner = f" for {models[0]}" if len(models) == 1 else ""
            raise UserError(f"Unknown option {key!r}{owner}{source}.{suggestion(str(key), known)}")


def parse_dict(options: Mapping[str, Any] | None) -> Options:
    """Read text values as the command line would, and turn ``eval_args.mode`` into a nested key."""
    layers = []
    for key, value in (options or {}).items():
        *outer, inner = key.split(".")
        layer = {inner: parse_value(inner, value) if isinstance(value, str) else value}
        for name in reversed(outer):
            layer = {name: layer}
        layers.append(layer)
    return merge(layers)


def resolve(
    model: str | None, dataset: str | None, files: Files = None, given: Mapping[str, Any] | None = None
) -> Options:
    """RecBole's defaults < ours < model < data set < protocol < ``files`` < ``given``, checked."""
    from_files = {path: read_yaml(path) for path in file_list(files)}
    if empty := [path for path, layer in from_files.items() if not layer]:
        raise UserError(f"{empty[0]} holds no options. Fill it in, or leave it out of config_files.")
    given = parse_dict(given)
    named = merge([*from_files.values(), given])
    model = str(model or named.get("model") or "CoupledCF")
    check_model(model)
    given = for_model(given, model)
    check_names(given, [model])
    layers = []
    for path, layer in from_files.items():
        layer = for_model(layer, model)
        # One file may serve several models, so it may hold options that only others take.
        others = [key for key in layer if key not in option_names(model)]
        if others:
            check_names(others, all_models(), f" in {path}")
        layers.append({key: value for key, value in layer.items() if key not in others})
    user = merge([*layers, given])

    dataset = str(dataset or named.get("dataset") or "")
    if not dataset:
        raise UserError("Name a data set, as in --dataset=ml-100k.")
    if Path(dataset).name != dataset:
        raise UserError(
            f"--dataset takes a name. Try --data_path={Path(dataset).parent} --dataset={Path(dataset).name}."
        )
    dataset_file = PROPERTIES / "dataset" / f"{dataset}.yaml"
    for_dataset = for_model(read_yaml(dataset_file), model) if dataset_file.is_file() else {}
    for side in ("user", "item"):
        if isinstance(user.get("load_col"), dict) and side in user["load_col"]:
            for_dataset.pop(f"{side}_attributes", None)

    supplied = user.get("test_candidates") or user.get("valid_candidates")
    protocol = str(user.get("protocol") or ("paper" if supplied else general_defaults()[-1]["protocol"]))
    protocols = {path.stem: path for path in (PROPERTIES / "protocol").glob("*.yaml")}
    if protocol not in protocols:
        raise unknown("protocol", protocol, protocols)

    defaults = merge([*general_defaults(), model_defaults(model), for_dataset, read_yaml(protocols[protocol])])
    user = {key: conform(key, value, defaults.get(key)) for key, value in user.items()}
    options = merge([defaults, user, {"model": model, "dataset": dataset, "protocol": protocol}])
    if isinstance(options["eval_args"], dict):
        options["eval_args"]["mode"] = _modes(options["eval_args"]["mode"])
    _align_valid_metric(options, chosen="valid_metric" in user)
    for key in PATH_OPTIONS:
        options[key] = options[key] and str(Path(options[key]).expanduser().absolute())
    check(options)
    dataset_folder(options)
    return options


def _align_valid_metric(options: Options, chosen: bool) -> None:
    """Have the validation metric computed. Unless the user chose it, its cut-off follows ``topk``."""
    name, _, k = str(options["valid_metric"]).partition("@")
    if name.lower() not in [str(metric).lower() for metric in options["metrics"]]:
        options["metrics"] = [*options["metrics"], name]
    if not chosen and options["topk"] and int(k) not in options["topk"]:
        options["valid_metric"] = f"{name}@{options['topk'][0]}"


def dataset_folder(options: Mapping[str, Any]) -> Path:
    """Where the atomic files are, or will be once MovieLens-1M is downloaded."""
    name, parent = options["dataset"], Path(options["data_path"])
    if (parent / name).is_dir() or name == "ml-1m":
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
