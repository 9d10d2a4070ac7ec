"""Checking a GPU against the CPU, and timing whole runs on it beside stock RecBole."""

import math
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from statistics import median
from typing import Any, NamedTuple

import torch
from torch import Tensor

from recbole_coupledcf.data.prepared import PreparedData
from recbole_coupledcf.experiment.run import load_data
from recbole_coupledcf.experiment.stock import has_stock_form, on_stock_recbole
from recbole_coupledcf.options.registry import built_in_model
from recbole_coupledcf.options.resolve import Files, resolve
from recbole_coupledcf.options.schema import Options
from recbole_coupledcf.runtime import devices
from recbole_coupledcf.runtime.process import runtime
from recbole_coupledcf.scoring.contract import Queries
from recbole_coupledcf.training.training import Training

TOLERANCE = 0.01  # of the largest value. A GPU may multiply in a shorter type
_NO_DROPOUT = {"dropout_prob": 0.0, "hidden_dropout_prob": 0.0, "item_id_dropout": 0.0}
_USERS = 200  # whose scores are compared
_WARM_UP_BATCHES = 3
_STOCK_SECONDS = 5.0  # for each of its two timings


class Times(NamedTuple):
    """Seconds for an epoch or a closed form's fit, and for ranking validation's users."""

    epoch: float = math.nan
    ranking: float = math.nan


@dataclass
class GpuCheck:
    """One model's results. ``graphs`` says how it used CUDA graphs, and ``stock`` has RecBole's times on the GPU.

    Each of the ``differences`` between the devices is a share of the largest value on the CPU.
    """

    model: str
    run_seconds: float
    epochs: int
    graphs: str
    gpu: Times
    stock: Times
    cpu: Times
    differences: dict[str, float]

    @property
    def agrees(self) -> bool:
        return all(difference <= TOLERANCE for difference in self.differences.values())


def _seconds(work: Callable[[], Any]) -> float:
    """The time that ``work`` takes. It must end by reading a result, which waits for the device."""
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def _ranking_seconds(training: Training) -> float:
    return _seconds(lambda: training.evaluate(training.valid_task).metrics)


def _cpu_times(options: Options, data: PreparedData) -> Times:
    """The CPU's times. A whole run would take long, so this times one pass, after a few steps that load the kernels."""
    training = Training(options, data)
    epoch_runner = training.epoch_runner
    if epoch_runner:
        epoch_runner.one_pass(list(islice(training.loader, _WARM_UP_BATCHES)), epoch_runner.loss)
        epoch_seconds = _seconds(lambda: epoch_runner.one_pass(training.loader, epoch_runner.loss))
    else:
        epoch_seconds = training.build_seconds
    _scores(training)  # to warm up the ranking too
    return Times(epoch_seconds, _ranking_seconds(training))


def _stock_times(options: Options, data: PreparedData) -> Times:
    """Stock RecBole's times. It does not ask the GPU for repeatable sums, so it is timed without them."""
    if not has_stock_form(options, data):
        return Times()
    with runtime(options.replace(reproducibility=False)), on_stock_recbole(options, data) as stock:
        return Times(stock.epoch_seconds(_STOCK_SECONDS), stock.ranking_seconds(_STOCK_SECONDS))


def _use_of_graphs(training: Training) -> str:
    """A few words on how often training replayed CUDA graphs, or why it did not."""
    graphs = training.epoch_runner.graphs if training.epoch_runner else None
    if graphs is None:
        return "no"
    if graphs.obstacle:
        return f"no: {graphs.obstacle}"
    return f"{graphs.replays:,} replays"


def _scores(training: Training) -> Tensor:
    """The first users' scores [users, items] on the CPU, without the padding user and item."""
    user_count = training.data.task.shape[0]
    users = torch.arange(1, min(_USERS, user_count), device=training.built.device)
    scores = training.built.scorer().scores(Queries(users))
    return scores[:, 1:].cpu()


def _gradients(training: Training, batch: Any) -> Tensor:
    """The gradients of the batch's loss, joined into one vector on the CPU."""
    losses = training.model.train().calculate_loss(batch.to(training.built.device))
    loss: Any = sum(losses) if isinstance(losses, tuple) else losses
    parameters = [parameter for parameter in training.model.parameters() if parameter.requires_grad]
    grads = torch.autograd.grad(loss, parameters, allow_unused=True)
    return torch.cat([grad.cpu().to_dense().flatten() for grad in grads if grad is not None])


def _relative_difference(on_cpu: Tensor, on_gpu: Tensor) -> float:
    largest_difference = (on_cpu - on_gpu).abs().max()
    largest_value = on_cpu.abs().max().clamp(min=1e-12)
    return float(largest_difference / largest_value)


def _without_randomness(options: Options, data: PreparedData) -> Options:
    """The options with no dropout, and with a softmax over all items instead of a sample."""
    item_count = data.task.shape[1]
    exact = _NO_DROPOUT | {"softmax_candidates": item_count}
    known = options.spec.option_names()
    return options.replace(**{name: value for name, value in exact.items() if name in known})


def _differences(trained: Training) -> dict[str, float]:
    """How far the GPU's scores and gradients are from the CPU's, with the same weights and nothing left to chance."""
    options = _without_randomness(trained.options, trained.data)
    cpu = Training(options.replace(device="cpu"), trained.data)
    gpu = Training(options, trained.data)
    if not cpu.epoch_runner:  # a closed form, which each device has just fitted
        return {"scores": _relative_difference(_scores(cpu), _scores(gpu))}

    for training in (cpu, gpu):
        training.built.load_weights(trained.best_weights)
    scores = _relative_difference(_scores(cpu), _scores(gpu))
    batch = next(iter(cpu.loader))
    gradients = _relative_difference(_gradients(cpu, batch), _gradients(gpu, batch))
    return {"scores": scores, "gradients": gradients}


def _check(options: Options, data: PreparedData) -> GpuCheck:
    """Time one model on stock RecBole, on the GPU and on the CPU, and compare the two devices' results."""
    stock = _stock_times(options, data)

    with runtime(options):
        started = time.perf_counter()
        training = Training(options, data)
        training.fit()
        training.test()
        run_seconds = time.perf_counter() - started
        curve = training.progress.curve
        epoch_seconds = median(row["train_seconds"] for row in curve)
        gpu = Times(epoch_seconds, _ranking_seconds(training))
        differences = _differences(training)

    cpu_options = options.replace(device="cpu")
    with runtime(cpu_options):
        cpu = _cpu_times(cpu_options, data)
    return GpuCheck(options.spec.name, run_seconds, len(curve), _use_of_graphs(training), gpu, stock, cpu, differences)


def check_gpu(models: Sequence[str], files: Files, overrides: Mapping[str, Any]) -> Iterator[GpuCheck]:
    """Check the ``models`` in turn on one data set, and yield each one's results."""
    specs = [built_in_model(name) for name in models]
    settings = {"dataset": "ml-100k", "device": "cuda", "valid_users": "all", "state": "warning", **overrides}
    model_options = [resolve(spec, None, files, settings, specs) for spec in specs]

    first = model_options[0]
    devices.named_device(first.device)  # which refuses a GPU that is not there
    with runtime(first):
        data = load_data(first)
    for options in model_options:
        yield _check(options, data)
