import errno
import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image
from typer.testing import CliRunner

import sightly
from sightly import Scorer, SightlyError
from sightly.cli.app import app
from sightly.models.folder import load_model
from sightly.ratings.metrics import srcc
from sightly.ratings.read import read_ratings
from sightly.training import tokens
from sightly.training.encoders import FrozenEncoder
from sightly.training.features import scores_of
from sightly.training.learning import Learner
from sightly.training.objectives.choice import objective_for
from sightly.training.preparation import Setting, prepare
from sightly.training.processes import Processes
from sightly.training.recipe import load_recipe
from sightly.training.tokens import TokenCache
from sightly.training.views import changed_pixels

CLOSED_FORM = ["training.ridge=true", "training.epochs=0"]


def pairs_of(ratings, path, drawn):
    ordered = np.take_along_axis(drawn, np.argsort(-ratings.score.mean[drawn]), 1)
    lines = [",".join(ratings.images[pair]) for pair in ordered if pair[0] != pair[1]]
    path.write_text("\n".join(["winner,loser", *lines]))
    return read_ratings(path)


@pytest.fixture
def pairs(ratings, tmp_path):
    drawn = np.random.default_rng(0).integers(96, size=(300, 2))
    return pairs_of(ratings, tmp_path / "pairs.csv", drawn)


@pytest.mark.parametrize("changes", [["training.epochs=4"], CLOSED_FORM])
def test_both_solvers_learn_a_ranking_from_pairs(pairs, unseen, tiny_recipe, changes):
    prepared = prepare(pairs, load_recipe(tiny_recipe, changes), None, Setting())
    head = Learner(pairs, prepared, None, Setting()).learn().head
    cache = TokenCache(prepared.encoder, list(unseen.images))
    assert srcc(scores_of(head, cache, np.arange(32), Processes()), unseen.score.mean) > 0.85


def test_a_model_adapts_to_pairs_that_share_no_picture(ratings, unseen, tiny_model, tmp_path):
    apart = pairs_of(ratings, tmp_path / "apart.csv", np.arange(96).reshape(-1, 2))
    result = sightly.train(apart, tmp_path / "model", start=tiny_model)
    assert "On 48 held-out pairs: accuracy" in str(result.validation)
    assert result.validation.figures["accuracy"] > 0.75
    assert sightly.evaluate(unseen, result.folder).srcc > 0.8


def test_each_objective_validates_by_the_loss_that_it_descends(ratings, pairs):
    for labels in (ratings, pairs):
        rows = np.arange(len(labels))
        objective = objective_for(labels, rows, extremes=0.5)
        predicted = np.random.default_rng(0).dirichlet(np.ones(len(labels.score.bins)), len(rows))
        examples = objective.examples(rows)
        batch = torch.tensor(predicted[objective.pictures(examples).ravel()], dtype=torch.float32)
        loss = objective.loss([batch], examples, torch.tensor(objective.weights[examples]))
        expected = objective.validation_loss([predicted], rows)
        assert loss.item() / len(examples) == pytest.approx(expected, rel=1e-4)


def test_padding_keeps_the_shape_and_a_crop_enlarges(tiny_model):
    wanted = load_model(tiny_model).manifest.encoder.preprocessing
    padded = changed_pixels(Image.new("RGB", (200, 100), "white"), wanted, "padded", 0)
    assert padded.mean((1, 2)).tolist() == [0] * 8 + [255] * 16 + [0] * 8
    ramp = Image.linear_gradient("L")
    crops = [changed_pixels(ramp, wanted, f"crop{n}", 7).astype(int) for n in (1, 1, 2, 3, 4)]
    assert all(np.ptp(crop) == pytest.approx(255 * 31 / 37, abs=4) for crop in crops)
    assert np.array_equal(*crops[:2])
    assert len({crop.min() for crop in crops}) > 1


