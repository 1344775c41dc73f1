"""Rebuilds the built-in models from the rated images.

    cd recipes && python -m builtin.build DATA WORK [default] [fast]

DATA holds oasis/, live/ and unsplash/. WORK takes the copies of photos, the label file and the
models before they are installed.
"""

import argparse
import shutil
from functools import partial
from pathlib import Path

import numpy as np
import torch
from builtin import lessons, shrink, teacher, tempering
from builtin.pool import Member, make_pool, rated_sets, unseen_photos
from msgspec.structs import replace
from sightly.training.destination import Destination
from sightly.training.loop import apply

from sightly import Scorer
from sightly.cli.counting import counting
from sightly.export.graphs import encoder_graph
from sightly.export.packaging import write_model
from sightly.images.decode import pixels_of
from sightly.models import folder as files
from sightly.models.encoder_weights import adapter_digest
from sightly.models.manifest import Reference
from sightly.network.head import Head
from sightly.network.published import describe_encoder
from sightly.ratings.metrics import srcc
from sightly.ratings.read import read_ratings
from sightly.ratings.table import Ratings
from sightly.training.encoders import FrozenEncoder
from sightly.training.preparation import CALIBRATION_PICTURES, Setting
from sightly.training.recipe import load_recipe
from sightly.training.tokens import TokenCache
from sightly.training.trainer import train

SETTING = Setting(say=print, watch=counting)
TRAINED_ON = {
    "human_ratings": "OASIS (train split), LIVE In the Wild (train split), BIQ2021 (Unsplash)",
    "model_labelled": "craft scores, and damaged copies of the same photos",
}


class Build:
    def __init__(self, data: Path, work: Path) -> None:
        self.data, self.work = data.resolve(), work.resolve()
        self.sets = rated_sets(self.data)
        self.pool = make_pool(self.sets, self.work / "pool")
        self.photos = [member for member in self.pool if member.kind == "original"]

    def default(self) -> None:
        recipe = load_recipe(teacher.HERE / "default.toml")
        wanted = recipe.encoder
        spec = describe_encoder(
            wanted.source, recipe.head.reads, revision=wanted.revision, merges=wanted.merges
        )
        views = [member for member in self.pool if member.kind in ("original", "harmless")]
        tokens = self._tokens(self._calibrated(FrozenEncoder.published(spec)), views)
        layers = teacher.summarise(tokens, views)
        verdicts = teacher.judge(self.photos, layers, self.sets, self.data)
        teacher.write_labels(self.work / "labels.csv", self.pool, self.photos, verdicts)
        train(
            self._labels(),
            recipe,
            Destination(self.work / "default", overwrite=True),
            None,
            SETTING,
        )
        self._install("default", len(self.pool))

    def fast(self) -> None:
        default = files.load_model("default")
        paths = [member.path for member in (*self.pool, *self.photos)]  # real photos count twice
        paths += lessons.make_restyled(self.photos, self.work / "restyled")
        tokens = TokenCache(FrozenEncoder.of(default), paths)
        tokens.store = False  # each is read once
        answer = partial(lessons.answer, Head.of(default))
        answers = apply(answer, tokens, np.arange(len(paths)), SETTING.processes)
        student = shrink.Student(default)
        for progress in student.learn(paths, lessons.Answers(*map(torch.from_numpy, answers))):
            print(progress, flush=True)
        self.install_student(student, paths)

    def install_student(self, student: shrink.Student, paths: list[str]) -> None:
        default, adapter = files.load_model("default"), student.adapter()
        spec = replace(student.spec, adapter=adapter_digest(adapter))
        encoder = self._calibrated(FrozenEncoder(spec, encoder_graph(spec), adapter=adapter))
        manifest = replace(default.manifest, encoder=spec)
        tokens = TokenCache(encoder, paths[::4])
        tokens.store = False
        head = tempering.tempered(student.head, manifest, tokens, SETTING.processes)
        manifest = replace(manifest, head=head.spec)
        write_model(self.work / "fast", manifest, head, default.training_digests, encoder)
        self._install("fast", len(set(paths)))

    def _calibrated(self, encoder: FrozenEncoder) -> FrozenEncoder:
        photos = np.random.default_rng(0).permutation([photo.path for photo in self.photos])
        preprocessing = encoder.spec.preprocessing
        return encoder.calibrated(
            pixels_of(p, preprocessing) for p in photos[:CALIBRATION_PICTURES]
        )

    def _tokens(self, encoder: FrozenEncoder, members: list[Member]) -> TokenCache:
        tokens = TokenCache(encoder, [member.path for member in members])
        if failures := tokens.fill(watch=counting):
            raise SystemExit(f"{len(failures)} pictures cannot be read: {failures.popitem()}")
        return tokens

    def _labels(self) -> Ratings:
        return read_ratings(self.work / "labels.csv", scale=(1, 10), outputs=["quality"])

    def _install(self, name: str, pictures: int) -> None:
        """Copy a trained model into the package, with percentiles among the reference photos."""
        model, target = files.load_model(self.work / name), files.BUILT_IN / name
        photos = [*self.sets["live"].images, *self.sets["oasis"].images, *unseen_photos(self.data)]
        scores, exact = (
            np.array(
                [
                    r.score
                    for r in Scorer(model.folder, device="cpu", precision=p).score_many(photos)
                ]
            )
            for p in ("int8", "fp32")
        )
        reference = Reference(
            description=f"{len(photos):,} photos: phone snapshots, stock and Unsplash",
            quantiles=tuple(np.quantile(scores, np.linspace(0, 1, 201)).round(4).tolist()),
        )
        manifest = replace(
            model.manifest,
            reference=reference,
            int8_agreement=round(srcc(scores, exact), 4),
            trained_on=TRAINED_ON | {"pictures": pictures},
        )
        shutil.rmtree(target, ignore_errors=True)
        write_model(
            target,
            manifest,
            Head.of(model),
            model.training_digests,
            FrozenEncoder.of(model),
            torch.float16,
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("work", type=Path)
    parser.add_argument("models", nargs="*", default=files.BUILT_IN_NAMES)
    options = parser.parse_args()
    build = Build(options.data, options.work)
    for name in options.models:
        {"default": build.default, "fast": build.fast}[name]()


if __name__ == "__main__":
    main()
