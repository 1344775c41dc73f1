import os

import numpy as np
import pytest

from sightly import Scorer

os.environ["HF_DATASETS_OFFLINE"] = "1"


@pytest.fixture(scope="module")
def reference(tiny_model):
    return Scorer(tiny_model, device="cpu", precision="fp32", threads=2)


@pytest.fixture(scope="module")
def pictures():
    random = np.random.default_rng(0)
    return [random.integers(0, 30 * level, (40, 50, 3), np.uint8) for level in range(1, 9)]


@pytest.fixture(scope="module")
def expected(reference, pictures):
    scores = [result.score for result in reference.score_many(pictures)]
    assert np.diff(sorted(scores)).min() > 2e-4
    return scores
