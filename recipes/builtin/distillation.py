"""Distils `default-v1`'s encoder at 224 pixels into an adapter for 128.

    cd recipes && python -m builtin.distillation DATA WORK

With a third of the tokens the encoder loses much of what it knows. Small changes to its weights are
trained to give that back, and written to WORK/adapter.safetensors. It needs a CPU with bf16.
"""

import argparse
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from builtin.encoders import FORMS, cropped_positions, resized
from builtin.fitting import in_batches, map_tokens
from builtin.pictures import labelled_pictures, with_copies
from builtin.restyling import make_restyled
from msgspec.structs import replace
from safetensors.numpy import save_file
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel

from sightly.images.decode import pixels_of
from sightly.models.encoder_weights import Weights, load_encoder_weights
from sightly.models.folder import ADAPTER, Model, load_model
from sightly.network.encoder import Encoder
from sightly.network.head import Head
from sightly.network.loss import emd
from sightly.ordered import ordered_map
from sightly.training.encoders import FrozenEncoder
from sightly.training.tokens import TokenCache

RANK = 32
BATCH = 24
STEPS = 3500
RATE = 2e-4  # three times as much makes it forget what is unlike photos, such as paintings
# Of the embedding, the mean tokens, the score and the quality, each as a share of its variance,
# and of the EMD of both distributions.
LOSS_WEIGHTS = (1.0, 0.5, 1.5, 0.75, 1.0)
HUBER_DELTAS = (3.0, 3.0, 0.4, 0.4)  # of the first four, in deviations


class Outputs(NamedTuple):
    embedding: Tensor  # (pictures, width)
    means: Tensor  # of each other layer's normalised tokens, end to end
    score: Tensor  # (pictures, bins)
    quality: Tensor


def outputs_of(head: Head, layers: list[Tensor]) -> Outputs:
    *middle, pooled = layers
    means = [torch.layer_norm(tokens, tokens.shape[-1:]).mean(1) for tokens in middle]
    return Outputs(pooled[:, 0], torch.cat(means, -1), *head(layers))


class LowRank(nn.Module):
    """A frozen linear layer and what is added to it (LoRA: Hu et al., 2021)."""

    def __init__(self, layer: nn.Linear) -> None:
        super().__init__()
        self.frozen, self.bias = layer.weight.data.bfloat16(), layer.bias
        self.left = nn.Parameter(torch.zeros(layer.out_features, RANK))
        self.right = nn.Parameter(
            torch.randn(RANK, layer.in_features) * 0.3 / layer.in_features**0.5
        )

    def forward(self, x: Tensor) -> Tensor:
        x = x.bfloat16()
        whole = functional.linear(x, self.frozen, self.bias)
        return whole.addmm_(x @ self.right.T, self.left.T.bfloat16())


