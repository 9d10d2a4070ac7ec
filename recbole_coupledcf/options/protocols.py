"""Which protocol a user's options mean, and the defaults that come with it."""

from collections.abc import Iterable
from typing import Any

from recbole_coupledcf.errors import unknown
from recbole_coupledcf.options.declarations import PATH_OPTIONS, our_defaults
from recbole_coupledcf.options.evaluation import LABEL_METRICS, EvalArgs
from recbole_coupledcf.options.layers import Layer, merge, modes
from recbole_coupledcf.options.parse import read_yaml
from recbole_coupledcf.options.registry import recbole_defaults
from recbole_coupledcf.options.schema import Options
from recbole_coupledcf.options.values import checked
from recbole_coupledcf.resources import PROPERTIES

SUPPLIED = PATH_OPTIONS - {"data_path"}
"""The options that name files of held-out items or candidates."""
NO_SPLIT_STATED = (
    "These options state no split, so each user's last item tests. RecBole would split 80/10/10 at random, "
    "which gives other figures: add --protocol=ratio for that."
)


def _names() -> list[str]:
    return sorted(path.stem for path in (PROPERTIES / "protocol").glob("*.yaml"))


def _protocol(name: str) -> Layer:
    if name not in _names():
        raise unknown("protocol", name, _names())
    return read_yaml(PROPERTIES / "protocol" / f"{name}.yaml")


def _eval_args(layer: Layer) -> Layer:
    return layer["eval_args"] if isinstance(layer.get("eval_args"), dict) else {}


def is_labeled(layer: Layer) -> bool:
    return "labeled" in modes(_eval_args(layer).get("mode")).values()


def _implied_protocol(user: Layer) -> str | None:
    metrics = str([user.get("metrics"), user.get("valid_metric")]).lower().replace("gauc", "")
    if user.keys() & {"valid_from", "test_from"}:
        return "time"
    if is_labeled(user) or ("mode" not in _eval_args(user) and any(name in metrics for name in LABEL_METRICS)):
        return "ctr"
    return "paper" if user.get("test_candidates") or user.get("valid_candidates") else None


def states_split(user: Layer) -> bool:
    named = user.keys() & {"protocol", "benchmark_filename", *SUPPLIED}
    return bool(named or "split" in _eval_args(user) or _implied_protocol(user))


def protocol_defaults(user: Layer) -> Layer:
    """The layer that goes beneath the user's own options."""
    name = str(user.get("protocol") or _implied_protocol(user) or our_defaults()["protocol"])
    layers = [_protocol(name), {"protocol": name}]
    args = _eval_args(user)
    if "protocol" not in user and isinstance(split := args.get("split"), dict) and split.keys() <= {"RS", "LS"}:
        # A split that is stated as for RecBole means what it means there.
        stock = {key: recbole_defaults()["eval_args"][key] for key in ("order", "group_by")}
        mode = next(iter(modes(args.get("mode")).values()), None)
        layers.append({"eval_args": stock | ({"mode": mode} if mode else {})})
    if is_labeled(user):
        layers.append({key: value for key, value in _protocol("ctr").items() if key != "eval_args"})
    if repeats := str(user.get("repeats") or "").lower():
        merged = repeats == "merge" and not is_labeled(merge([*layers, user]))
        layers.append({"rm_dup_inter": our_defaults()["rm_dup_inter"] if merged else None})
    return merge(layers)


def merge_users(layers: Iterable[Layer]) -> Layer:
    """A layer that names another protocol than one below it also replaces what goes with either."""
    merged: Layer = {}
    for layer in layers:
        if len(both := {str(each["protocol"]) for each in (merged, layer) if "protocol" in each}) == 2:
            replaced = {"ties"}.union(*map(_protocol, both))
            merged = {key: value for key, value in merged.items() if key not in replaced}
        if layer.get("repeats", merged.get("repeats")) != merged.get("repeats", layer.get("repeats")):
            merged.pop("rm_dup_inter", None)
        merged = merge([merged, layer])
    return merged


def settled_task(values: Layer) -> Layer:
    """The options that have a shorter or an older form, in their one full form."""
    found: dict[str, Any] = {}
    if type(values["threshold"]) in (int, float):
        found["threshold"] = {values["RATING_FIELD"]: values["threshold"]}
    if args := _eval_args(values):
        found["eval_args"] = args = args | {"mode": modes(args["mode"])}
        one_cut = args["order"] == "TO" and str(args["group_by"]).lower() == "none"
        if one_cut and not any(values[key] for key in ("benchmark_filename", "valid_items", "test_items")):
            found |= _as_cuts(args)
    return found


def _as_cuts(args: Layer) -> Layer:
    """RecBole's ratio of all events in time order, as the protocol ``time``."""
    if not (shares := checked(EvalArgs.model_validate, args, "eval_args").split.get("RS")):
        return {}
    train, valid = (share / sum(shares) for share in shares[:2])
    return {
        "eval_args": args | {"split": {"time": "valid_and_test" if valid else "test_only"}},
        "valid_from": round(train, 12) if valid else None,
        "test_from": round(train + valid, 12),
    }


def protocol_in_use(options: Options) -> str:
    """The protocol whose split and candidates these options really give, or ``custom``."""
    for name in [options.protocol, *_names()]:
        args = _protocol(name)["eval_args"]
        if args | {"mode": modes(args["mode"])} == options.eval_args.model_dump(mode="json"):
            return name
    return "custom"
