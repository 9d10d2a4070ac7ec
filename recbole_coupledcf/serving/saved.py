"""Writing and reading a saved model. docs/saved-models.md describes the layout."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from scipy.sparse import csr_matrix
from torch import Tensor

from recbole_coupledcf.data.attributes.schema import Schema
from recbole_coupledcf.data.events import Events
from recbole_coupledcf.data.history import Histories
from recbole_coupledcf.data.prepared import PreparedData
from recbole_coupledcf.data.task import UNUSED, VALID, Task
from recbole_coupledcf.errors import UserError
from recbole_coupledcf.io import store
from recbole_coupledcf.nn.blocks import AllocationGuard
from recbole_coupledcf.nn.entities import Entities, Profiles
from recbole_coupledcf.nn.network import Network, build_network
from recbole_coupledcf.options.layers import names_model
from recbole_coupledcf.options.own_models import Model, find_model
from recbole_coupledcf.options.registry import ModelSpec, built_in_model
from recbole_coupledcf.options.schema import Options
from recbole_coupledcf.scoring.contract import Scorer
from recbole_coupledcf.scoring.latecomers import WithLatecomers
from recbole_coupledcf.scoring.network import network_scorer
from recbole_coupledcf.serving import rebuild
from recbole_coupledcf.serving.ids import EntityTable
from recbole_coupledcf.serving.newcomers import Newcomers
from recbole_coupledcf.serving.validation import VALUES, check_model_file, require

MODEL_FILE = "model.safetensors"
_TASK = ("timed", "cold", "repeats", "labeled", "valid_in_history", "known_items")


@dataclass
class SavedModel:
    spec: ModelSpec
    scorer: Scorer
    users: EntityTable
    items: EntityTable
    titles: list[str] | None
    task: Task
    """Every event that the run had, with its phase."""
    in_order: bool
    """Whether the file has the events in the split's order, so that they can serve as histories."""
    newcomers: dict[str, Newcomers]
    """The users, and the items, that were only in the attribute files, if the model serves such."""
    _histories: dict[int, Histories] = field(default_factory=dict)

    def histories(self, before: int = UNUSED + 1) -> Histories | None:
        """What the scorer is given of each user, by default everything. None leaves it with what training knew."""
        if self.scorer.reads_history and self.in_order and before not in self._histories:
            self._histories[before] = self.task.histories(before)
        return self._histories.get(before)


class ModelWriter:
    """Everything in a model's file but its weights, gathered once for all the epochs that improve."""

    def __init__(self, options: Options, data: PreparedData, module: Any) -> None:
        events = data.task.events
        offsets = np.r_[0, np.bincount(events.users, minlength=events.shape[0]).cumsum()]
        arrays = {"offsets": offsets, "items": events.items, "phase": data.task.phase}
        arrays |= {name: column for name, column in events.values().items() if name in VALUES}
        task = {name: getattr(data.task, name) for name in _TASK}
        titles = data.titles and data.titles[: len(events.item_ids)]
        self.document: dict[str, Any] = {"model": options.model, "titles": titles, "task": task}
        if options.spec.network:
            self.document["options"] = module.options.model_dump(mode="json")
        else:
            self.document |= rebuild.contents(options, data)
        self.tensors = store.prefixed("interactions", {key: torch.tensor(array) for key, array in arrays.items()})
        others = data.task.others
        for name, array in {"offsets": others.indptr, "items": others.indices, "phase": others.data}.items():
            self.tensors[f"others.{name}"] = torch.tensor(array)
        for side, id_field, ids in (
            ("user", options.USER_ID_FIELD, events.user_ids),
            ("item", options.ITEM_ID_FIELD, events.item_ids),
        ):
            table = data.attributes[side]
            entities = Entities.of(table.trained_ids, table.matrix)
            profiles = _profile_tensors(entities.profiles)
            self.tensors |= store.prefixed(side, {"ids": entities.ids, "profile": entities.profile, **profiles})
            projections = {number: torch.tensor(array) for number, array in table.schema.projections().items()}
            self.tensors |= store.prefixed(f"{side}.text", projections)
            self.document[side] = {"field": id_field, "ids": ids.tolist(), "attributes": table.schema.to_json()}
            # Items without attributes would all score the same.
            if (
                len(table.newcomers)
                and f"new_{side}s" in options.spec.serves
                and (side == "user" or table.schema.names)
            ):
                rows = Profiles.of(table.schema.encode(table.newcomers))
                self.tensors |= store.prefixed(f"{side}.newcomers", _profile_tensors(rows))
                names = data.titles[len(ids) :] if data.titles and side == "item" else None
                self.document[side]["newcomers"] = {"ids": table.newcomers.index.tolist(), "titles": names}

    def save(self, path: Path, weights: dict[str, Tensor]) -> None:
        store.save(path, "model", self.tensors | store.prefixed("weights", weights), self.document)


def _profile_tensors(profiles: Profiles) -> dict[str, Tensor]:
    return {"offsets": profiles.offsets, "columns": profiles.columns, "values": profiles.values}


