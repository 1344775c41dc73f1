import subprocess
import sys

import numpy as np
import pytest
from PIL import Image, ImageFilter

from sightly import Scorer, SightlyError
from sightly.images.decode import pixels_of
from sightly.models.folder import load_model
from sightly.ratings.metrics import srcc
from sightly.training.taste import TasteLearner

WITHOUT_TORCH = """
import sys
from importlib.machinery import PathFinder

class BaseInstall(PathFinder):
    @classmethod
    def find_spec(cls, name, *rest):
        absent = name in ("torch", "transformers", "onnxscript")
        return None if absent else super().find_spec(name, *rest)

sys.meta_path[sys.meta_path.index(PathFinder)] = BaseInstall
from sightly.cli.app import main
main()
"""


def features(learner, pictures):
    wanted = learner.model.manifest.encoder.preprocessing
    return learner.features(np.stack([pixels_of(picture, wanted) for picture in pictures]))


def scores(model, pictures):
    return [result.score for result in Scorer(model, device="cpu").score_many(pictures)]


def test_a_taste_ranks_from_features_as_its_saved_model_does(tiny_model, ratings, unseen, tmp_path):
    learner, paths = TasteLearner(tiny_model), list(ratings.images)
    known, new = features(learner, paths), features(learner, unseen.images)
    before = learner.probabilities(new)[0] @ np.arange(1, 11)
    np.testing.assert_allclose(before, scores(tiny_model, unseen.images), atol=1e-3)
    taste = learner.fit(paths, known, ratings.score.mean.round(), groups=ratings.groups)
    assert srcc(taste.scores(new), unseen.score.mean) > 0.85
    for _ in range(2):
        taste.save(tmp_path, overwrite=True)
    np.testing.assert_allclose(taste.scores(new), scores(tmp_path, unseen.images), atol=1e-3)
    with pytest.raises(SightlyError, match="not all rated alike"):
        learner.fit(paths, known, [3] * len(paths))


def test_the_base_install_adapts_a_model(tiny_model, photos, unseen, tmp_path):
    command = ["train", photos / "ratings.csv", "--from", tiny_model, "-o", tmp_path, "--threads=1"]
    printed = subprocess.check_output([sys.executable, "-c", WITHOUT_TORCH, *command], text=True)
    assert "It beats the model it started from" in printed
    assert load_model(tmp_path).manifest.trained_on["epoch"] == 0
    assert srcc(scores(tmp_path, unseen.images), unseen.score.mean) > 0.85


def test_ratings_of_good_pictures_leave_ruined_ones_at_the_bottom(tmp_path):
    random, pictures = np.random.default_rng(0), []
    for number in range(24):
        layers = (
            Image.fromarray(random.integers(0, 256, (n, n, 3), np.uint8)).resize((256, 256), 0)
            for n in (random.integers(3, 9), 32)
        )
        pictures.append(Image.blend(*layers, 0.25))
        pictures[-1].save(tmp_path / f"{number}.png")
    learner, paths = TasteLearner("fast"), [str(tmp_path / f"{n}.png") for n in range(18)]
    taste = learner.fit(paths, features(learner, paths), np.arange(18) % 3 + 3)
    ruined = [picture.filter(ImageFilter.GaussianBlur(12)) for picture in pictures[18:]]
    ruined.append(Image.new("RGB", (64, 64)))
    assert taste.scores(features(learner, ruined)).max() < 2.5
    assert taste.scores(features(learner, pictures[18:])).min() > 3
