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
from itertools import islice
from pathlib import Path
from typing import Any, cast
from unittest.mock import patch
from urllib.parse import urlsplit

from sightly.cores import usable_cores
from sightly.errors import SightlyError, require_extra
from sightly.jobs.engines import LocalEngine, Settings
from sightly.scores.origin import Judge
from sightly.scoring.result import Result
from sightly.sources.work import Input, Outcome, Status

LOCAL = "local"
# Ray Data plans a whole data set at once, so the driver's memory is bounded by doing it in waves.
INPUTS_IN_A_WAVE = 200_000
PICTURES_IN_A_PARTITION = 256
TRIES = 3  # of a partition whose worker dies; Ray itself would try for ever
_CONNECT_SECONDS = 10

_LOOPBACK_ONLY = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0", "RAY_USAGE_STATS_ENABLED": "0"}


@contextmanager
def local_ray(cpus: int | None = None) -> Iterator[Any]:
    """A Ray on this machine that listens on loopback only and contacts nobody."""
    with patch.dict(os.environ, _LOOPBACK_ONLY):
        import ray
        from ray._private import node, ray_constants

        # Even with the dashboard and usage statistics off, Ray starts an API server that asks
        # cloud metadata addresses where it is. No option turns that off, so it is not started.
        with (
            patch.object(ray_constants, "ENABLE_RAY_CLUSTER", False),
            patch.object(node.Node, "start_api_server"),
        ):
            try:
                yield ray.init(
                    address=LOCAL,
                    num_cpus=cpus or usable_cores(),
                    resources={"TPU": 0},  # a TPU, once found, is looked up at a metadata address
                    include_dashboard=False,
                    log_to_driver=False,
                    logging_level=logging.ERROR,
                    _node_ip_address="127.0.0.1",
                )
            finally:
                ray.shutdown()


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
    with patch.dict(os.environ, log_level), redirect_stdout(sys.stderr), cluster:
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
        self.judge: Judge = ray.get(
            ray.remote(_judge).options(**self._needs).remote(self._settings)
        )

    def outcomes(self, inputs: Iterable[Input]) -> Iterator[Outcome]:
        import ray.data
        from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

        context = ray.data.DataContext.get_current()
        context.enable_progress_bars = False
        context.print_on_execution_start = False
        context.execution_options.preserve_order = True
        logging.getLogger("ray.data").setLevel(logging.CRITICAL)
        inputs = iter(inputs)
        while wave := list(islice(inputs, INPUTS_IN_A_WAVE)):
            tasks = [
                {"number": number, "inputs": pickle.dumps(part)}
                for number, part in enumerate(partitions(wave, self._workers))
            ]
            here = NodeAffinitySchedulingStrategy(
                ray.get_runtime_context().get_node_id(), soft=True
            )
            tries = ray.remote(_Tries).options(num_cpus=0, scheduling_strategy=here).remote()
            scored = ray.data.from_items(tasks, override_num_blocks=len(tasks)).map(
                _Worker,
                fn_constructor_args=(self._settings, self.judge, tries),
                compute=ray.data.ActorPoolStrategy(size=min(self._workers, len(tasks))),
                **self._needs,
            )
            for block in scored.iter_batches(
                batch_size=None, batch_format="pyarrow", prefetch_batches=0
            ):
                for outcomes in cast(Any, block)["outcomes"].to_pylist():
                    yield from pickle.loads(outcomes)  # from this run's own workers


def partitions(inputs: list[Input], workers: int) -> Iterator[list[Input]]:
    """Each shard alone, and loose pictures in runs short enough to keep every worker busy."""
    size = min(PICTURES_IN_A_PARTITION, math.ceil(len(inputs) / (4 * workers)))
    loose: list[Input] = []
    for input in inputs:
        if loose and (input.is_shard or len(loose) == size):
            yield loose
            loose = []
        if input.is_shard:
            yield [input]
        else:
            loose.append(input)
    if loose:
        yield loose


class _Tries:
    def __init__(self) -> None:
        self._begun: Counter[int] = Counter()

    def begin(self, partition: int) -> int:
        self._begun[partition] += 1
        return self._begun[partition]


class _Worker:
    def __init__(self, settings: Settings, judge: Judge, tries: Any) -> None:
        self._engine = LocalEngine(replace(settings, precision=judge.precision))
        self._judge = judge
        self._tries = tries

    def __call__(self, task: dict[str, Any]) -> dict[str, bytes]:
        import ray

        if self._engine.judge != self._judge:
            raise SightlyError("the workers have different models; install one release on all")
        inputs = pickle.loads(task["inputs"])
        if ray.get(self._tries.begin.remote(int(task["number"]))) <= TRIES:
            outcomes = list(self._engine.outcomes(inputs))
        else:
            cause = f"{TRIES} workers died while scoring this or a file near it"
            outcomes = [
                Outcome(each, Status.FAULT, Result(each.name, error=cause)) for each in inputs
            ]
        return {"outcomes": pickle.dumps(outcomes)}


def _judge(settings: Settings) -> Judge:
    return LocalEngine(settings).judge


def _cores_for_each_gpu() -> int:
    import ray

    nodes = ray.nodes()  # type: ignore[no-untyped-call]
    shares = (
        int(has.get("CPU", 0) // has["GPU"])
        for node in nodes
        if (has := node["Resources"]).get("GPU")
    )
    return max(1, min(shares, default=1))
