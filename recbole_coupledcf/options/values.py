"""The types of option values, and pydantic's complaints about them as messages for users."""

import math
import re
from collections.abc import Callable
from typing import Annotated, Any, TypeVar

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, TypeAdapter, ValidationError
from pydantic.fields import FieldInfo

from recbole_coupledcf.errors import UserError, unknown
from recbole_coupledcf.options.parse import is_text, parse_value

T = TypeVar("T")


class Frozen(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", ser_json_inf_nan="constants", defer_build=True)


def _number(value: Any) -> int | float:
    number = parse_value("number", value) if isinstance(value, str) else value  # quoted in a file
    if isinstance(number, bool) or not isinstance(number, int | float) or not math.isfinite(number):
        raise ValueError("must be a number")
    return number


def _listed(value: Any) -> Any:
    if isinstance(value, str):
        return [name for part in value.strip("[]").split(",") if (name := part.strip(" '\""))]
    return value if isinstance(value, list | tuple) else [value]


NUMBER, LISTED = BeforeValidator(_number), BeforeValidator(_listed)
ANY_CASE = BeforeValidator(lambda value: value.lower() if isinstance(value, str) else value)

Text = Annotated[str, BeforeValidator(str)]
Number = Annotated[float, NUMBER]
Whole = Annotated[int, NUMBER]
Natural = Annotated[int, Field(ge=0), NUMBER]
Count = Annotated[int, Field(ge=1), NUMBER]
Share = Annotated[float, Field(ge=0, lt=1), NUMBER]
Names = Annotated[tuple[Text, ...], LISTED]
Counts = Annotated[tuple[Count, ...], LISTED]

_BY_NAME = {
    **dict.fromkeys(("embedding_size", "k", "num_groups", "max_dense_items", "MAX_ITEM_LIST_LENGTH"), Count),
    **dict.fromkeys(("history_length", "softmax_candidates"), Natural),
    **dict.fromkeys(("dropout_prob", "hidden_dropout_prob", "attn_dropout_prob"), Share),
    **dict.fromkeys(
        ("half_life", "basket_decay", "group_decay", "recency_decay"), Annotated[float, Field(gt=0, le=1), NUMBER]
    ),
}
_COUNTS = re.compile(r"^(k|n_.*|num_.*)$|_(size|num|layers|dim|dimension|steps)$")
_PROBLEMS = {
    "bool_parsing": "must be true or false",
    "bool_type": "must be true or false",
    "int_from_float": "must be a whole number",
    "greater_than": "must be above {gt}",
    "greater_than_equal": "must be at least {ge}",
    "less_than": "must be below {lt}",
    "less_than_equal": "must be at most {le}",
    "too_short": "needs at least {min_length} value",
    "dict_type": "must be a mapping such as {{name: value}}",
    "model_type": "must be a mapping such as {{name: value}}",
    "value_error": "{error}",
}


def _type_of(key: str, default: Any) -> Any:
    """The type of an option that is declared only by its name and default, as RecBole's models declare theirs."""
    if isinstance(default, list | tuple):
        return Annotated[list[_type_of(key, default[0] if default else None)], LISTED]  # type: ignore[misc]
    if key in _BY_NAME:
        return _BY_NAME[key]
    if isinstance(default, bool | dict):
        return type(default)
    if isinstance(default, int):  # such as `alpha: 1`, which takes 0.5 too
        keep_whole = AfterValidator(lambda number: int(number) if number.is_integer() else number)
        return Whole if _COUNTS.search(key) else Annotated[Number, keep_whole]
    return Number if isinstance(default, float) else Text if is_text(key) else Any


def conform(key: str, value: Any, declared: Any) -> Any:
    """``value`` in the type of the option's default. ``declared`` is that default, or a pydantic ``Field`` with it."""
    if isinstance(declared, FieldInfo):
        kind: Any = Annotated[(_type_of(key, declared.default), *declared.metadata, None)]
    else:
        kind = _type_of(key, declared)
    return checked(TypeAdapter(kind).validate_python, value, key)


def checked(validate: Callable[[Any], T], value: Any, *path: str) -> T:
    """``validate(value)``, with its first complaint as a ``UserError`` that names the option."""
    try:
        return validate(value)
    except ValidationError as complaints:
        error = complaints.errors()[0]
    context, found = error.get("ctx", {}), error["input"]
    key = ".".join([*path, *(part for part in error["loc"] if isinstance(part, str))])
    if isinstance(context.get("error"), UserError):
        raise context["error"]
    if error["type"] == "literal_error":
        raise unknown(key, found, re.split(r", | or ", context["expected"].replace("'", "").replace("True", "true")))
    if error["type"] == "missing":
        raise UserError(f"{key} needs a value.")
    problem = _PROBLEMS.get(error["type"], "").format(**context) or error["msg"].replace("Input should", "must")
    raise UserError(f"{key} {problem}, not {found!r}.")
