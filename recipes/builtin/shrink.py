"""Teaches `default` to see at 128 pixels, which makes `fast`.

With a third of the tokens the encoder loses much of what it knows. Small changes to its weights,
the adapter, are trained to give back what it saw at full size. The head is tuned along with them.
"""

import time
from collections.abc import Iterator
from functools import partial

import numpy as np
import torch
from builtin.lessons import Answers, answer
from msgspec.structs import replace
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel

from sightly.images.decode import pixels_of
from sightly.models.encoder_weights import Weights, load_encoder_weights
from sightly.models.folder import Model
from sightly.models.manifest import EncoderSpec, Merge
from sightly.network.encoder import Encoder
from sightly.network.head import Head
from sightly.network.loss import emd
from sightly.ordered import ordered_map

SIZE = 128  # at 112, the untrained ranks agree with `default`'s at 0.69 and not 0.85
MERGES = (Merge(after=5, keep=48), Merge(after=7, keep=36), Merge(after=9, keep=28))
# The rows and columns of the position embedding to start from. Keeping the edges and each
# patch's neighbours preserves twice as much of the embedding as interpolating does.
KEPT = [0, 1, 2, 3, 10, 11, 12, 13]
RANK = 32
BATCH = 24
STEPS = 3500
RATE = 2e-4  # three times as much makes it forget what is unlike photos, such as paintings
# Of the embedding, the mean tokens, the score and the quality, each as a share of its variance,
# and of the EMD of both distributions.
LOSS_WEIGHTS = (1.0, 0.5, 1.5, 0.75, 1.0)
BENDS = (3.0, 3.0, 0.4, 0.4)  # the misses, in deviations, past which the first four grow linearly


def small_spec(full: EncoderSpec) -> EncoderSpec:
    return replace(
        full,
        trained_size=SIZE,
        preprocessing=replace(full.preprocessing, size=SIZE, resample="bicubic", oversampling=2.0),
        merges=MERGES,
    )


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
        full = teacher.manifest.encoder
        weights = dict(load_encoder_weights(full))
        plane = weights["positions"].reshape(full.grid, full.grid, -1)
        weights["positions"] = plane[KEPT][:, KEPT].reshape(-1, full.width)
        self.spec, self.head = small_spec(full), Head.of(teacher)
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
        self.gain, self.offset = map(nn.Parameter, (torch.ones(channels), torch.zeros(channels)))

    def forward(self, pixels: Tensor) -> Answers:
        # The fused attention's backward pass is several times slower on so few tokens.
        with torch.autocast("cpu", torch.bfloat16), sdpa_kernel(SDPBackend.MATH):
            layers = [tokens.float() for tokens in self.encoder(pixels)]
        found = answer(self.head, layers)
        return found._replace(means=found.means * self.gain + self.offset)

    def adapter(self) -> Weights:
        return {
            name.replace(".left", ".weight.left").replace(".right", ".weight.right"): (
                weight.detach().half().numpy()
            )
            for name, weight in self.encoder.named_parameters()
            if weight.requires_grad
        }

    def pixels(self, paths: list[str]) -> Tensor:
        load = partial(pixels_of, preprocessing=self.spec.preprocessing)
        return torch.from_numpy(np.stack(list(ordered_map(load, paths, torch.get_num_threads()))))

    def learn(self, paths: list[str], wanted: Answers, steps: int = STEPS) -> Iterator[str]:
        """Train on the teacher's answers for the pictures at `paths`, and tell how it goes."""
        torch.backends.cuda.allow_fp16_bf16_reduction_math_sdp(True)  # on the CPU too
        pixels = self.pixels(paths)
        embedding, means, *ratings = self._compared(wanted)
        spreads = [embedding.var(0).mean().sqrt(), means.std(0), *(r.std() for r in ratings)]
        adapter = [weight for weight in self.encoder.parameters() if weight.requires_grad]
        groups = [
            {"params": [*adapter, self.gain, self.offset], "lr": RATE},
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
            right = Answers(*(part[rows] for part in wanted))
            pairs = zip(self._compared(found), self._compared(right), spreads, strict=True)
            # Some detail is lost at this size for good, so large misses count for less.
            losses = [
                2 * functional.huber_loss(mine / spread, its / spread, delta=bend)
                for (mine, its, spread), bend in zip(pairs, BENDS, strict=True)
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

    def _compared(self, answers: Answers) -> list[Tensor]:
        return [*answers[:2], answers.score @ self.bins, answers.quality @ self.bins]
