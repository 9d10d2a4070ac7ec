"""RecBole's options for filtering interactions."""

from typing import Any

import pandas as pd
from recbole.data.dataset import Dataset

from recbole_coupledcf.errors import UserError, unknown
from recbole_coupledcf.splitting.protocol import merge_repeats
from recbole_coupledcf.tables.atomic import AtomicData


class FilteringDataset(Dataset):
    """Adds a sentence to ``notes`` for everything that a filter removes."""

    notes: list[str]
    user_feat: Any
    item_feat: Any

    def _filter(self, data: AtomicData) -> pd.DataFrame:
        """Apply RecBole's filtering options, mostly with its own code, and say what each removed."""
        config = self.config
        self.inter_feat = data.inter.frame
        self.user_feat = self.item_feat = None

        def step(option: str, apply: Any) -> None:
            before = len(self.inter_feat)
            try:
                apply()
            except (ValueError, TypeError, IndexError) as error:
                raise UserError(f"Cannot apply {option}: {error}") from error
            if removed := before - len(self.inter_feat):
                self.notes.append(f"{option} removed {removed:,} interactions.")
            if self.inter_feat.empty:
                raise UserError(f"{option} leaves no interactions.")

        if config["threshold"]:
            # Rows below the threshold are not positives, so they are neither trained on nor tested.
            intervals = {field: f"[{least},inf)" for field, least in config["threshold"].items()}
            step("threshold", lambda: self._keep_values(data, intervals))
        if config["val_interval"]:
            step("val_interval", lambda: self._keep_values(data, config["val_interval"]))
        if config["filter_inter_by_user_or_item"]:
            self.user_feat, self.item_feat = (table and table.frame for table in (data.user, data.item))
            step("filter_inter_by_user_or_item", self._filter_inter_by_user_or_item)
            self.user_feat = self.item_feat = None
        self.inter_feat = merge_repeats(self.inter_feat, config, self.notes)
        if config["user_inter_num_interval"] or config["item_inter_num_interval"]:
            step("user_inter_num_interval or item_inter_num_interval", self._filter_by_inter_num)
        listed = (config["load_col"] or {}).get("inter", "*")
        for name in [] if listed == "*" else listed:
            if name not in self.inter_feat:
                raise unknown(f"column of {data.inter.path.name}", name, data.inter.types)
        unloaded = (config["unload_col"] or {}).get("inter", [])
        needed = (self.uid_field, self.iid_field, "_part")
        wanted = [name for name in self.inter_feat if (listed == "*" or name in listed) and name not in unloaded]
        return self.inter_feat[[name for name in self.inter_feat if name in needed or name in wanted]]

    def _parse_intervals_str(self, intervals_str: str | None) -> Any:
        intervals = super()._parse_intervals_str(intervals_str)
        if intervals is not None and len(intervals) != len(str(intervals_str).split(";")):
            raise UserError(f"{intervals_str!r} is not an interval such as [3,inf).")
        return intervals

    def _keep_values(self, data: AtomicData, intervals: dict[str, Any]) -> None:
        tables = [(data.inter, None), (data.user, self.uid_field), (data.item, self.iid_field)]
        for name, wanted in intervals.items():
            owners = [(table, key) for table, key in tables if table and name in table.types]
            if not owners:
                raise unknown("column", name, [column for table, _ in tables if table for column in table.types])
            table, key = owners[0]
            frame = table.frame if key else self.inter_feat
            if table.types[name] == "float":
                keep = self._within_intervals(frame[name].to_numpy(), self._parse_intervals_str(wanted))
            else:
                keep = frame[name].isin([str(value) for value in wanted])
            self.inter_feat = self.inter_feat[self.inter_feat[key].isin(frame[key][keep]) if key else keep]
