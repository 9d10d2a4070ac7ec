"""Refusing, by name, option values that cannot work."""

import math
import re
from collections.abc import Mapping
from typing import Any

from recbole_coupledcf.errors import UserError, unknown
from recbole_coupledcf.options.catalogue import OUR_MODELS
from recbole_coupledcf.options.parse import is_text, parse_value

_CHOICES: dict[str, tuple[Any, ...]] = {
    "learner": ("adam", "adamw", "sgd", "adagrad", "rmsprop"),
    "pooling": ("none", "max", "average"),
    "ties": ("pessimistic", "random"),
    "rm_dup_inter": ("first", "last"),
    "sparse_updates": ("auto", True, False),
    "state": ("debug", "info", "warning", "error", "critical"),
}
_AT_LEAST = {
    "epochs": 1, "train_batch_size": 1, "eval_batch_size": 1, "eval_step": 1, "stopping_step": 0, "seed": 0,
    "split_seed": 0, "threads": 1, "topk": 1, "embedding_size": 1, "attribute_size": 0, "conv_channels": 1,
    "kernel_size": 1, "padding": 0, "pool_size": 1, "explicit_hidden_size": 1, "implicit_hidden_size": 1,
    "fusion_hidden_size": 1, "history_length": 0, "new_user_size": 0, "softmax_candidates": 2,
}  # fmt: skip
_COUNT = re.compile(r"^(k|n_.*|num_.*)$|_(size|num|layers|dim|dimension|steps)$")
_PICKLES = "it stores or loads pickles"
_UNSUPPORTED = {
    **dict.fromkeys(("save_dataset", "save_dataloaders", "use_pretrain", "pre_model_path", "pretrain_path"), _PICKLES),
    **dict.fromkeys(("discretization", "normalize_field"), "every numeric attribute is scaled by rank"),
    **dict.fromkeys(
        ("additional_feat_suffix", "alias_of_user_id", "alias_of_item_id", "preload_weight"),
        "only the .inter, .user and .item files are read",
    ),
    **dict.fromkeys(("repeatable", "transform"), "it is for sequential models"),
    "log_wandb": "results go to the run's folder only",
}
_TOP_K_METRICS = (
    "hit", "ndcg", "recall", "mrr", "precision", "map", "itemcoverage", "averagepopularity", "giniindex",
    "shannonentropy", "tailpercentage",
)  # fmt: skip
_MAX_ACTIVATIONS = 1 << 29  # 2 GB of float32 in one layer of one batch


def conform(key: str, value: Any, default: Any) -> Any:
    """``value`` in the type of the option's default, where that is plainly what was meant."""
    value = value.tolist() if hasattr(value, "tolist") else value  # NumPy scalars, as search libraries pass them
    if isinstance(value, tuple | list):
        value = [conform("", entry, None) for entry in value]
    if key.endswith("_attributes") and value is not None:
        names = value if isinstance(value, list) else str(value).strip("[]").split(",")
        return [name for entry in names if (name := str(entry).strip(" '\""))]
    if value is None:
        if key in _CHOICES and key != "sparse_updates":
            return "none" if key == "pooling" else default
        if default is None or key == "train_neg_sample_args" or default == "":
            return None
        raise UserError(f"{key} needs a value, such as {default!r}.")
    if is_text(key):
        return str(value)
    if key in _CHOICES:
        return value.lower() if isinstance(value, str) else value
    if isinstance(default, list) and not isinstance(value, list):
        value = [name.strip() for name in value.split(",")] if isinstance(value, str) else [value]
    if isinstance(default, list):
        return [conform(key, entry, default[0] if default else None) for entry in value]
    if isinstance(default, int | float) and isinstance(value, str):  # quoted in a file
        value = parse_value(key, value)
    if isinstance(default, bool):
        value = {"yes": True, "on": True, "no": False, "off": False}.get(str(value).lower(), value)
        if value not in (True, False):
            raise UserError(f"{key} must be true or false, not {value!r}.")
        return bool(value)
    if isinstance(default, int | float):
        if isinstance(value, bool) or not isinstance(value, int | float) or not math.isfinite(value):
            raise UserError(f"{key} must be a number, not {value!r}.")
        if isinstance(default, int) and value != int(value) and _COUNT.search(key):
            raise UserError(f"{key} must be a whole number, not {value!r}.")
        return int(value) if isinstance(default, int) and value == int(value) else float(value)
    if isinstance(default, dict) and not isinstance(value, dict):
        raise UserError(f"{key} must be a mapping such as {default}, not {value!r}.")
    return value


