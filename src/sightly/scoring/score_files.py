"""The public address of the score files' reader."""

from sightly.names import path_of
from sightly.scores.read import read_scores

__all__ = ["path_of", "read_scores"]
