"""Makes training-1.tar.gz: runs of commit e958f1a on the model of version-1.tar.gz. Run it in a
checkout of that commit.

PYTHONPATH=src python make_training.py FOLDER_OF_BOTH_ARCHIVES
"""

import os
import sys
import tarfile
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from PIL import Image
from sightly.training.destination import Destination

from sightly.models.folder import load_model
from sightly.ratings.read import read_ratings
from sightly.training.preparation import Setting
from sightly.training.recipe import load_recipe
from sightly.training.trainer import train

RECIPE = """base = "small"
encoder = { model = "model" }
head = { width = 8, blocks = 2, heads = 2, feed_forward = 8 }
training = { ridge = false, refit = false, epochs = 3, batch = 8, flip = true, average = 0.5 }
"""


def stopping(items, total, what):
    for item in items:
        yield item
        if what == "Epoch 2":
            raise KeyboardInterrupt


def main(archives):
    with tarfile.open(archives / "version-1.tar.gz") as archive:
        archive.extractall(filter="data")
    os.environ["SIGHTLY_CACHE"] = "cache"
    Path("rated").mkdir()
    lines = ["image,score", "gone.png,3"]
    for index, tint in enumerate(np.random.default_rng(0).integers(0, 256, (30, 3)).tolist()):
        Image.new("RGB", (8, 8), tuple(tint)).save(f"rated/{index}.png")
        lines.append(f"{index}.png,{1 + tint[0] // 52}")
    Path("rated/labels.csv").write_text("\n".join(lines))
    Path("recipe.toml").write_text(RECIPE)
    ratings, encoder = read_ratings(Path("rated/labels.csv")), Path("encoder")
    whole = Destination(Path("finished"))
    train(ratings, load_recipe("recipe.toml"), whole, None, Setting(encoder_folder=encoder))
    runs = {"stopped": ("recipe.toml", None), "adapting": ("adapt", load_model("model"))}
    for name, (recipe, start) in runs.items():
        recipe = load_recipe(recipe, ["training.checkpoint_seconds=0"])
        with suppress(KeyboardInterrupt):
            setting = Setting(encoder_folder=encoder, watch=stopping)
            train(ratings, recipe, Destination(Path(name)), start, setting)
    keys = sorted({folder.name.split("-")[1] for folder in Path("cache/tokens").iterdir()})
    Path("token-keys.txt").write_text("\n".join(keys))
    with tarfile.open(archives / "training-1.tar.gz", "w:gz") as archive:
        for name in ("rated", "recipe.toml", "finished", "token-keys.txt", *runs):
            archive.add(name)


if __name__ == "__main__":
    folder = Path(sys.argv[1]).resolve()
    with TemporaryDirectory() as scratch:
        os.chdir(scratch)
        main(folder)
