"""Merging every layer of options into the ``Options`` that a run uses."""

from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from pydantic import TypeAdapter

from recbole_coupledcf.errors import UserError, suggestion
from recbole_coupledcf.files import recover
from recbole_coupledcf.options.command_line import file_list
from recbole_coupledcf.options.declarations import TASK_OPTIONS, our_defaults
from recbole_coupledcf.options.inferred_types import conform
from recbole_coupledcf.options.layers import (
    Layer,
    check_names,
    for_model,
    merge,
    parse_dict,
    read_layer,
    variant,
    variant_names,
)
from recbole_coupledcf.options.own_models import Model, find_model
from recbole_coupledcf.options.parse import read_yaml
from recbole_coupledcf.options.protocols import (
    NO_SPLIT_STATED,
    SUPPLIED,
    is_labeled,
    merge_users,
    protocol_defaults,
    settled_task,
    states_split,
)
from recbole_coupledcf.options.registry import (
    ModelSpec,
    built_in_model,
    general_defaults,
    registered_ancestor,
)
from recbole_coupledcf.options.schema import Options
from recbole_coupledcf.options.values import Counts, Names, checked
from recbole_coupledcf.resources import PROPERTIES, recbole_folder

Files = str | Path | Sequence[str | Path] | None

IN_MEMORY = "DataFrame"  # the name of a data set that is passed in Python
SPLIT_OPTIONS = "split.yaml"  # beside an exported split
_PREPARED = ("ml-1m", "ta-feng")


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
    beneath: Layer | None = None,
    on_top: Layer | None = None,
) -> Options:
    """RecBole's defaults < ours < model < data set < protocol < ``beneath`` < ``files`` < ``given`` < ``on_top``.

    ``others`` are the models that share these options, as those of a benchmark do.
    """
    from_files = {path: read_layer(path) for path in file_list(files)}
    given = parse_dict(given)
    model = model or given.get("model")
    of_variant = Layer()
    if model in variant_names([*from_files.values(), given]):
        model, of_variant = variant(str(model), [*from_files.values(), given], others)
    spec = _choose_model(model, from_files)
    layers = [beneath or {}]
    unused = []
    for source, layer in [*((f" in {path}", layer) for path, layer in from_files.items()), ("", given)]:
        layers.append(for_model(layer, spec, others))
        unused += check_names(layers[-1], [spec, *others] if others else [spec], source)
    notes = [f"Options that {spec.name} does not use: {', '.join(dict.fromkeys(unused))}."] * bool(
        unused and not others
    )
    layers = [_set_options(layer, spec) for layer in [*layers, of_variant, on_top or {}]]
    user = merge_users([*_beside_split(merge(layers)), *layers])
    if from_files and not states_split(user) and spec.family != "sequential":
        notes.append(NO_SPLIT_STATED)

    dataset = str(dataset or user.get("dataset") or "")
    task = protocol_defaults(user)
    defaults = [*general_defaults(), spec.default_options(), _dataset_layer(dataset, spec, user, task), task]
    values = merge([*defaults, user, {"model": spec.reference, "dataset": dataset}])
    options = _typed(spec, values, user.keys() | ({"protocol"} if states_split(user) else set()))
    dataset_folder(options)
    return options.model_copy(update={"notes": tuple(notes)})


def _set_options(layer: Layer, spec: ModelSpec) -> Layer:
    """The layer's options that are set and that the model takes."""
    off = spec.options_off_when_null()
    names = spec.option_names()
    return {key: value for key, value in layer.items() if key in names and (value is not None or key in off)}


def _beside_split(user: Layer) -> list[Layer]:
    """The options that ``export_split`` wrote beside the files that the user names."""
    paths = (Path(str(user[key])).expanduser() for key in SUPPLIED if key in user)
    found = {path.with_name(SPLIT_OPTIONS) for path in paths if path.stem in SUPPLIED}
    return [
        {k: v for k, v in read_layer(path).items() if k in TASK_OPTIONS} for path in sorted(found) if path.is_file()
    ]


def task_settings(options: Options) -> Layer:
    """What gives the same split and scoring on the same data: the protocol, and all that differs from the defaults."""
    where = {"protocol": options.protocol, "data_path": options.data_path}
    values = options.to_dict()
    defaults = resolve(options.spec, options.dataset, None, where).to_dict()
    stated = {key for key in TASK_OPTIONS if values[key] != defaults[key]}
    return {key: values[key] for key in ["protocol", "eval_args", *sorted(stated)]}


