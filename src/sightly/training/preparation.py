"""From a recipe and rated pictures to cached tokens."""

import logging
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import msgspec
import numpy as np

from sightly.errors import ImageError, SightlyError
from sightly.images.decode import pixels_of
from sightly.models.folder import Model, load_model
from sightly.models.manifest import HeadSpec
from sightly.names import printable
from sightly.network.published import describe_encoder, number_layers
from sightly.ratings.table import Ratings
from sightly.training.encoders import FrozenEncoder, Tokens
from sightly.training.processes import Processes
from sightly.training.recipe import EncoderRecipe, Recipe
from sightly.training.tokens import (
    Failures,
    TokenCache,
    Watch,
    digest_files,
    unwatched,
)
from sightly.training.views import Pixels

log = logging.getLogger(__name__)

FEWEST_PICTURES = 10
CALIBRATION_PICTURES = 32
CHECKED_PICTURES = 64  # encoded in both int8 and fp32
MIN_TOKEN_LIKENESS = 0.8
FAILURES_SHOWN = 10
WIDEST_ON_CPU = 768  # a run on a GPU tries no wider encoder in int8


@dataclass(frozen=True)
class Setting:
    """Where a run takes place, and how it tells of its progress."""

    processes: Processes = field(default_factory=Processes)
    encoder_folder: Path | None = None
    cache: bool = True
    watch: Watch = unwatched


class Prepared(NamedTuple):
    recipe: Recipe  # with its layers numbered and its encoder's revision pinned
    encoder: FrozenEncoder  # as the model will carry it
    head: HeadSpec
    tokens: TokenCache
    failures: Failures


