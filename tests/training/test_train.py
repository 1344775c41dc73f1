import csv
import shutil
from dataclasses import replace

import numpy as np
import pytest
import torch
import transformers
from safetensors.numpy import save_file

from sightly import Scorer
from sightly.errors import SightlyError
from sightly.images.digest import content_digest
from sightly.models.folder import CALIBRATION, HEAD_WEIGHTS, load_model
from sightly.ratings.metrics import srcc
from sightly.ratings.read import read_ratings
from sightly.training import tokens
from sightly.training.features import predict as probabilities
from sightly.training.learning import Learner
from sightly.training.preparation import Setting, prepare
from sightly.training.processes import Processes
from sightly.training.recipe import load_recipe


def results_of(model, ratings, **options):
    return list(Scorer(model.folder, device="cpu", **options).score_many(ratings.images))


def scores_of(model, ratings, **options):
    return np.array([result.score for result in results_of(model, ratings, **options)])


def curves_of(model):
    with (model.folder / "curves.csv").open() as file:
        return list(csv.DictReader(file))


@pytest.fixture
def learn(ratings, tiny_recipe):
    """Trains without writing a model. Returns what was learned, and a way to predict."""

    def run(*changes, labels=ratings, setting=None):
        setting = setting or Setting()
        prepared = prepare(labels, load_recipe(tiny_recipe, changes), None, setting)
        learned = Learner(labels, prepared, None, setting).learn()
        return learned, lambda rows: probabilities(
            learned.head, prepared.tokens, rows, Processes()
        )[0]

    return run


def test_a_trained_model_scores_unseen_pictures_and_describes_itself(trained, ratings, unseen):
    model = trained("training.epochs=15")
    scores = scores_of(model, unseen)
    assert srcc(scores, unseen.score.mean) > 0.85
    assert np.abs(scores - unseen.score.mean).mean() < 0.5
    assert set(model.training_digests) == set(map(content_digest, ratings.images))
    assert model.manifest.trained_on["labels"] == "ratings.csv"
    assert load_recipe(model.folder / "recipe.toml").head.reads == (1, 3)
    assert not (model.folder / "sightly-unfinished").exists()

    losses = [float(row["validation_loss"]) for row in curves_of(model)]
    assert len(losses) == 16
    assert model.manifest.trained_on["epoch"] == np.argmin(losses)

    sample = ratings.subset(np.argsort([content_digest(path) for path in ratings.images])[:64])
    both = [scores_of(model, sample, precision=precision) for precision in ("int8", "fp32")]
    assert model.manifest.int8_agreement == pytest.approx(srcc(*both), abs=2e-3)


@pytest.mark.parametrize(
    "changes",
    [
        ["training.epochs=8", "training.learning_rate=0.3"],
        ["training.epochs=8", "training.average=0.9"],
        ["training.epochs=12", "training.ridge=true"],
        ["training.epochs=0", "training.ridge=true"],
    ],
)
def test_the_head_that_is_kept_is_the_one_that_was_validated(learn, ratings, changes):
    learned, predict = learn(*changes)
    assert not set(ratings.groups[learned.trained]) & set(ratings.groups[learned.validated])
    np.testing.assert_allclose(predict(learned.validated), learned.predictions[0], atol=1e-4)


def test_held_out_ratings_do_not_reach_the_head(learn, ratings):
    changes = ("training.keep=last", "training.ridge=true", "training.epochs=0")
    learned, _ = learn(*changes)
    order = np.arange(len(ratings))
    order[learned.validated] = learned.validated[::-1]
    again, _ = learn(*changes, labels=replace(ratings, outputs=(ratings.score.subset(order),)))
    torch.testing.assert_close(again.head.weights, learned.head.weights, rtol=0, atol=0)


def test_seeds_repeat_and_the_callers_generator_is_left_alone(learn):
    torch.manual_seed(5)
    before = torch.get_rng_state()
    first, second, other = (
        learn("training.flip=true", f"training.seed={seed}")[0].head.weights["logits.weight"]
        for seed in (1, 1, 2)
    )
    assert np.array_equal(first, second)
    assert not np.array_equal(first, other)
    assert torch.equal(before, torch.get_rng_state())


