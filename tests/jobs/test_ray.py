import io
import ipaddress
import os
from contextlib import suppress
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
import pyarrow as pa
import pytest
from PIL import Image

from sightly.errors import SightlyError
from sightly.jobs.local_ray import local_ray
from sightly.jobs.on_ray import partitions
from sightly.jobs.work import Task
from sightly.scoring.batches import ScoreBatches
from sightly.sources.inputs import Input


def test_two_workers_give_the_local_scores_though_one_is_killed(bench):
    for shard in range(6):
        bench.tar(f"data/{shard}.tar", range(200 * shard, 200 * shard + 200))
    Path(bench.photos(5)[0]).write_bytes(b"")
    bench.score("data", "photos", output="local/")
    bench.score("data/0.tar", output="ray/")
    arguments = "data", "photos", "-o", "ray/", "--resume", "--ray", "local", "--ray-workers", "2"
    process = bench.start(*arguments)
    driver = psutil.Process(process.pid)
    addresses, commands = set(), set()

    def worker_reading_a_shard():
        assert process.poll() is None, process.stderr.read()
        for child in driver.children(recursive=True):
            with suppress(psutil.Error):
                commands.add(" ".join(child.cmdline()[:3]))
                if any(file.path.endswith(".tar") for file in child.open_files()):
                    return child
        return None

    victim = bench.wait_for(worker_reading_a_shard)
    victim.suspend()
    for each in driver, *driver.children(recursive=True):
        with suppress(psutil.Error):
            for socket in each.net_connections():
                addresses |= {end.ip for end in (socket.laddr, socket.raddr) if end}
    victim.kill()
    out, err = process.communicate(timeout=600)

    assert (process.returncode, out) == (1, b""), err
    assert b"1,004 scored, 1 failed, 200 kept" in err
    assert bench.rows("ray") == bench.rows("local")
    assert len(list(Path("ray").glob("*.parquet"))) == 7
    assert addresses
    assert all(ipaddress.ip_address(ip.removeprefix("::ffff:")).is_loopback for ip in addresses)
    assert any("gcs_server" in command for command in commands)
    assert not any("dashboard.py" in command for command in commands)


def test_a_running_cluster_serves_map_batches_and_the_command(bench):
    items = [{"id": 0, "image": b"broken"}, {"id": 1, "image": bench.picture(1)}]
    photos = bench.photos(2)
    with local_ray(cpus=2) as context:
        import ray.data

        rows = (
            ray.data.from_items(items)
            .map_batches(
                ScoreBatches,
                fn_constructor_kwargs={"model": bench.model},
                batch_size=1,
                compute=ray.data.ActorPoolStrategy(size=1),
            )
            .take_all()
        )
        address = context.address_info["gcs_address"]
        assert address.startswith("127.0.0.1:")
        status, out, err = bench.command(
            "photos", "--ray", address, "--ray-workers", "1", env=os.environ
        )
    assert {row["id"]: row["score"] for row in rows} == {0: None, 1: bench.expected(1)}
    assert status == 0, err
    Path("s.csv").write_bytes(out)
    assert bench.scores("s.csv") == {name: bench.expected(i) for i, name in enumerate(photos)}


def test_batches_of_every_kind(bench):
    score = ScoreBatches(model=bench.model, prefix="aesthetic_")
    pixels = np.asarray(Image.open(io.BytesIO(bench.picture(1))))
    tensors = pa.FixedShapeTensorArray.from_numpy_ndarray(np.stack([pixels]))
    for batch in (
        {"image": np.array([bench.put("a.jpg", 1)])},
        {"image": pixels[None]},
        pa.table({"image": tensors}),
        pa.table({"image": [{"bytes": bench.picture(1), "path": None}]}),
        pd.DataFrame({"image": [bench.picture(1)]}, index=[7]),
    ):
        scored = score(batch)
        assert type(scored) is type(batch)
        assert np.asarray(scored["aesthetic_score"]).tolist() == [bench.expected(1)]
    failed = score(pa.table({"image": pa.array([None], pa.binary())}))
    assert failed["aesthetic_error"].to_pylist() == ["no picture in this row"]
    assert failed["aesthetic_score"].type == pa.float64()
    with pytest.raises(SightlyError, match="prefix"):
        score(failed)


def test_partitions_keep_the_order_and_give_a_shard_its_own():
    inputs = [Task(Input.at("a.tar" if n == 50 else f"{n}.jpg")) for n in range(100)]
    parts = list(partitions(inputs, workers=2))
    assert [input for part in parts for input in part] == inputs
    assert [inputs[50]] in parts
    assert len(parts) >= 8
