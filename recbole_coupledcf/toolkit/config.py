"""RecBole's ``Config`` over options that are already resolved."""

import os
from collections.abc import Mapping
from copy import deepcopy
from typing import Any

import torch
import yaml
from recbole.config import Config

from recbole_coupledcf.errors import UserError
from recbole_coupledcf.options.resolve import dataset_folder
from recbole_coupledcf.toolkit import patches
from recbole_coupledcf.toolkit.registry import model_class


class ResolvedConfig(Config):
    """Reads no file and no ``sys.argv``, evaluates no text, and leaves ``CUDA_VISIBLE_DEVICES`` alone."""

    def __init__(self, options: Mapping[str, Any]) -> None:
        self.options = dict(options)
        super().__init__(model_class(options["model"]), options["dataset"], config_dict=deepcopy(self.options))
        self["data_path"] = str(dataset_folder(options))

    def compatibility_settings(self) -> None:
        patches.apply()

    def _build_yaml_loader(self) -> type:
        return yaml.SafeLoader

    def _convert_config_dict(self, config_dict: dict[str, Any]) -> dict[str, Any]:
        return config_dict

    def _load_cmd_line(self) -> dict[str, Any]:
        return {}

    def _load_internal_config_dict(self, model: str, model_class: Any, dataset: str) -> None:
        self.internal_config_dict = {"MODEL_TYPE": model_class.type}

    def _init_device(self) -> None:
        # RecBole's own distributed mode stays off: `toolkit.distributed` follows torchrun instead.
        self.final_config_dict.update(single_spec=True, local_rank=0, device=choose_device(self.options))


def choose_device(options: Mapping[str, Any]) -> torch.device:
    name, gpus = options["device"], torch.cuda.device_count()
    if name == "cpu" or (name == "auto" and not (gpus and options["use_gpu"] and options["gpu_id"])):
        return torch.device("cpu")
    index = name.partition(":")[2] or os.environ.get("LOCAL_RANK") or options["gpu_id"].split(",")[0] or "0"
    if not index.isdigit() or int(index) >= gpus:
        raise UserError(f"There is no CUDA device {index}: torch sees {gpus}. Change device or gpu_id.")
    return torch.device("cuda", int(index))
