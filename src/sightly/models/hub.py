"""Checkpoints on the Hugging Face hub, or in its client's cache."""

import errno
import hashlib
import time
import zlib
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from http import HTTPStatus
from pathlib import Path

from filelock import FileLock

from sightly.errors import SightlyError
from sightly.files import cache_folder, replacing
from sightly.models.checkpoint import (
    SHARD_INDEX,
    WEIGHTS,
    Checkpoint,
    CheckpointError,
    Span,
    read_range,
)

CONNECTIONS = 8
_BUSY = (429, 500, 502, 503, 504)
_BUSY_RETRIES = 7  # about 40 seconds in all
_CONNECTION_ATTEMPTS = 3  # few, so that a machine without a network is told soon
_CHECKSUM = ".crc32"


def silence_hub_telemetry() -> None:
    """Otherwise its client tells the hub which libraries and tools surround it."""
    from huggingface_hub import constants

    constants.HF_HUB_DISABLE_TELEMETRY = True


def hub_checkpoint(name: str, revision: str) -> Checkpoint:
    return in_hub_cache(name, revision) or HubCheckpoint(name, revision)


def in_hub_cache(name: str, revision: str) -> Checkpoint | None:
    """The whole checkpoint, if transformers or another program has downloaded it."""
    from huggingface_hub import try_to_load_from_cache

    for file in (WEIGHTS, SHARD_INDEX):
        with suppress(CheckpointError, OSError, ValueError):
            if isinstance(path := try_to_load_from_cache(name, file, revision=revision), str):
                checkpoint = Checkpoint(Path(path).parent)
                checkpoint.spans()  # raises if a shard is missing
                return checkpoint
    return None


class HubCheckpoint(Checkpoint):
    """Fetches byte ranges, since a vision tower is a small part of its checkpoint.

    Each range is cached as a file of its own, so an interrupted download goes on where it stopped.
    One that no longer has its checksum is fetched again.
    """

    def __init__(self, name: str, revision: str) -> None:
        super().__init__(cache_folder(f"weights/{name.replace('/', '--')}--{revision}"))
        self.name, self.revision = name, revision

    def read(self, file: str, start: int = 0, length: int = -1) -> bytes:
        if not self._has(file, start, length):
            self._fetch(file, start, length)
        data = self._read_cached(file, start, length)
        if data is None:
            self._fetch(file, start, length)
            data = self._read_cached(file, start, length)
        if data is None:
            raise SightlyError(f"what is written to {self.folder} does not read back")
        return data

    def prefetch(self, spans: Iterable[Span]) -> None:
        def missing() -> list[Span]:
            return [span for span in wanted if not self._has(span.file, span.start, span.length)]

        wanted = list(spans)
        if missing():  # A full cache needs no lock, and so may be read-only.
            with FileLock(self.folder / "lock"):
                if still_missing := missing():
                    self._download(still_missing)

    def forget_unchecked(self) -> bool:
        """Delete the cached files that have no checksum. Return whether there were any."""
        files = self.folder.glob("????????-*")
        unchecked = [f for f in files if not f.suffix and not f.with_suffix(_CHECKSUM).exists()]
        for file in unchecked:
            file.unlink(missing_ok=True)
        return bool(unchecked)

    def _download(self, spans: list[Span]) -> None:
        from tqdm import tqdm

        def fetch(span: Span) -> int:
            self._fetch(span.file, span.start, span.length)
            return span.length

        total = sum(span.length for span in spans)
        pool = ThreadPoolExecutor(CONNECTIONS)
        try:
            with tqdm(desc=f"Fetching {self.name}", total=total, unit="B", unit_scale=True) as bar:
                for length in pool.map(fetch, spans):
                    bar.update(length)
        finally:
            pool.shutdown(cancel_futures=True)

    def _cached(self, file: str, start: int = 0, length: int = -1) -> Path:
        return self.folder / f"{hashlib.sha256(file.encode()).hexdigest()[:8]}-{start}-{length}"

    def _absent(self, file: str) -> Path:
        """Marks a file that the hub lacks, so that sharded checkpoints open offline."""
        return self._cached(file, 0, 0)

    def _has(self, file: str, start: int, length: int) -> bool:
        places = self._cached(file, start, length), self._cached(file), self._absent(file)
        return any(place.exists() for place in places)

    def _read_cached(self, file: str, start: int, length: int) -> bytes | None:
        """None if it is damaged. Raises FileNotFoundError if the hub has no such file."""
        cached = self._cached(file, start, length)
        if not cached.exists():
            return read_range(self._cached(file), start, length)
        data, checksum = cached.read_bytes(), cached.with_suffix(_CHECKSUM)
        if checksum.exists() and checksum.read_bytes() != zlib.crc32(data).to_bytes(4):
            return None
        return data if length in (-1, len(data)) else None

    def _fetch(self, file: str, start: int, length: int) -> None:
        from huggingface_hub.errors import HfHubHTTPError, OfflineModeIsEnabled

        for attempt in range(1, _CONNECTION_ATTEMPTS + 1):
            try:
                return self._request(file, start, length)
            except Exception as error:  # the hub's HTTP client, and so its errors, vary by version
                if isinstance(error, OSError) and (error.filename or error.errno == errno.ENOSPC):
                    raise  # the cache's fault, not the hub's
                is_final = isinstance(error, HfHubHTTPError | OfflineModeIsEnabled)
                if is_final or attempt == _CONNECTION_ATTEMPTS:
                    raise SightlyError(
                        f"cannot fetch the encoder {self.name} from the Hugging Face hub "
                        f"({error}). Run once with a network connection, or download that "
                        "repository elsewhere and name its folder with --encoder DIR or the "
                        "variable SIGHTLY_ENCODER"
                    ) from error
                time.sleep(attempt)

    def _request(self, file: str, start: int, length: int) -> None:
        from huggingface_hub import hf_hub_url
        from huggingface_hub.errors import EntryNotFoundError
        from huggingface_hub.utils import build_hf_headers, hf_raise_for_status, http_stream_backoff

        silence_hub_telemetry()
        headers = {**build_hf_headers(), "user-agent": "sightly", "accept-encoding": "identity"}
        if length >= 0:
            headers["range"] = f"bytes={start}-{start + length - 1}"
        with http_stream_backoff(
            "GET",
            hf_hub_url(self.name, file, revision=self.revision),
            headers=headers,
            timeout=120,
            max_retries=_BUSY_RETRIES,
            retry_on_status_codes=_BUSY,
            retry_on_exceptions=(),
        ) as response:
            try:
                hf_raise_for_status(response)
            except EntryNotFoundError:
                self._absent(file).touch()
                return
            if length >= 0 and response.status_code != HTTPStatus.PARTIAL_CONTENT:
                # A mirror that ignores ranges sends the whole file, which then serves them all.
                with replacing(self._cached(file)) as partial, partial.open("wb") as stream:
                    stream.writelines(response.iter_bytes())
                return
            data = response.read()
        if length not in (-1, len(data)):
            raise OSError(f"asked for {length} bytes and got {len(data)}")
        cached, checksum = self._cached(file, start, length), zlib.crc32(data).to_bytes(4)
        for path, content in ((cached.with_suffix(_CHECKSUM), checksum), (cached, data)):
            with replacing(path) as partial:
                partial.write_bytes(content)

    def __str__(self) -> str:
        return self.name