def check(options: Mapping[str, Any]) -> None:
    for key, reason in _UNSUPPORTED.items():
        if options.get(key):
            raise UserError(f"RecBole's option {key} is not supported here: {reason}.")
    for key, choices in _CHOICES.items():
        if key in options and options[key] not in choices:
            raise unknown(key, options[key], [str(choice).lower() for choice in choices])
    _check_ranges(options)
    _check_evaluation(options)
    _check_sampling(options)
    if options["model"] in OUR_MODELS:
        check_network(options)


def _is_whole(value: Any, least: int) -> bool:
    return isinstance(value, int) and not isinstance(value, bool) and value >= least


def _check_ranges(options: Mapping[str, Any]) -> None:
    for key, least in _AT_LEAST.items():
        value = options.get(key)
        if value is not None and not all(_is_whole(n, least) for n in (value if isinstance(value, list) else [value])):
            raise UserError(f"{key} takes whole numbers of at least {least}, not {value!r}.")
    for key in ("dropout_prob", "item_id_dropout"):
        if not 0 <= (options.get(key) or 0) < 1:
            raise UserError(f"{key} must be at least 0 and below 1, not {options[key]}.")
    if options["learning_rate"] <= 0 or options["weight_decay"] < 0:
        raise UserError("learning_rate must be above 0, and weight_decay at least 0.")
    if max(options["seed"], options["split_seed"]) >= 1 << 32:
        raise UserError("seed and split_seed must be below 2**32.")
    if not re.fullmatch(r"auto|cpu|cuda(:\d+)?", options["device"]):
        raise unknown("device", options["device"], ["auto", "cpu", "cuda", "cuda:1"])
    for key in ("threshold", "val_interval", "load_col", "unload_col", "unused_col", "seq_len", "clip_grad_norm"):
        if not isinstance(options[key] or {}, dict):
            raise UserError(f"{key} must be a mapping such as {{name: value}}, not {options[key]!r}.")

    if clip := options["clip_grad_norm"]:
        _check_keys("clip_grad_norm", clip, ("max_norm", "norm_type"))
        if not isinstance(clip.get("max_norm"), int | float):
            raise UserError("clip_grad_norm needs a number as its max_norm.")


def _check_keys(name: str, mapping: Mapping[str, Any], known: tuple[str, ...]) -> None:
    for key in mapping:
        if key not in known:
            raise unknown(f"key of {name}", key, known)


