import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import time
from itertools import count
from pathlib import Path

import numpy as np
import pytest
from typer.testing import CliRunner

from sightly import Scorer
from sightly.cli.app import app
from sightly.errors import SightlyError
from sightly.models.folder import HEAD_WEIGHTS, load_model
from sightly.ratings.metrics import srcc

SIDECAR = """<x:xmpmeta xmlns:x="adobe:ns:meta/">
<rdf:RDF xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#">
<rdf:Description xmlns:xmp="http://ns.adobe.com/xap/1.0/" xmp:Rating="{stars}"/>
</rdf:RDF></x:xmpmeta>"""


def arguments(photos, recipe, folder, changes):
    settings = [f"--set={change}" for change in changes]
    labels = [str(photos / "ratings.csv"), "--group=shoot", "--device=cpu"]
    return ["train", *labels, f"--recipe={recipe}", "-o", str(folder), *settings]


def stopping_after(steps):
    taken = count(1)

    def watch(items, total, what):
        for item in items:
            yield item
            if what.startswith("Epoch") and next(taken) == steps:
                raise KeyboardInterrupt

    return watch


def test_a_run_stopped_again_and_again_ends_with_the_same_model(trained):
    changes = ["training.average=0.9", "training.flip=true", "training.refit=true"]
    whole = trained(*changes, name="whole")
    # Within an epoch, at its last step, in the next hold-out, and in the fit on all pictures.
    for steps in (3, 2, 13, 59):
        with pytest.raises(KeyboardInterrupt):
            stopping = stopping_after(steps)
            trained(*changes, "training.checkpoint_seconds=0", progress=stopping, resume=True)
    with pytest.raises(SightlyError, match="--resume goes on"):
        trained(*changes)
    with pytest.raises(SightlyError, match="other pictures, labels or settings"):
        trained(*changes, "training.seed=1", resume=True)
    # Fewer steps are left than a run from the start would take.
    resumed = trained(*changes, progress=stopping_after(20), resume=True)
    for file in (HEAD_WEIGHTS, "curves.csv", "model.json"):
        assert resumed.read(file) == whole.read(file)


def test_a_killed_process_resumes_to_the_same_weights(trained, photos, tiny_recipe, tmp_path):
    changes = ["training.checkpoint_seconds=0", "training.epochs=8", "training.ridge=true"]
    command = arguments(photos, tiny_recipe, tmp_path / "killed", changes)
    with subprocess.Popen([sys.executable, "-m", "sightly", *command]) as process:
        while process.poll() is None and not list(tmp_path.glob("killed/*/*.safetensors")):
            time.sleep(0.01)
        process.kill()
    assert process.returncode == -signal.SIGKILL
    resumed = CliRunner().invoke(app, [*command, "--resume"])
    assert resumed.exit_code == 0
    assert "Resuming" in resumed.stderr
    assert "held-out pictures: SRCC" in resumed.stdout
    assert load_model(tmp_path / "killed").read(HEAD_WEIGHTS) == trained(*changes).read(
        HEAD_WEIGHTS
    )


def test_two_processes_train_the_same_head_as_one(trained, photos, tiny_recipe, tmp_path):
    # Each process draws its own dropout. With this batch, the last has a picture for only one.
    changes = ["head.dropout=0", "training.batch=15", "training.flip=true", "training.ridge=true"]
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
    launch = ["torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1"]
    launch += [f"--master-port={port}", "-m", "sightly"]
    subprocess.run(
        [sys.executable, "-m", *launch, *arguments(photos, tiny_recipe, tmp_path / "two", changes)],
        env=os.environ | {"GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo"},
        check=True,
        timeout=300,
    )
    one, two = trained(*changes), load_model(tmp_path / "two")
    assert trained.result.pictures % 15 == 1
    for name, weight in one.weights(HEAD_WEIGHTS).items():
        np.testing.assert_allclose(two.weights(HEAD_WEIGHTS)[name], weight, atol=1e-3)
    curves = [
        np.genfromtxt(model.folder / "curves.csv", delimiter=",", skip_header=1)[:, 1:]
        for model in (one, two)
    ]
    np.testing.assert_allclose(*curves, rtol=1e-3)


def test_a_missing_picture_gives_status_1_and_a_model(photos, tiny_recipe, tmp_path):
    labels = tmp_path / "labels.csv"
    labels.write_text((photos / "ratings.csv").read_text() + "gone.png,3,50,g\n")
    options = [f"--images={photos}", f"--recipe={tiny_recipe}", "-o", str(tmp_path / "model")]
    result = CliRunner().invoke(app, ["train", str(labels), *options])
    assert result.exit_code == 1
    assert "Left out 1 of 97" in result.stderr
    assert "row 98" in result.stderr
    assert load_model(tmp_path / "model").manifest.trained_on["left_out"] == 1


def test_compare_tells_a_variant_that_learns_from_one_that_does_not(photos, tiny_recipe):
    closed = "training.ridge=true; training.epochs=0"
    command = ["compare", str(photos / "ratings.csv"), f"--recipe={tiny_recipe}", "--seeds=2"]
    command += ["--variant=training.learning_rate=0", f"--variant={closed}"]
    printed = CliRunner().invoke(app, [*command, f"--test={photos / 'unseen.csv'}", "--json"])
    _, idle, solved = json.loads(printed.stdout)
    assert solved["variant"] == closed
    assert [run["srcc"] > 0.9 and run["mae"] < 0.4 for run in solved["runs"]] == [True, True]
    assert [run["mae"] > 0.7 for run in idle["runs"]] == [True, True]

    held_out = CliRunner().invoke(app, [*command, "--group=shoot"])
    assert "Training on 76 pictures and testing on 20." in held_out.stderr
    assert held_out.stdout.splitlines()[4].startswith(f"| {closed} ")


def test_a_folder_of_starred_photos_adapts_a_model(ratings, tiny_model, unseen, tmp_path):
    for image, score in zip(ratings.images[:40], ratings.score.mean, strict=False):
        copy = Path(shutil.copy(image, tmp_path))
        copy.with_suffix(".xmp").write_text(SIDECAR.format(stars=round(score)))
    command = ["train", str(tmp_path), f"--from={tiny_model}", "-o", str(tmp_path / "mine")]
    result = CliRunner().invoke(app, command)
    assert result.exit_code == 0
    assert "On 40 held-out pictures" in result.stdout
    scorer = Scorer(tmp_path / "mine")
    assert (scorer.bins, scorer.further_outputs) == ((1, 2, 3, 4, 5), ("quality",))
    scores = [result.score for result in scorer.score_many(unseen.images)]
    assert srcc(scores, unseen.score.mean) > 0.85
