"""The types of a model's options, which RecBole declares only by a name and a default."""

import re
from typing import Annotated, Any

from pydantic import AfterValidator, Field, TypeAdapter
from pydantic.fields import FieldInfo

from recbole_coupledcf.options.command_line import is_text
from recbole_coupledcf.options.values import LISTED, NUMBER, Count, Natural, Number, Share, Text, Whole, checked

_Decay = Annotated[float, Field(gt=0, le=1), NUMBER]
# For a default such as `alpha: 1`, which takes 0.5 too. A whole value stays an int.
_WholeOrFraction = Annotated[Number, AfterValidator(lambda number: int(number) if number.is_integer() else number)]

_BY_NAME: dict[str, Any] = {
    **dict.fromkeys(("embedding_size", "k", "num_groups", "max_dense_items", "MAX_ITEM_LIST_LENGTH"), Count),
    **dict.fromkeys(("history_length", "softmax_candidates"), Natural),
    **dict.fromkeys(("dropout_prob", "hidden_dropout_prob", "attn_dropout_prob"), Share),
    **dict.fromkeys(("half_life", "basket_decay", "group_decay", "recency_decay"), _Decay),
}
_NAMES_OF_COUNTS = re.compile(r"^(k|n_.*|num_.*)$|_(size|num|layers|dim|dimension|steps)$")


def _type_of(key: str, default: Any) -> Any:
    """The type of an option that is declared only by its name and default, as RecBole's models declare theirs."""
    if isinstance(default, list | tuple):
        element_type = _type_of(key, default[0] if default else None)
        return Annotated[list[element_type], LISTED]  # type: ignore[valid-type]
    if key in _BY_NAME:
        return _BY_NAME[key]
    if isinstance(default, bool | dict):
        return type(default)
    if isinstance(default, int):
        return Whole if _NAMES_OF_COUNTS.search(key) else _WholeOrFraction
    if isinstance(default, float):
        return Number
    return Text if is_text(key) else Any


def conform(key: str, value: Any, declared: Any) -> Any:
    """``value`` in the type of the option's default. ``declared`` is that default, or a pydantic ``Field`` with it."""
    if isinstance(declared, FieldInfo):
        # Annotated needs a second argument, and the field may have no constraints.
        annotation: Any = Annotated[(_type_of(key, declared.default), *declared.metadata, None)]
    else:
        annotation = _type_of(key, declared)
    return checked(TypeAdapter(annotation).validate_python, value, key)
