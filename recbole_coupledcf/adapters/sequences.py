"""Histories as the list fields of RecBole's sequential models."""

from typing import Any

import numpy as np
import torch
from recbole.data import Interaction
from recbole.utils import FeatureSource, FeatureType
from torch import Tensor

from recbole_coupledcf.data.history import Histories
from recbole_coupledcf.errors import UserError, unknown
from recbole_coupledcf.runtime.devices import upload


class Prefixes:
    """Cuts the lists out of the histories when they are needed. RecBole stores one for every event."""

    def __init__(self, config: Any, histories: Histories, device: torch.device) -> None:
        self.length = config["MAX_ITEM_LIST_LENGTH"]
        self.length_field = config["ITEM_LIST_LENGTH_FIELD"]
        columns = {config["ITEM_ID_FIELD"]: histories.items.astype(np.int64)}
        if "event_values" in config.options.spec.inputs:
            for role, kind in (("rating", np.float32), ("time", np.float64)):
                if role in histories.values:
                    columns[config[f"{role.upper()}_FIELD"]] = histories.values[role].astype(kind)
        self.columns = {  # with a last entry that pads
            name + config["LIST_SUFFIX"]: upload(np.pad(column, (0, 1)), device) for name, column in columns.items()
        }
        self.offsets = upload(histories.offsets, device)

    def before(self, owners: Tensor, ends: Tensor) -> dict[str, Tensor]:
        """The latest events of each of the ``owners`` before that one in ``ends``: oldest first, then padding."""
        lengths = (ends - self.offsets[owners]).clamp_(max=self.length)
        steps = torch.arange(self.length, device=ends.device)
        cells = ((ends - lengths)[:, None] + steps).masked_fill_(steps >= lengths[:, None], -1)
        return {self.length_field: lengths} | {name: column[cells] for name, column in self.columns.items()}


def add_list_fields(dataset: Any) -> None:
    """Describe the lists, and name the item attributes in the options that a model takes them from."""
    config = dataset.config
    spec = dataset.config.options.spec
    prefixes = Prefixes(config, dataset.histories, torch.device("cpu"))
    dataset.max_item_list_len = prefixes.length
    dataset.item_list_length_field = prefixes.length_field
    dataset.set_field_property(prefixes.length_field, FeatureType.TOKEN, FeatureSource.INTERACTION, 1)
    for name, column in prefixes.columns.items():
        kind = FeatureType.FLOAT_SEQ if column.is_floating_point() else FeatureType.TOKEN_SEQ
        dataset.set_field_property(name, kind, FeatureSource.INTERACTION, prefixes.length)
        setattr(dataset, f"{name.removesuffix(config['LIST_SUFFIX'])}_list_field", name)
    if "prefix_table" in spec.inputs:
        users = dataset.inter_feat[dataset.uid_field]
        dataset.inter_feat.update(Interaction(prefixes.before(users, torch.arange(len(users)))))
    fields = [] if dataset.item_feat is None else dataset.item_feat.columns[1:]
    for option, default in (("selected_features", fields), ("item_attribute", fields[:1])):
        if option in spec.option_names():
            if not fields:
                raise UserError(f"{spec.name} needs item attributes, but {dataset.attributes['item'].absence}.")
            names = config[option] or default
            for name in (names := [names] if isinstance(names, str) else list(names)):
                if name not in fields:
                    raise unknown(f"item attribute in {option}", name, fields)
            config[option] = names if default is fields else names[0]