def test_mixed_precision_learns_too(learn, ratings):
    exact, mixed = (
        learn("training.epochs=15", f"training.precision={p}") for p in ("fp32", "mixed")
    )
    assert not np.array_equal(
        exact[0].head.weights["logits.weight"], mixed[0].head.weights["logits.weight"]
    )
    assert srcc(mixed[1](np.arange(96)) @ ratings.score.bins, ratings.score.mean) > 0.85


def test_weights_decide_between_ratings_that_conflict(learn, ratings):
    contrary = np.arange(96) % 3 > 0
    score = replace(
        ratings.score,
        mean=np.where(contrary, 6 - ratings.score.mean, ratings.score.mean),
        target=np.where(contrary[:, None], ratings.score.target[:, ::-1], ratings.score.target),
    )
    labels = replace(ratings, outputs=(score,), weights=np.where(contrary, 0.01, 1.0))
    for changes in (["training.epochs=15"], ["training.epochs=0", "training.ridge=true"]):
        _, predict = learn(*changes, labels=labels)
        assert srcc(predict(np.arange(96)) @ score.bins, ratings.score.mean) > 0.7


def test_without_room_for_the_cache_the_weights_are_the_same(learn, monkeypatch, tmp_path, caplog):
    cached, _ = learn("training.flip=true")
    monkeypatch.setenv("SIGHTLY_CACHE", str(tmp_path))
    monkeypatch.setattr(tokens, "SPARE_BYTES", 10**18)
    uncached, _ = learn("training.flip=true")
    assert "the encoder runs in every epoch" in caplog.text
    assert not any((tmp_path / "tokens").iterdir())
    assert np.array_equal(
        uncached.head.weights["logits.weight"], cached.head.weights["logits.weight"]
    )


def test_an_output_that_half_the_pictures_lack_is_learned(trained, photos, unseen):
    both = read_ratings(photos / "ratings.csv", outputs=["blue"])
    both.output("blue").mean[::2] = both.output("blue").target[::2] = np.nan
    model = trained("training.ridge=true", "head.stored_as=fp16", labels=both)
    blue = [result.outputs["blue"] for result in results_of(model, unseen)]
    assert np.abs(blue - unseen.output("blue").mean).mean() < 12
    assert model.tensors(HEAD_WEIGHTS)["logits.weight"].dtype == np.float16


def test_unreadable_pictures_are_listed_and_change_nothing(trained, ratings, tmp_path):
    (tmp_path / "cut.png").write_bytes(b"\x89PNG\r\n\x1a\n")
    images = ratings.images.copy()
    images[:2] = str(tmp_path / "gone.png"), str(tmp_path / "cut.png")
    model = trained(labels=replace(ratings, images=images))
    with (model.folder / "left-out.csv").open() as file:
        assert [(row["row"], row["image"]) for row in csv.DictReader(file)] == [
            ("2", "gone.png"),
            ("3", "cut.png"),
        ]
    without = trained(labels=ratings.subset(slice(2, None)), name="without")
    assert model.read(HEAD_WEIGHTS) == without.read(HEAD_WEIGHTS)


def test_too_few_readable_pictures_name_the_first_that_is_missing(trained, ratings, tmp_path):
    with pytest.raises(SightlyError, match=r"0\.pngx \(no such file\)\. --images"):
        trained(labels=replace(ratings, images=ratings.images + "x"))
    assert not (tmp_path / "model").exists()


