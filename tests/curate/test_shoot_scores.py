import os
from multiprocessing import get_context

from PIL import Image

from sightly.curate import shoot_scores
from sightly.curate.shoot_scores import ShootScores
from sightly.training.taste import TasteLearner


def test_a_picture_that_ended_a_run_is_decoded_apart_in_the_next(tiny_model, tmp_path, monkeypatch):
    Image.new("RGB", (40, 30)).save(file := str(tmp_path / "a.jpg"))
    monkeypatch.setattr(shoot_scores, "decode", lambda *_: os._exit(139))

    def encode():
        scores = ShootScores(TasteLearner(tiny_model), tmp_path / "store", tmp_path / "taste")
        return list(scores.encode([[file]]))

    first = get_context("fork").Process(target=encode)
    first.start()
    first.join()
    assert first.exitcode == 139
    assert [each.size for each in encode()] == [(40, 30)]
