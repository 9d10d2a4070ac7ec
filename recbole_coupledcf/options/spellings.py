"""The ways in which RecBole's releases have spelt an option, as today's."""

from collections.abc import Mapping
from typing import Any

from recbole_coupledcf.errors import UserError, unknown
from recbole_coupledcf.options.inferred_types import conform

# They change no result, or belong to RecBole's own launcher.
_WITHOUT_EFFECT = (
    "real_time_process", "draw_loss_pic", "drop_filter_field", "drop_preload_weight", "SOURCE_ID_FIELD",
    "TARGET_ID_FIELD", "valid_metric_bigger", "nproc", "world_size", "ip", "port", "group_offset",
)  # fmt: skip
_ORDERS_AND_SPLITS = ("RO_RS", "RO_LS", "TO_RS", "TO_LS")


def respell(layer: Mapping[str, Any]) -> dict[str, Any]:
    """Where a layer has both spellings, today's wins, as it does in RecBole."""
    options = {key: value for key, value in layer.items() if key not in _WITHOUT_EFFECT}
    if isinstance(gpus := options.get("gpu_id"), list):
        options["gpu_id"] = ",".join(map(str, gpus))
    if (repeatable := options.pop("repeatable", None)) is not None:
        options.setdefault("repeats", "keep" if conform("repeatable", repeatable, False) else "merge")
    for key in ("eval_args", "train_neg_sample_args", "load_col", "unload_col", "unused_col"):
        if isinstance(nested := options.get(key), dict):
            options[key] = {name: value for name, value in nested.items() if value is not None or name == "group_by"}
            if str(nested.get("distribution", "")).lower() == "none":
                options[key] = None
    for key, value in {**_evaluation(options), **_negatives(options), **_filters(options)}.items():
        newer = options.get(key)
        options[key] = value if newer is None else value | newer if type(value) is type(newer) is dict else newer
    return options


def _evaluation(options: dict[str, Any]) -> dict[str, Any]:
    setting, shares, left, grouped = (
        options.pop(key, None) for key in ("eval_setting", "split_ratio", "leave_one_num", "group_by_user")
    )
    args: dict[str, Any] = {} if grouped is None else {"group_by": "user" if grouped else "none"}
    if setting or shares or left:
        text = ",".join(map(str, setting)) if isinstance(setting, list) else str(setting or "RO_RS")
        kind, _, mode = text.replace(" ", "").partition(",")
        if kind not in _ORDERS_AND_SPLITS:
            raise unknown("eval_setting", kind, _ORDERS_AND_SPLITS)
        if kind.endswith("LS") and left not in (None, 1, 2):
            raise UserError(f"leave_one_num must be 1 or 2, not {left!r}.")
        leave_out = {"LS": "test_only" if left == 1 else "valid_and_test"}
        args |= {"order": kind[:2], "split": leave_out if kind.endswith("LS") else {"RS": shares or [0.8, 0.1, 0.1]}}
        args |= {"mode": mode or "labeled"} if setting else {}
    return {"eval_args": args} if args else {}


def _negatives(options: dict[str, Any]) -> dict[str, Any]:
    sampling, count, distribution = (
        options.pop(key, None)
        for key in ("neg_sampling", "training_neg_sample_num", "training_neg_sample_distribution")
    )
    args = {"sample_num": count, "distribution": distribution}
    for name, number in sampling.items() if isinstance(sampling, dict) else ():
        args |= (
            {"dynamic": True, "candidate_num": number}
            if name == "dynamic"
            else {"distribution": name, "sample_num": number}
        )
    args = {key: value for key, value in args.items() if value}
    return {"train_neg_sample_args": args} if args else {}


def _filters(options: dict[str, Any]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for side in ("user", "item"):
        least, most = (options.pop(f"{end}_{side}_inter_num", None) for end in ("min", "max"))
        if least or most:
            found[f"{side}_inter_num_interval"] = f"[{least or 0},{most or 'inf'}]"
    lowest, highest = (options.pop(key, None) or {} for key in ("lowest_val", "highest_val"))
    if not isinstance(lowest, dict) or not isinstance(highest, dict):
        raise UserError("lowest_val and highest_val are mappings such as {rating: 3}.")
    if lowest or highest:
        found["val_interval"] = {
            name: f"[{lowest.get(name, '-inf')},{highest.get(name, 'inf')}]" for name in lowest | highest
        }
    return found
