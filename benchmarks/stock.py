"""A model on RecBole's own sampler, loaders and trainer: what the tuned path is measured against.

Only the data set is ours, because RecBole's cannot load genres under pandas 3. Our models take their plain form.
"""

from collections.abc import Iterator
from contextlib import chdir
from itertools import islice
from tempfile import TemporaryDirectory
from typing import Any

import harness  # noqa: F401
import torch
from recbole.data.dataloader import FullSortEvalDataLoader, TrainDataLoader
from recbole.sampler import Sampler
from recbole.trainer import Trainer
from recbole.utils import get_model, init_seed

from recbole_coupledcf.adapters.config import ResolvedConfig
from recbole_coupledcf.adapters.dataset import TaskDataset
from recbole_coupledcf.data.prepared import prepare
from recbole_coupledcf.data.task import PHASES
from recbole_coupledcf.options.schema import Options

_SCRATCH = TemporaryDirectory(ignore_cleanup_errors=True)


class LimitedLoader(FullSortEvalDataLoader):
    limit: int | None = None

    def __iter__(self) -> Iterator[Any]:
        return islice(super().__iter__(), self.limit)


def stock_parts(options: Options) -> tuple[Any, Any, Any]:
    """The trainer, the training loader and the validation loader, which a sequential model does not get."""
    torch.set_num_threads(options.threads or 1)
    # RecBole's default block of 4,096 pairs suits a CPU, and would leave a GPU idle.
    options = (data := prepare(options)).suit(options)
    config = ResolvedConfig(options.replace(tuned=False, eval_batch_size=4096))
    if config["device"].type == "cuda":
        config["eval_batch_size"] = 1 << 18
    if options.spec.network:  # RecBole joins a context-aware model's features to every batch
        config.options = options.replace(spec=options.spec.model_copy(update={"inputs": {"feature_fields"}}))
    if options.spec.family == "sequential":  # and it stores a list for every event
        config.options = options.replace(spec=options.spec.model_copy(update={"inputs": {"prefix_table"}}))
    sequential = options.spec.family == "sequential"
    parts = [TaskDataset(config, data, phase) for phase in list(PHASES.values())[: 1 if sequential else 3]]
    sampler = Sampler(list(PHASES)[: len(parts)], parts)
    if sequential:
        rows = parts[0].inter_feat
        parts[0].inter_feat = rows[rows[config["ITEM_LIST_LENGTH_FIELD"]] > 0]
    init_seed(options.seed, options.reproducibility)
    kind = config.model_class if options.spec.network else get_model(options.model)
    with chdir(_SCRATCH.name):  # it makes folders for logs and checkpoints
        config["checkpoint_dir"] = _SCRATCH.name
        trainer = Trainer(config, kind(config, parts[0]).to(config["device"]))
    train = TrainDataLoader(config, parts[0], sampler.set_phase("train"), shuffle=True)
    return trainer, train, None if sequential else LimitedLoader(config, parts[1], sampler.set_phase("valid"))
