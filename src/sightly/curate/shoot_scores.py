"""Scores a shoot, and keeps each picture's features so that a taste can re-rank it at once."""

import logging
import sqlite3
import threading
from collections.abc import Generator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from sightly.cores import usable_cores
from sightly.curate.cache import key_of
from sightly.errors import ImageError, SightlyError
from sightly.images.decode import Decoded, decode
from sightly.images.digest import picture_digest
from sightly.jobs.isolation import IsolatedDecoder
from sightly.models.folder import load_model
from sightly.models.stored_head import StoredHead
from sightly.ordered import ordered_map
from sightly.training.taste import Taste, TasteLearner

log = logging.getLogger(__name__)

Features = NDArray[np.float16]

_BATCH = 3
_TABLES = """
PRAGMA synchronous = OFF;
CREATE TABLE IF NOT EXISTS files (state TEXT PRIMARY KEY, digest TEXT);
CREATE TABLE IF NOT EXISTS pictures (
    model TEXT, digest TEXT, width INTEGER, height INTEGER, features BLOB,
    PRIMARY KEY (model, digest)
);
CREATE TABLE IF NOT EXISTS tastes (taste TEXT PRIMARY KEY, model TEXT);
CREATE TABLE IF NOT EXISTS decoding (digest TEXT PRIMARY KEY);
"""


class Encoded(NamedTuple):
    features: Features
    size: tuple[int, int]


class ShootScores:
    """`store` is a cache: where it cannot be used, everything is scored anew."""

    def __init__(self, learner: TasteLearner, store: Path, taste_folder: Path) -> None:
        self._learner = learner
        self._model = f"{learner.model.fingerprint} {learner.precision}"
        self._lock = threading.Lock()
        self._store = _open(store)
        self.taste_folder = taste_folder
        self.taste = self._saved_taste()

    def close(self) -> None:
        with self._lock:
            self._store.close()

    def encode(self, shots: Sequence[Sequence[str]]) -> Generator[Encoded | ImageError, None, None]:
        """For each shot in order, from the first of its files that can be read."""
        batches = (shots[start : start + _BATCH] for start in range(0, len(shots), _BATCH))
        for batch in ordered_map(self._encode_batch, batches, usable_cores(), ahead=2):
            yield from batch

    def scores(self, features: Sequence[Features]) -> list[float]:
        """By the taste, once there is one."""
        stacked = np.array(features, np.float32)
        if self.taste:
            return list(map(float, self.taste.scores(stacked)))
        bins = self._learner.model.manifest.outputs[0].bins
        return list(map(float, self._learner.probabilities(stacked)[0] @ bins))

    def learn(
        self, paths: list[str], features: list[Features], ratings: list[int], bursts: list[int]
    ) -> None:
        """Raises SightlyError if the ratings teach nothing or the model cannot be saved."""
        taste = self._learner.fit(paths, np.array(features), ratings, groups=bursts)
        taste.save(self.taste_folder, overwrite=True)
        fingerprint = load_model(self.taste_folder).fingerprint
        self._run("REPLACE INTO tastes VALUES (?, ?)", fingerprint, self._model)
        self.taste = taste

    def _saved_taste(self) -> Taste | None:
        with suppress(SightlyError, OSError):
            saved = load_model(self.taste_folder)
            query = "SELECT 1 FROM tastes WHERE taste = ? AND model = ?"
            if self._run(query, saved.fingerprint, self._model):
                return Taste(self._learner, StoredHead.of(saved), [], np.empty(0, np.float32))
        return None

    def _encode_batch(self, shots: Sequence[Sequence[str]]) -> list[Encoded | ImageError]:
        encoded: dict[int, Encoded | ImageError] = {}
        decoded = {}
        for place, files in enumerate(shots):
            for file in files:
                try:
                    digest = self._digest(file)
                    if known := self._recall(digest):
                        encoded[place] = known
                    else:
                        decoded[place] = digest, self._decode(file, digest)
                    break
                except (ImageError, OSError) as error:
                    encoded[place] = ImageError(getattr(error, "strerror", None) or str(error))
        if decoded:
            pixels = np.stack([picture.pixels for _, picture in decoded.values()])
            made = self._learner.features(pixels).astype(np.float16)
            for (place, (digest, picture)), features in zip(decoded.items(), made, strict=True):
                size = picture.width, picture.height
                encoded[place] = Encoded(features, size)
                row = self._model, digest, *size, features.tobytes()
                self._run("REPLACE INTO pictures VALUES (?, ?, ?, ?, ?)", *row)
        return [encoded[place] for place in range(len(shots))]

    def _decode(self, file: str, digest: str) -> Decoded:
        """A picture that was being decoded when a run died may be what killed it."""
        resize = self._learner.model.manifest.encoder.preprocessing
        if not self._run("SELECT 1 FROM decoding WHERE digest = ?", digest):
            self._run("REPLACE INTO decoding VALUES (?)", digest)
            try:
                return decode(file, resize)
            finally:
                self._run("DELETE FROM decoding WHERE digest = ?", digest)
        with IsolatedDecoder(1) as isolated:
            return isolated(file, resize)

    def _digest(self, file: str) -> str:
        state = key_of([file])
        if known := self._run("SELECT digest FROM files WHERE state = ?", state):
            return str(known[0])
        digest = picture_digest(file)
        self._run("REPLACE INTO files VALUES (?, ?)", state, digest)
        return digest

    def _recall(self, digest: str) -> Encoded | None:
        query = "SELECT features, width, height FROM pictures WHERE model = ? AND digest = ?"
        row = self._run(query, self._model, digest)
        return Encoded(np.frombuffer(row[0], np.float16), (row[1], row[2])) if row else None

    def _run(self, statement: str, *values: object) -> sqlite3.Row | None:
        with self._lock, suppress(sqlite3.Error):
            row: sqlite3.Row | None = self._store.execute(statement, values).fetchone()
            return row
        return None


def _open(store: Path) -> sqlite3.Connection:
    try:
        store.parent.mkdir(exist_ok=True)
        connection = sqlite3.connect(store, isolation_level=None, check_same_thread=False)
        connection.executescript(_TABLES)
    except (sqlite3.Error, OSError) as error:
        log.warning("scores cannot be kept in %s: %s", store, error)
        return sqlite3.connect(":memory:", check_same_thread=False)
    return connection