def _dataset_layer(dataset: str, spec: ModelSpec, user: Layer, task: Layer) -> Layer:
    if not dataset:
        raise UserError("Name a data set, as in --dataset=ml-100k.")
    if (path := Path(dataset)).name != dataset:
        raise UserError(f"--dataset takes a name. Try --data_path={path.parent} --dataset={path.name}.")
    if not (path := PROPERTIES / "dataset" / f"{dataset}.yaml").is_file():
        return {}
    layer = read_yaml(path)
    labeled = layer.pop("labeled", {})
    layer |= labeled if is_labeled(merge([task, user])) else {}
    sections = layer.pop("models", {})
    base = spec if spec.built_in else registered_ancestor(spec.model_class())
    for side in ("user", "item"):
        if isinstance(user.get("load_col"), dict) and side in user["load_col"]:
            layer.pop(f"{side}_attributes", None)
    declared = {} if spec.built_in else getattr(spec.source, "default_options", {})
    return layer | {key: value for key, value in sections.get(base and base.name, {}).items() if key not in declared}


def _typed(spec: ModelSpec, values: Layer, chosen: Collection[str]) -> Options:
    """Check the merged ``values``, of which the user has ``chosen`` some."""
    network = spec.typed_network_options(values) if spec.network_options else None
    typed = network.model_dump(mode="json") if network else {}
    declared = merge([*general_defaults(), spec.declared_options()])
    for key in chosen:
        if key not in Options.model_fields and key not in typed and values[key] is not None:
            typed[key] = conform(key, values[key], declared.get(key))
    typed |= settled_task(values) | _negatives(spec, values)

    # Have the validation metric computed. Unless the user chose it, its cut-off follows `topk`.
    name, _, k = str(values["valid_metric"]).partition("@")
    metrics = checked(TypeAdapter(Names).validate_python, values["metrics"], "metrics")
    topk = checked(TypeAdapter(Counts).validate_python, values["topk"], "topk")
    if name.lower() not in map(str.lower, metrics):
        typed["metrics"] = [*metrics, name]
    if "valid_metric" not in chosen and topk and k and int(k) not in topk:
        typed["valid_metric"] = f"{name}@{topk[0]}"

    options = checked(Options.model_validate, values | typed | {"spec": spec, "chosen": frozenset(chosen)})
    if network:
        network.check_batch(options.train_batch_size)
    return options


def _negatives(spec: ModelSpec, values: Layer) -> Layer:
    """Labelled rows and a softmax need none, and a sequential model with RecBole's other loss needs some."""
    loss = values.get("loss_type") if spec.family == "sequential" and spec.loss != "pairwise" else None
    if is_labeled(values) or loss == "CE":
        return {"train_neg_sample_args": None}
    return {"train_neg_sample_args": values["train_neg_sample_args"] or {}} if loss == "BPR" else {}


def for_baskets(options: Options) -> Options:
    """The options for data with a basket column, where leave-one-out would predict an item from its own basket."""
    if "protocol" in options.chosen:
        return options
    values = options.to_dict()
    user = {key: values[key] for key in options.chosen & values.keys() - {"eval_args"}} | {"protocol": "next-basket"}
    mode = {"eval_args": {"mode": values["eval_args"]["mode"]}}
    layers = [values, {"rm_dup_inter": our_defaults()["rm_dup_inter"]}, protocol_defaults(user), user, mode]
    note = "The data has baskets, so the protocol is next-basket. --protocol chooses another."
    notes = (*(other for other in options.notes if other != NO_SPLIT_STATED), note)
    return _typed(options.spec, merge(layers), options.chosen | {"protocol"}).model_copy(update={"notes": notes})


class Traits(NamedTuple):
    """What some defaults depend on."""

    has_baskets: bool
    events_per_item: float  # in training
    kind: str


def with_data_defaults(options: Options, traits: Traits) -> Options:
    """Fill in the defaults that follow the data. Those ``by_density`` are interpolated on its logarithm."""
    import numpy as np

    options = for_baskets(options) if traits.has_baskets else options
    found = {}
    for key, points in options.spec.by_density.items():
        if key not in options.chosen:
            points = options.spec.by_kind.get(traits.kind, {}).get(key, points)
            value = float(np.interp(np.log(traits.events_per_item), np.log(list(points)), list(points.values())))
            found[key] = round(value) if all(type(each) is int for each in points.values()) else float(f"{value:.2g}")
    return options.model_copy(update=found)


def restore(spec: ModelSpec, stored: Mapping[str, Any]) -> Options:
    """The options that a saved model was built with, checked again. Those it lacks are as they were then."""
    known = _set_options(spec.formerly | dict(stored), spec)
    values = merge([*general_defaults(), spec.default_options(), known])
    return _typed(spec, values | {"model": spec.reference}, known.keys())


def dataset_folder(options: Options) -> Path:
    """Where the atomic files are, or will be once MovieLens-1M is downloaded."""
    name = options.dataset
    parent = Path(options.data_path)
    recover(parent / name)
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
