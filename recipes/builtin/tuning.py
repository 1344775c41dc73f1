"""Trains the encoder's adapter together with the head. It needs a CPU with bf16.

The labels alone would leave the encoder knowing only them, and users adapt it to other tastes. So
each layer's mean token is also distilled from the encoder as it was before.
"""

from functools import partial

import numpy as np
import torch
from builtin.fitting import Objective, Schedule, descend, mean_tokens
from msgspec.structs import replace
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel

from sightly.cores import usable_cores
from sightly.images.decode import pixels_of
from sightly.models.encoder_weights import EncoderWeights, Weights
from sightly.models.manifest import EncoderSpec
from sightly.network.encoder import Encoder
from sightly.network.head import Head
from sightly.ordered import ordered_map

RATE = 2e-4  # three times as much makes it forget what is unlike photos, such as paintings
# The cost, for each layer that the head reads, of missing all the variance of its mean token.
DISTILLATION = (0.03, 0.03, 0.05, 0.2)


class LowRank(nn.Module):
    """A frozen linear layer and what is added to it (LoRA: Hu et al., 2021)."""

    def __init__(self, layer: nn.Linear, left: np.ndarray, right: np.ndarray) -> None:
        super().__init__()
        self.frozen, self.bias = layer.weight.data.bfloat16(), layer.bias
        self.left, self.right = (nn.Parameter(torch.tensor(x).float()) for x in (left, right))

    def forward(self, x: Tensor) -> Tensor:
        x = x.bfloat16()
        whole = functional.linear(x, self.frozen, self.bias)
        return whole.addmm_(x @ self.right.T, self.left.T.bfloat16())


class Student(nn.Module):
    def __init__(self, spec: EncoderSpec, adapter: Weights) -> None:
        super().__init__()
        published = EncoderWeights(spec)
        weights = {name: np.float32(adapter.get(name, published[name])) for name in published}
        # All but the same function as SigLIP's tanh form, and twice as fast in PyTorch.
        self.encoder = Encoder.frozen(replace(spec, activation="gelu"), weights)
        for name, weight in self.encoder.named_parameters():
            weight.requires_grad_(name in adapter)
        for name, layer in list(self.encoder.named_modules()):
            if isinstance(layer, nn.Linear):
                factors = (adapter[f"{name}.weight.{side}"] for side in ("left", "right"))
                self.encoder.set_submodule(name, LowRank(layer, *factors))

    def forward(self, pixels: Tensor) -> list[Tensor]:
        # The fused attention's backward pass is several times slower on so few tokens.
        torch.backends.cuda.allow_fp16_bf16_reduction_math_sdp(True)  # on the CPU too
        with torch.autocast("cpu", torch.bfloat16), sdpa_kernel(SDPBackend.MATH):
            return [tokens.float() for tokens in self.encoder(pixels)]

    def adapter(self) -> Weights:
        return {
            name.replace(".left", ".weight.left").replace(".right", ".weight.right"): (
                weight.detach().half().numpy()
            )
            for name, weight in self.encoder.named_parameters()
            if weight.requires_grad
        }

    def learn(
        self,
        head: Head,
        paths: list[str],
        objective: Objective,
        means: list[Tensor],
        schedule: Schedule,
    ) -> None:
        """`means` are the mean tokens to keep, for the pictures at `paths`."""
        load = partial(pixels_of, resize=self.encoder.spec.preprocessing)
        pixels = torch.from_numpy(np.stack(list(ordered_map(load, paths, usable_cores()))))
        wanted = torch.stack(means, 1)  # (pictures, layers, width)
        deviation, centre = torch.std_mean(wanted, 0)
        # They need only follow, channel by channel, since fewer tokens shift them.
        scale, offset = (nn.Parameter(torch.full_like(centre, start)) for start in (1.0, 0.0))

        def loss(rows: np.ndarray) -> Tensor:
            layers = self(pixels[rows].flip(2) if torch.rand(()) < 0.5 else pixels[rows])
            found = (torch.stack(mean_tokens(layers), 1) - centre) / deviation * scale + offset
            right = (wanted[rows] - centre) / deviation
            misses = 2 * functional.huber_loss(found, right, reduction="none", delta=3.0)
            kept = misses.mean(2).sum(0) @ torch.tensor(DISTILLATION)
            return objective.loss(head(layers), rows) + kept

        adapter = [weight for weight in self.parameters() if weight.requires_grad]
        more = [{"params": adapter, "lr": RATE}, {"params": [scale, offset], "lr": 1e-2}]
        descend(head, loss, objective.batches(schedule), schedule, more)
