"""Checking that a saved model's parts agree, before any of them indexes another. A checksum does not show that."""

import math
from typing import Annotated, Any, Literal

import numpy as np
import torch
from pydantic import BaseModel, ConfigDict, Field
from torch import Tensor

from recbole_coupledcf.data.attributes.text import OFFLINE

VALUES = ("time", "rating", "label", "basket")
"""The columns that a file keeps of its interactions."""


class _Strict(BaseModel):
    model_config = ConfigDict(strict=True, allow_inf_nan=False, defer_build=True)


class _Text(_Strict, extra="forbid"):
    name: str
    terms: list[str]
    probe: list[float]


class _Attribute(_Strict, extra="forbid"):
    name: str
    type: Literal["token", "token_seq", "float", "float_seq", "text"]
    values: list[str]
    scales: list[Annotated[list[Annotated[list[float], Field(min_length=1)]], Field(min_length=2, max_length=2)]]
    has_missing: bool
    average: list[float]
    factor: float | None = None
    text: _Text | None = None


class _Newcomers(_Strict, extra="forbid"):
    ids: list[str]
    titles: list[str] | None


class _Entities(_Strict):
    field: str
    ids: Annotated[list[str], Field(min_length=2)]
    attributes: list[_Attribute]
    newcomers: _Newcomers | None = None


class _Task(_Strict, extra="forbid"):
    timed: bool
    cold: Literal["users", "items", "time"] | None
    repeats: bool
    labeled: bool
    valid_in_history: bool
    known_items: int


class _Document(_Strict):
    model: str
    options: dict[str, Any]
    titles: list[str] | None
    user: _Entities
    item: _Entities
    title_field: str | None = None
    run: dict[str, Any] | None = None
    task: _Task | None = None
    cells: dict[str, dict[str, list[Any]]] | None = None


def require(holds: Any, problem: str) -> None:
    if not holds:
        raise ValueError(problem)


def check_model_file(tensors: dict[str, Tensor], raw: dict[str, Any]) -> None:
    """Raises ``ValueError`` or ``KeyError``. The weights' shapes are checked when a model takes them."""
    document = _Document.model_validate(raw)
    users = len(document.user.ids)
    items = len(document.item.ids)
    require(document.titles is None or len(document.titles) == items, "there is not one title for each item")
    for side, entities in (("user", document.user), ("item", document.item)):
        count = len(entities.ids)
        width = sum(map(_width, entities.attributes))
        everyone = entities.ids + (entities.newcomers.ids if entities.newcomers else [])
        require(len(set(everyone)) == len(everyone), f"a {side} id is repeated")
        require(
            len({each.name for each in entities.attributes}) == len(entities.attributes), "an attribute is repeated"
        )
        for number, attribute in enumerate(entities.attributes):
            require((attribute.type == "text") == bool(attribute.text), f"{attribute.name} has the wrong type")
            if attribute.text:
                _check_text(attribute, attribute.text, tensors[f"{side}.text.{number}"])
        ids = _indices(tensors, f"{side}.ids", count, count, (torch.int64,))
        require(((ids == 0) | (ids == np.arange(count))).all() and ids.any(), f"{side}.ids are out of place")
        profiles = tensors[f"{side}.offsets"].numel() - 1
        _indices(tensors, f"{side}.profile", count, profiles, (torch.int64,))
        _check_profiles(tensors, side, profiles, width)
        if new := entities.newcomers:
            _check_profiles(tensors, f"{side}.newcomers", len(new.ids), width)
            require(new.titles is None or len(new.titles) == len(new.ids), "there is not one title for each newcomer")
        for name, column in document.cells[side].items() if document.cells else ():
            require(len(column) == count, f"{name} has not one cell for each {side}")
    for part in ("interactions", "others")[: 1 + any(name.startswith("others.") for name in tensors)]:
        pairs = _rows(tensors, part, "items", users, items, (torch.int32, torch.int64))
        _indices(tensors, f"{part}.phase", pairs, 4, (torch.int8,))
        for name in {f"{part}.{value}" for value in VALUES} & tensors.keys():
            require(tensors[name].shape == (pairs,), f"{name} has the wrong shape")
    if "item.table" in tensors:
        require(tensors["item.table"].dtype == torch.uint8, "item.table has the wrong type")
    for name, tensor in tensors.items():
        may_be_missing = name in ("interactions.rating", "interactions.label")
        if tensor.is_floating_point() and not may_be_missing and not tensor.sum().isfinite():
            # A user's own model may hold infinite masks.
            bad = tensor.isnan() if document.cells and name.startswith("weights.") else ~tensor.isfinite()
            require(not bad.any(), f"{name} holds a number that is not finite")


def _check_profiles(tensors: dict[str, Tensor], part: str, rows: int, width: int) -> None:
    cells = _rows(tensors, part, "columns", rows, width, (torch.int64,))
    values = tensors[f"{part}.values"]
    require(values.shape == (cells,) and values.dtype == torch.float32, f"{part}.values has the wrong shape or type")


def _check_text(attribute: _Attribute, text: _Text, projection: Tensor) -> None:
    inputs, unused = (set(text.terms), text.probe) if text.name == OFFLINE else (text.probe, text.terms)
    fits = inputs and not unused and len(set(text.terms)) == len(text.terms) and attribute.factor == 1
    fits = fits and projection.shape == (len(inputs), len(attribute.scales)) and projection.dtype == torch.float16
    require(fits, f"the encoder of {attribute.name} is not described in full")


def _width(attribute: _Attribute) -> int:
    width = len(attribute.values) + len(attribute.scales) + attribute.has_missing
    numeric = "token" not in attribute.type
    fits = bool(attribute.scales) and not attribute.values if numeric else not attribute.scales
    fits &= len(attribute.average) == width and len(set(attribute.values)) == len(attribute.values)
    require(fits and all(len(x) == len(y) for x, y in attribute.scales), f"{attribute.name} is not described in full")
    return width


def _indices(
    tensors: dict[str, Tensor], name: str, length: int, end: float, types: tuple[torch.dtype, ...]
) -> np.ndarray:
    require(tensors[name].shape == (length,) and tensors[name].dtype in types, f"{name} has the wrong shape or type")
    numbers = tensors[name].numpy()
    require(((numbers >= 0) & (numbers < end)).all(), f"{name} is out of range")
    return numbers


def _rows(
    tensors: dict[str, Tensor], part: str, cells: str, rows: int, width: int, types: tuple[torch.dtype, ...]
) -> int:
    """Check compressed sparse rows, and return their number of entries."""
    offsets = _indices(tensors, f"{part}.offsets", rows + 1, math.inf, types)
    require(rows > 0 and offsets[0] == 0 and (np.diff(offsets) >= 0).all(), f"{part}.offsets are out of order")
    return len(_indices(tensors, f"{part}.{cells}", int(offsets[-1]), width, types))
