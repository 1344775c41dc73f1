from dataclasses import replace

import numpy as np
import pytest

from sightly import Scorer
from sightly.images.digest import content_digest
from sightly.models.folder import load_model
from sightly.ratings.distributions import spread
from sightly.ratings.metrics import paired_interval, srcc
from sightly.ratings.read import read_ratings
from sightly.training.recipe import load_recipe
from sightly.training.trainer import train
from sightly.training.validation import Validation


@pytest.fixture(scope="module")
def start(tmp_path_factory, photos, tiny_recipe):
    """Likes red, from 1 to 5, and also knows how blue a picture is."""
    both = read_ratings(photos / "ratings.csv", outputs=["blue"]).subset(slice(48))
    recipe = load_recipe(tiny_recipe, ["training.epochs=40", "training.batch=8"])
    return load_model(train(both, tmp_path_factory.mktemp("start"), recipe=recipe).folder)


def rated(ratings, scores):
    target = spread(scores, np.nan, ratings.score.bins).astype(np.float32)
    return replace(ratings, outputs=(replace(ratings.score, mean=scores, target=target),))


def predictions(model, ratings):
    results = list(Scorer(model.folder, device="cpu").score_many(ratings.images))
    return np.array([(result.score, result.outputs["blue"]) for result in results]).T


def test_another_taste_is_learned_and_the_other_output_kept(trained, start, photos, unseen):
    theirs = read_ratings(photos / "ratings.csv", outputs=["blue"]).subset(slice(48, None))
    taste = (theirs.output("blue").mean / 25 + 1).round()
    model = trained(labels=rated(theirs, taste), recipe="adapt", start=start)
    scores, blue = predictions(model, unseen)
    assert srcc(scores, unseen.output("blue").mean) > 0.85
    assert np.abs(scores - (unseen.output("blue").mean / 25 + 1)).mean() < 0.4
    np.testing.assert_allclose(blue, predictions(start, unseen)[1], atol=2)

    assert trained.result.pictures == trained.result.validation.count == 48
    assert "It beats the model it started from" in str(trained.result.validation)
    assert "chance" not in str(trained.result.validation)
    digests = {*start.training_digests, *map(content_digest, theirs.images)}
    assert set(model.training_digests) == digests
    assert str(start.folder.parent) not in str(model.manifest.trained_on)


def test_a_few_noisy_ratings_leave_the_ranking(trained, start, ratings, unseen):
    few = ratings.subset(slice(48, 64))
    noisy = (few.score.mean + np.random.default_rng(0).normal(0, 1.2, 16)).round().clip(1, 5)
    model = trained(labels=rated(few, noisy), recipe="adapt", start=start)
    assert srcc(predictions(model, unseen)[0], predictions(start, unseen)[0]) > 0.85


def test_without_ridge_the_head_is_stretched_to_the_new_scale(trained, start, photos, unseen):
    out_of_ten = read_ratings(photos / "ratings.csv", scale=(1, 10))
    still = ["training.ridge=false", "training.learning_rate=0", "training.epochs=1"]
    model = trained(*still, labels=out_of_ten, recipe="adapt", start=start)
    assert model.manifest.outputs[0].bins == tuple(range(1, 11))
    before, after = predictions(start, unseen)[0], predictions(model, unseen)[0]
    np.testing.assert_allclose(after, 1 + (before - 1) * 9 / 4, atol=1)
    assert trained.result.validation.seen_by_start == 48


def test_validation_says_when_the_start_was_better_or_the_gain_is_in_doubt():
    random = np.random.default_rng(0)
    truth, groups = random.normal(size=40), np.arange(40)
    close, also_close, far = (truth + random.normal(0, noise, 40) for noise in (0.5, 0.5, 5))

    def validation(new, old):
        interval = paired_interval(srcc, new, old, truth, groups)
        return Validation(40, "pictures", {"SRCC": srcc(new, truth)}, srcc(old, truth), interval)

    assert "does not beat" in str(validation(far, close))
    assert "chance" not in str(validation(far, close))
    assert "chance" in str(validation(also_close, close))
