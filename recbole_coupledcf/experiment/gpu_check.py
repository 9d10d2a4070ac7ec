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
_EXACT = {"dropout_prob": 0.0, "hidden_dropout_prob": 0.0, "item_id_dropout": 0.0}
_USERS = 200
_STOCK_SECONDS = 5.0  # for each of its two timings


class Times(NamedTuple):
    """Seconds for an epoch or a closed form's fit, and for ranking validation's users."""

    epoch: float = math.nan
    ranking: float = math.nan


@dataclass
class Checked:
    """One model's results. A difference is a share of the largest value on the CPU."""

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
    """The ``work`` must end by reading a result, which waits for the device."""
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def _ranking_seconds(training: Training) -> float:
    return _seconds(lambda: training.evaluate(training.valid_task).metrics)


def _cpu_times(options: Options, data: PreparedData) -> Times:
    """A whole run would take long, so this times one pass, after a few steps that load the kernels."""
    training = Training(options, data)
    fitting = training.build_seconds
    if epoch_runner := training.epoch_runner:
        epoch_runner.one_pass(list(islice(training.loader, 3)), epoch_runner.loss)
        fitting = _seconds(lambda: epoch_runner.one_pass(training.loader, epoch_runner.loss))
    _scores(training)
    return Times(fitting, _ranking_seconds(training))


def _stock_times(options: Options, data: PreparedData) -> Times:
    """RecBole does not ask the GPU for repeatable sums, so it is timed without them."""
    if not has_stock_form(options, data):
        return Times()
    with runtime(options.replace(reproducibility=False)), on_stock_recbole(options, data) as stock:
        return Times(stock.epoch_seconds(_STOCK_SECONDS), stock.ranking_seconds(_STOCK_SECONDS))


def _use_of_graphs(training: Training) -> str:
    graphs = training.epoch_runner.graphs if training.epoch_runner else None
    if graphs is None:
        return "no"
    return f"no: {graphs.obstacle}" if graphs.obstacle else f"{graphs.replays:,} replays"


def _scores(training: Training) -> Tensor:
    users = torch.arange(1, min(_USERS, training.data.task.shape[0]), device=training.built.device)
    return training.built.scorer().scores(Queries(users))[:, 1:].cpu()


def _gradients(training: Training, batch: Any) -> Tensor:
    losses = training.model.train().calculate_loss(batch.to(training.built.device))
    parameters = [each for each in training.model.parameters() if each.requires_grad]
    loss: Any = sum(losses) if isinstance(losses, tuple) else losses
    grads = torch.autograd.grad(loss, parameters, allow_unused=True)
    return torch.cat([grad.cpu().to_dense().flatten() for grad in grads if grad is not None])


def _difference(ours: Tensor, theirs: Tensor) -> float:
    return float((ours - theirs).abs().max() / ours.abs().max().clamp(min=1e-12))


def _differences(trained: Training) -> dict[str, float]:
    """With the same weights on both devices, and nothing left to chance."""
    options = trained.options
    data = trained.data
    exact = _EXACT | {"softmax_candidates": data.task.shape[1]}
    options = options.replace(**{name: value for name, value in exact.items() if name in options.spec.option_names()})
    cpu = Training(options.replace(device="cpu"), data)
    gpu = Training(options, data)
    if not cpu.epoch_runner:
        return {"scores": _difference(_scores(cpu), _scores(gpu))}
    for training in (cpu, gpu):
        training.built.load_weights(trained.best_weights)
    scores = _difference(_scores(cpu), _scores(gpu))
    batch = next(iter(cpu.loader))
    return {"scores": scores, "gradients": _difference(_gradients(cpu, batch), _gradients(gpu, batch))}


def _check(options: Options, data: PreparedData) -> Checked:
    stock = _stock_times(options, data)
    with runtime(options):
        started = time.perf_counter()
        training = Training(options, data)
        training.fit()
        training.test()
        run_seconds = time.perf_counter() - started
        curve = training.progress.curve
        gpu = Times(median(row["train_seconds"] for row in curve), _ranking_seconds(training))
        differences = _differences(training)
    with runtime(on_cpu := options.replace(device="cpu")):
        cpu = _cpu_times(on_cpu, data)
    return Checked(options.spec.name, run_seconds, len(curve), _use_of_graphs(training), gpu, stock, cpu, differences)


def check_gpu(models: Sequence[str], files: Files, given: Mapping[str, Any]) -> Iterator[Checked]:
    specs = [built_in_model(name) for name in models]
    given = {"dataset": "ml-100k", "device": "cuda", "valid_users": "all", "state": "warning", **given}
    every = [resolve(spec, None, files, given, specs) for spec in specs]
    devices.named_device(every[0].device)
    with runtime(every[0]):
        data = load_data(every[0])
    for options in every:
        yield _check(options, data)
