"""The options of a run, typed and frozen. Their defaults are in properties/."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, ConfigDict, Field, field_validator, model_validator

from recbole_coupledcf.errors import UserError, unknown
from recbole_coupledcf.options.registry import ModelSpec
from recbole_coupledcf.options.values import ANY_CASE, NUMBER, Count, Counts, Frozen, Names, Natural, Number, Text

# The options that decide which interactions are used and how they are split and scored.
TASK_OPTIONS = frozenset({
    "dataset", "data_path", "protocol", "eval_args", "split_seed", "valid_items", "test_items", "valid_candidates",
    "test_candidates", "threshold", "val_interval", "user_inter_num_interval", "item_inter_num_interval",
    "rm_dup_inter", "filter_inter_by_user_or_item", "benchmark_filename", "load_col", "unload_col", "encoding",
    "field_separator", "seq_separator", "USER_ID_FIELD", "ITEM_ID_FIELD", "TIME_FIELD", "RATING_FIELD", "LABEL_FIELD",
    "metrics", "topk", "ties", "also_full", "repeats", "tie_order", "valid_from", "test_from", "valid_in_history",
    "known_items",
})  # fmt: skip
# Further options that change how the attributes are read, and so what is loaded.
ATTRIBUTE_OPTIONS = frozenset({
    "user_attributes", "item_attributes", "seq_len", "unused_col", "float_seq_scaling", "text_columns", "text_encoder",
    "text_size",
})  # fmt: skip
# The options that say where and how a run is carried out, not what it computes.
RUNTIME_OPTIONS = frozenset(
    {"output", "checkpoint_dir", "device", "use_gpu", "gpu_id", "threads", "show_progress", "state", "worker"}
)
PATH_OPTIONS = frozenset({"data_path", "valid_items", "test_items", "valid_candidates", "test_candidates"})


def portable(values: Mapping[str, Any]) -> dict[str, Any]:
    """Without the options that only say where a run happens and where its files are."""
    return {key: value for key, value in values.items() if key not in RUNTIME_OPTIONS | PATH_OPTIONS}


_UNSUPPORTED = {
    **dict.fromkeys(
        ("save_dataset", "save_dataloaders", "use_pretrain", "pre_model_path", "pretrain_path"),
        "it stores or loads pickles",
    ),
    **dict.fromkeys(
        ("discretization", "normalize_field"), "numeric attributes are already scaled, as docs/data.md describes"
    ),
    **dict.fromkeys(
        ("additional_feat_suffix", "alias_of_user_id", "alias_of_item_id", "preload_weight"),
        "only the .inter, .user and .item files are read",
    ),
    "log_wandb": "results go to the run's folder only",
}
_FOR_FEATURES = ("discretization", "normalize_field", "additional_feat_suffix", "preload_weight")
_METRICS = (
    "hit", "ndcg", "recall", "mrr", "precision", "map", "itemcoverage", "averagepopularity", "giniindex",
    "shannonentropy", "tailpercentage", "gauc",
)  # fmt: skip
LABEL_METRICS = ("auc", "gauc", "logloss", "mae", "rmse")
_NAMED_SPLITS, _SPLITS_BY_SHARE = ("LS", "time", "basket"), ("RS", "cold_users", "cold_items")

Seed = Annotated[int, Field(ge=0, lt=2**32), NUMBER]
AbsolutePath = Annotated[Text, AfterValidator(lambda path: str(Path(path).expanduser().absolute()))]
Cut = Annotated[float | str, BeforeValidator(lambda cut: cut if type(cut) in (int, float) else str(cut))]
Columns = dict[str, Literal["*"] | Names]  # by file: inter, user or item


class _Nested(Frozen):
    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, values: Any) -> Any:
        for key in values if isinstance(values, dict) else ():
            if key not in cls.model_fields:
                raise unknown(f"key of {cls.model_config['title']}", key, cls.model_fields)
        return values


class Modes(_Nested, title="eval_args.mode"):
    valid: Text
    test: Text

    @field_validator("valid", "test")
    @classmethod
    def _known(cls, mode: str) -> str:
        if not re.fullmatch(r"full|labeled|(uni|pop)[1-9]\d*", mode):
            raise UserError(f"eval_args.mode must be full, uniN, popN or labeled, not {mode!r}.")
        return mode


class EvalArgs(_Nested, title="eval_args"):
    split: dict[str, Any]
    order: Literal["TO", "RO"]
    group_by: Annotated[Literal["user", "none"], ANY_CASE, BeforeValidator(str)]
    mode: Modes

    @field_validator("split", mode="before")
    @classmethod
    def _one_rule(cls, split: Any) -> Any:
        if not isinstance(split, dict) or len(split) != 1:
            raise ValueError("must be one entry, such as {LS: valid_and_test} or {RS: [0.8, 0.1, 0.1]}")
        ((kind, shares),) = split.items()
        if kind not in (kinds := _NAMED_SPLITS + _SPLITS_BY_SHARE):
            raise unknown("key of eval_args.split", kind, kinds)
        if kind in _NAMED_SPLITS:
            if shares not in ("valid_and_test", "test_only"):
                raise unknown(f"eval_args.split.{kind}", shares, ["valid_and_test", "test_only"])
            return split
        numbers = isinstance(shares, list | tuple) and all(isinstance(share, int | float) for share in shares)
        if not (numbers and len(shares) == 3 and shares[0] > 0 and shares[1] >= 0 and shares[2] > 0):
            raise ValueError("takes the shares of training, validation and test")
        return split


class NegativeSampling(_Nested, title="train_neg_sample_args"):
    """What a model that has no negatives by default leaves out is as in RecBole."""

    distribution: Literal["uniform", "popularity"] = "uniform"
    sample_num: Count = 1
    alpha: Number = 1.0
    dynamic: bool = False
    candidate_num: Natural = 0

    @model_validator(mode="after")
    def _has_candidates(self) -> Self:
        if self.dynamic and not self.candidate_num:
            raise UserError("train_neg_sample_args.dynamic needs a candidate_num of at least 1.")
        return self


class Clipping(_Nested, title="clip_grad_norm"):
    max_norm: Number
    norm_type: float = 2.0


class Options(Frozen):
    """Every option that this package reads. The model's own, and RecBole's others, are extra attributes."""

    model_config = ConfigDict(extra="allow")

    spec: ModelSpec = Field(exclude=True, repr=False)
    notes: tuple[str, ...] = Field((), exclude=True)
    chosen: frozenset[str] = Field(frozenset(), exclude=True)
    """The options that are no longer a default's to decide, such as those that the user set."""
    model: str
    dataset: Text
    protocol: Text

    output: Text | None
    checkpoint_dir: Text
    device: Text
    use_gpu: bool
    gpu_id: Text | None
    threads: Count | None
    show_progress: bool
    state: Annotated[Literal["debug", "info", "warning", "error", "critical"], ANY_CASE]

    data_path: AbsolutePath
    encoding: Text | None
    field_separator: Text
    seq_separator: Text
    benchmark_filename: Names | None
    USER_ID_FIELD: Text
    ITEM_ID_FIELD: Text
    TIME_FIELD: Text
    RATING_FIELD: Text
    LABEL_FIELD: Text
    user_attributes: Names | None
    item_attributes: Names | None
    title_field: Text | None
    float_seq_scaling: Literal["shared", "rank"]
    text_columns: Names | None
    text_encoder: Text
    text_size: Count
    load_col: Columns | None
    unload_col: Columns | None
    unused_col: Columns | None
    seq_len: dict[str, Count] | None
    threshold: dict[str, Number] | None
    val_interval: dict[str, Any] | None
    repeats: Annotated[Literal["merge", "keep"], ANY_CASE]
    rm_dup_inter: Annotated[Literal["first", "last"], ANY_CASE] | None
    filter_inter_by_user_or_item: bool
    user_inter_num_interval: Text | None
    item_inter_num_interval: Text | None

    eval_args: EvalArgs
    split_seed: Seed
    tie_order: Annotated[Literal["hash", "file"], ANY_CASE]
    valid_from: Cut | None
    test_from: Cut | None
    valid_in_history: bool
    known_items: Natural
    valid_items: AbsolutePath | None
    test_items: AbsolutePath | None
    valid_candidates: AbsolutePath | None
    test_candidates: AbsolutePath | None
    export_split: bool
    metrics: Names
    topk: Annotated[Counts, Field(min_length=1)]
    valid_metric: Text
    metric_decimal_place: Natural
    ties: Annotated[Literal["pessimistic", "random"], ANY_CASE]
    also_full: bool
    valid_users: int | str
    eval_batch_size: Count | None

    seed: Seed
    reproducibility: bool
    epochs: Count
    eval_step: Count
    stopping_step: Natural
    train_batch_size: Count
    shuffle: bool
    train_neg_sample_args: NegativeSampling | None
    learner: Annotated[Literal["adam", "adamw", "sgd", "adagrad", "rmsprop"], ANY_CASE]
    learning_rate: Annotated[float, Field(gt=0), NUMBER]
    learning_rate_decay: Annotated[float, Field(ge=0, le=1), NUMBER]
    weight_decay: Annotated[float, Field(ge=0), NUMBER]
    clip_grad_norm: Clipping | None
    average_weights: bool
    refit: bool
    enable_amp: bool
    enable_scaler: bool
    tuned: bool
    compiled_kernel: bool
    sparse_updates: Annotated[Literal["auto", True, False], ANY_CASE]
    cuda_graphs: bool

    def to_dict(self) -> dict[str, Any]:
        """As YAML and JSON hold them."""
        return self.model_dump(mode="json")

    def replace(self, **changes: Any) -> Self:
        """A copy with other values, which are not checked."""
        return self.model_copy(update={"chosen": self.chosen | changes.keys()} | changes)

    @property
    def labeled(self) -> bool:
        """Whether the task is to predict labels, and not to rank."""
        return self.eval_args.mode.test == "labeled"

    @field_validator("valid_users", mode="before")
    @classmethod
    def _users(cls, value: Any) -> Any:
        if value not in ("auto", "all") and not (type(value) is int and value >= 1):
            raise ValueError("must be auto, all or a number of users")
        return value

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        for key, reason in _UNSUPPORTED.items():
            if getattr(self, key, None) and (key not in _FOR_FEATURES or self.spec.inputs - {"event_values"}):
                raise UserError(f"RecBole's option {key} is not supported here: {reason}.")
        for key, values in self.spec.safe_values.items():
            if getattr(self, key) not in values:
                raise UserError(
                    f"{key} must be {' or '.join(map(str, values))} here: with any other value, {self.spec.name} "
                    "would stop, run text as code or load a pickle."
                )
        if not re.fullmatch(r"auto|cpu|cuda(:\d+)?", self.device):
            raise unknown("device", self.device, ["auto", "cpu", "cuda", "cuda:1"])
        for phase, mode in self.eval_args.mode:
            if mode == "full" and getattr(self, f"{phase}_candidates"):
                raise UserError(f"{phase}_candidates cannot go with full ranking. Use --protocol=paper.")
        if self.labeled != (self.eval_args.mode.valid == "labeled"):
            raise UserError("eval_args.mode must be labeled for both valid and test, or for neither.")
        if self.labeled and "labels" not in self.spec.inputs:
            raise UserError(f"{self.spec.name} does not predict labels. Context-aware models, NeuMF and Pop do.")
        if (self.valid_from or self.test_from) and "time" not in self.eval_args.split:
            raise UserError("valid_from and test_from are the cuts of --protocol=time, and this is another split.")
        if self.known_items and "cold_users" not in self.eval_args.split:
            raise UserError("known_items is for --protocol=cold-users, and this is another split.")
        columns = []
        for metric in map(str.lower, self.metrics):
            if metric not in (known := LABEL_METRICS if self.labeled else _METRICS):
                error = unknown("metric of labels" if self.labeled else "ranking metric", metric, known)
                raise UserError(f"{error}{' --protocol=ctr has it.' * (metric in LABEL_METRICS)}")
            columns += [metric] if metric in LABEL_METRICS else [f"{metric}@{k}" for k in self.topk]
        if self.valid_metric.lower() not in columns:
            raise UserError(f"valid_metric {self.valid_metric} is not among metrics and topk: {', '.join(columns)}.")
        return self