def _check_evaluation(options: Mapping[str, Any]) -> None:
    args = options["eval_args"]
    _check_keys("eval_args", args, ("split", "order", "group_by", "mode"))
    _check_keys("eval_args.mode", args["mode"], ("valid", "test"))
    for phase in ("valid", "test"):
        mode = args["mode"].get(phase)
        if not re.fullmatch(r"full|(uni|pop)[1-9]\d*", str(mode)):
            raise UserError(f"eval_args.mode must be full, uniN or popN (only ranking is evaluated), not {mode!r}.")
        if options[f"{phase}_candidates"] and mode == "full":
            raise UserError(f"{phase}_candidates cannot go with full ranking. Use --protocol=paper.")
    if args["order"] not in ("TO", "RO"):
        raise unknown("eval_args.order", args["order"], ["TO", "RO"])
    if str(args["group_by"]).lower() not in ("user", "none"):
        raise unknown("eval_args.group_by", args["group_by"], ["user", "none"])
    if not isinstance(args["split"], dict) or len(args["split"]) != 1:
        raise UserError("eval_args.split must be one entry, such as {LS: valid_and_test} or {RS: [0.8, 0.1, 0.1]}.")
    _check_keys("eval_args.split", args["split"], ("LS", "RS", "cold_users", "cold_items"))
    ((kind, shares),) = args["split"].items()
    if kind == "LS" and shares not in ("valid_and_test", "test_only"):
        raise unknown("eval_args.split.LS", shares, ["valid_and_test", "test_only"])
    numbers = isinstance(shares, list | tuple) and all(isinstance(share, int | float) for share in shares)
    if kind != "LS" and not (numbers and len(shares) == 3 and shares[0] > 0 and shares[1] >= 0 and shares[2] > 0):
        raise UserError(f"eval_args.split.{kind} takes the shares of training, validation and test, not {shares!r}.")
    if options["valid_users"] not in ("auto", "all") and not _is_whole(options["valid_users"], 1):
        raise UserError(f"valid_users must be auto, all or a number of users, not {options['valid_users']!r}.")

    metrics = [str(metric).lower() for metric in options["metrics"]]
    for metric in metrics:
        if metric not in (*_TOP_K_METRICS, "gauc"):
            raise unknown("ranking metric", metric, [*_TOP_K_METRICS, "gauc"])
    columns = [f"{metric}@{k}" for metric in metrics if metric != "gauc" for k in options["topk"]]
    columns += ["gauc"] if "gauc" in metrics else []
    if not options["topk"] or str(options["valid_metric"]).lower() not in columns:
        raise UserError(f"valid_metric {options['valid_metric']} is not among metrics and topk: {', '.join(columns)}.")


def _check_sampling(options: Mapping[str, Any]) -> None:
    args = options["train_neg_sample_args"]
    if args is None:
        return
    if not isinstance(args, dict):
        raise UserError(f"train_neg_sample_args must be a mapping such as {{sample_num: 4}}, not {args!r}.")
    _check_keys("train_neg_sample_args", args, ("distribution", "sample_num", "alpha", "dynamic", "candidate_num"))
    if args.get("distribution", "uniform") not in ("uniform", "popularity"):
        raise unknown("train_neg_sample_args.distribution", args["distribution"], ["uniform", "popularity"])
    if not _is_whole(args.get("sample_num", 1), 1):
        raise UserError(f"train_neg_sample_args.sample_num must be at least 1, not {args['sample_num']!r}.")
    if args.get("dynamic") and not _is_whole(args.get("candidate_num"), 1):
        raise UserError("train_neg_sample_args.dynamic needs a candidate_num of at least 1.")


def check_network(options: Mapping[str, Any]) -> None:
    """Refuse sizes that cannot make one of the paper's networks."""
    for key in ("conv_channels", "explicit_hidden_size", "fusion_hidden_size"):
        if options.get(key) == []:
            raise UserError(f"{key} needs at least one layer.")
    if "explicit_hidden_size" not in options:
        return
    side = options["attribute_size"]
    if side < 1:
        raise UserError("attribute_size must be at least 1. DeepCF is the model without attributes.")
    largest = side * side
    for number, channels in enumerate(options.get("conv_channels", []), 1):
        kernel, padding, pool = options["kernel_size"], options["padding"], options["pool_size"]
        if options["pooling"] not in _CHOICES["pooling"]:
            raise unknown("pooling", options["pooling"], _CHOICES["pooling"])
        if kernel > side + 2 * padding:
            raise UserError(
                f"kernel_size {kernel} does not fit the {side}x{side} input of convolution {number} with padding "
                f"{padding}. Raise attribute_size or padding, or list fewer conv_channels."
            )
        side += 2 * padding - kernel + 1
        largest = max(largest, side * side * channels)
        if options["pooling"] != "none":
            if pool > side:
                raise UserError(
                    f"pooling with pool_size {pool} does not fit the {side}x{side} output of convolution {number}. "
                    "Raise attribute_size or padding, or list fewer conv_channels."
                )
            side //= pool
    if largest * options["train_batch_size"] > _MAX_ACTIVATIONS:
        raise UserError(
            f"attribute_size {options['attribute_size']} needs over 2 GB for one layer. "
            f"Lower it, or lower train_batch_size to {_MAX_ACTIVATIONS // largest}."
        )
