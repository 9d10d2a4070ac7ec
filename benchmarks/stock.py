"""A model on RecBole's own sampler, loaders and trainer: what the tuned path is measured against.

Only the data set is ours, because RecBole's cannot load genres under pandas 3. Our models take their plain form.
"""

from typing import Any

import harness  # noqa: F401
import torch
from recbole.data.dataloader import FullSortEvalDataLoader, TrainDataLoader
from recbole.sampler import Sampler
from recbole.trainer import Trainer
from recbole.utils import ModelType, get_model, init_seed

from recbole_coupledcf.options.catalogue import OUR_MODELS
from recbole_coupledcf.toolkit import patches
from recbole_coupledcf.toolkit.config import ResolvedConfig
from recbole_coupledcf.toolkit.dataset import SplitDataset


def stock_parts(options: dict[str, Any]) -> tuple[Any, Any, Any]:
    """The trainer, the training loader and the validation loader."""
    torch.set_num_threads(options["threads"])
    # RecBole's default block of 4,096 pairs suits a CPU, and would leave a GPU idle.
    config = ResolvedConfig(options | {"tuned": False, "eval_batch_size": 4096})
    if config["device"].type == "cuda":
        config["eval_batch_size"] = 1 << 18
    parts = SplitDataset(config).for_model(config, config["MODEL_TYPE"] == ModelType.CONTEXT).build()
    sampler = Sampler(["train", "valid", "test"], parts)
    init_seed(config["seed"], config["reproducibility"])
    kind = config.model_class if options["model"] in OUR_MODELS else get_model(options["model"])
    model = kind(config, parts[0]).to(config["device"])
    with patches.no_side_folders():
        trainer = Trainer(config, model)
    train = TrainDataLoader(config, parts[0], sampler.set_phase("train"), shuffle=True)
    return trainer, train, FullSortEvalDataLoader(config, parts[1], sampler.set_phase("valid"))
