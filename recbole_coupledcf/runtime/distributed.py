"""Running under ``torchrun``. With one process, everything here does nothing."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from inspect import signature
from itertools import chain, zip_longest
from typing import Any, TypeVar

import torch
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel

T = TypeVar("T")


def size() -> int:
    """The number of processes in the group."""
    return dist.get_world_size() if dist.is_available() and dist.is_initialized() else 1


def rank() -> int:
    """This process's number in the group, from 0."""
    return dist.get_rank() if size() > 1 else 0


def is_follower() -> bool:
    """Whether torchrun started this process as any but the first, even if its group has not formed yet."""
    return "LOCAL_RANK" in os.environ and int(os.environ.get("RANK", 0)) > 0


@contextmanager
def process_group(device: torch.device) -> Iterator[None]:
    """Join the group that torchrun describes in the environment."""
    one_of_several = int(os.environ.get("WORLD_SIZE", 1)) > 1 and "LOCAL_RANK" in os.environ
    already_joined = size() > 1
    if not one_of_several or already_joined:
        yield
        return
    dist.init_process_group("nccl" if device.type == "cuda" else "gloo")
    try:
        yield
    finally:
        dist.destroy_process_group()


def share(work: Sequence[T]) -> Sequence[T]:
    """This process's part of the work, which is dealt out in turn."""
    return work[rank() :: size()]


def collect(done: list[T]) -> list[T]:
    """Every process's results for its ``share``, in the order of the work."""
    if size() == 1:
        return done
    shares: list[Any] = [None] * size()
    dist.all_gather_object(shares, done)
    interleaved = chain.from_iterable(zip_longest(*shares))
    return [result for result in interleaved if result is not None]


def anywhere(condition: bool) -> bool:
    """Whether the condition holds in any process, so that all of them stop together."""
    return any(collect([condition]))


def from_first(value: T) -> T:
    """The first process's ``value``, on all of them."""
    box = [value]
    if size() > 1:
        dist.broadcast_object_list(box)
    return box[0]


def share_buffers(model: nn.Module) -> None:
    """Give every process the first one's batch-norm statistics."""
    if size() == 1:
        return
    for buffer in model.buffers():
        dist.broadcast(buffer, 0)


class _Loss(nn.Module):
    """A model whose ``forward`` is its ``calculate_loss``, since ``DistributedDataParallel`` wraps only the first."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model

    def forward(self, batch: Any) -> Any:
        return self.model.calculate_loss(batch)


def loss_function(model: Any, may_skip_parameters: bool) -> Callable[..., Any]:
    """The model's ``calculate_loss``. In a group, it takes this process's rows of the batch and averages gradients."""
    if size() == 1:
        return model.calculate_loss

    # Buffers are shared once an epoch instead: some are as large as the training set.
    renamed = "forward_sync_buffers" in signature(DistributedDataParallel).parameters  # in torch 2.13
    keyword = "forward_sync_buffers" if renamed else "broadcast_buffers"
    no_buffers: dict[str, Any] = {keyword: False}
    parallel = DistributedDataParallel(_Loss(model), find_unused_parameters=may_skip_parameters, **no_buffers)

    def loss(batch: Any) -> Any:
        if len(batch) >= 2 * size():  # or else every process takes the whole batch
            batch = batch[rank() :: size()]
        return parallel(batch)

    return loss
