"""Finds a vector's nearest neighbours among millions without comparing it with them all."""

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float32]

BUCKET_SIZE = 256
PROBES = 32


class Neighbours:
    """Unit vectors, numbered as they are added, in buckets of like ones that split as they fill.

    A search reads only the PROBES buckets whose centres are nearest.
    """

    def __init__(self, width: int) -> None:
        self._count = 0
        self._centres = np.zeros((1, width), np.float32)
        self._vectors = [np.empty((0, width), np.float32)]
        self._numbers = [np.empty(0, np.int64)]

    def nearest(self, vector: Floats, count: int) -> list[int]:
        """The numbers of up to `count` vectors near `vector`."""
        buckets = _largest(self._centres @ vector, PROBES)
        cosines = np.concatenate([self._vectors[bucket] @ vector for bucket in buckets])
        numbers = np.concatenate([self._numbers[bucket] for bucket in buckets])
        return [int(number) for number in numbers[_largest(cosines, count)]]

    def add(self, vector: Floats) -> None:
        bucket = int(np.argmax(self._centres @ vector))
        self._vectors[bucket] = np.vstack([self._vectors[bucket], vector])
        self._numbers[bucket] = np.append(self._numbers[bucket], self._count)
        self._count += 1
        if len(self._numbers[bucket]) > BUCKET_SIZE:
            self._split(bucket)

    def _split(self, bucket: int) -> None:
        vectors, numbers = self._vectors[bucket], self._numbers[bucket]
        centred = vectors - vectors.mean(axis=0)
        widest_axis = np.linalg.eigh(centred.T @ centred).eigenvectors[:, -1]
        low, high = np.array_split(np.argsort(centred @ widest_axis, kind="stable"), 2)
        self._vectors[bucket], self._numbers[bucket] = vectors[low], numbers[low]
        self._vectors.append(vectors[high])
        self._numbers.append(numbers[high])
        self._centres[bucket] = _centre(vectors[low])
        self._centres = np.vstack([self._centres, _centre(vectors[high])])


def _centre(vectors: Floats) -> Floats:
    total: Floats = vectors.sum(axis=0)
    return total / np.float32(np.linalg.norm(total) + 1e-6)


def _largest(values: Floats, count: int) -> NDArray[np.intp]:
    if len(values) <= count:
        return np.arange(len(values))
    return np.argpartition(values, -count)[-count:]
