"""What each model is and needs, read from properties/models.yaml without importing any of them."""

import re
from functools import cache
from pathlib import Path
from pkgutil import resolve_name
from typing import Any, Literal

from pydantic import Field
from pydantic.fields import FieldInfo

from recbole_coupledcf.errors import UserError, unknown
from recbole_coupledcf.options.declarations import DeclaredOptions, our_defaults
from recbole_coupledcf.options.networks import NetworkOptions
from recbole_coupledcf.options.parse import read_yaml
from recbole_coupledcf.options.task_kind import TaskKind
from recbole_coupledcf.options.values import Frozen, Mark, checked
from recbole_coupledcf.resources import PROPERTIES, recbole_folder

ColdStartKind = Literal["new_users", "new_items"]
Input = Literal["attributes", "feature_fields", "event_values", "history", "labels", "prefix_table"]
_RECBOLE_PACKAGES = {
    "general": "general_recommender",
    "context": "context_aware_recommender",
    "sequential": "sequential_recommender",
}


class ModelSpec(Frozen):
    """A registry entry. Code is named as ``module:name``, and imported only when it is needed."""

    name: str
    source: str | type
    """The class, by default RecBole's of that name. A user's model holds the class itself."""
    family: Literal["general", "context", "sequential"]
    loss: Literal["pointwise", "pairwise", "per_user", "softmax", "none"]
    """What a training row is. A model without a loss is complete once it is built."""
    negatives: int = 0
    """How many are drawn for each positive by default."""
    inputs: frozenset[Input] = frozenset()
    """What it reads besides ids: encoded attributes, the same as RecBole's feature fields, each training row's
    rating and time, the history in a query, the labels of the protocol ctr, or the items before every training event
    as a column of the data set."""
    needs: tuple[Literal["user", "item", "order"], ...] = ()
    """Whose attributes it cannot do without, and whether it needs the order of events."""
    serves: frozenset[ColdStartKind] = frozenset()
    search_space: str | dict[str, Any] | None = "default"
    """A file in properties/hyper/, or the space that a user's class declares."""
    defaults: dict[str, Any] = Field(default_factory=dict)
    """Options on top of those in the model's YAML file."""
    by_density: dict[str, dict[float, int | float]] = Field(default_factory=dict)
    """Defaults that follow the data: an option's values at some numbers of training events for each item."""
    by_kind: dict[str, dict[str, dict[float, int | float]]] = Field(default_factory=dict)
    """Other values for some of those, on the kinds of task that ``strong`` names."""
    formerly: dict[str, Any] = Field(default_factory=dict)
    """For an option that older saved models and unfinished runs lack, the value that they were trained with."""
    safe_values: dict[str, list[Any]] = Field(default_factory=dict)
    """All that an option may be, where RecBole's code would exit on another value, evaluate it or load a pickle."""
    groups: tuple[str, ...] = ()
    """Names that stand for several models in ``--models``."""
    strong: tuple[Literal["next_item", "time", "unordered", "repeats", "labels", "users", "items"], ...] = ()
    """The kinds of task on which it is one of ``--models=strong``. The last two are the cold protocols."""
    network: str | None = None
    network_options: str | None = None
    """A network in plain torch, which a saved model runs without RecBole, and the type of its options."""
    scorer: str | None = None
    """What scores with that network."""
    epoch_runner: str = "recbole_coupledcf.training.epoch_runner:EpochRunner"
    fast_ranker: str | None = None
    history_tables: str | None = None
    """For a RecBole model that keeps each user's items in tables of its own, the function that fills them from other
    histories."""
    scalar_fields: bool = False
    """Whether each position of a float_seq must be a field of its own."""
    training_state: tuple[str, ...] = ()
    """Tensors and arrays outside its ``state_dict`` that training changes, and so a checkpoint keeps."""
    bytes_per_item_pair: int = 0
    """The peak memory of a model that fits a dense matrix of items by items."""
    code: str | None = None
    """For a user's model, a digest of its code."""

    @property
    def built_in(self) -> bool:
        return isinstance(self.source, str)

    @property
    def reads_attributes(self) -> bool:
        return bool(self.inputs & {"attributes", "feature_fields"})

    @property
    def closed_form(self) -> bool:
        return self.loss == "none"

    @property
    def reference(self) -> str:
        """How files name the model. A user's has a colon, so it is never taken for a built-in one."""
        return self.name if isinstance(self.source, str) else f"{self.source.__module__}:{self.source.__name__}"

    def can_do(self, kind: TaskKind) -> bool:
        """Whether the model can be trained for that kind of task."""
        return "labels" in self.inputs or not kind.predicts_labels

    def model_class(self) -> Any:
        return resolve_name(self.source) if isinstance(self.source, str) else self.source

    def declared_options(self) -> dict[str, Any]:
        """Each option's default, or the pydantic ``Field`` that holds it."""
        sampling = {"distribution": "uniform", "sample_num": self.negatives} if self.negatives else None
        negatives = {} if self.closed_form else {"train_neg_sample_args": sampling}
        return (_options_in_files(self.name, self.family) if self.built_in else {}) | negatives | self.defaults

    def default_options(self) -> dict[str, Any]:
        declared = self.declared_options()
        return {key: value.default if isinstance(value, FieldInfo) else value for key, value in declared.items()}

    def option_names(self) -> set[str]:
        return {"model", "dataset"}.union(*general_defaults(), self.declared_options())

    def options_off_when_null(self) -> set[str]:
        """The options that ``~`` turns off. A file for other models may unset negatives that this one needs."""
        names = set(DeclaredOptions.names(Mark.NULL_IS_OFF))
        if self.network_options:
            names |= resolve_name(self.network_options).names(Mark.NULL_IS_OFF)
        if self.built_in and self.negatives:
            names.remove("train_neg_sample_args")
        return names

    def typed_network_options(self, values: dict[str, Any]) -> NetworkOptions:
        return checked(resolve_name(str(self.network_options)).model_validate, values)


