import base64
import io
import json
import re
import tarfile

import numpy as np
import pyarrow as pa
import pyarrow.parquet
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from typer.testing import CliRunner

from sightly.cli.app import app
from sightly.errors import SightlyError
from sightly.pages import report
from sightly.pages.report import write_report
from sightly.pages.score_bands import sample_bands, threshold_line

quick = settings(derandomize=True, deadline=None, max_examples=150)


@pytest.fixture(autouse=True)
def in_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)


def data_of(page):
    return json.loads(re.search(r'application/json">(.*?)</script>', page.read_text())[1])


def thumbnail_of(picture):
    return Image.open(io.BytesIO(base64.b64decode(picture["thumbnail"])))


@quick
@given(st.lists(st.integers(100, 1000), min_size=1), st.sampled_from([1, 100, 1000, 1e5]))
def test_the_slider_counts_exactly(whole, divisor):
    scores = np.sort(np.divide(whole, divisor))
    line = threshold_line(scores, 900 / divisor, scores)
    typed = [float(f"{level:.{line['decimals']}f}") for level in line["levels"]]
    assert line["kept"] == (scores >= np.array(typed)[:, None]).sum(axis=1).tolist()
    assert (line["kept"][0], line["kept"][-1]) == (len(scores), 0)
    assert (len(typed) - 1) % line["stepsPerBar"] == 0


@quick
@given(st.lists(st.floats(1, 10), min_size=1, max_size=200), st.integers(1, 60))
def test_a_sample_has_the_size_asked_for_and_the_best_picture(scores, limit):
    sample = sample_bands(np.sort(scores), limit)
    assert len(set(sample)) == len(sample) == min(limit, len(scores))
    assert sample[0] == len(scores) - 1


def test_a_sample_takes_rare_scores_whole():
    scores = np.sort(np.random.default_rng(0).normal(size=100_000))
    sample = sample_bands(scores, 1000)
    assert set(range(20)) | set(range(99_980, 100_000)) <= set(sample)


def test_from_score_to_report(tmp_path, picture, tiny_model):
    (tmp_path / "photos").mkdir()
    for n in range(3):
        picture(n).save(f"photos/{n}.jpg")
    (tmp_path / "photos/empty.jpg").touch()
    run("score", "photos", "-o", "scores.csv", "--model", tiny_model)
    (tmp_path / "photos/1.jpg").unlink()
    result = run("report", "scores.csv", "-o", "out.html")
    assert result.exit_code == 1
    assert "2 scored pictures, and 1 that failed; left out as gone or changed: 1" in result.stderr
    assert "photos/1.jpg: no such file" in result.stderr
    data = data_of(tmp_path / "out.html")
    assert data["bins"] == json.loads((tiny_model / "model.json").read_text())["outputs"][0]["bins"]
    assert "sketched" in data["sharesCaption"]
    for each in data["pictures"]:
        assert np.dot(each["shares"], data["bins"]) == pytest.approx(each["score"], abs=0.02)


def test_thumbnails_come_from_shards_and_from_urls_on_request(tmp_path, picture):
    for n in range(3):
        picture(n, (40 + n, 30)).save(f"{n}.png")
    with tarfile.open("a#b.tar", "w") as archive:
        archive.add("1.png")
        archive.add("0.png", "x#y.png")
    shard = pa.table({"key": ["k"], "image": [(tmp_path / "1.png").read_bytes()]})
    pa.parquet.write_table(shard, "c.parquet")
    (tmp_path / "s.csv").write_text(
        f"path,score\na#b.tar#x#y.png,9\nc.parquet#k,8\nlocal://{tmp_path}/2.png,7\nc.parquet#no,6\n"
    )
    summary = write_report(tmp_path / "s.csv", tmp_path / "r.html")
    assert sorted(summary.unreadable.values()) == [
        "no longer in its shard",
        "not on this machine; --remote fetches it",
    ]
    write_report(tmp_path / "s.csv", tmp_path / "r.html", remote=True)
    pictures = data_of(tmp_path / "r.html")["pictures"]
    assert [thumbnail_of(each).width for each in pictures[:3]] == [40, 41, 42]


def test_the_page_stays_within_its_size_with_noise_and_long_names(tmp_path, monkeypatch):
    monkeypatch.setattr(report, "MOST_BYTES", 200_000)
    noise = np.random.default_rng(0).integers(0, 256, (300, 300, 3), dtype=np.uint8)
    Image.fromarray(noise).save("noise.png")
    rows = (f"{'./' * (500 + n)}noise.png,{1 + n / 30}\n" for n in range(200))
    (tmp_path / "s.csv").write_text("path,score\n" + "".join(rows))
    summary = write_report(tmp_path / "s.csv", tmp_path / "r.html")
    assert 10 < summary.shown < 200
    assert summary.unreadable == {}
    assert (tmp_path / "r.html").stat().st_size <= 200_000


def test_only_an_earlier_report_is_replaced_unasked(tmp_path):
    (tmp_path / "s.csv").write_text("path;score\na.jpg;5,5\n")
    for _ in range(2):
        assert run("report", "s.csv", "--no-thumbnails").exit_code == 0
    assert data_of(tmp_path / "report.html")["pictures"][0]["score"] == 5.5
    (tmp_path / "index.html").write_text("precious")
    with pytest.raises(SightlyError, match="exists; choose another name"):
        run("report", "s.csv", "-o", "index.html")
    with pytest.raises(SightlyError, match="the input itself"):
        run("report", "s.csv", "-o", "s.csv", "--overwrite")