def test_a_model_is_replaced_only_when_asked_and_only_by_a_whole_one(trained, tiny_model, tmp_path):
    folder = shutil.copytree(tiny_model, tmp_path / "model")
    (folder / "notes.txt").write_text("mine")
    old = load_model(folder).fingerprint
    for options in ({}, {"resume": True}):
        with pytest.raises(SightlyError, match="already holds a model"):
            trained(**options)
    with pytest.raises(SightlyError, match="no longer a number"):
        trained("training.learning_rate=1e9", "training.weight_decay=1e9", overwrite=True)
    assert load_model(folder).fingerprint == old
    assert trained(overwrite=True).fingerprint != old
    assert (folder / "notes.txt").read_text() == "mine"


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ("head.reads=[2]", r"gives the layers \[1, 3\]"),
        ("head.blocks=1", "only 1 cross-attentions"),
        ("head.pooling=class", "no class token"),
    ],
)
def test_a_head_must_fit_its_encoder(learn, change, message):
    with pytest.raises(SightlyError, match=message):
        learn(change)


def test_the_paper_recipe_runs_on_checkpoints_of_the_real_classes(trained, unseen, tmp_path):
    torch.manual_seed(0)
    sizes = {"hidden_size": 16, "intermediate_size": 32, "num_attention_heads": 2}
    vision = transformers.Blip2VisionConfig(
        **sizes, num_hidden_layers=2, image_size=28, patch_size=14, initializer_range=0.2
    )
    transformers.Blip2VisionModel(vision).save_pretrained(tmp_path / "eva")
    processor = transformers.BlipImageProcessorPil(size={"height": 28, "width": 28})
    processor.save_pretrained(tmp_path / "eva")
    bert = transformers.BertModel(
        transformers.BertConfig(**sizes, vocab_size=8, num_hidden_layers=2)
    )
    bert.save_pretrained(tmp_path / "bert")

    folders = [f"encoder.source='{tmp_path / 'eva'}'", f"head.bert='{tmp_path / 'bert'}'"]
    shape = ["head.width=16", "head.feed_forward=32", "head.heads=2", "head.blocks=2"]
    model = trained(*folders, *shape, recipe="paper")
    assert model.manifest.encoder.layers == (2,)  # BLIP-2 has already cut the last block off
    assert (trained.result.pictures, trained.result.epoch) == (96, 10)
    up = bert.encoder.layer[1].intermediate.dense.weight.detach()
    np.testing.assert_allclose(
        model.weights(HEAD_WEIGHTS)["querying.blocks.1.up.weight"], up, atol=1e-4
    )
    assert np.isfinite(scores_of(model, unseen)).all()


def test_an_encoder_that_int8_spoils_is_trained_and_scored_in_fp32(trained, tiny_model, tmp_path):
    spoiled = shutil.copytree(tiny_model, tmp_path / "spoiled")
    ranges = load_model(spoiled).tensors(CALIBRATION)
    for channels in ranges.values():
        channels[1:] = 1e12  # leaves all but the first channel no resolution
    save_file(ranges, spoiled / CALIBRATION)
    model = trained(f"encoder.model='{spoiled}'")
    assert (
        model.manifest.trained_on["tokens"]
        == Scorer(model.folder, device="cpu").precision
        == "fp32"
    )
    assert not (model.folder / "calibration.safetensors").exists()


@pytest.mark.parametrize("header", ["score", "votes_0,votes_1"])
def test_likes_and_dislikes_are_enough(learn, ratings, tmp_path, header):
    liked = (ratings.score.mean > 3).astype(int)
    cells = [str(like) if header == "score" else f"{1 - like},{like}" for like in liked]
    lines = [f"{image},{cell}" for image, cell in zip(ratings.images, cells, strict=True)]
    (tmp_path / "likes.csv").write_text("\n".join([f"image,{header}", *lines]))
    likes = read_ratings(tmp_path / "likes.csv")
    _, predict = learn("training.ridge=true", labels=likes)
    assert np.mean((predict(np.arange(96)) @ likes.score.bins > 0.5) == liked) > 0.85


def test_an_output_cannot_take_the_name_of_a_result_column(learn, ratings):
    with pytest.raises(SightlyError, match="'error' is a column of every result"):
        learn(
            labels=replace(ratings, outputs=(ratings.score, replace(ratings.score, name="error")))
        )
