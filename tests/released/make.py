"""Makes version-1.tar.gz: what users stored with commit e958f1a. Run it in a checkout of that one.

PYTHONPATH=src:tests python make.py version-1.tar.gz
"""

import io
import os
import shutil
import subprocess
import sys
import tarfile
from pathlib import Path

import numpy as np
from conftest import make_tiny_encoder, make_tiny_model
from PIL import Image

ROOT = Path("/tmp/version-1")


def picture(seed):
    colours = np.random.default_rng(seed).integers(0, 256, (4, 4, 3), dtype=np.uint8)
    content = io.BytesIO()
    Image.fromarray(colours).resize((48, 32)).save(content, "JPEG")
    return content.getvalue()


def shard(path, seeds):
    with tarfile.open(path, "w") as archive:
        for seed in seeds:
            member = tarfile.TarInfo(f"{seed:09}.jpg")
            member.size = len(picture(seed))
            archive.addfile(member, io.BytesIO(picture(seed)))


def sightly(*arguments):
    subprocess.run([sys.executable, "-m", "sightly", *arguments], check=False)


def main():
    target = Path(sys.argv[1]).resolve()
    os.environ["PYTHONPATH"] = str(Path("src").resolve())
    (ROOT / "photos").mkdir(parents=True)
    os.chdir(ROOT)
    make_tiny_model(ROOT / "model", make_tiny_encoder(ROOT / "encoder"))
    for seed, name in enumerate(["a.jpg", "b.jpg", 'c, "d"\n.jpg']):
        Path("photos", name).write_bytes(picture(seed))
    Path("photos/empty.jpg").touch()
    shard("whole.tar", range(3, 6))
    shard("cut.tar", range(6, 9))
    os.truncate("cut.tar", Path("cut.tar").read_bytes().index(b"000000008.jpg") + 100)
    for number, file in enumerate(sorted([*Path("photos").iterdir(), *Path().glob("*.tar")])):
        os.utime(file, (1_700_000_000 + number,) * 2)  # whole seconds survive the archive
    inputs = "photos", "whole.tar", "cut.tar", "--model", "model", "--precision", "int8"
    for output in "s.csv", "s.jsonl", "s.parquet", "parts/":
        sightly("score", *inputs, "-o", output)
    sightly("score", *inputs, "-o", "text-parts/", "--format", "csv")
    sightly("stars", "s.csv")
    with tarfile.open(target, "w:gz") as archive:
        archive.add(".")
    shutil.rmtree(ROOT)


if __name__ == "__main__":
    main()
