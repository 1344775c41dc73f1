"""What commit e958f1a wrote: see ../released/make_training.py."""

import tarfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import sightly
from sightly.models.folder import HEAD_WEIGHTS, load_model
from sightly.training.encoders import FrozenEncoder
from sightly.training.recipe import load_recipe


@pytest.fixture(autouse=True)
def released(tmp_path, monkeypatch):
    for name in ("version-1.tar.gz", "training-1.tar.gz"):
        with tarfile.open(Path(__file__).parents[1] / "released" / name) as archive:
            archive.extractall(tmp_path, filter="data")
    monkeypatch.chdir(tmp_path)


def train(output, **options):
    return sightly.train("rated/labels.csv", output, encoder="encoder", device="cpu", **options)


def test_a_stopped_run_ends_as_the_unbroken_one_did(caplog):
    caplog.set_level("INFO", "sightly")
    train("stopped", recipe="finished/recipe.toml", resume=True)
    assert "Resuming the run" in caplog.text
    resumed, whole = (load_model(name).weights(HEAD_WEIGHTS) for name in ("stopped", "finished"))
    for name, weight in whole.items():
        np.testing.assert_allclose(resumed[name], weight, atol=1e-3)


def test_a_stopped_adaptation_resumes(caplog):
    caplog.set_level("INFO", "sightly")
    assert train("adapting", start="model", resume=True).pictures == 30
    assert "Resuming the run" in caplog.text


def test_recipes_and_token_keys_mean_the_same():
    assert load_recipe("finished/recipe.toml").training == load_recipe("recipe.toml").training
    int8 = FrozenEncoder.of(load_model("model"))
    keys = {each.key(n) for each in (int8, replace(int8, calibration=None)) for n in (1, 3)}
    assert keys == set(Path("token-keys.txt").read_text().split())


@pytest.mark.parametrize("edited", [None, "recipe.toml", "curves.csv", "left-out.csv"])
def test_a_model_is_replaced_but_for_files_that_a_person_wrote(edited):
    folder = Path("finished")
    if edited:
        (folder / edited).write_bytes(mine := b"# mine\n" + (folder / edited).read_bytes())
    before = {file.name: file.read_bytes() for file in folder.iterdir()}
    train(folder, start="model", changes=["training.epochs=0"], overwrite=True)
    added = {file.name for file in folder.iterdir()} - before.keys()
    assert added == {"README.md", "encoder.safetensors", *[f"sightly-{edited}"] * bool(edited)}
    assert edited is None or (folder / edited).read_bytes() == mine
    assert edited == "recipe.toml" or load_recipe(folder / "recipe.toml").training.epochs == 0
