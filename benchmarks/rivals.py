"""The pipelines that Sightly is timed against, from files to scores.

Their weights are random, which costs the same as trained ones. Each comes as its users run it, and
at its best. Exported graphs are kept in `rivals/` in Sightly's cache.
"""

import os
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import chain
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import numpy as np
import pillow_heif
from PIL import Image, ImageOps

from sightly.cores import usable_cores
from sightly.export.session import open_session
from sightly.files import cache_folder

MEAN, STD = np.float32([0.481, 0.458, 0.408]), np.float32([0.269, 0.261, 0.276])
pillow_heif.register_heif_opener()


def laion_v2(transformers):
    config = transformers.CLIPVisionConfig(
        hidden_size=1024,
        intermediate_size=4096,
        num_hidden_layers=24,
        num_attention_heads=16,
        patch_size=14,
        projection_dim=768,
    )
    return transformers.CLIPVisionModelWithProjection(config), [768, 1024, 128, 64, 16, 1]


def laion_v1(transformers):
    config = transformers.CLIPVisionConfig()  # whose defaults are ViT-B/32
    return transformers.CLIPVisionModelWithProjection(config), [512, 1]


def predictor_v2_5(transformers):
    config = transformers.SiglipVisionConfig(
        hidden_size=1152,
        intermediate_size=4304,
        num_hidden_layers=27,
        num_attention_heads=16,
        patch_size=14,
        image_size=384,
    )
    return transformers.SiglipVisionModel(config), [1152, 1024, 128, 64, 16, 1]


def nima(transformers):
    config = transformers.MobileNetV1Config(tf_padding=False, initializer_range=0.2)
    return transformers.MobileNetV1Model(config), [1024, 10]


class Architecture(NamedTuple):
    make: Callable  # the tower, and the widths of its head
    size: int
    # A large tower's one picture is already a large product, so a CPU gains nothing from more.
    is_large: bool


ARCHITECTURES = {
    "L/14": Architecture(laion_v2, 224, True),
    "B/32": Architecture(laion_v1, 224, False),
    "V2.5": Architecture(predictor_v2_5, 384, True),
    "MobileNet": Architecture(nima, 224, False),
}