class Student(nn.Module):
    def __init__(self, teacher: Model) -> None:
        super().__init__()
        torch.manual_seed(0)
        full, form = teacher.manifest.encoder, FORMS["fast"]
        weights = {**load_encoder_weights(full), "positions": cropped_positions(form.size)}
        self.spec, self.head = resized(form), Head.of(teacher)
        # All but the same function as SigLIP's tanh form, and twice as fast in PyTorch.
        self.encoder = Encoder.frozen(replace(self.spec, activation="gelu"), weights)
        for name, weight in self.encoder.named_parameters():
            weight.requires_grad_(weight.dim() == 1 or name == "positions")
        for name, layer in list(self.encoder.named_modules()):
            if isinstance(layer, nn.Linear):
                self.encoder.set_submodule(name, LowRank(layer))
        self.bins = torch.tensor(teacher.manifest.outputs[0].bins)
        # The mean tokens need only follow the teacher's, channel by channel.
        channels = (len(full.layers) - 1) * full.width
        self.scale, self.offset = map(nn.Parameter, (torch.ones(channels), torch.zeros(channels)))

    def forward(self, pixels: Tensor) -> Outputs:
        # The fused attention's backward pass is several times slower on so few tokens.
        with torch.autocast("cpu", torch.bfloat16), sdpa_kernel(SDPBackend.MATH):
            layers = [tokens.float() for tokens in self.encoder(pixels)]
        found = outputs_of(self.head, layers)
        return found._replace(means=found.means * self.scale + self.offset)

    def adapter(self) -> Weights:
        return {
            name.replace(".left", ".weight.left").replace(".right", ".weight.right"): (
                weight.detach().half().numpy()
            )
            for name, weight in self.encoder.named_parameters()
            if weight.requires_grad
        }

    def pixels(self, paths: list[str]) -> Tensor:
        load = partial(pixels_of, resize=self.spec.preprocessing)
        return torch.from_numpy(np.stack(list(ordered_map(load, paths, torch.get_num_threads()))))

    def learn(self, paths: list[str], wanted: Outputs, steps: int = STEPS) -> Iterator[str]:
        """Train on the teacher's outputs for the pictures at `paths`, and tell how it goes."""
        torch.backends.cuda.allow_fp16_bf16_reduction_math_sdp(True)  # on the CPU too
        pixels = self.pixels(paths)
        embedding, means, *ratings = self._compared(wanted)
        spreads = [embedding.var(0).mean().sqrt(), means.std(0), *(r.std() for r in ratings)]
        adapter = [weight for weight in self.encoder.parameters() if weight.requires_grad]
        groups = [
            {"params": [*adapter, self.scale, self.offset], "lr": RATE},
            {"params": self.head.parameters(), "lr": RATE / 8},
        ]
        optimiser = torch.optim.AdamW(groups, betas=(0.9, 0.98), weight_decay=0, fused=True)
        schedule = torch.optim.lr_scheduler.LambdaLR(
            optimiser, lambda step: min((step + 1) / 30, 1 - step / steps)
        )
        order = torch.cat(
            [torch.randperm(len(paths)) for _ in range(steps * BATCH // len(paths) + 1)]
        )
        history, start = [], time.monotonic()
        for step, rows in enumerate(order[: steps * BATCH].split(BATCH), 1):
            found = self(pixels[rows].flip(2) if step % 2 else pixels[rows])
            right = Outputs(*(part[rows] for part in wanted))
            pairs = zip(self._compared(found), self._compared(right), spreads, strict=True)
            # Some detail is lost at this size for good, so large misses count for less.
            losses = [
                2 * functional.huber_loss(mine / spread, its / spread, delta=delta)
                for (mine, its, spread), delta in zip(pairs, HUBER_DELTAS, strict=True)
            ]
            losses.append(
                (emd(found.score, right.score) + emd(found.quality, right.quality)).mean()
            )
            optimiser.zero_grad()
            (torch.stack(losses) @ torch.tensor(LOSS_WEIGHTS)).backward()
            nn.utils.clip_grad_norm_(adapter, 1.0, foreach=True)
            optimiser.step()
            schedule.step()
            history.append([loss.item() for loss in losses])
            if step % 100 == 0:
                recent = np.mean(history[-100:], 0).round(3)
                yield f"step {step}: losses {recent}, {time.monotonic() - start:.0f} s"

    def _compared(self, outputs: Outputs) -> list[Tensor]:
        return [*outputs[:2], outputs.score @ self.bins, outputs.quality @ self.bins]


def distil(paths: list[str], steps: int = STEPS) -> Weights:
    teacher = load_model("default-v1")
    tokens = TokenCache(FrozenEncoder.of(teacher), paths)  # never filled: each is read once
    wanted = Outputs(*map_tokens(partial(outputs_of, Head.of(teacher)), in_batches(tokens)))
    student = Student(teacher)
    for progress in student.learn(paths, wanted, steps):
        print(progress, flush=True)
    return student.adapter()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("work", type=Path)
    options = parser.parse_args()
    originals, _ = labelled_pictures(options.data.resolve())
    paths = [picture.path for picture in with_copies(originals, options.work / "copies")]
    paths += make_restyled(originals, options.work / "restyled")
    save_file(dict(distil(paths)), options.work / ADAPTER)


if __name__ == "__main__":
    main()
