"""Hands partitions of the inputs to the same scorer on Ray Data workers."""

import logging
import math
import os
import pickle
import socket
import sys
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, redirect_stdout
from dataclasses import replace
from itertools import groupby, islice
from pathlib import Path
from typing import Any, cast
from urllib.parse import urlsplit

from sightly.cores import usable_cores
from sightly.errors import SightlyError, require_extra
from sightly.jobs.engine import LocalEngine, Settings
from sightly.jobs.local_ray import LOCAL, environment, local_ray
from sightly.jobs.work import InputState, Outcome, Task
from sightly.scores.origin import ScorerIdentity
from sightly.scoring.result import Result

# Ray Data plans a whole data set at once, so the driver's memory is bounded by doing it in waves.
INPUTS_IN_A_WAVE = 200_000
PICTURES_IN_A_PARTITION = 256
TRIES = 3  # of a partition whose worker dies; Ray itself would try for ever
_CONNECT_SECONDS = 10


@contextmanager
def _existing_ray(address: str) -> Iterator[None]:
    import ray

    if address.startswith(("ray://", "http://", "https://")):
        raise SightlyError(
            "Ray Data does not run through Ray Client or the jobs port: run this command on a "
            "node of the cluster, or through `ray job submit`, with --ray auto"
        )
    try:
        if address != "auto":  # Ray waits for many minutes at a mistyped address
            if (where := urlsplit(f"//{address}")).port is None:
                raise ValueError("give HOST:PORT, auto or local")
            socket.create_connection((where.hostname, where.port), _CONNECT_SECONDS).close()
        ray.init(address=address, log_to_driver=False, logging_level=logging.ERROR)
    except (OSError, ValueError) as error:
        raise SightlyError(f"no Ray cluster at {address}: {error}") from error
    try:
        yield
    finally:
        ray.shutdown()


@contextmanager
def ray_engine(address: str, settings: Settings, workers: int | None) -> Iterator["RayEngine"]:
    require_extra("ray", "--ray", "ray")
    cpus = max(usable_cores(), workers or 0)
    cluster = local_ray(cpus) if address == LOCAL else _existing_ray(address)
    # Ray's core logs a false alarm for each actor, and its notices go to standard output.
    log_level = {"RAY_BACKEND_LOG_LEVEL": os.environ.get("RAY_BACKEND_LOG_LEVEL", "fatal")}
    with environment(**log_level), redirect_stdout(sys.stderr), cluster:
        from ray.exceptions import RayError

        try:
            yield RayEngine(settings, workers)
        except RayError as error:
            if isinstance(cause := getattr(error, "cause", None), SightlyError):
                raise cause from None
            raise SightlyError(f"Ray gave up: {error}") from error


