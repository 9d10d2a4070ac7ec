"""Writing and reading a saved model. docs/saved-models.md describes the layout."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from scipy.sparse import csr_matrix
from torch import Tensor

from recbole_coupledcf.data.attributes.schema import Schema
from recbole_coupledcf.data.prepared import PreparedData
from recbole_coupledcf.errors import UserError
from recbole_coupledcf.io import store
from recbole_coupledcf.nn.entities import Entities, Profiles
from recbole_coupledcf.nn.network import build_network
from recbole_coupledcf.options.own_models import Model, find_model
from recbole_coupledcf.options.registry import ModelSpec, built_in_model
from recbole_coupledcf.options.resolve import names_model
from recbole_coupledcf.options.schema import Options
from recbole_coupledcf.scoring.contract import Scorer
from recbole_coupledcf.scoring.network import NetworkScorer
from recbole_coupledcf.serving import rebuild
from recbole_coupledcf.serving.ids import EntityTable

MODEL_FILE = "model.safetensors"


@dataclass
class SavedModel:
    spec: ModelSpec
    scorer: Scorer
    users: EntityTable
    items: EntityTable
    titles: list[str] | None
    interactions: csr_matrix
    """``[users, items]``, holding one more than each pair's phase."""


class ModelWriter:
    """Everything in a model's file but its weights, gathered once for all the epochs that improve."""

    def __init__(self, options: Options, data: PreparedData, module: Any) -> None:
        events = data.task.events
        offsets = np.r_[0, np.bincount(events.users, minlength=events.shape[0]).cumsum()]
        arrays = {"offsets": offsets, "items": events.items, "phase": data.task.phase}
        self.document: dict[str, Any] = {"model": options.model, "titles": data.titles}
        if options.spec.network:
            self.document["options"] = module.options.model_dump(mode="json")
        else:
            more_arrays, more = rebuild.contents(options, data)
            arrays, self.document = arrays | more_arrays, self.document | more
        self.tensors = store.prefixed("interactions", {key: torch.tensor(array) for key, array in arrays.items()})
        for side, field, ids in (
            ("user", options.USER_ID_FIELD, events.user_ids),
            ("item", options.ITEM_ID_FIELD, events.item_ids),
        ):
            table = data.attributes[side]
            entities = Entities.of(table.trained_ids, table.matrix)
            profiles = {name: getattr(entities.profiles, name) for name in ("offsets", "columns", "values")}
            self.tensors |= store.prefixed(side, {"ids": entities.ids, "profile": entities.profile, **profiles})
            self.document[side] = {"field": field, "ids": ids.tolist(), "attributes": table.schema.to_json()}

    def save(self, path: Path, weights: dict[str, Tensor]) -> None:
        store.save(path, "model", self.tensors | store.prefixed("weights", weights), self.document)


def read_model(path: Path, device: torch.device, model: Model | None = None) -> SavedModel:
    file = path / MODEL_FILE if path.is_dir() else path
    if not file.is_file():
        raise UserError(f"There is no saved model at {file}. Give the folder of a run that has trained for an epoch.")
    tensors, document = store.read(file, "model")
    spec = matching_model(path, document["model"], model)
    users, items = (_entity_table(store.section(side, tensors), document[side]) for side in ("user", "item"))
    pairs = {key: tensor.numpy() for key, tensor in store.section("interactions", tensors).items()}
    shape = len(users.ids), len(items.ids)
    interactions = csr_matrix((pairs["phase"].astype(np.int8) + 1, pairs["items"], pairs["offsets"]), shape, copy=True)
    if spec.network:
        with torch.random.fork_rng(devices=[]):  # loading leaves the caller's random numbers alone
            options = spec.typed_network_options(document["options"])
            network = build_network(spec, options, users.entities, items.entities)
        network.load_state_dict(store.section("weights.network", tensors))
        network.to(device).eval().requires_grad_(False)
        scorer: Scorer = NetworkScorer(spec, network, users.entities.to(device), items.entities.to(device))
    elif "task" in document:
        data = rebuild.prepared_data(document, pairs, users, items)
        scorer = rebuild.scorer(spec, document["options"], data, store.section("weights", tensors), device)
    else:
        raise UserError(f"{path} holds the baseline {spec.name} from release 0.1, without its options. Train it again.")
    return SavedModel(spec, scorer, users, items, document["titles"], interactions)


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
    schema = Schema.from_json(entry["attributes"])
    width = sum(attribute.width for attribute in schema.attributes)
    profiles = Profiles(parts["offsets"], parts["columns"], parts["values"], width)
    ids = pd.Index(entry["ids"], dtype=object)
    return EntityTable(entry["field"], ids, schema, Entities(parts["ids"], parts["profile"], profiles))
