"""Reading a saved model. docs/saved-models.md describes the layout."""

from dataclasses import replace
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
from recbole_coupledcf.data.task import VALID, Task
from recbole_coupledcf.errors import UserError
from recbole_coupledcf.nn.entities import Entities, Profiles
from recbole_coupledcf.nn.network import Network, build_network
from recbole_coupledcf.options.layers import names_model
from recbole_coupledcf.options.own_models import Model, find_model
from recbole_coupledcf.options.registry import ModelSpec, built_in_model
from recbole_coupledcf.options.task_kind import TaskKind
from recbole_coupledcf.runtime.memory import AllocationGuard
from recbole_coupledcf.scoring.network import network_scorer
from recbole_coupledcf.scoring.unseen_ids import WithUnseenIds
from recbole_coupledcf.store import legacy_models, rebuild, tensor_file
from recbole_coupledcf.store.checks import VALUES, check_model_file, require
from recbole_coupledcf.store.cold_start import ColdStartTable, encode
from recbole_coupledcf.store.entity_table import EntityTable
from recbole_coupledcf.store.saved_model import SavedModel


def _profiles(parts: dict[str, Tensor], width: int) -> Profiles:
    return Profiles(parts["offsets"], parts["columns"], parts["values"], width)


def read_model(path: Path, device: torch.device, model: Model | None = None) -> SavedModel:
    tensors, document = tensor_file.read(path, "model")
    with tensor_file.consistent(path):
        check_model_file(tensors, document)
        spec = matching_model(path, document["model"], model)
        users, items = (_entity_table(tensor_file.section(side, tensors), document[side]) for side in ("user", "item"))
        task = _task(tensors, document.get("task") or legacy_models.TASK_OF_FORMAT_1, users, items)
        if spec.network:
            users = _with_blank_row(users) if "new_users" in spec.serves else users
            sides = [
                (table.trained, table.entities.attributes()) for table in (users, items) if task.kind.has_unseen_ids
            ]
            built_on = [_built_on(*side) for side in sides] or [users.entities, items.entities]
            network = _network(spec, document["options"], tensors, *built_on).to(device)

            def histories() -> Histories:
                if "task" not in document:
                    return legacy_models.histories_of_format_1(network)
                return task.for_model().training().histories(VALID)

            scorer = network_scorer(spec, network, built_on[0].to(device), built_on[1].to(device), histories)
            scorer = WithUnseenIds(scorer, *sides) if sides else scorer
        elif "cells" in document:
            data = rebuild.prepared_data(document, task, users, items)
            scorer = rebuild.scorer(spec, document["options"], data, tensor_file.section("weights", tensors), device)
        else:
            raise legacy_models.baseline_of_format_1(path, spec.name)
        cold_start = {
            side: _cold_start(tensor_file.section(f"{side}.newcomers", tensors), document[side].get("newcomers"), table)
            for side, table in (("user", users), ("item", items))
        }
    return SavedModel(path, document, tensors.get("item.table"), spec, scorer, users, items, task, cold_start)


def _cold_start(parts: dict[str, Tensor], entry: dict[str, Any] | None, known: EntityTable) -> ColdStartTable:
    width = known.entities.profiles.width
    if not entry:
        return ColdStartTable(known.ids[:0], csr_matrix((0, width), dtype=np.float32), [])
    attributes = _profiles(parts, width).matrix()
    return ColdStartTable(pd.Index(entry["ids"], dtype=object), attributes, entry["titles"] or [""] * len(entry["ids"]))


def _with_blank_row(users: EntityTable) -> EntityTable:
    """Row 0 stands for a visitor, whose attributes are all missing."""
    both = users.followed_by(users.ids[:1], encode(users.schema, {})).entities
    return replace(
        users, entities=Entities(both.ids[:-1], torch.cat([both.profile[-1:], both.profile[1:-1]]), both.profiles)
    )


def _built_on(trained: np.ndarray, attributes: csr_matrix) -> Entities:
    rows = np.r_[0, np.flatnonzero(trained)]
    return Entities.of(np.arange(len(rows)), attributes[rows])


def _task(tensors: dict[str, Tensor], stored: dict[str, Any], users: EntityTable, items: EntityTable) -> Task:
    pairs, rest = (
        {k: v.numpy() for k, v in tensor_file.section(part, tensors).items()} for part in ("interactions", "others")
    )
    owners = np.arange(len(users.ids), dtype=np.int32).repeat(np.diff(pairs["offsets"]))
    kind = TaskKind.from_json(stored)
    if not kind.predicts_labels:
        pairs.pop("label", None)
    events = Events(users.ids, items.ids, owners, pairs["items"], **{name: pairs.get(name) for name in VALUES})
    others = csr_matrix((rest["phase"], rest["items"], rest["offsets"]) if rest else events.shape, events.shape)
    settings = {name: stored[name] for name in ("timed", "valid_in_history", "known_items")}
    return Task(events, pairs["phase"], non_positive_pairs=others, kind=kind, **settings)


def _network(
    spec: ModelSpec, options: dict[str, Any], tensors: dict[str, Tensor], users: Entities, items: Entities
) -> Network:
    # Loading leaves the caller's random numbers alone.
    with torch.random.fork_rng(devices=[]), AllocationGuard(spec.name, torch.device("cpu"), batch=0):
        network = build_network(spec, spec.typed_network_options(spec.formerly | options), users, items)
    weights = tensor_file.section("weights.network", tensors)
    for name, tensor in network.state_dict().items():
        require(weights[name].dtype == tensor.dtype, f"{name} has the wrong type")
    network.load_state_dict(weights)
    require(network.indices_in_range(), "the weights name an item that does not exist")
    return network.eval().requires_grad_(False)


def matching_model(path: Path, stored: str, given: Model | None) -> ModelSpec:
    """The model that a file in ``path`` names. If that is a user's own, the user must give it too."""
    name = stored.rpartition(":")[2]
    own = ":" in stored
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
    schema = Schema.from_json(
        entry["attributes"], {k: v.numpy() for k, v in tensor_file.section("text", parts).items()}
    )
    width = sum(attribute.width for attribute in schema.attributes)
    profiles = _profiles(parts, width)
    ids = pd.Index(entry["ids"], dtype=object)
    return EntityTable(entry["field"], ids, schema, Entities(parts["ids"], parts["profile"], profiles))