class RayEngine:
    """One worker for each GPU of the cluster or, without GPUs, for each core."""

    def __init__(self, settings: Settings, workers: int | None) -> None:
        import ray

        resources = ray.cluster_resources()
        cpus, gpus = int(resources.get("CPU", 0)), int(resources.get("GPU", 0))
        on_gpus = settings.device.startswith("cuda") or (settings.device == "auto" and gpus > 0)
        if on_gpus and not gpus and not workers:
            raise SightlyError("this Ray cluster has no GPU; if it adds them, give --ray-workers")
        slots = gpus if on_gpus else cpus // (settings.threads or 1)
        self._workers = workers or max(1, slots)
        threads = settings.threads or (_cores_for_each_gpu() if on_gpus else 1)
        self._needs: dict[str, Any] = {"num_cpus": threads, "num_gpus": int(on_gpus)}
        model = settings.model
        self._settings = replace(
            settings,
            model=str(Path(model).resolve()) if Path(model, "model.json").exists() else model,
            encoder=settings.encoder and settings.encoder.resolve(),
            device="cuda" if settings.device.startswith("cuda") else settings.device,
            threads=threads,
        )
        # One worker goes first: it settles the precision, and fails once if all would.
        self.identity: ScorerIdentity = ray.get(
            ray.remote(_identity).options(**self._needs).remote(self._settings)
        )

    def outcomes(self, tasks: Iterable[Task], isolate: int = 0) -> Iterator[Outcome]:
        import ray.data
        from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

        context = ray.data.DataContext.get_current()
        context.enable_progress_bars = False
        context.print_on_execution_start = False
        context.execution_options.preserve_order = True
        logging.getLogger("ray.data").setLevel(logging.CRITICAL)
        for wave in _waves(tasks):
            items = [
                {"number": number, "tasks": pickle.dumps(part)}
                for number, part in enumerate(partitions(wave, self._workers))
            ]
            here = NodeAffinitySchedulingStrategy(
                ray.get_runtime_context().get_node_id(), soft=True
            )
            tries = ray.remote(_Tries).options(num_cpus=0, scheduling_strategy=here).remote()
            scored = ray.data.from_items(items, override_num_blocks=len(items)).map(
                _Worker,
                fn_constructor_args=(self._settings, self.identity, tries),
                compute=ray.data.ActorPoolStrategy(size=min(self._workers, len(items))),
                **self._needs,
            )
            for block in scored.iter_batches(
                batch_size=None, batch_format="pyarrow", prefetch_batches=0
            ):
                for outcomes in cast(Any, block)["outcomes"].to_pylist():
                    yield from pickle.loads(outcomes)  # from this run's own workers


def _waves(tasks: Iterable[Task]) -> Iterator[list[Task]]:
    wave, weight = [], 0
    for task in tasks:
        wave.append(task)
        if (weight := weight + task.weight) >= INPUTS_IN_A_WAVE:
            yield wave
            wave, weight = [], 0
    if wave:
        yield wave


def partitions(tasks: list[Task], workers: int) -> Iterator[list[Task]]:
    """Each shard alone, and loose pictures in runs short enough to keep every worker busy."""
    size = min(PICTURES_IN_A_PARTITION, math.ceil(len(tasks) / (4 * workers)))
    for is_shard, run in groupby(tasks, lambda task: task.input.is_shard):
        while partition := list(islice(run, 1 if is_shard else size)):
            yield partition


class _Tries:
    def __init__(self) -> None:
        self._begun: Counter[int] = Counter()

    def begin(self, partition: int) -> int:
        self._begun[partition] += 1
        return self._begun[partition]


class _Worker:
    def __init__(self, settings: Settings, identity: ScorerIdentity, tries: Any) -> None:
        self._engine = LocalEngine(replace(settings, precision=identity.precision))
        self._identity, self._tries = identity, tries

    def __call__(self, item: dict[str, Any]) -> dict[str, bytes]:
        import ray

        if self._engine.identity != self._identity:
            raise SightlyError("the workers have different models; install one release on all")
        tasks = pickle.loads(item["tasks"])
        if (attempt := ray.get(self._tries.begin.remote(int(item["number"])))) <= TRIES:
            # A file may have killed the workers before this one.
            outcomes = list(self._engine.outcomes(tasks, sys.maxsize if attempt == TRIES else 0))
        else:
            cause = f"{TRIES} workers died while scoring this or a file near it"
            outcomes = [
                Outcome(input, InputState.FAULT, skip, Result(input.name, error=cause))
                for input, skip, *_ in tasks
            ]
        return {"outcomes": pickle.dumps(outcomes)}


def _identity(settings: Settings) -> ScorerIdentity:
    return LocalEngine(settings).identity


def _cores_for_each_gpu() -> int:
    import ray

    nodes = ray.nodes()  # type: ignore[no-untyped-call]
    shares = (
        int(has.get("CPU", 0) // has["GPU"])
        for node in nodes
        if (has := node["Resources"]).get("GPU")
    )
    return max(1, min(shares, default=1))