def _profiles(parts: dict[str, Tensor], width: int) -> Profiles:
    return Profiles(parts["offsets"], parts["columns"], parts["values"], width)


def read_model(path: Path, device: torch.device, model: Model | None = None) -> SavedModel:
    file = path / MODEL_FILE if path.is_dir() else path
    if not file.is_file():
        raise UserError(f"There is no saved model at {file}. Give the folder of a run that has trained for an epoch.")
    tensors, document = store.read(file, "model")
    with store.consistent(file):
        check_model_file(tensors, document)
        spec = matching_model(path, document["model"], model)
        users, items = (_entity_table(store.section(side, tensors), document[side]) for side in ("user", "item"))
        task = _task(tensors, document.get("task") or {}, users, items)
        if spec.network:
            sides = [(table.trained, table.entities.attributes()) for table in (users, items) if task.cuts_catalogue]
            built_on = [_built_on(*side) for side in sides] or [users.entities, items.entities]
            network = _network(spec, document["options"], tensors, *built_on).to(device)
            histories = (
                task.for_model().training().histories(VALID)
                if "task" in document and "history" in spec.inputs
                else None
            )
            scorer = network_scorer(spec, network, built_on[0].to(device), built_on[1].to(device), histories)
            scorer = WithLatecomers(scorer, *sides) if sides else scorer
        elif "cells" in document:
            data = rebuild.prepared_data(document, task, users, items)
            scorer = rebuild.scorer(spec, document["options"], data, store.section("weights", tensors), device)
        else:
            raise UserError(f"{path} holds the baseline {spec.name} without its options, as release 0.1 saved it.")
        newcomers = {
            side: _newcomers(store.section(f"{side}.newcomers", tensors), document[side].get("newcomers"), table)
            for side, table in (("user", users), ("item", items))
        }
    return SavedModel(spec, scorer, users, items, document["titles"], task, "task" in document, newcomers)


def _newcomers(parts: dict[str, Tensor], entry: dict[str, Any] | None, known: EntityTable) -> Newcomers:
    width = known.entities.profiles.width
    if not entry:
        return Newcomers(known.ids[:0], csr_matrix((0, width), dtype=np.float32), [])
    attributes = _profiles(parts, width).matrix()
    return Newcomers(pd.Index(entry["ids"], dtype=object), attributes, entry["titles"] or [""] * len(entry["ids"]))


def _built_on(trained: np.ndarray, attributes: csr_matrix) -> Entities:
    rows = np.r_[0, np.flatnonzero(trained)]
    return Entities.of(np.arange(len(rows)), attributes[rows])


def _task(tensors: dict[str, Tensor], stored: dict[str, Any], users: EntityTable, items: EntityTable) -> Task:
    pairs, rest = (
        {k: v.numpy() for k, v in store.section(part, tensors).items()} for part in ("interactions", "others")
    )
    owners = np.arange(len(users.ids), dtype=np.int32).repeat(np.diff(pairs["offsets"]))
    events = Events(users.ids, items.ids, owners, pairs["items"], **{name: pairs.get(name) for name in VALUES})
    others = csr_matrix((rest["phase"], rest["items"], rest["offsets"]) if rest else events.shape, events.shape)
    return Task(events, pairs["phase"], others=others, **(stored or dict[str, Any](timed=False)))


def _network(
    spec: ModelSpec, options: dict[str, Any], tensors: dict[str, Tensor], users: Entities, items: Entities
) -> Network:
    # Loading leaves the caller's random numbers alone.
    with torch.random.fork_rng(devices=[]), AllocationGuard(spec.name, torch.device("cpu"), batch=0):
        network = build_network(spec, spec.typed_network_options(spec.formerly | options), users, items)
    weights = store.section("weights.network", tensors)
    for name, tensor in network.state_dict().items():
        require(weights[name].dtype == tensor.dtype, f"{name} has the wrong type")
    network.load_state_dict(weights)
    require(network.indices_in_range(), "the weights name an item that does not exist")
    return network.eval().requires_grad_(False)


def matching_model(path: Path, stored: str, given: Model | None) -> ModelSpec:
    """The model that a file in ``path`` names. If that is a user's own, the user must give it too."""
    name, own = stored.rpartition(":")[2], ":" in stored
    if given is None and own:
        raise UserError(
            f"{path} holds your own model {stored}, and a file never makes this program import code. "
            f"Name it yourself, as in --model=FILE.py:{name}, or model={name} in Python."
        )
    spec = built_in_model(stored) if given is None else find_model(given)
    if not names_model(stored, spec) or own == spec.built_in:
        raise UserError(f"{path} holds the model {stored}, not {spec.reference}.")
    return spec


def _entity_table(parts: dict[str, Tensor], entry: dict[str, Any]) -> EntityTable:
    schema = Schema.from_json(entry["attributes"], {k: v.numpy() for k, v in store.section("text", parts).items()})
    width = sum(attribute.width for attribute in schema.attributes)
    profiles = _profiles(parts, width)
    ids = pd.Index(entry["ids"], dtype=object)
    return EntityTable(entry["field"], ids, schema, Entities(parts["ids"], parts["profile"], profiles))
