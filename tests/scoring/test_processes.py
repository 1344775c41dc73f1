import json
import multiprocessing
import pickle
import shutil
import subprocess
import sys
from operator import attrgetter

import pytest
from datasets.fingerprint import Hasher
from torch.utils.data import DataLoader

from sightly import Scorer, SightlyError
from sightly.scoring.batches import ScoreBatches


def test_a_pickle_is_small_and_opens_from_another_folder(
    tiny_model, pictures, expected, monkeypatch, tmp_path
):
    monkeypatch.chdir(tiny_model.parent)
    data = pickle.dumps(Scorer(tiny_model.name, device="cpu", precision="fp32"))
    monkeypatch.chdir(tmp_path)
    first, second = pickle.loads(data), pickle.loads(data)
    assert len(data) < 500
    assert first.score(pictures[0]).score == pytest.approx(expected[0], abs=1e-4)
    assert first._network is second._network


def test_the_hash_follows_the_model_and_the_arguments_alone(tiny_model, pictures, tmp_path):
    folder = shutil.copytree(tiny_model, tmp_path / "model")
    score = ScoreBatches(model=folder)
    unused, data = Hasher.hash(score), pickle.dumps(Scorer(folder))
    score({"image": pictures})
    same = [score, pickle.loads(pickle.dumps(score)), ScoreBatches(model=str(folder))]
    assert set(map(Hasher.hash, same)) == {unused}
    assert Hasher.hash(ScoreBatches(model=folder, precision="int8")) != unused

    manifest = json.loads((folder / "model.json").read_text())
    manifest["reference"]["quantiles"] = [2, 9]
    (folder / "model.json").write_text(json.dumps(manifest))
    assert Hasher.hash(ScoreBatches(model=folder)) != unused
    stale = pickle.loads(data)
    with pytest.raises(SightlyError, match="has changed"):
        stale.score(pictures[0])


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_a_pool_scores_and_hashes_alike(reference, pictures, expected, method):
    reference.score(pictures[0])
    with multiprocessing.get_context(method).Pool(1) as pool:
        results = pool.map_async(reference.score, pictures, 1).get(120)
        assert pool.apply(pickle.dumps, [reference]) == pickle.dumps(reference)
    assert list(map(attrgetter("score"), results)) == pytest.approx(expected, abs=1e-4)


def test_a_spawned_data_loader(reference, pictures, expected):
    loader = DataLoader(
        pictures,
        batch_size=None,
        collate_fn=reference.score,
        num_workers=1,
        multiprocessing_context="spawn",
        timeout=120,
    )
    assert [result.score for result in loader] == pytest.approx(expected, abs=1e-4)


FORKED_AMID_WORK = """
import contextlib, gc, os, signal, sys, threading
import numpy, PIL.Image, sightly
from sightly.images import in_memory, limits

scorer = sightly.Scorer(sys.argv[1], device="cpu", precision=sys.argv[2], threads=2)
picture = PIL.Image.fromarray(numpy.arange(4800, dtype="uint8").reshape(40, 40, 3))
expected = scorer.score(picture).score
if torch := sys.modules.get("torch"):
    torch.set_num_threads(2)
    torch.ones(1 << 20).sin()

def hold_everything():
    with contextlib.ExitStack() as stack:
        stack.enter_context(limits.MEMORY.turn())
        limits.MEMORY.claim(limits.SHARED_MEMORY)
        for lock in limits.MEMORY._freed(), *in_memory._LOCKS():
            stack.enter_context(lock)
        held.set()
        threading.Event().wait()

held = threading.Event()
threading.Thread(target=hold_everything, daemon=True).start()
held.wait()
if child := os.fork():
    sys.exit(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
signal.alarm(60)
for result in scorer.score(picture), *scorer.score_many([picture] * 4):
    assert abs(result.score - expected) < 0.05
del scorer
gc.collect()
"""


@pytest.mark.parametrize("precision", ["int8", "bf16"])
def test_a_child_forked_amid_other_threads_work_scores_and_exits(tiny_model, precision):
    subprocess.run([sys.executable, "-c", FORKED_AMID_WORK, tiny_model, precision], check=True)
