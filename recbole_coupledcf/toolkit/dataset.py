"""RecBole's ``Dataset`` over our reader and our split."""

import copy
import hashlib
import json
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from recbole.config import Config
from recbole.data import Interaction
from recbole.utils import FeatureSource, FeatureType

from recbole_coupledcf.attributes.columns import choose_attributes, find_titles
from recbole_coupledcf.attributes.side import Side
from recbole_coupledcf.errors import UserError
from recbole_coupledcf.splitting.protocol import make_split
from recbole_coupledcf.splitting.split import PHASES, TRAIN
from recbole_coupledcf.tables import movielens
from recbole_coupledcf.tables.atomic import AtomicData, read_dataset
from recbole_coupledcf.toolkit.features import add_feature_fields
from recbole_coupledcf.toolkit.filters import FilteringDataset

SIDES = ("user", "item")


class SplitDataset(FilteringDataset):
    """Interactions with their ``split``, and attributes in ``sides``. ``notes`` says what was dropped or changed.

    Attribute files never change the task: users and items are those with interactions, numbered in sorted order.
    """

    def _from_scratch(self) -> None:
        self._get_preset()
        self._get_field_from_config()
        data = self._read()
        self.notes = data.notes
        inter = self._filter(data)
        self.split, order = make_split(inter, self.config, self.notes)
        self.user_feat = self.item_feat = None
        self.feat_name_list: list[str] = []

        columns = {}
        for side, field, ids, numbers in (
            ("user", self.uid_field, self.split.user_ids, self.split.users),
            ("item", self.iid_field, self.split.item_ids, self.split.items),
        ):
            self.set_field_property(field, FeatureType.TOKEN, FeatureSource(f"{side}_id"), 1)
            self.field2id_token[field] = ids.to_numpy()
            self.field2token_id[field] = dict(zip(ids, range(len(ids)), strict=True))
            columns[field] = torch.from_numpy(numbers).long()
        # Other columns would become features of context-aware models, and give away which candidate is the real one.
        for field in (self.config["RATING_FIELD"], self.time_field):
            if data.inter.types.get(field) == "float" and field in inter:
                self.set_field_property(field, FeatureType.FLOAT, FeatureSource.INTERACTION, 1)
                values = inter[field].to_numpy(np.float64 if field == self.time_field else np.float32)
                columns[field] = torch.from_numpy(values[order])
        if unused := [name for name in inter if name not in (*columns, "_part")]:
            self.notes.append(f"Columns of {data.inter.path.name} that no model uses: {', '.join(unused)}.")
        self.inter_feat = Interaction(columns)

        self.sides: dict[str, Side] = {}
        for side, table, ids, warm in (
            ("user", data.user, self.split.user_ids, self.split.warm_users),
            ("item", data.item, self.split.item_ids, self.split.warm_items),
        ):
            path = Path(self.dataset_path) / f"{self.dataset_name}.{side}"
            self.sides[side] = choose_attributes(side, table, path, ids, warm, self.config, self.notes)
        self.titles = find_titles(data.item, self.split.item_ids, self.config)

    def _read(self) -> AtomicData:
        folder, config = Path(self.dataset_path), self.config
        if self.benchmark_filename_list is not None and len(self.benchmark_filename_list) != 3:
            raise UserError("benchmark_filename must list three parts, such as [train, valid, test].")
        if self.dataset_name == "ml-1m" and not any(folder.glob("*.inter")):
            movielens.prepare(folder)
        data = read_dataset(
            folder, self.dataset_name, user_id=self.uid_field, item_id=self.iid_field, time=self.time_field,
            field_separator=config["field_separator"], seq_separator=config["seq_separator"],
            encoding=config["encoding"], parts=self.benchmark_filename_list,
        )  # fmt: skip
        return movielens.normalise(data) if self.dataset_name == "ml-1m" else data

    def build(self) -> list["SplitDataset"]:
        """The training, validation and test parts."""
        return [self.part(phase) for phase in PHASES.values()]

    def part(self, phase: int) -> "SplitDataset":
        rows = torch.from_numpy(self.split.phase == phase)
        return self.copy(Interaction({name: column[rows] for name, column in self.inter_feat.interaction.items()}))

    def for_model(self, config: Config, feature_fields: bool) -> "SplitDataset":
        """A view for one model, so that one loaded data set can serve many."""
        view = copy.copy(self)
        view.config = config
        for name in (
            "field2type",
            "field2source",
            "field2seqlen",
            "field2id_token",
            "field2token_id",
            "field2bucketnum",
        ):
            setattr(view, name, dict(getattr(self, name)))
        config["numerical_features"] = []
        if feature_fields:
            add_feature_fields(view)
        return view

    def all_for_training(self) -> "SplitDataset":
        """The same data with nothing held out."""
        whole = copy.copy(self)
        whole.split = replace(self.split, phase=np.full_like(self.split.phase, TRAIN), cold=None, candidates={})
        whole.sides = {}
        for name, side in self.sides.items():
            types = {attribute.name: attribute.type for attribute in side.schema.attributes}
            whole.sides[name] = Side.fit(side.frame, types, np.arange(len(side.warm)) > 0, side.absence)
        return whole

    @cached_property
    def fingerprint(self) -> str:
        """Changes with anything that training reads: the split, the order of events and the attributes."""
        digest = hashlib.sha256(self.split.hash.encode() + self.split.items.tobytes())
        for side in self.sides.values():
            digest.update(json.dumps(side.schema.to_json()).encode())
            for part in (side.matrix.indptr, side.matrix.indices, side.matrix.data):
                digest.update(part.tobytes())
        return digest.hexdigest()[:16]

    def summary(self) -> dict[str, Any]:
        return {
            "name": self.dataset_name,
            "users": self.user_num - 1,
            "items": self.item_num - 1,
            "interactions": len(self.split.users),
            **{f"{side}_attributes": self.sides[side].schema.names for side in SIDES},
        }
