"""Fewer tokens for the later blocks: bipartite merging (Bolya et al., "Token Merging", 2023).

Merging and 8-bit rounding both magnify a change in the last bit. So sums here have one order,
where a runtime would choose its own by the size of the batch and the number of threads.
"""

import math
from functools import reduce

import torch
from torch import Tensor
from torch.nn import functional

from sightly.network.constants import constant

SUMMED_AT_ONCE = 128  # the longest matrix product that ONNX Runtime never splits


def choose_merges(keys: Tensor, keep: int, class_tokens: int) -> Tensor:
    """Return a (batch, keep, tokens) matrix with a one where a token goes into a kept one.

    By `keys` (batch, heads, tokens, head width), each even token finds the odd one most like it,
    and the closest pairs are merged.
    """
    similarity = reduce(torch.add, keys.unbind(1))
    count = similarity.shape[1]
    unit = functional.normalize(similarity.float(), dim=-1)
    closeness, partner = (unit[:, ::2] @ unit[:, 1::2].transpose(1, 2)).max(-1)
    evens = torch.arange(closeness.shape[1], device=similarity.device)
    closeness = closeness.masked_fill(evens < class_tokens, -2.0)  # never merged, and first

    # The rank of each even token, the least alike first; ties go by position, on every runtime.
    mine, other = closeness[:, :, None], closeness[:, None, :]
    rank = ((other < mine) | ((other == mine) & (evens[None, :] < evens[:, None]))).long().sum(-1)
    unmerged = keep - count // 2
    unmoved = (rank < unmerged).long()
    even_places = torch.where(rank < unmerged, unmoved.cumsum(1) - 1, unmerged + partner)

    odd_places = (unmerged + evens[: count // 2]).expand(similarity.shape[0], -1)
    position = torch.arange(count, device=similarity.device)
    places = torch.cat([even_places, odd_places], 1)[:, position // 2 + position % 2 * len(evens)]
    kept = torch.arange(keep, device=similarity.device)
    return (places[:, None, :] == kept[None, :, None]).to(similarity.dtype)


def merge(tokens: Tensor, sizes: Tensor, joins: Tensor) -> tuple[Tensor, Tensor]:
    """The kept tokens, each the mean of its patches, and their sizes (batch, keep, 1)."""
    weights = joins * sizes.transpose(1, 2)
    sizes = weights.sum(-1, keepdim=True)
    parts = (weights / sizes).split(SUMMED_AT_ONCE, 2), tokens.split(SUMMED_AT_ONCE, 1)
    return reduce(torch.add, map(torch.matmul, *parts)), sizes


def logarithms(sizes: Tensor, most: int) -> Tensor:
    """From a table: a runtime's own rounds the last few values of a batch in another way."""
    table = constant(tuple(math.log(size + 1) for size in range(most)), sizes.device)
    return table.to(sizes.dtype)[sizes.long().clamp(max=most) - 1]
