"""The pipelines that Sightly is timed against, from files to scores.

Their weights are random, which costs the same as trained ones. Each decodes in full with Pillow
on every core, and runs batches in PyTorch.
"""

import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import torch
import transformers
from PIL import Image, ImageOps
from torch import nn

from sightly.cores import usable_cores

MEAN, STD = np.float32([0.481, 0.458, 0.408]), np.float32([0.269, 0.261, 0.276])


def clip(
    config: transformers.CLIPVisionConfig, widths: Sequence[int]
) -> tuple[nn.Module, nn.Module]:
    tower = transformers.CLIPVisionModelWithProjection(config)
    return tower, nn.Sequential(*map(nn.Linear, [config.projection_dim, *widths], widths))


def laion_v2() -> tuple[nn.Module, nn.Module]:
    config = transformers.CLIPVisionConfig(
        hidden_size=1024,
        intermediate_size=4096,
        num_hidden_layers=24,
        num_attention_heads=16,
        patch_size=14,
        projection_dim=768,
    )
    return clip(config, [1024, 128, 64, 16, 1])


def laion_v1() -> tuple[nn.Module, nn.Module]:
    return clip(transformers.CLIPVisionConfig(), [1])  # whose defaults are ViT-B/32


def nima() -> tuple[nn.Module, nn.Module]:
    tower = transformers.MobileNetV1Model(transformers.MobileNetV1Config(tf_padding=False))
    return tower.to(memory_format=torch.channels_last), nn.Linear(1024, 10)


NETWORKS: dict[str, Callable[[], tuple[nn.Module, nn.Module]]] = {
    "L/14": laion_v2,
    "B/32": laion_v1,
    "MobileNet": nima,
}


def preprocess(path: str) -> np.ndarray:
    with Image.open(path) as image:
        square = ImageOps.fit(image.convert("RGB"), (224, 224), Image.Resampling.BICUBIC)
    return (np.asarray(square, np.float32) / 255 - MEAN) / STD


class Rival:
    """Runs at whichever precision and batch size proves the fastest on this machine."""

    def __init__(self, name: str, device: str) -> None:
        self.device = device
        self.tower, self.head = (part.eval().to(device) for part in NETWORKS[name]())
        torch.set_num_threads(usable_cores())
        if device == "cpu":
            dtypes, sizes = (
                (torch.float32, torch.bfloat16),
                (2, 8) if name == "L/14" else (8, 32, 64),
            )
        else:
            dtypes, sizes = (torch.float16, torch.bfloat16), (64, 256)
        rates = {(dtype, size): self._rate(dtype, size) for dtype in dtypes for size in sizes}
        self.dtype, self.batch_size = max(rates, key=rates.get)
        self.tower.to(self.dtype)
        self.precision = f"{str(self.dtype).removeprefix('torch.')}, batch {self.batch_size}"

    def score_many(self, paths: Sequence[str]) -> Iterator[float]:
        with ThreadPoolExecutor(usable_cores()) as pool:
            decoded = pool.map(preprocess, paths)
            while batch := [p for _, p in zip(range(self.batch_size), decoded, strict=False)]:
                yield from self._run(torch.from_numpy(np.stack(batch)), self.dtype)

    @torch.inference_mode()
    def _run(self, pixels: torch.Tensor, dtype: torch.dtype) -> list[float]:
        output = self.tower(pixels.to(self.device).to(dtype).permute(0, 3, 1, 2))
        embedding = output.get("image_embeds", output.get("pooler_output")).float()
        return self.head(nn.functional.normalize(embedding, dim=-1))[:, 0].tolist()

    def _rate(self, dtype: torch.dtype, size: int) -> float:
        self.tower.to(dtype)
        pixels = torch.randn(size, 224, 224, 3)
        self._run(pixels, dtype)
        start = time.perf_counter()
        self._run(pixels, dtype)
        return size / (time.perf_counter() - start)
