"""The processes of one run, as `torchrun` started them."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, TypeVar

import torch
from torch import distributed

from sightly.backends.choice import choose_device
from sightly.cores import usable_cores
from sightly.errors import SightlyError

Value = TypeVar("Value")

PATIENCE = timedelta(days=2)  # one process may wait while another encodes a large set


@dataclass(frozen=True)
class Processes:
    device: str = "cpu"
    rank: int = 0
    count: int = 1
    local_rank: int = 0  # among those on this machine
    local_count: int = 1

    @property
    def is_main(self) -> bool:
        return self.rank == 0

    @property
    def threads(self) -> int:
        return max(usable_cores() // self.local_count, 1)

    def gather(self, value: Value) -> list[Value]:
        """Every process's value, by rank."""
        if self.count == 1:
            return [value]
        values: list[Any] = [None] * self.count
        distributed.all_gather_object(values, value)
        return values

    def from_main(self, compute: Callable[[], Value]) -> Value:
        """Compute on the main process alone. The others get its result, or its error."""
        outcome: list[Any] = [None]
        if self.is_main:
            try:
                outcome = [compute()]
            except SightlyError as error:
                outcome = [error]
        if self.count > 1:
            distributed.broadcast_object_list(outcome)
        if isinstance(outcome[0], SightlyError):
            raise outcome[0]
        result: Value = outcome[0]
        return result


@contextmanager
def joined(device: str) -> Iterator[Processes]:
    device, count = choose_device(device), int(os.environ.get("WORLD_SIZE", "1"))
    # PyTorch counts the machine's cores, whatever share of them a container may use.
    torch.set_num_threads(min(torch.get_num_threads(), usable_cores()))
    if count == 1:
        yield Processes(device)
        return
    local_rank = int(os.environ.get("LOCAL_RANK", "0"))
    if device.startswith("cuda"):
        device = choose_device(f"cuda:{local_rank}")
        torch.cuda.set_device(device)
    distributed.init_process_group("nccl" if "cuda" in device else "gloo", timeout=PATIENCE)
    try:
        local_count = int(os.environ.get("LOCAL_WORLD_SIZE", "1"))
        yield Processes(device, distributed.get_rank(), count, local_rank, local_count)
    finally:
        distributed.destroy_process_group()