def prepare(ratings: Ratings, recipe: Recipe, start: Model | None, setting: Setting) -> Prepared:
    processes, paths = setting.processes, list(ratings.images)
    digests, failures = processes.from_main(
        lambda: digest_files(paths, processes.threads, setting.watch)
    )
    _require_enough(ratings, failures)
    recipe, encoder = processes.from_main(lambda: _resolve(recipe, start, ratings, setting))

    def cache_of(encoder: FrozenEncoder) -> TokenCache:
        return TokenCache(
            replace(encoder, device=processes.device),
            paths,
            flip=recipe.training.flip,
            changes=recipe.training.changes,
            threads=processes.threads,
            digested=(digests, failures),
        )

    tokens = cache_of(encoder)
    tokens.store = setting.cache
    if tokens.encoder.precision == "int8" and not processes.from_main(
        lambda: _alike(in_both_precisions(encoder, tokens, failures))
    ):
        log.warning("This encoder does not stand int8, so the model will use fp32.")
        encoder = replace(encoder, calibration=None)
        tokens = cache_of(encoder)

    needed, free = tokens.missing_bytes(), tokens.free_bytes()
    tokens.store = setting.cache and all(processes.gather(needed <= free))
    if setting.cache and not tokens.store:
        log.warning(
            f"The token cache needs {needed / 1e9:,.1f} GB and {tokens.root} has {free / 1e9:,.1f} "
            "GB to spare, so the encoder runs in every epoch. SIGHTLY_CACHE names another place."
        )
    # Each machine needs every picture. They start at different places, in case they share a disk.
    mine = np.arange(processes.local_rank, len(paths), processes.local_count)
    mine = np.roll(mine, len(mine) * processes.rank // processes.count)
    for failed in processes.gather(tokens.fill(mine, setting.watch)):
        failures = failures | failed
    _require_enough(ratings, failures)
    shape = {name: getattr(recipe.head, name) for name in HeadSpec.__struct_fields__}
    return Prepared(recipe, encoder, HeadSpec(**shape), tokens, dict(sorted(failures.items())))


def tell_failures(ratings: Ratings, failures: Failures) -> None:
    if failures:
        log.warning(f"Left out {len(failures):,} of {len(ratings):,} pictures that cannot be read:")
    for index in list(failures)[:FAILURES_SHOWN]:
        log.warning(f"  {ratings.images[index]} ({ratings.where(index)}): {failures[index]}")
    if len(failures) > FAILURES_SHOWN:
        log.warning(f"  and {len(failures) - FAILURES_SHOWN:,} more")


def in_both_precisions(
    encoder: FrozenEncoder, tokens: TokenCache, failures: Failures
) -> list[Tokens] | None:
    """A sample of the pictures as a CPU encodes them in int8 and in fp32, if enough can be read."""
    by_chance = np.unique(tokens.digests, return_index=True)[1]  # and stable as a set grows
    rows = list(islice((row for row in by_chance if row not in failures), CHECKED_PICTURES))
    both = []
    for calibration in (encoder.calibration, None):
        sample = TokenCache(
            replace(encoder, calibration=calibration),
            [tokens.paths[row] for row in rows],
            threads=tokens.threads,
            digested=(tokens.digests[rows], {}),
        )
        sample.store = tokens.store and sample.missing_bytes() <= sample.free_bytes()
        damaged = sample.fill()
        rows = [row for index, row in enumerate(rows) if index not in damaged]
        if len(rows) < FEWEST_PICTURES:
            return None
        both.append(sample.read([i for i in range(len(sample.paths)) if i not in damaged]))
    return both


def _alike(both: list[Tokens] | None) -> bool:
    """Whether two precisions agree on how the pictures differ from each other."""
    for layers in zip(*both or (), strict=True):
        means = [layer.mean(1, dtype=np.float32) for layer in layers]
        int8, fp32 = (mean - mean.mean(0) for mean in means)
        if np.vdot(int8, fp32) < MIN_TOKEN_LIKENESS * np.linalg.norm(int8) * np.linalg.norm(fp32):
            return False
    return True


def _resolve(
    recipe: Recipe, start: Model | None, ratings: Ratings, setting: Setting
) -> tuple[Recipe, FrozenEncoder]:
    change, wanted, head = msgspec.structs.replace, recipe.encoder, recipe.head
    if start is not None:
        if wanted.source or head.reads:
            log.warning(
                "The encoder and the head's shape are the starting model's, not the recipe's."
            )
        encoder = FrozenEncoder.of(start, setting.encoder_folder)
        wanted = EncoderRecipe(model=printable(start.folder.name), int8=wanted.int8)
        head = change(head, bert=None, **msgspec.structs.asdict(start.manifest.head))
    elif wanted.source:
        reads = head.reads or (-2,)
        spec = describe_encoder(
            wanted.source,
            reads,
            revision=wanted.revision,
            size=wanted.size,
            merges=wanted.merges,
            folder=setting.encoder_folder,
        )
        encoder = FrozenEncoder.published(spec, setting.encoder_folder)
        wanted = change(wanted, revision=spec.revision, size=spec.preprocessing.size)
        head = change(head, reads=number_layers(spec, reads))
    else:
        encoder = FrozenEncoder.of(load_model(wanted.model), setting.encoder_folder)
        head = change(head, reads=number_layers(encoder.spec, head.reads or encoder.spec.layers))
    _check_reads(head, encoder)
    cheap = encoder.calibration is not None and encoder.spec.width <= WIDEST_ON_CPU
    if not (wanted.int8 and (cheap or setting.processes.device == "cpu")):
        encoder = replace(encoder, calibration=None)
    else:
        encoder = encoder.calibrated(_calibration_pictures(ratings, encoder))
    return change(recipe, encoder=wanted, head=head), encoder


def _check_reads(head: HeadSpec, encoder: FrozenEncoder) -> None:
    spec = encoder.spec
    if not set(head.reads) <= set(spec.layers):
        raise SightlyError(
            f"head.reads is {list(head.reads)}, but that model's encoder gives the layers "
            f"{list(spec.layers)}; for others, name the encoder itself as encoder.source"
        )
    if head.pooling == "queries" and len(head.reads) > len(head.cross_attention_reads):
        raise SightlyError(
            f"head.reads names {len(head.reads)} layers, but the head has only "
            f"{len(head.cross_attention_reads)} cross-attentions to read them"
        )
    if head.pooling == "class" and not spec.class_tokens and set(head.reads) != {"pooled"}:
        raise SightlyError(
            f'{spec.source} has no class token; what stands for it is head.reads = ["pooled"]'
        )


def _calibration_pictures(ratings: Ratings, encoder: FrozenEncoder) -> Iterator[Pixels]:
    shuffled = np.random.default_rng(0).permutation(ratings.images)
    pictures = (_pixels(path, encoder) for path in shuffled)
    found = list(islice((p for p in pictures if p is not None), CALIBRATION_PICTURES))
    if len(found) < FEWEST_PICTURES:
        raise SightlyError(f"only {len(found)} of the files in {ratings.source} can be decoded")
    yield from found


def _pixels(path: str, encoder: FrozenEncoder) -> Pixels | None:
    try:
        return pixels_of(path, encoder.spec.preprocessing)
    except (ImageError, OSError):
        return None


def _require_enough(ratings: Ratings, failures: Failures) -> None:
    usable = len(ratings) - len(failures)
    if usable >= FEWEST_PICTURES:
        return
    problem = f"training needs {FEWEST_PICTURES} rated pictures, and {ratings.source} has {usable}"
    if failures:
        first = min(failures)
        problem += (
            f" that can be read; the first of {len(failures):,} others is {ratings.images[first]} "
            f"({failures[first]}). --images names the folder that they are in"
        )
    raise SightlyError(problem)
