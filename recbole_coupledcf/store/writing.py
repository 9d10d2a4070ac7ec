"""Writing a saved model. docs/saved-models.md describes the layout."""

from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from recbole_coupledcf.data.prepared import PreparedData
from recbole_coupledcf.nn.entities import Entities, Profiles
from recbole_coupledcf.options.schema import Options, portable
from recbole_coupledcf.store import item_table, rebuild, tensor_file
from recbole_coupledcf.store.checks import VALUES
from recbole_coupledcf.store.cold_start import ColdStartTable


class ModelWriter:
    """Everything in a model's file but its weights, gathered once for all the epochs that improve.

    ``cold_start`` stand in for those of the data's attribute tables.
    """

    def __init__(
        self, options: Options, data: PreparedData, module: Any, cold_start: dict[str, ColdStartTable] | None = None
    ) -> None:
        events = data.task.events
        offsets = np.r_[0, np.bincount(events.users, minlength=events.shape[0]).cumsum()]
        arrays = {"offsets": offsets, "items": events.items, "phase": data.task.phase}
        arrays |= {name: column for name, column in events.values().items() if name in VALUES}
        task = {name: getattr(data.task, name) for name in ("timed", "valid_in_history", "known_items")}
        task |= data.task.kind.to_json()
        titles = data.titles and data.titles[: len(events.item_ids)]
        self.document: dict[str, Any] = {"model": options.model, "titles": titles, "task": task}
        self.document["title_field"] = data.title_field
        kept = portable(options.to_dict())
        if options.spec.network:
            self.document |= {"options": module.options.model_dump(mode="json"), "run": kept}
        else:
            self.document |= {"options": kept, "cells": rebuild.cells(data)}
        shared = {name: torch.from_numpy(np.require(array, requirements="W")) for name, array in arrays.items()}
        self.tensors = tensor_file.prefixed("interactions", shared)
        if len(data.item_columns.columns):
            self.tensors["item.table"] = item_table.to_tensor(data.item_columns)
        others = data.task.non_positive_pairs
        for name, array in {"offsets": others.indptr, "items": others.indices, "phase": others.data}.items():
            self.tensors[f"others.{name}"] = torch.tensor(array)
        for side, id_field, ids in (
            ("user", options.USER_ID_FIELD, events.user_ids),
            ("item", options.ITEM_ID_FIELD, events.item_ids),
        ):
            table = data.attributes[side]
            entities = Entities.of(table.trained_ids, table.matrix)
            profiles = _profile_tensors(entities.profiles)
            self.tensors |= tensor_file.prefixed(side, {"ids": entities.ids, "profile": entities.profile, **profiles})
            projections = {number: torch.tensor(array) for number, array in table.schema.projections().items()}
            self.tensors |= tensor_file.prefixed(f"{side}.text", projections)
            self.document[side] = {"field": id_field, "ids": ids.tolist(), "attributes": table.schema.to_json()}
            # Items without attributes would all score the same.
            if f"new_{side}s" in options.spec.serves and (side == "user" or table.schema.names):
                names = data.titles[len(ids) :] if data.titles and side == "item" else []
                if cold_start:
                    self._add_cold_start(side, cold_start[side])
                elif len(table.cold_start):
                    self._add_cold_start(
                        side, ColdStartTable(table.cold_start.index, table.schema.encode(table.cold_start), names)
                    )

    def _add_cold_start(self, side: str, new: ColdStartTable) -> None:
        if len(new.ids):
            self.tensors |= tensor_file.prefixed(f"{side}.newcomers", _profile_tensors(Profiles.of(new.attributes)))
            self.document[side]["newcomers"] = {
                "ids": new.ids.tolist(),
                "titles": new.titles if any(new.titles) else None,
            }

    def save(self, path: Path, weights: dict[str, Tensor]) -> None:
        tensor_file.save(path, "model", self.tensors | tensor_file.prefixed("weights", weights), self.document)


def _profile_tensors(profiles: Profiles) -> dict[str, Tensor]:
    return {"offsets": profiles.offsets, "columns": profiles.columns, "values": profiles.values}
