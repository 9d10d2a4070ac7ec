"""Checking a GPU against the CPU, and timing both."""

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import islice
from typing import Any

import torch
from torch import Tensor

from recbole_coupledcf.data.prepared import PreparedData
from recbole_coupledcf.experiment.run import load_data
from recbole_coupledcf.experiment.runtime import runtime
from recbole_coupledcf.nn import devices
from recbole_coupledcf.options.registry import built_in_model
from recbole_coupledcf.options.resolve import Files, resolve
from recbole_coupledcf.options.schema import Options
from recbole_coupledcf.scoring.contract import Queries
from recbole_coupledcf.training.training import Training

TOLERANCE = 0.01  # of the largest value. A GPU may multiply in a shorter type
_EXACT = {"dropout_prob": 0.0, "hidden_dropout_prob": 0.0, "item_id_dropout": 0.0}
_USERS = 200


def _seconds(work: Callable[[], Any]) -> float:
    """The ``work`` must end by reading a result, which waits for the device."""
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def _times(training: Training) -> tuple[float, float]:
    """Of an epoch or a closed form's fit, and of ranking for validation. Each has run a little before."""
    if trainer := training.trainer:
        trainer.one_pass(list(islice(training.loader, 3)), trainer.loss)
        fitting = _seconds(lambda: trainer.one_pass(training.loader, trainer.loss))
    else:
        fitting = _seconds(lambda: _scores(Training(training.options, training.data)))
    _scores(training)
    return fitting, _seconds(lambda: training.evaluate(training.valid_task).metrics)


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


def _compare(on_cpu: Options, on_gpu: Options, data: PreparedData) -> dict[str, Any]:
    cpu, gpu = (Training(options, data) for options in (on_cpu, on_gpu))
    row: dict[str, Any] = {"model": on_cpu.spec.name}
    for part, slow, fast in zip(("epoch", "ranking"), _times(cpu), _times(gpu), strict=True):
        row |= {f"{part}, CPU s": slow, f"{part}, GPU s": fast, f"{part}, ratio": slow / fast}
    if gpu.trainer:  # the same weights on both, and nothing left to chance
        weights, exact = gpu.built.weights(), _EXACT | {"softmax_candidates": data.task.shape[1]}
        exact = {name: value for name, value in exact.items() if name in on_cpu.spec.option_names()}
        cpu, gpu = (Training(options.replace(**exact), data) for options in (on_cpu, on_gpu))
        for training in (cpu, gpu):
            training.built.load_weights(weights)
    found = {"scores differ by": _difference(_scores(cpu), _scores(gpu))}
    if cpu.trainer:
        batch = next(iter(cpu.loader))
        found["gradients by"] = _difference(_gradients(cpu, batch), _gradients(gpu, batch))
    return (
        row | {"agree": all(value <= TOLERANCE for value in found.values())} | {k: f"{v:.1e}" for k, v in found.items()}
    )


def check_gpu(models: Sequence[str], files: Files, given: Mapping[str, Any]) -> Iterator[dict[str, Any]]:
    """A row for each model: its times on both devices, and how far their scores and gradients differ."""
    specs, given = [built_in_model(name) for name in models], {"dataset": "ml-100k", "device": "cuda", **given}
    every = [resolve(spec, None, files, given, specs) for spec in specs]
    devices.named_device(every[0].device)
    with runtime(every[0]):
        data = load_data(every[0])
        for options in every:
            yield _compare(options.replace(device="cpu"), options, data)