@cache
def recbole_defaults() -> dict[str, Any]:
    """The defaults that RecBole gives every model."""
    folder = recbole_folder() / "properties"
    return read_yaml(folder / "overall.yaml") | read_yaml(folder / "dataset/sample.yaml")


def general_defaults() -> tuple[dict[str, Any], ...]:
    """The layers that every model starts from."""
    return recbole_defaults(), our_defaults()


def options_read_by(code: str) -> dict[str, None]:
    """The options that a model's code looks up, which its YAML file need not list. They are unset by default."""
    return dict.fromkeys(sorted(set(re.findall(r"""config\[["'](\w+)["']\]""", code)).difference(*general_defaults())))


def _recbole_file(name: str, package: str) -> Path:
    return recbole_folder() / "model" / package / f"{name.lower()}.py"


@cache
def _options_in_files(name: str, family: str) -> dict[str, Any]:
    code = _recbole_file(name, _RECBOLE_PACKAGES[family])
    options: dict[str, Any] = options_read_by(code.read_text(encoding="utf-8")) if code.is_file() else {}
    for folder in (recbole_folder() / "properties", PROPERTIES):
        if (path := folder / "model" / f"{name}.yaml").is_file():
            options |= read_yaml(path)
    return options


@cache
def registry() -> dict[str, ModelSpec]:
    specs = {}
    for name, entry in read_yaml(PROPERTIES / "models.yaml").items():
        if name.startswith("."):
            continue
        package = _RECBOLE_PACKAGES[entry["family"]]
        if "source" in entry or _recbole_file(name, package).is_file():  # RecBole's releases differ
            specs[name] = ModelSpec(
                **{"name": name, "source": f"recbole.model.{package}.{name.lower()}:{name}"} | entry
            )
    return specs


def built_in_model(name: str) -> ModelSpec:
    if name in registry():
        return registry()[name]
    others = ("sequential_recommender", "knowledge_aware_recommender", "exlib_recommender")
    if name.isidentifier() and any(_recbole_file(name, package).is_file() for package in others):
        raise UserError(f"{name} cannot run here: it needs a knowledge graph or another library.")
    raise UserError(f"{unknown('model', name, registry())} Your own is named as file.py:Class or module:Class.")


def registered_ancestor(model: type) -> ModelSpec | None:
    """The entry of the class itself, or else of the nearest built-in model that it inherits from."""
    ours = (kind for kind in model.__mro__ if kind.__module__.startswith(("recbole.", "recbole_coupledcf.")))
    return next((registry()[kind.__name__] for kind in ours if kind.__name__ in registry()), None)


def entry_of(model: object) -> ModelSpec:
    """For one of our classes, or a subclass, the entry that it is built from."""
    spec = registered_ancestor(type(model))
    assert spec, f"{type(model).__name__} has no entry in properties/models.yaml"
    return spec
