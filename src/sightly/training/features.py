"""What a head makes of cached tokens: its features and its probabilities."""

from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import NDArray

from sightly.backends.heads import open_head
from sightly.models.stored_head import StoredHead
from sightly.training.encoders import Tokens
from sightly.training.objectives.base import Probabilities, Rows
from sightly.training.processes import Processes
from sightly.training.tokens import TokenCache

BATCH = 32


def map_tokens(
    function: Callable[[Tokens], Sequence[NDArray[np.float32]]],
    tokens: TokenCache,
    rows: Rows,
    processes: Processes,
) -> list[NDArray[np.float32]]:
    """`function` of the pictures' tokens, shared out among the processes and joined again."""
    mine = np.array_split(rows, processes.count)[processes.rank]
    batches = [mine[start : start + BATCH] for start in range(0, len(mine), BATCH)]
    done = list(map(function, processes.read_ahead(tokens.read, batches, tokens.threads)))
    everyones = [batch for part in processes.gather(done) for batch in part]
    return [np.concatenate(parts) for parts in zip(*everyones, strict=True)]


def features_of(
    head: StoredHead, tokens: TokenCache, rows: Rows, processes: Processes
) -> NDArray[np.float32]:
    """What the head's last layer reads."""
    run = open_head(head, processes.device)
    return map_tokens(lambda batch: run(batch)[:1], tokens, rows, processes)[0]


def predict(
    head: StoredHead, tokens: TokenCache, rows: Rows, processes: Processes
) -> list[Probabilities]:
    run = open_head(head, processes.device)
    return map_tokens(lambda batch: run(batch)[1:], tokens, rows, processes)


def scores_of(
    head: StoredHead, tokens: TokenCache, rows: Rows, processes: Processes
) -> NDArray[np.float64]:
    return np.asarray(predict(head, tokens, rows, processes)[0] @ np.array(head.outputs[0].bins))
