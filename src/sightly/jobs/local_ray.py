"""A Ray on this machine that listens on loopback only and contacts nobody."""

import logging
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from sightly.cores import usable_cores

LOCAL = "local"


@contextmanager
def local_ray(cpus: int | None = None) -> Iterator[Any]:
    with ExitStack() as stack:
        stack.enter_context(
            environment(RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0", RAY_USAGE_STATS_ENABLED="0")
        )
        import ray
        from ray._private import node, ray_constants

        # Even with the dashboard and usage statistics off, Ray starts an API server that asks cloud
        # metadata addresses where it is. No setting turns that off, so it is not started. That is
        # why Ray's version is bound.
        for owner, name, value in (
            (ray_constants, "ENABLE_RAY_CLUSTER", False),
            (node.Node, "start_api_server", lambda *_, **__: None),
        ):
            stack.callback(setattr, owner, name, getattr(owner, name))
            setattr(owner, name, value)
        stack.callback(ray.shutdown)
        yield ray.init(
            address=LOCAL,
            num_cpus=cpus or usable_cores(),
            resources={"TPU": 0},  # a TPU, once found, is looked up at a metadata address
            include_dashboard=False,
            log_to_driver=False,
            logging_level=logging.ERROR,
            _node_ip_address="127.0.0.1",
        )


@contextmanager
def environment(**variables: str) -> Iterator[None]:
    before = {name: os.environ[name] for name in variables if name in os.environ}
    os.environ.update(variables)
    try:
        yield
    finally:
        for name in variables:
            os.environ.pop(name, None)
        os.environ.update(before)
