import subprocess
import sys
from itertools import count, islice
from threading import Event

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image, ImageSequence

from sightly import ImageError, Scorer
from sightly.scoring.scorer import Named


@pytest.fixture(scope="module")
def scorer(tiny_model):
    return Scorer(tiny_model, precision="int8", threads=2)


def picture(seed):
    return np.random.default_rng(seed).integers(0, 40 + seed % 200, (40, 50, 3), np.uint8)


def test_a_result_describes_its_distribution(scorer):
    result = scorer.score(picture(0))
    shares, bins = np.array(result.distribution), np.arange(1, 11)
    assert shares.sum() == pytest.approx(1, abs=1e-5)
    assert result.score == pytest.approx(shares @ bins, abs=1e-4)
    assert result.std == pytest.approx(np.sqrt(shares @ bins**2 - result.score**2), abs=1e-3)
    assert result.percentile == pytest.approx((result.score - 1) / 9 * 100, abs=0.01)
    assert list(result.row())[:6] == ["path", "score", "std", "percentile", "quality", "error"]


def test_every_kind_of_source_scores_the_same(scorer, tmp_path):
    path = tmp_path / "a.png"
    Image.fromarray(picture(0)).save(path)
    sources = [path, str(path), path.read_bytes(), Image.open(path), picture(0)]
    results = list(scorer.score_many([*sources, Named("key", path.read_bytes)]))
    assert [r.path for r in results] == [str(path), str(path), None, None, None, "key"]
    assert [r.score for r in results] == pytest.approx([scorer.score(path).score] * 6, abs=1e-4)


@settings(max_examples=25)
@given(st.lists(st.none() | st.integers(0, 999), max_size=40))
def test_each_input_gets_its_own_row_whatever_its_neighbours(scorer, seeds):
    sources = [Named(str(n), b"junk" if s is None else picture(s)) for n, s in enumerate(seeds)]
    for source, seed, result in zip(sources, seeds, scorer.score_many(sources), strict=True):
        assert result.path == source.path
        if seed is None:
            assert result.error and result.score is None and result.outputs == {"quality": None}
        else:
            assert result.score == pytest.approx(scorer.score(source).score, abs=1e-4)


def test_an_endless_input_is_read_only_a_little_ahead(scorer):
    seeds = count()
    assert len(list(islice(scorer.score_many(map(picture, seeds)), 50))) == 50
    assert next(seeds) < 150


def test_one_bad_picture_raises(scorer):
    with pytest.raises(ImageError, match=r"absent\.jpg: .*No such file"):
        scorer.score("absent.jpg")
    with pytest.raises(TypeError, match="iterable"):
        scorer.score_many("a.jpg")


def test_scoring_loads_no_pytorch_and_help_no_numpy(tiny_model):
    program = f"""
import sys, sightly.cli.app
assert "numpy" not in sys.modules
import numpy, sightly
sightly.Scorer({str(tiny_model)!r}, device="cpu").score(numpy.zeros((9, 9, 3), "uint8"))
assert not {{"torch", "transformers", "pyarrow"}} & sys.modules.keys()
"""
    subprocess.run([sys.executable, "-c", program], check=True)


def test_an_interrupted_run_does_not_finish_its_batch(tiny_model, monkeypatch):
    scorer = Scorer(tiny_model, precision="int8", threads=1)
    begun, abandoned, fetched = Event(), Event(), []
    monkeypatch.setattr("sightly.scoring.scorer.Event", lambda: abandoned)

    def slow():
        fetched.append(True)
        begun.set()
        abandoned.wait(60)
        return picture(1)

    def sources():
        yield from [picture(0), *[Named("slow", slow)] * 4]  # a batch of one, then one of four
        begun.wait()
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        list(scorer.score_many(sources()))
    assert len(fetched) == 1


def test_a_picture_is_taken_as_it_is_when_it_is_yielded(scorer, tmp_path):
    frames = [Image.fromarray(picture(seed)) for seed in range(0, 200, 10)]
    expected = pytest.approx([scorer.score(frame).score for frame in frames], abs=1e-4)
    frames[0].save(tmp_path / "all.tif", save_all=True, append_images=frames[1:])

    def refilled():
        buffer = picture(0)
        for buffer[:] in map(np.asarray, frames):
            yield buffer

    def closed(suffix):
        for frame in frames:
            frame.save(path := tmp_path / f"one.{suffix}")
            with Image.open(path) as image:
                yield image

    with Image.open(tmp_path / "all.tif") as pages:
        for sources in ImageSequence.Iterator(pages), refilled(), closed("png"), closed("tif"):
            assert [result.score for result in scorer.score_many(sources)] == expected


@pytest.mark.parametrize("length", [0, 1, 7, 40])
def test_the_results_before_an_error_of_the_iterable_come_first(scorer, length):
    def failing():
        yield from map(picture, range(length))
        raise LookupError

    results = []
    with pytest.raises(LookupError):
        results.extend(scorer.score_many(failing()))
    assert len(results) == length
