"""Any RecBole model on a task: building it, scoring with it, and its state as tensors."""

import sys
from contextlib import redirect_stdout
from typing import Any

import numpy as np
import torch
from recbole.utils import init_seed
from torch import Tensor

from recbole_coupledcf.adapters.config import ResolvedConfig
from recbole_coupledcf.adapters.dataset import TaskDataset
from recbole_coupledcf.adapters.fast_layers import use_faster_layers
from recbole_coupledcf.adapters.loaders import train_loader
from recbole_coupledcf.adapters.scoring import RecBoleScorer, SequentialScorer, depth
from recbole_coupledcf.data.prepared import PreparedData
from recbole_coupledcf.errors import UserError
from recbole_coupledcf.options.schema import Options
from recbole_coupledcf.runtime.devices import DrawOnHost
from recbole_coupledcf.runtime.memory import AllocationGuard, require_memory
from recbole_coupledcf.scoring.contract import Scorer
from recbole_coupledcf.scoring.unseen_ids import WithUnseenIds

# How a value in a model's `other_parameter` comes back from its tensor.
_OTHER = {"tensor": lambda tensor: tensor, "array": lambda tensor: tensor.cpu().numpy(), "number": Tensor.item}
_TRAINING_CODE = ("forward", "calculate_loss")


class BuiltModel:
    """``module`` is the RecBole model. The same options and data always build the same one."""

    def __init__(self, options: Options, data: PreparedData, trains: bool = True) -> None:
        self.options = options
        spec = options.spec
        self.config = ResolvedConfig(options)
        self.device: torch.device = self.config["device"]
        if "order" in spec.needs and not data.task.timed:
            raise UserError(
                f"{spec.name} reads the order of events, and this split has none. It needs times, and a protocol in "
                "time order such as full."
            )
        self.data = data
        self._own_data = data.for_model()
        self.dataset = TaskDataset(self.config, self._own_data)
        self.seed(options.seed)
        self.module: Any = self._construct(trains and not spec.closed_form).to(self.device)
        if spec.built_in and options.tuned:
            use_faster_layers(self.module, options.compiled_kernel)
        learns_in_loss = depth(self.module, "calculate_loss") < depth(self.module, "other_parameter")
        if spec.closed_form and not spec.built_in and learns_in_loss:
            # RecBole shows such a model every batch once, and some count them.
            for batch in self.loader():
                self.module.calculate_loss(batch.to(self.device))

    def _construct(self, trains: bool) -> Any:
        spec = self.options.spec
        items = self.dataset.item_num
        remedy = "EASE and CoupledCFPlus need far less; or keep fewer items with item_inter_num_interval."
        require_memory(
            spec.bytes_per_item_pair * items**2, torch.device("cpu"), f"{spec.name} on {items - 1:,} items", remedy
        )
        rows = self.dataset.user_num if spec.loss == "per_user" else len(self.dataset) * (1 + spec.negatives)
        try:
            batch = min(self.options.train_batch_size, rows) * trains
            guard = AllocationGuard(spec.name, self.device, batch)
            with DrawOnHost(), guard, redirect_stdout(sys.stderr):  # a few models print
                return spec.model_class()(self.config, self.dataset)
        except (ValueError, AssertionError, NotImplementedError) as error:  # RecBole's ways to refuse an option
            if isinstance(error, UserError) or not spec.built_in:
                raise
            raise UserError(f"RecBole refuses these options of {spec.name}: {error}") from error
        except TypeError as error:
            if unset := [key for key in self.options.spec.defaults if self.config[key] is None]:
                error.add_note(f"Options without a value: {', '.join(unset)}. Set them, or declare default_options.")
            raise

    def seed(self, seed: int) -> None:
        init_seed(seed, self.options.reproducibility)

    def loader(self) -> Any:
        """Windows, if the model has a loss for them that no subclass has outdated; or else RecBole's rows."""
        current = depth(self.module, "window_loss") <= min(depth(self.module, name) for name in _TRAINING_CODE)
        windows = current and self.options.tuned and not self.options.train_neg_sample_args
        length = getattr(self.module, "window_length", self.config["MAX_ITEM_LIST_LENGTH"]) if windows else 0
        return train_loader(self.config, self.dataset, self._own_data.task, length)

    def scorer(self) -> Scorer:
        """For all the ids of the data."""
        if self._own_data is self.data:
            return self._own_scorer()
        return WithUnseenIds(
            self._own_scorer(), *((table.warm, table.matrix) for table in self.data.attributes.values())
        )

    def _own_scorer(self) -> Scorer:
        """The model's own, unless a subclass has changed how it predicts; or else the one for any RecBole model."""
        module = self.module.eval()
        if depth(module, "make_scorer") <= min(
            depth(module, name) for name in ("forward", "predict", "full_sort_predict")
        ):
            return module.make_scorer()
        kind = SequentialScorer if self.options.spec.family == "sequential" else RecBoleScorer
        return kind(module, self.dataset, self.options, self.device)

    def _outside_state(self, for_training: bool = True) -> dict[str, Any]:
        names = self.options.spec.training_state if for_training else ()
        return self.module.other_parameter() | {name: getattr(self.module, name) for name in names}

    def weights(self, for_training: bool = False) -> dict[str, Tensor]:
        """A copy of the ``state_dict``, of the numbers in RecBole's ``other_parameter``, and perhaps of more."""
        tensors = dict(self.module.state_dict())
        for name, value in self._outside_state(for_training).items():
            if kind := _kind(value):
                tensors[f"{kind}:{name}"] = value if kind == "tensor" else torch.from_numpy(np.array(value))
        return {name: tensor.detach().to("cpu", copy=True) for name, tensor in tensors.items()}

    def load_weights(self, weights: dict[str, Tensor]) -> None:
        # Graph models and DMF keep vectors computed from the previous weights.
        other = {name: None for name, value in self.module.other_parameter().items() if _kind(value) == "tensor"}
        state = {}
        for key, tensor in weights.items():
            kind, _, name = key.partition(":")
            if kind in _OTHER and name in self._outside_state():
                other[name] = _OTHER[kind](tensor.to(self.device, copy=True))
            else:
                state[key] = tensor
        self.module.load_state_dict(state)
        self.module.load_other_parameter(other)


def _kind(value: Any) -> str | None:
    if isinstance(value, Tensor):
        return None if value.is_sparse else "tensor"
    if isinstance(value, np.ndarray) and value.dtype.kind in "biuf":
        return "array"
    return "number" if isinstance(value, int | float | np.number) else None
