"""What a saved model holds. docs/saved-models.md describes the layout."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from scipy.sparse import csr_matrix
from torch import Tensor

from recbole_coupledcf import store
from recbole_coupledcf.attributes.schema import Schema
from recbole_coupledcf.errors import UserError
from recbole_coupledcf.nn.entities import Entities, Profiles
from recbole_coupledcf.nn.networks import Network, build_network
from recbole_coupledcf.options.catalogue import OUR_MODELS
from recbole_coupledcf.splitting.split import Split

MODEL_FILE = "model.safetensors"


def as_text(value: Any) -> str:
    """An id or token as files hold it: 25 and 25.0 are both ``25``."""
    return str(int(value)) if isinstance(value, float) and value.is_integer() else str(value).strip()


@dataclass
class Roster:
    """The users, or the items, that a model knows. Row 0 is RecBole's padding."""

    field: str
    ids: pd.Index
    schema: Schema
    entities: Entities

    @cached_property
    def _rows(self) -> dict[str, int]:
        return {name: row for row, name in enumerate(self.ids) if row}

    def find(self, ids: Any, kind: str) -> np.ndarray:
        """The rows of one id or several."""
        names = [as_text(name) for name in ([ids] if isinstance(ids, str) or not isinstance(ids, Iterable) else ids)]
        if absent := [name for name in names if name not in self._rows]:
            more = f" So are {len(absent) - 1:,} more." if len(absent) > 1 else ""
            option = "--attributes" if kind == "user" else "--new_items"
            raise UserError(
                f"The {kind} {absent[0]!r} is unknown to this model.{more} Describe a new one with {option}."
            )
        return np.array([self._rows[name] for name in names], np.int64)


@dataclass
class SavedModel:
    name: str
    options: dict[str, Any]
    network: Network
    users: Roster
    items: Roster
    titles: list[str] | None
    interactions: csr_matrix
    """``[users, items]``, holding one more than each pair's phase."""


def model_contents(
    name: str, options: Mapping[str, Any], rosters: Mapping[str, Roster], titles: list[str] | None, split: Split
) -> tuple[dict[str, Tensor], dict[str, Any]]:
    """Everything in a model's file but its weights."""
    pairs = csr_matrix((split.phase + 1, (split.users, split.items)), shape=split.shape)
    arrays = {"offsets": pairs.indptr, "items": pairs.indices, "phase": pairs.data - 1}
    tensors = store.prefixed("interactions", {key: torch.from_numpy(array) for key, array in arrays.items()})
    document: dict[str, Any] = {"model": name, "options": options, "titles": titles}
    for side, roster in rosters.items():
        entities, profiles = roster.entities, roster.entities.profiles
        parts = {"offsets": profiles.offsets, "columns": profiles.columns, "values": profiles.values}
        tensors |= store.prefixed(side, {"ids": entities.ids, "profile": entities.profile, **parts})
        document[side] = {"field": roster.field, "ids": roster.ids.tolist(), "attributes": roster.schema.to_json()}
    return tensors, document


def read_model(path: Path, device: torch.device) -> SavedModel:
    file = path / MODEL_FILE if path.is_dir() else path
    if not file.is_file():
        raise UserError(f"There is no saved model at {file}. Give the folder of a run that has trained for an epoch.")
    tensors, document = store.read(file, "model")
    if document["model"] not in OUR_MODELS:
        raise UserError(f"{path} holds the baseline {document['model']}. Only {', '.join(OUR_MODELS)} can be loaded.")
    rosters = []
    for side in ("user", "item"):
        parts, entry = store.section(side, tensors), document[side]
        schema = Schema.from_json(entry["attributes"])
        width = sum(attribute.width for attribute in schema.attributes)
        entities = Entities(
            parts["ids"], parts["profile"], Profiles(parts["offsets"], parts["columns"], parts["values"], width)
        )
        rosters.append(Roster(entry["field"], pd.Index(entry["ids"], dtype=object), schema, entities.to(device)))
    users, items = rosters
    with torch.random.fork_rng(devices=[]):  # loading leaves the caller's random numbers alone
        network = build_network(document["model"], document["options"], users.entities, items.entities)
    network.load_state_dict(store.section("weights.network", tensors))
    network.to(device).eval().requires_grad_(False)
    pairs = {key: tensor.numpy() for key, tensor in store.section("interactions", tensors).items()}
    shape = len(users.ids), len(items.ids)
    interactions = csr_matrix((pairs["phase"].astype(np.int8) + 1, pairs["items"], pairs["offsets"]), shape=shape)
    return SavedModel(document["model"], document["options"], network, users, items, document["titles"], interactions)