def test_every_augmented_view_is_trained_on_from_the_cache(ratings, tiny_recipe, monkeypatch):
    recipe = load_recipe(tiny_recipe, ["training.crops=1", "training.pad=true"])
    prepared, loaded, load = prepare(ratings, recipe, None, Setting()), set(), TokenCache._load

    def loading(self, index, view, layers):
        loaded.add((view.change, found := load(self, index, view, layers)))
        return found

    monkeypatch.setattr(TokenCache, "_load", loading)
    Learner(ratings, prepared, None, Setting()).learn()
    assert loaded == {("", True), ("crop1", True), ("padded", True)}


def test_a_cache_that_hits_a_quota_gives_its_room_back(tiny_model, ratings, tmp_path, monkeypatch):
    monkeypatch.setenv("SIGHTLY_CACHE", str(tmp_path))
    write, written = tokens._write, []

    def limited(file, layer):
        if len(written) >= 5:
            raise OSError(errno.EDQUOT, "Disk quota exceeded")
        written.append(write(file, layer))

    monkeypatch.setattr(tokens, "_write", limited)
    cache = TokenCache(FrozenEncoder.of(load_model(tiny_model)), list(ratings.images[:20]))
    assert cache.fill() == {}
    assert not cache.store
    assert not [path for path in cache.root.rglob("*") if path.is_file()]
    assert len(cache.read(range(20))[0]) == 20


def test_a_run_on_a_gpu_never_opens_a_new_encoder_on_the_cpu(
    trained, tiny_model, tmp_path, monkeypatch
):
    plain = shutil.copytree(tiny_model, tmp_path / "plain")
    (plain / "calibration.safetensors").unlink()
    for name in ("backends.onnx_runtime.CpuEncoder", "training.encoders.calibrate"):
        monkeypatch.setattr(f"sightly.{name}", None)
    monkeypatch.setattr("sightly.training.processes.choose_device", lambda _: "cpu:0")
    model = trained(f"encoder.model='{plain}'", "training.epochs=1")
    assert (model.manifest.trained_on["tokens"], model.manifest.int8_agreement) == ("fp16", None)


def test_a_model_works_anywhere_and_names_no_path(trained, ratings, tmp_path):
    images = ratings.images.copy()
    images[0] = str(tmp_path / "gone.png")
    model = trained(labels=replace(ratings, images=images))
    for file in model.folder.iterdir():
        assert tmp_path.parent.name.encode() not in file.read_bytes(), file
    assert "library_name: sightly" in model.read("README.md").decode()
    moved = load_model(model.folder.rename(tmp_path / "moved"))
    carried = FrozenEncoder.of(moved)
    assert carried.folder == moved.folder / "encoder.safetensors"
    assert carried.weights().digest() == carried.spec.digest
    assert Scorer(moved.folder).attention(images[1])[1].shape == (2, 2, 4, 4)


def test_attention_that_was_not_trained_is_never_shown(trained, ratings):
    solved = trained(*CLOSED_FORM)
    for model in (solved, trained(name="adapted", recipe="adapt", start=solved)):
        with pytest.raises(SightlyError, match="never trained"):
            Scorer(model.folder).attention(ratings.images[0])


def test_compare_keeps_its_models_and_resumes(photos, tiny_recipe, tmp_path):
    command = ["compare", str(photos / "ratings.csv"), f"--recipe={tiny_recipe}", "--json"]
    command += ["--variant=training.epochs=1", "-o", str(tmp_path)]

    def compare(*options):
        return json.loads(
            CliRunner().invoke(app, [*command, *options], catch_exceptions=False).stdout
        )

    first, kept = compare("--seeds=1"), tmp_path / "training.epochs=1" / "seed-0" / "model.json"
    written = kept.stat().st_mtime_ns
    second = compare("--seeds=2", "--resume")
    assert [row["runs"][:1] for row in second] == [row["runs"] for row in first]
    assert kept.stat().st_mtime_ns == written
    assert len(list(tmp_path.glob("*/*/model.json"))) == 4
    with pytest.raises(SightlyError, match="--resume goes on"):
        compare()
    with pytest.raises(SightlyError, match="other pictures, labels or settings"):
        compare("--resume", "--set=training.batch=9")
