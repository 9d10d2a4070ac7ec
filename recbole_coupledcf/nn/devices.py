"""Choosing where a model runs."""

import os

import torch

from recbole_coupledcf.errors import UserError
from recbole_coupledcf.options.schema import Options


def choose_device(options: Options) -> torch.device:
    name, gpus = options.device, torch.cuda.device_count()
    if name == "cpu" or (name == "auto" and not (gpus and options.use_gpu and options.gpu_id)):
        return torch.device("cpu")
    index = name.partition(":")[2] or os.environ.get("LOCAL_RANK") or options.gpu_id.split(",")[0] or "0"
    if not index.isdigit() or int(index) >= gpus:
        raise UserError(f"There is no CUDA device {index}: torch sees {gpus}. Change device or gpu_id.")
    return torch.device("cuda", int(index))
