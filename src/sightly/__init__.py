"""Sightly predicts how people would rate a picture."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from sightly.errors import ImageError, SightlyError, require_extra

if TYPE_CHECKING:
    from sightly.evaluation.evaluator import evaluate
    from sightly.scoring.result import Result
    from sightly.scoring.scorer import Scorer
    from sightly.scoring.torch_scorer import TorchScorer as TorchScorer
    from sightly.training.trainer import train

__version__ = "0.2.0"
# Without TorchScorer, so that `import *` needs no PyTorch.
__all__ = ["ImageError", "Result", "Scorer", "SightlyError", "evaluate", "train"]

_HOMES = {
    "Result": "sightly.scoring.result",
    "Scorer": "sightly.scoring.scorer",
    "TorchScorer": "sightly.scoring.torch_scorer",
    "evaluate": "sightly.evaluation.evaluator",
    "train": "sightly.training.trainer",
}


def __getattr__(name: str) -> Any:
    # Imported on first use, so that `sightly --help` does not load the runtime.
    if name == "TorchScorer":
        require_extra("gpu", name, "torch")
    if name in _HOMES:
        return getattr(import_module(_HOMES[name]), name)
    raise AttributeError(f"module 'sightly' has no attribute {name!r}")