def network(name: str):
    """From normalised (batch, size, size, 3) to scores."""
    import torch
    import transformers
    from torch import nn

    class Network(nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.tower, widths = ARCHITECTURES[name].make(transformers)
            self.head = nn.Sequential(*map(nn.Linear, widths, widths[1:]))

        def forward(self, pixels):
            output = self.tower(pixels.permute(0, 3, 1, 2))
            embedding = output.get("image_embeds", output.get("pooler_output"))
            return self.head(nn.functional.normalize(embedding, dim=-1))[:, 0]

    return Network().eval().to(memory_format=torch.channels_last)


def preprocess(path: str, size: int, reduced: bool) -> np.ndarray:
    with Image.open(path) as image:
        if reduced:  # a JPEG's smaller scale, or a HEIC's thumbnail
            image.draft("RGB", (size, size))
        square = ImageOps.fit(image.convert("RGB"), (size, size), Image.Resampling.BICUBIC)
    return (np.asarray(square, np.float32) - 255 * MEAN) / (255 * STD)


def cpu_flags() -> set[str]:
    return set(Path("/proc/cpuinfo").read_text().split())


def fastest(candidates: list, run: Callable) -> tuple:
    """The candidate on which `run`, which returns its count of pictures, has the highest rate."""

    def rate(candidate: tuple) -> float:
        run(*candidate)
        start, count = time.perf_counter(), 0
        while time.perf_counter() - start < 0.5:
            count += run(*candidate)
        return count / (time.perf_counter() - start)

    return max(candidates, key=rate) if len(candidates) > 1 else candidates[0]


class InPyTorch:
    """Decodes on every core, and runs batches at the fastest of a few precisions and sizes."""

    def __init__(self, name: str, device: str, reduced: bool = False) -> None:
        import torch

        self.torch, self.device, self.architecture = torch, device, ARCHITECTURES[name]
        self.preprocess = partial(preprocess, size=self.architecture.size, reduced=reduced)
        self.network = network(name).to(device)
        torch.set_num_threads(usable_cores())

    def tune(self) -> None:
        if self.device != "cpu":
            dtypes, sizes = ["float16", "bfloat16"], [64, 256]
        else:  # Emulated bf16 is many times slower.
            has_bf16 = cpu_flags() & {"avx512_bf16", "amx_bf16", "bf16"}
            dtypes = ["float32", "bfloat16"] if has_bf16 else ["float32"]
            sizes = [2] if self.architecture.is_large else [8, 32]

        def run(dtype: str, size: int) -> int:
            self.dtype = getattr(self.torch, dtype)
            self.network.to(self.dtype)
            return len(self._run(noise(size, self.architecture.size)))

        dtype, self.batch_size = fastest([(d, size) for d in dtypes for size in sizes], run)
        self.dtype = getattr(self.torch, dtype)
        self.network.to(self.dtype)
        self.precision = f"{dtype.replace('bfloat', 'bf').replace('float', 'fp')}, PyTorch"

    def score_many(self, paths: Sequence[str]) -> Iterator[float]:
        with ThreadPoolExecutor(usable_cores()) as pool:
            decoded = pool.map(self.preprocess, paths)
            while batch := [p for _, p in zip(range(self.batch_size), decoded, strict=False)]:
                yield from self._run(np.stack(batch))

    def _run(self, pixels: np.ndarray) -> list[float]:
        with self.torch.inference_mode():
            return self.network(self.torch.from_numpy(pixels).to(self.device, self.dtype)).tolist()


class InOnnxRuntime:
    """Decodes at reduced scale, and runs a batch on each core or one on all, as is quickest."""

    def __init__(self, name: str) -> None:
        self.architecture, self.graphs = ARCHITECTURES[name], exported(name)
        self.preprocess = partial(preprocess, size=self.architecture.size, reduced=True)

    def tune(self) -> None:
        cores = usable_cores()
        plans = [(1, 1)] if self.architecture.is_large else [(1, 2), (1, 8), (cores, 16)]
        sessions = {
            (precision, threads): open_session(graph, threads)
            for precision, graph in self.graphs.items()
            for threads in {threads for threads, _ in plans}
        }

        def choose(precision: str, threads: int, batch: int) -> None:
            self.session, self.workers = sessions[precision, threads], cores // threads
            self.share, self.batch_size = batch, batch * self.workers
            self.precision = f"{precision}, ONNX Runtime"

        def run(*candidate) -> int:
            choose(*candidate)
            batches = [noise(self.share, self.architecture.size)] * self.workers
            with ThreadPoolExecutor(self.workers) as pool:
                return sum(map(len, pool.map(self._run, batches)))

        choose(*fastest([(precision, *plan) for precision in self.graphs for plan in plans], run))

    def score_many(self, paths: Sequence[str]) -> Iterator[float]:
        batches = [paths[start : start + self.share] for start in range(0, len(paths), self.share)]
        with ThreadPoolExecutor(usable_cores()) as decoding:

            def score(batch: Sequence[str]) -> list[float]:
                each = decoding.map if self.workers == 1 else map
                return self._run(np.stack(list(each(self.preprocess, batch))))

            with ThreadPoolExecutor(self.workers) as pool:
                yield from chain.from_iterable(pool.map(score, batches))

    def _run(self, pixels: np.ndarray) -> list[float]:
        return self.session.run(None, {"pixels": pixels})[0].tolist()


def noise(count: int, size: int) -> np.ndarray:
    one = np.random.default_rng(0).standard_normal((1, size, size, 3), np.float32)
    return one.repeat(count, 0)


def exported(name: str) -> dict[str, Path]:
    """The graphs that are worth trying, by precision."""
    folder = cache_folder("rivals") / name.replace("/", "-")
    if not folder.exists():
        with TemporaryDirectory(dir=folder.parent) as scratch:
            export(name, Path(scratch))
            (Path(scratch) / "kept").rename(folder)
    return {graph.stem: graph for graph in folder.glob("*.onnx")}


def export(name: str, scratch: Path) -> None:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnx
    import torch
    from onnxruntime import quantization

    (kept := scratch / "kept").mkdir()
    size, is_convolutional = ARCHITECTURES[name].size, name == "MobileNet"
    program = torch.onnx.export(
        network(name).to(memory_format=torch.contiguous_format),
        (torch.from_numpy(noise(2, size)),),
        input_names=["pixels"],
        dynamic_shapes=({0: torch.export.Dim("batch")},),
        opset_version=20 if is_convolutional else 23,  # the first with a fused Attention
        dynamo=True,
        verbose=False,
    )
    fp32, model = (kept if is_convolutional else scratch) / "fp32.onnx", program.model_proto
    del model.graph.value_info[:]  # the quantiser transposes weights, and then finds these wrong
    onnx.save(model, fp32)
    del program, model
    # Signed weights of 7 bits are the fastest that are exact on every processor.
    weights = {"weight_type": quantization.QuantType.QInt8, "reduce_range": True}
    if not is_convolutional:
        quantization.quantize_dynamic(
            fp32, kept / "int8.onnx", op_types_to_quantize=["MatMul"], **weights
        )
        return

    class Calibration(quantization.CalibrationDataReader):
        batches = iter([{"pixels": noise(2, size)}])

        def get_next(self):
            return next(self.batches, None)

    quantization.quantize_static(
        fp32,
        kept / "int8.onnx",
        Calibration(),
        quant_format=quantization.QuantFormat.QOperator,
        activation_type=quantization.QuantType.QUInt8,
        **weights,
    )
