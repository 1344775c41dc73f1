"""The processes of one run, as `torchrun` started them."""

import logging
import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, TypeVar

from sightly.backends.choice import choose_device
from sightly.cores import usable_cores
from sightly.errors import SightlyError
from sightly.ordered import ordered_map

Item = TypeVar("Item")
Value = TypeVar("Value")

PATIENCE = timedelta(days=2)  # one process may wait while another encodes a large set


@dataclass(frozen=True)
class Processes:
    device: str = "cpu"
    rank: int = 0
    count: int = 1
    local_rank: int = 0  # among those on this machine
    local_count: int = 1
    most_threads: int | None = None  # for each of them

    @property
    def is_main(self) -> bool:
        return self.rank == 0

    @property
    def threads(self) -> int:
        return self.most_threads or max(usable_cores() // self.local_count, 1)

    def read_ahead(
        self, read: Callable[[Item], Value], items: Iterable[Item], threads: int
    ) -> Iterator[Value]:
        """`map` on other threads, so that the disk and the device work at once."""
        if self.device == "mps":  # Reading may run the encoder, and Metal aborts if the head runs.
            return map(read, items)
        return ordered_map(read, items, 1 if self.device == "cpu" else min(threads, 4), ahead=2)

    def gather(self, value: Value) -> list[Value]:
        """Every process's value, by rank."""
        if self.count == 1:
            return [value]
        from torch import distributed

        values: list[Any] = [None] * self.count
        distributed.all_gather_object(values, value)
        return values

    def from_main(self, compute: Callable[[], Value]) -> Value:
        """Compute on the main process alone. The others get its result, or its error."""
        answer: list[Any] = [None]
        if self.is_main:
            try:
                answer = [compute()]
            except SightlyError as error:
                answer = [error]
        if self.count > 1:
            from torch import distributed

            distributed.broadcast_object_list(answer)
        if isinstance(answer[0], SightlyError):
            raise answer[0]
        result: Value = answer[0]
        return result


@contextmanager
def joined(device: str, threads: int | None = None) -> Iterator[Processes]:
    """This process among those that a launcher started, if any. Only the first logs."""
    if threads is not None and threads < 1:
        raise SightlyError(f"threads must be 1 or more, not {threads}")
    device, count = choose_device(device), int(os.environ.get("WORLD_SIZE", "1"))
    if count == 1:
        yield Processes(device, most_threads=threads)
        return
    import torch
    from torch import distributed

    local_rank = int(os.environ.get("LOCAL_RANK", "0"))
    if device.startswith("cuda"):
        device = choose_device(f"cuda:{local_rank}")
        torch.cuda.set_device(device)
    distributed.init_process_group("nccl" if "cuda" in device else "gloo", timeout=PATIENCE)
    try:
        rank, local_count = distributed.get_rank(), int(os.environ.get("LOCAL_WORLD_SIZE", "1"))
        with quiet(logging.ERROR) if rank else nullcontext():
            yield Processes(device, rank, count, local_rank, local_count, threads)
    finally:
        distributed.destroy_process_group()


@contextmanager
def quiet(level: int) -> Iterator[None]:
    """Meanwhile, training logs nothing below `level`."""
    logger = logging.getLogger("sightly.training")
    before = logger.level
    logger.setLevel(max(level, before))
    try:
        yield
    finally:
        logger.setLevel(before)
