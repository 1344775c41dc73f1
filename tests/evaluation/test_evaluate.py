import json
import shutil
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image
from safetensors.numpy import save_file
from scipy import stats
from typer.testing import CliRunner

from sightly import Scorer, SightlyError
from sightly.cli.app import app
from sightly.images.digest import content_digest
from sightly.models.folder import TRAINING_IMAGES

VOTES = np.random.default_rng(0).integers(0, 30, (12, 10))
LIGHT = np.arange(12) % 5 + 1


@pytest.fixture(scope="module")
def labels(tmp_path_factory):
    folder = tmp_path_factory.mktemp("rated")
    lines = [f"image,{','.join(f'votes_{k}' for k in range(1, 11))},light"]
    for n, votes in enumerate(VOTES):
        colours = np.random.default_rng(n).integers(0, 256, (3, 3, 3), dtype=np.uint8)
        Image.fromarray(colours).resize((64, 48)).save(folder / f"{n}.png")
        lines.append(f"{n}.png,{','.join(map(str, votes))},{LIGHT[n]}")
    (folder / "labels.csv").write_text("\n".join(lines) + "\n")
    return folder / "labels.csv"


@pytest.fixture(scope="module")
def results(labels, tiny_model):
    return list(Scorer(tiny_model).score_many(labels.with_name(f"{n}.png") for n in range(12)))


@pytest.fixture
def evaluate(tiny_model):
    def evaluate(*arguments, model=tiny_model):
        words = ["evaluate", "--model", *map(str, (model, *arguments))]
        return CliRunner().invoke(app, words, catch_exceptions=False)

    return evaluate


def test_figures_are_scipys(evaluate, labels, results):
    figures = json.loads(evaluate(labels, "--json", "--attribute", "light").stdout)
    scores = [result.score for result in results]
    shares = VOTES / VOTES.sum(axis=1, keepdims=True)
    means = shares @ np.arange(1, 11)
    # The energy distance is the root of twice the summed squared gap of cumulative sums.
    distances = [
        stats.energy_distance(range(10), range(10), result.distribution, votes) / np.sqrt(20)
        for result, votes in zip(results, shares, strict=True)
    ]
    assert figures["n"] == 12
    assert figures["srcc"] == pytest.approx(stats.spearmanr(scores, means).statistic)
    assert figures["plcc"] == pytest.approx(stats.pearsonr(scores, means).statistic)
    assert figures["emd"] == pytest.approx(np.mean(distances), abs=1e-4)
    assert figures["srcc_interval"][0] < figures["srcc"] < figures["srcc_interval"][1]
    light = figures["attributes"][1]
    assert light["srcc"] == pytest.approx(stats.spearmanr(scores, LIGHT).statistic)


def test_another_output(evaluate, labels, results):
    figures = json.loads(evaluate(labels, "--json", "--output", "quality").stdout)
    means = VOTES @ np.arange(1, 11) / VOTES.sum(axis=1)
    expected = stats.pearsonr([result.quality for result in results], means).statistic
    assert (figures["plcc"], figures["emd"]) == (pytest.approx(expected), None)
    with pytest.raises(SightlyError, match="predicts score, quality, but not 'light'"):
        evaluate(labels, "--output", "light")


def test_a_renamed_training_image_is_found(evaluate, labels, tiny_model, tmp_path):
    model = shutil.copytree(tiny_model, tmp_path / "model")
    renamed = shutil.copy(labels.with_name("3.png"), tmp_path / "other.png")
    digests = np.array([content_digest(renamed), content_digest(renamed) ^ 1], dtype=np.uint64)
    save_file({"digests": np.sort(digests)}, model / TRAINING_IMAGES)
    overlap = json.loads(evaluate(labels, "--json", model=model).stdout)["overlap"]
    assert (overlap["paths"], overlap["others"]["n"]) == ([str(labels.with_name("3.png"))], 11)


def test_missing_and_damaged_images_are_listed(evaluate, labels, tmp_path):
    (tmp_path / "cut.png").write_bytes(labels.with_name("0.png").read_bytes()[:200])
    more = "".join(f"{tmp_path / name},{'1,' * 10}1\n" for name in ("gone.png", "cut.png"))
    (tmp_path / "more.csv").write_text(labels.read_text() + more)
    result = evaluate(tmp_path / "more.csv", "--images", labels.parent)
    assert result.exit_code == 1
    assert "on 12 images" in result.stdout
    assert f"1 missing and 1 damaged or unreadable\n  row 14: {tmp_path}/gone.png" in result.stdout


def test_the_plot_needs_no_pytorch_and_replaces_nothing(evaluate, labels, tiny_model, tmp_path):
    plot = tmp_path / "plot.png"
    command = [sys.executable, "-X", "importtime", "-m", "sightly"]
    arguments = ["evaluate", labels, "--model", tiny_model, "--plot", plot]
    imports = subprocess.run([*command, *arguments], check=True, capture_output=True).stderr.split()
    assert (b"numpy" in imports, b"torch" in imports) == (True, False)
    red, green, _ = np.asarray(Image.open(plot), dtype=int).T
    assert 6 * 60 < (green - red > 40).sum() < 12 * 130  # twelve dots, which may overlap
    with pytest.raises(SightlyError, match="exists"):
        evaluate(labels, "--plot", plot)


def test_a_model_and_its_own_score_files_agree(evaluate, labels, tiny_model, tmp_path):
    outputs = [f"{tmp_path}/{name}" for name in ("s.jsonl", "parts/")]
    for output in outputs:
        CliRunner().invoke(
            app, ["score", str(labels.parent), f"--model={tiny_model}", "-o", output]
        )
    figures = json.loads(evaluate(labels, "--json", *(f"--scores={o}" for o in outputs)).stdout)
    assert (figures["n"], figures["model"]) == (12, str(tiny_model))
    for rival in figures["rivals"]:
        assert rival["figures"]["plcc"]["interval"] == pytest.approx([0, 0], abs=1e-3)
    assert len(figures["rivals"]) == 2
