import csv
import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from scipy import stats
from typer.testing import CliRunner

import sightly
from sightly import SightlyError
from sightly.cli.app import app
from sightly.ratings import metrics

RANDOM = np.random.default_rng(0)
RATED = RANDOM.uniform(1, 5, 40).round(2)
GOOD, POOR = (100 * (RATED + RANDOM.normal(0, noise, 40)) for noise in (0.4, 3))


@pytest.fixture(autouse=True)
def labels(tmp_path, monkeypatch):
    """No picture exists: scores are matched by name alone."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(metrics, "RESAMPLES", 100)
    write("labels.csv", "image,score", "set{s}/{n}.jpg", RATED)


def write(name, header, pattern, values):
    rows = [f"{pattern.format(s=n % 2, n=n // 2)},{value}" for n, value in enumerate(values)]
    with open(name, "w") as file:  # noqa: PTH123
        file.write("\n".join([header, *rows[::-1]]))
    return name


@pytest.mark.parametrize(
    "pattern", ["set{s}/{n}.jpg", "/else/where/set{s}/{n}", r"D:\SET{s}\{n}.JPG"]
)
def test_any_predictors_scores_get_scipys_figures(pattern):
    found = sightly.evaluate("labels.csv", scores=write("s.csv", "path,score", pattern, GOOD))
    assert found.n == 40
    assert found.plcc == pytest.approx(stats.pearsonr(GOOD, RATED).statistic)
    signs = np.sign(np.subtract.outer(GOOD, GOOD)), np.sign(np.subtract.outer(RATED, RATED))
    tau = np.vdot(*signs) / np.linalg.norm(signs[0]) / np.linalg.norm(signs[1])
    assert found.kendall == pytest.approx(tau)
    assert np.isnan(found.mse)


def test_rivals_are_measured_on_the_same_images_with_paired_intervals():
    write("good.csv", "image,score", "set{s}/{n}.jpg", GOOD)
    write("near.csv", "image,score", "set{s}/{n}.jpg", GOOD + POOR / 200)
    write("poor.csv", "image,score", "set{s}/{n}.jpg", POOR[:39])
    command = ["evaluate", "labels.csv", *(f"--scores={n}.csv" for n in ("good", "near", "poor"))]
    result = CliRunner().invoke(app, [*command, "--json", "--predictions=each.csv"])
    figures = json.loads(result.stdout)
    assert (result.exit_code, figures["n"]) == (1, 39)
    near, poor = (rival["figures"]["srcc"] for rival in figures["rivals"])
    good, bad = (stats.spearmanr(each[:39], RATED[:39]).statistic for each in (GOOD, POOR))
    assert poor["difference"] == pytest.approx(bad - good)
    assert poor["interval"][0] < poor["difference"] < poor["interval"][1] < 0
    assert np.ptp(near["interval"]) < np.ptp(figures["srcc_interval"]) / 2
    with open("each.csv") as file:  # noqa: PTH123
        rows = list(csv.reader(file))
    assert rows[:2] == [
        ["image", "rating", "good.csv", "near.csv", "poor.csv"],
        ["set1/19.jpg", *map(str, (RATED[39], GOOD[39], GOOD[39] + POOR[39] / 200)), ""],
    ]
    assert f"{bad - good:+.3f} (" in CliRunner().invoke(app, command).stdout
    with pytest.raises(SightlyError, match="the input itself"):
        sightly.evaluate("labels.csv", scores="good.csv", predictions="good.csv", overwrite=True)


def test_columns_are_named_in_whichever_table_has_them():
    ids, expected = list(range(40)), pytest.approx(stats.spearmanr(GOOD, RATED).statistic)
    pq.write_table(pa.table({"Key": ids, "nima": GOOD, "bytes": [b"\xff"] * 40}), "s.parquet")
    with open("both.csv", "w") as file:  # noqa: PTH123
        csv.writer(file).writerows([("key", "mos", "nima"), *zip(ids, RATED, GOOD, strict=True)])
    for scores in ("s.parquet", "both.csv"):
        named = {"image_column": "Key", "score_column": "nima"}
        assert sightly.evaluate("both.csv", scores=scores, **named).srcc == expected
    write("other.csv", "shot,liking", "set{s}/{n}.jpg", RATED)
    named = {"image_column": "shot", "score_column": "liking"}
    scores = write("s.csv", "image,score", "set{s}/{n}.jpg", GOOD)
    assert sightly.evaluate("other.csv", scores=scores, **named).srcc == expected
    with pytest.raises(SightlyError, match="no column 'typo'"):
        sightly.evaluate("labels.csv", scores=scores, score_column="typo")


@pytest.mark.parametrize("values", [GOOD, GOOD[:2]])
def test_names_that_do_not_tell_pictures_apart_are_refused(values):
    scores = write("s.csv", "image,score", "{n}.jpg" if len(values) > 2 else "{s}.jpg", values)
    with pytest.raises(SightlyError, match=r"could (each )?mean"):
        sightly.evaluate("labels.csv", scores=scores)


def test_pairs_are_measured_by_accuracy(tmp_path):
    (tmp_path / "pairs.csv").write_text("winner,loser\na,b\nb,c\na,c\nd,a\ne,a\n")
    (tmp_path / "s.txt").write_text("a.png 3\nb.png 1\nc.png 2\nd.png 3\n")
    found = sightly.evaluate("pairs.csv", scores="s.txt")
    assert (found.n, found.accuracy, len(found.failures)) == (4, 2.5 / 4, 1)
    printed = CliRunner().invoke(app, ["evaluate", "pairs.csv", "--scores=s.txt"]).stdout
    assert "On 4 pairs" in printed
