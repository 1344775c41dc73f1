"""Trains a head by EMD, with a consistency penalty between each picture and its copies."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch
from builtin.pictures import Picture
from torch import Tensor, nn
from torch.nn import functional

from sightly.models.manifest import EncoderSpec, HeadSpec, OutputSpec
from sightly.network.head import Head
from sightly.network.loss import emd
from sightly.ratings.distributions import spread
from sightly.training.encoders import Tokens
from sightly.training.tokens import TokenCache

BINS = tuple(map(float, range(1, 11)))
OUTPUTS = (OutputSpec(name="score", bins=BINS), OutputSpec(name="quality", bins=BINS))
QUALITY_STD = 1.4
HEAD = HeadSpec(
    reads=(4, 6, 9, "pooled"),
    queries=2,
    width=192,
    blocks=4,
    heads=4,
    feed_forward=384,
    cross_every=1,
)


class Settings(NamedTuple):
    epochs: int = 4
    families: int = 32  # in a batch; a family is a picture with its copies
    learning_rate: float = 7e-4
    weight_decay: float = 0.5
    # The cost of a point by which a copy's score strays from where its original's puts it.
    consistency: float = 0.45
    damage_consistency: float = 0.06
    seed: int = 0


class Labels(NamedTuple):
    """Each is an array over the pictures."""

    score: np.ndarray
    std: np.ndarray
    quality: np.ndarray  # NaN where it is not known
    score_weight: np.ndarray
    quality_weight: np.ndarray


@torch.no_grad()
def map_tokens(
    function: Callable[[list[Tensor]], Sequence[Tensor]], batches: Iterable[Tokens]
) -> list[Tensor]:
    results = [function([torch.from_numpy(x).float() for x in batch]) for batch in batches]
    return [torch.cat(parts) for parts in zip(*results, strict=True)]


def in_batches(tokens: TokenCache) -> Iterator[Tokens]:
    rows = np.arange(len(tokens.paths))
    return map(tokens.read, np.array_split(rows, math.ceil(len(rows) / 32)))


def fit(
    encoder: EncoderSpec,
    spec: HeadSpec,
    tokens: Tokens,
    pictures: list[Picture],
    labels: Labels,
    settings: Settings,
) -> Head:
    """`pictures` are those of `tokens`, each original followed by its copies."""

    def read(rows: np.ndarray) -> list[Tensor]:
        return [torch.from_numpy(layer[rows]).float() for layer in tokens]

    torch.manual_seed(settings.seed)
    random = np.random.default_rng(settings.seed)
    head = Head(encoder, spec, OUTPUTS)
    firsts = np.flatnonzero([picture.kind == "original" for picture in pictures])
    families = np.split(np.arange(len(pictures)), firsts[1:])
    _standardise(head, read(random.permutation(firsts)[:256]))

    means = torch.tensor(np.column_stack([labels.score, labels.quality]), dtype=torch.float32)
    known, means = ~means.isnan(), means.nan_to_num(5.0)
    weights = torch.tensor(np.column_stack([labels.score_weight, labels.quality_weight])) * known
    stds = (labels.std, np.full(len(pictures), QUALITY_STD))
    targets = torch.tensor(np.stack(list(map(spread, means.T, stds, [BINS] * 2)), 1)).float()
    back, strictness = _partners(pictures, settings)

    optimiser = torch.optim.AdamW(
        [
            {"params": [w for w in head.parameters() if w.dim() > 1]},
            {"params": [w for w in head.parameters() if w.dim() == 1], "weight_decay": 0.0},
        ],
        weight_decay=settings.weight_decay,
        fused=True,
    )
    steps = len(families) // settings.families
    schedule = torch.optim.lr_scheduler.OneCycleLR(
        optimiser,
        settings.learning_rate,
        settings.epochs * steps,
        pct_start=0.05,
        cycle_momentum=False,
    )
    for _ in range(settings.epochs):
        for batch in np.array_split(random.permutation(len(families)), steps):
            rows = np.concatenate([families[family] for family in batch])
            predicted = torch.stack(head(read(rows)), 1)  # (batch, outputs, bins)
            errors = predicted @ torch.tensor(BINS) - means[rows]
            partners = errors[torch.arange(len(rows)) - back[rows]]
            strays = functional.smooth_l1_loss(errors, partners, reduction="none", beta=0.05)
            losses = emd(predicted, targets[rows]) * weights[rows]
            losses = losses + strays * known[rows] * strictness[rows]
            optimiser.zero_grad()
            (losses.sum() / len(batch)).backward()
            nn.utils.clip_grad_norm_(head.parameters(), 1.0, foreach=True)
            optimiser.step()
            schedule.step()
    return head.eval()


@torch.no_grad()
def _standardise(head: Head, sample: list[Tensor]) -> None:
    """Start each token norm where it standardises the mean token, whose channels differ widely."""
    for layer, tokens in zip(head.layers, sample, strict=True):
        norm = head.token_norms[str(layer)]
        deviation, mean = torch.std_mean(norm(tokens).mean(1), 0)
        norm.weight.copy_(1 / deviation)
        norm.bias.copy_(-mean / deviation)
    head.logits.weight.zero_()


def _partners(pictures: list[Picture], settings: Settings) -> tuple[Tensor, Tensor]:
    """How many rows before each picture is the one that it is held to, and how strictly for each
    output. That is its original, but the second of two captioned copies is held to the first."""
    back, strictness, first = [], [], 0
    for row, picture in enumerate(pictures):
        first = row if picture.kind == "original" else first
        twin = picture.kind == "captioned" == pictures[row - 1].kind
        back.append(1 if twin else row - first)
        strict = twin or picture.kind == "harmless"
        weight = settings.consistency if strict else settings.damage_consistency
        strictness.append([weight, weight / 4])
    return torch.tensor(back), torch.tensor(strictness)
