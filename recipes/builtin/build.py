"""Rebuilds the built-in models from the rated images. It needs a CPU with bf16.

    cd recipes && python -m builtin.build DATA WORK [default] [fast]

DATA holds appeal.csv, oasis/, live/, unsplash/ and pool/. WORK takes the copies of pictures.
"""

import argparse
import copy
import shutil
from pathlib import Path

import numpy as np
import torch
from builtin.encoders import FORMS, UNTUNED, make_encoder, resized, starting_adapter
from builtin.fitting import (
    BINS,
    HEAD,
    OUTPUTS,
    Objective,
    Schedule,
    fit,
    map_tokens,
    mean_tokens,
    new_head,
)
from builtin.labels import Predictor, make_labels
from builtin.pictures import labelled_pictures, unseen_photos, with_copies
from builtin.tuning import Student

from sightly.cli.counting import counting
from sightly.export.packaging import write_model
from sightly.models import folder as files
from sightly.models.manifest import Manifest, Reference
from sightly.network.head import Head
from sightly.ratings.metrics import srcc
from sightly.ratings.read import read_ratings
from sightly.training.encoders import FrozenEncoder
from sightly.training.tokens import TokenCache

HEAD_ALONE = Schedule(epochs=2, families=32, learning_rate=7e-4)
WITH_ADAPTER = {"default": Schedule(2, 12, 2e-4), "fast": Schedule(3, 12, 2e-4)}
IN_BOTH_PRECISIONS = 10  # one in so many of the reference photos
TRAINED_ON = {
    "human_ratings": "OASIS (train split), LIVE In the Wild (train split), BIQ2021 (Unsplash)",
    "model_labelled": "the appeal of every picture",
}


class Build:
    """The untuned encoder gives the labels and a first head, from which each model is trained."""

    def __init__(self, data: Path, work: Path) -> None:
        self.data, self.calibration = data, read_ratings(data / "appeal.csv").images
        self.pictures = with_copies(labelled_pictures(data)[0], work / "copies")
        encoder = make_encoder(UNTUNED, starting_adapter(UNTUNED), self.calibration)
        self.tokens = _filled(encoder, [picture.path for picture in self.pictures])
        self.means = map_tokens(mean_tokens, self.tokens)
        predictor = Predictor(encoder.spec, self.means, self.pictures)
        self.objective = Objective(self.pictures, make_labels(predictor, self.pictures, data))
        torch.manual_seed(0)
        self.head = new_head(encoder.spec, self.means)
        fit(self.head, self.tokens, self.objective, HEAD_ALONE)

    def train(self, name: str) -> None:
        form, head = FORMS[name], copy.deepcopy(self.head)
        student = Student(resized(form), starting_adapter(form))
        torch.manual_seed(1)
        student.learn(head, self.tokens.paths, self.objective, self.means, WITH_ADAPTER[name])
        encoder = make_encoder(form, student.adapter(), self.calibration)
        self.install(name, head.half().float(), encoder)

    def install(self, name: str, head: Head, encoder: FrozenEncoder) -> None:
        """Put a model in the package, with percentiles among the reference photos."""
        rated = [read_ratings(self.data / part / "train.csv").images for part in ("live", "oasis")]
        photos = [*np.concatenate(rated), *unseen_photos(self.data)]
        scores = _scores(head, encoder, photos)
        exact = FrozenEncoder(encoder.spec, encoder.graph, adapter=encoder.adapter)
        some = slice(None, None, IN_BOTH_PRECISIONS)
        manifest = Manifest(
            encoder=encoder.spec,
            head=HEAD,
            outputs=OUTPUTS,
            reference=Reference(
                description=f"{len(photos):,} photos: phone snapshots, stock and Unsplash",
                quantiles=tuple(np.quantile(scores, np.linspace(0, 1, 201)).round(4).tolist()),
            ),
            int8_agreement=round(srcc(scores[some], _scores(head, exact, photos[some])), 4),
            trained_on=TRAINED_ON | {"pictures": len(self.pictures)},
        )
        shutil.rmtree(files.BUILT_IN / name, ignore_errors=True)
        digests = self.tokens.digests[[picture.kind == "original" for picture in self.pictures]]
        write_model(files.BUILT_IN / name, manifest, head, digests, encoder, torch.float16)


def _filled(encoder: FrozenEncoder, paths: list[str]) -> TokenCache:
    tokens = TokenCache(encoder, paths)
    if failures := tokens.fill(watch=counting):
        raise SystemExit(f"{len(failures)} pictures cannot be read: {failures.popitem()}")
    return tokens


def _scores(head: Head, encoder: FrozenEncoder, paths: list[str]) -> np.ndarray:
    return map_tokens(head, _filled(encoder, paths))[0].numpy() @ np.array(BINS)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("work", type=Path)
    parser.add_argument("models", nargs="*", default=files.BUILT_IN_NAMES)
    options = parser.parse_args()
    build = Build(options.data.resolve(), options.work.resolve())
    for name in options.models:
        build.train(name)


if __name__ == "__main__":
    main()
