"""Trains a head by EMD, with a consistency penalty between each picture and its copies."""

import math
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import numpy as np
import torch
from builtin.pictures import Picture
from torch import Tensor, nn
from torch.nn import functional

from sightly.cli.counting import counting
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
WEIGHT_DECAY = 0.5  # of the head's matrices
# The cost of a point by which a copy's score strays from where its original's puts it.
CONSISTENCY, DAMAGE_CONSISTENCY = 0.45, 0.06


class Schedule(NamedTuple):
    epochs: int
    families: int  # in a batch; a family is a picture with its copies
    learning_rate: float  # the head's


class Labels(NamedTuple):
    """Each is an array over the pictures."""

    score: np.ndarray
    std: np.ndarray
    quality: np.ndarray  # NaN where it is not known
    score_weight: np.ndarray
    quality_weight: np.ndarray


class Objective:
    """In `pictures`, each original is followed by its copies."""

    def __init__(self, pictures: list[Picture], labels: Labels) -> None:
        firsts = np.flatnonzero([picture.kind == "original" for picture in pictures])
        self.families = np.split(np.arange(len(pictures)), firsts[1:])
        means = torch.tensor(np.column_stack([labels.score, labels.quality])).float()
        known, self.means = ~means.isnan(), means.nan_to_num(5.0)
        weights = np.column_stack([labels.score_weight, labels.quality_weight])
        stds = (labels.std, np.full(len(pictures), QUALITY_STD))
        targets = np.stack(list(map(spread, self.means.T, stds, [BINS] * 2)), 1)
        self.targets, self.weights = torch.tensor(targets).float(), torch.tensor(weights) * known
        self.back, strictness = _partners(pictures)
        self.strictness = strictness * known

    def batches(self, schedule: Schedule) -> list[np.ndarray]:
        """The rows of whole families."""
        count, size = len(self.families), schedule.families
        order = torch.cat([torch.randperm(count) for _ in range(schedule.epochs)])
        batches = order[: len(order) // size * size].reshape(-1, size)
        return [np.concatenate([self.families[family] for family in batch]) for batch in batches]

    def loss(self, distributions: list[Tensor], rows: np.ndarray) -> Tensor:
        predicted = torch.stack(distributions, 1)  # (batch, outputs, bins)
        errors = predicted @ torch.tensor(BINS) - self.means[rows]
        partners = errors[torch.arange(len(rows)) - self.back[rows]]
        strays = functional.smooth_l1_loss(errors, partners, reduction="none", beta=0.05)
        misses = emd(predicted, self.targets[rows])
        return (misses * self.weights[rows] + strays * self.strictness[rows]).sum()


@torch.no_grad()
def map_tokens(
    function: Callable[[list[Tensor]], Sequence[Tensor]], tokens: TokenCache
) -> list[Tensor]:
    rows = np.arange(len(tokens.paths))
    batches = np.array_split(rows, math.ceil(len(rows) / 32))
    results = [function(_floats(tokens.read(batch))) for batch in batches]
    return [torch.cat(parts) for parts in zip(*results, strict=True)]


def mean_tokens(layers: list[Tensor]) -> list[Tensor]:
    return [torch.layer_norm(tokens, tokens.shape[-1:]).mean(1) for tokens in layers]


@torch.no_grad()
def new_head(encoder: EncoderSpec, means: list[Tensor]) -> Head:
    """Each token norm starts where it standardises the mean token, whose channels differ widely."""
    head = Head(encoder, HEAD, OUTPUTS)
    for layer, sample in zip(head.layers, means, strict=True):
        deviation, mean = torch.std_mean(sample, 0)
        head.token_norms[str(layer)].weight.copy_(1 / deviation)
        head.token_norms[str(layer)].bias.copy_(-mean / deviation)
    head.logits.weight.zero_()
    return head


def fit(head: Head, tokens: TokenCache, objective: Objective, schedule: Schedule) -> None:
    def loss(rows: np.ndarray) -> Tensor:
        return objective.loss(head(_floats(tokens.read(rows))), rows)

    descend(head, loss, objective.batches(schedule), schedule)


def descend(
    head: Head,
    loss: Callable[[np.ndarray], Tensor],
    batches: list[np.ndarray],
    schedule: Schedule,
    more: Iterable[dict] = (),
) -> None:
    """`more` are groups of parameters besides the head's, each with its learning rate."""
    groups = [
        {"params": [w for w in head.parameters() if w.dim() > 1], "weight_decay": WEIGHT_DECAY},
        {"params": [w for w in head.parameters() if w.dim() == 1]},
        *more,
    ]
    optimiser = torch.optim.AdamW(groups, schedule.learning_rate, weight_decay=0, fused=True)
    rates = [group["lr"] for group in optimiser.param_groups]
    cycle = torch.optim.lr_scheduler.OneCycleLR(
        optimiser, rates, len(batches), pct_start=0.05, cycle_momentum=False
    )
    weights = [weight for group in groups for weight in group["params"]]
    head.train()
    for rows in counting(batches, len(batches), "Training"):
        optimiser.zero_grad()
        (loss(rows) / schedule.families).backward()
        nn.utils.clip_grad_norm_(weights, 1.0, foreach=True)
        optimiser.step()
        cycle.step()
    head.eval()


def _floats(tokens: Tokens) -> list[Tensor]:
    return [torch.from_numpy(layer).float() for layer in tokens]


def _partners(pictures: list[Picture]) -> tuple[Tensor, Tensor]:
    """How many rows before each picture is the one that it is held to, and how strictly for each
    output. That is its original, but the second of two captioned copies is held to the first."""
    back, strictness, first = [], [], 0
    for row, picture in enumerate(pictures):
        first = row if picture.kind == "original" else first
        twin = picture.kind == "captioned" == pictures[row - 1].kind
        back.append(1 if twin else row - first)
        strict = twin or picture.kind in ("harmless", "branded")
        weight = CONSISTENCY if strict else DAMAGE_CONSISTENCY
        strictness.append([weight, weight / 4])
    return torch.tensor(back), torch.tensor(strictness)
