"""Rebuilds the built-in models from the rated images.

    cd recipes && python -m builtin.build DATA WORK [default] [fast]

DATA holds appeal.csv, oasis/, live/, unsplash/ and pool/. WORK takes the copies of pictures.
Both models learn the labels that `default`'s tokens give.
"""

import argparse
import shutil
from pathlib import Path

import numpy as np
import torch
from builtin.encoders import FORMS, make_encoder
from builtin.fitting import BINS, HEAD, OUTPUTS, Settings, fit, in_batches, map_tokens
from builtin.labels import Predictor, make_labels
from builtin.pictures import labelled_pictures, unseen_photos, with_copies
from safetensors.numpy import load_file

from sightly.cli.counting import counting
from sightly.export.packaging import write_model
from sightly.models import folder as files
from sightly.models.manifest import Manifest, Reference
from sightly.network.head import Head
from sightly.ratings.metrics import srcc
from sightly.ratings.read import read_ratings
from sightly.training.encoders import FrozenEncoder, Tokens
from sightly.training.tokens import TokenCache

IN_BOTH_PRECISIONS = 10  # one in so many of the reference photos
TRAINED_ON = {
    "human_ratings": "OASIS (train split), LIVE In the Wild (train split), BIQ2021 (Unsplash)",
    "model_labelled": "the appeal of every picture",
}


class Build:
    def __init__(self, data: Path, work: Path, adapter: Path) -> None:
        self.data, self.adapter = data.resolve(), load_file(adapter)
        self.pictures = with_copies(labelled_pictures(self.data)[0], work.resolve() / "copies")

    def encoded(self, name: str) -> tuple[TokenCache, Tokens]:
        """The pictures' cache, and all that it holds: 8 GB for `default`."""
        calibration = read_ratings(self.data / "appeal.csv").images
        encoder = make_encoder(FORMS[name], self.adapter, calibration)
        cached = _filled(encoder, [picture.path for picture in self.pictures])
        return cached, cached.read(np.arange(len(self.pictures)))

    def run(self, names: list[str]) -> None:
        cached, tokens = self.encoded("default")
        predictor = Predictor(cached.encoder.spec, tokens, self.pictures)
        labels = make_labels(predictor, self.pictures, self.data)
        for name in sorted(names):
            if name != "default":
                del tokens
                cached, tokens = self.encoded(name)
            head = fit(cached.encoder.spec, HEAD, tokens, self.pictures, labels, Settings())
            self.install(name, head.half().float(), cached)

    def install(self, name: str, head: Head, cached: TokenCache) -> None:
        """Put a model in the package, with percentiles among the reference photos."""
        encoder = cached.encoder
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
        originals = [picture.kind == "original" for picture in self.pictures]
        digests = cached.digests[originals]
        write_model(files.BUILT_IN / name, manifest, head, digests, encoder, torch.float16)


def _filled(encoder: FrozenEncoder, paths: list[str]) -> TokenCache:
    tokens = TokenCache(encoder, paths)
    if failures := tokens.fill(watch=counting):
        raise SystemExit(f"{len(failures)} pictures cannot be read: {failures.popitem()}")
    return tokens


def _scores(head: Head, encoder: FrozenEncoder, paths: list[str]) -> np.ndarray:
    return map_tokens(head, in_batches(_filled(encoder, paths)))[0].numpy() @ np.array(BINS)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("work", type=Path)
    parser.add_argument("models", nargs="*", default=files.BUILT_IN_NAMES)
    parser.add_argument(
        "--adapter",
        type=Path,
        default=files.BUILT_IN / "fast-v1" / files.ADAPTER,
        help="what builtin.distillation wrote; without it, the one that is shipped",
    )
    options = parser.parse_args()
    Build(options.data, options.work, options.adapter).run(options.models)


if __name__ == "__main__":
    main()
