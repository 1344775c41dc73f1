import json
from pathlib import Path

import numpy as np
import pytest

from sightly.errors import SightlyError
from sightly.evaluation.measure import measure
from sightly.evaluation.predictions import Predictions
from sightly.evaluation.summary import as_json, as_text
from sightly.ratings.table import RatedOutput, Ratings

nan = np.nan


def rated(means, bins=(1, 2, 3, 4, 5)):
    means = np.array(means, dtype=float)
    votes = (means[:, None] == bins).astype(np.float32)
    output = RatedOutput("score", bins, means, np.arange(len(means)) / 10, votes, counted=True)
    images = np.array([f"{n}.jpg" for n in range(len(means))], dtype=object)
    return Ratings(Path("labels.csv"), images, np.arange(len(means)) + 2, (output,))


def predicted(means, bins=(1, 2, 3, 4, 5), errors=None, trained_on=None):
    means = np.array(means, dtype=float)
    shares = (means[:, None] == bins).astype(float)
    std = 1 - np.arange(len(means)) / 10
    return Predictions("score", bins, means, std, shares, errors or {}, trained_on)


def test_figures_worked_out_by_hand():
    evaluation = measure(rated([1, 2, 3, 5]), predicted([2, 1, 4, 5]))
    assert evaluation.srcc == pytest.approx(1 - 6 * 2 / (4 * 15))
    assert evaluation.mse == 0.75
    assert evaluation.emd == pytest.approx(3 * np.sqrt(1 / 5) / 4)
    assert (evaluation.threshold, evaluation.accuracy) == (3, 0.75)
    assert evaluation.std_srcc == pytest.approx(-1)
    assert evaluation.baseline.mse == np.var([1, 2, 3, 5])
    assert [band.n for band in evaluation.bands] == [1, 1, 1, 0, 1]
    np.testing.assert_array_equal([band.bias for band in evaluation.bands], [1, -1, 1, nan, 0])
    assert not any("scale" in note for note in evaluation.notes)


def test_another_scale_is_stretched_and_said_to_be():
    evaluation = measure(rated([1, 3, 5]), predicted([0, 50, 100], bins=(0, 50, 100)))
    assert (evaluation.mse, evaluation.emd) == (0, 0)
    assert "from 0 to 100 and the labels from 1 to 5" in as_text(evaluation)


def test_avas_threshold_is_five():
    bins = tuple(range(1, 11))
    assert measure(rated([4, 5, 6], bins), predicted([4, 5.2, 5.2], bins)).accuracy == 2 / 3


def test_overlap_gives_the_figures_without_it():
    seen = np.array([True, True, False, False, False])
    evaluation = measure(rated([1, 5, 2, 3, 4]), predicted([1, 5, 4, 3, 2], trained_on=seen))
    assert evaluation.overlap.paths == ["0.jpg", "1.jpg"]
    assert "trained on 2 of these 5 images" in as_text(evaluation)
    assert "On the other 3: SRCC -1.000" in as_text(evaluation)


def test_constant_predictions_give_null_and_not_a_number():
    figures = json.loads(as_json(measure(rated([1, 2, 3]), predicted([2, 2, 2]))))
    assert (figures["srcc"], figures["srcc_interval"]) == (None, [None, None])


def test_too_few_images_points_at_the_folder():
    with pytest.raises(SightlyError, match=r"2 failed, the first being 0\.jpg: gone; --images"):
        measure(rated([1, 2, 3]), predicted([nan, nan, 2], errors={0: "gone", 1: "gone"}))
