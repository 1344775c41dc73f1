import csv

import numpy as np
import pytest
from PIL import Image

from sightly.models.folder import load_model
from sightly.ratings.read import read_ratings
from sightly.training.trainer import train

PICTURES = 96


@pytest.fixture(scope="session")
def photos(tmp_path_factory):
    """Tinted noise. `ratings.csv` likes red and `unseen.csv` rates others by the same rule."""
    folder = tmp_path_factory.mktemp("photos")
    random = np.random.default_rng(0)
    rows = []
    for index in range(PICTURES + 32):
        tint = random.uniform(40, 215, 3)
        pixels = (tint + random.normal(0, 12, (32, 32, 3))).clip(0, 255).astype(np.uint8)
        Image.fromarray(pixels).save(folder / f"{index}.png")
        red, _, blue = (tint - 40) / 175
        rows.append([f"{index}.png", round(1 + 4 * red, 2), round(100 * blue), f"g{index // 4}"])
    for name, part in {"ratings.csv": rows[:PICTURES], "unseen.csv": rows[PICTURES:]}.items():
        with (folder / name).open("w", newline="") as file:
            csv.writer(file).writerows([["image", "score", "blue", "shoot"], *part])
    return folder


@pytest.fixture(scope="session")
def ratings(photos):
    return read_ratings(photos / "ratings.csv", group="shoot")


@pytest.fixture(scope="session")
def unseen(photos):
    return read_ratings(photos / "unseen.csv", outputs=["blue"])


@pytest.fixture(scope="session")
def tiny_recipe(tmp_path_factory, tiny_model):
    path = tmp_path_factory.mktemp("recipe") / "tiny.toml"
    path.write_text(f"""
        base = "small"
        [encoder]
        model = '{tiny_model}'
        [head]
        width = 16
        blocks = 2
        heads = 2
        feed_forward = 32
        [training]
        ridge = false
        refit = false
        epochs = 3
        batch = 16
        learning_rate = 1e-2
    """)
    return path


@pytest.fixture(scope="session", autouse=True)
def one_export_for_each_shape():
    """Exporting takes seconds and depends on the shape alone."""
    from functools import cache

    from sightly.export import graphs

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(graphs, "export_head", cache(graphs.export_head))
        yield


@pytest.fixture
def trained(tmp_path, ratings, tiny_recipe):
    """Trains into a folder of `tmp_path`, and returns the model."""

    def run(*changes, name="model", labels=ratings, recipe=tiny_recipe, start=None, **options):
        options |= {"start": start and start.folder, "recipe": recipe, "changes": changes}
        run.result = train(labels, tmp_path / name, device="cpu", **options)
        return load_model(run.result.folder)

    return run
