"""Puts copies of picked files, or links to them, in one folder, and replaces nothing there."""

import filecmp
import hashlib
import itertools
import os
import re
import shutil
import threading
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from sightly.curate.shots import Shot
from sightly.errors import ImageError, SightlyError
from sightly.files import replacing
from sightly.images.digest import picture_digest
from sightly.images.formats import HEAD_BYTES, PICTURE_SUFFIXES, format_of, suffix_of
from sightly.images.xmp import existing_sidecars
from sightly.names import is_url
from sightly.scores.pictures import Picture, Pictures, split_path
from sightly.sources.sample import Sample

_UNSAFE = re.compile(r'[/\\:*?"<>|\0-\x1f]')
_MAX_STEM_BYTES = 220  # leaves room for a tag and two extensions in a name of 255


def files_of(shot: Shot, companions: bool) -> list[Picture]:
    """The shot's best file; with `companions`, also the other half of a pair, and sidecars."""
    if not companions:
        return shot.pictures[:1]
    sidecars = (str(path) for file in shot.files for path in existing_sidecars(Path(file)))
    return [*shot.pictures, *map(Picture, dict.fromkeys(sidecars))]


def gather(
    picks: Sequence[list[Picture]],
    folder: Path,
    pictures: Pictures,
    *,
    link: bool,
    captions: bool = False,
    stars: Sequence[dict[str, object]] | None = None,
) -> Iterator[list[str] | ImageError]:
    """Place each pick's files under one stem; yield their new paths, or why there are none.

    With `captions`, a picture from a shard brings what lies beside it there. `stars` has, for
    each pick, XMP properties to set in the copies of local files. What an earlier run placed is
    left as it is, so a run can be repeated or finished.
    """
    destination = _PickFolder(folder, link)
    packed = {p for files in picks for p in files if is_url(p.path) or split_path(p.path)[1]}
    unpacked: dict[Picture, list[str] | ImageError]
    if link:
        unpacked = dict.fromkeys(packed, ImageError("only a file can be linked to; use --copy-to"))
    else:
        in_order = sorted(packed, key=lambda picture: picture.path)
        unpacked = dict(pictures.map(destination.unpack, in_order, beside=captions))
    for place, files in enumerate(picks):
        if files[0] in packed:
            placed = [unpacked[file] for file in files]
            error = next((each for each in placed if isinstance(each, ImageError)), None)
            yield error or [path for each in placed if isinstance(each, list) for path in each]
            continue
        try:
            paths = [Path(file.path).absolute() for file in files]
            yield destination.add(paths, stars[place] if stars else None)
        except (OSError, SightlyError) as error:
            yield ImageError(getattr(error, "strerror", None) or str(error))


class _PickFolder:
    def __init__(self, folder: Path, link: bool) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self._folder = folder
        self._link = link
        self._lock = threading.Lock()
        # Files that share a stem pass for one shot, so a stem serves one folder or shard only.
        self._origins_by_stem: dict[str, str] = {}

    def add(self, files: list[Path], stars: dict[str, object] | None) -> list[str]:
        for file in files:
            file.stat()  # a link to nothing would be made without complaint
        stem = files[0].stem
        by_ending = {file.name.removeprefix(stem): file for file in files}
        parts: Mapping[str, Path | bytes] = by_ending
        if stars:
            from sightly.curate.embedding import starred_copies

            parts = starred_copies(by_ending, stars)
        return self._place_all(str(files[0].parent), stem, parts)

    def unpack(self, picture: Picture, sample: Sample) -> list[str]:
        """Save a picture from a shard or a URL under the last part of its key."""
        content, (file, member) = sample.picture, split_path(picture.path)
        assert isinstance(content, bytes)
        key = member[1:] if member else file.partition("?")[0]
        name = _UNSAFE.sub("_", key.rpartition("/")[2]).lstrip(".") or "_"
        if suffix_of(name) not in PICTURE_SUFFIXES:
            kind = (format_of(content[:HEAD_BYTES]) or "bin").lower()
            name += "." + {"jpeg": "jpg", "jpeg 2000": "jp2"}.get(kind, kind)
        stem, ending = os.path.splitext(name)  # noqa: PTH122
        origin = (file if member else "") + key.rpartition("/")[0]
        beside = {_UNSAFE.sub("_", each)[-30:]: data for each, data in sample.beside.items()}
        with self._lock:
            return self._place_all(origin, _shortened(stem), {ending: content, **beside})

    def _place_all(
        self, origin: str, own_stem: str, parts: Mapping[str, Path | bytes]
    ) -> list[str]:
        for stem in _stems(own_stem, origin):
            targets = {self._folder / (stem + ending): part for ending, part in parts.items()}
            is_ours = self._origins_by_stem.get(stem.casefold(), origin) == origin
            if is_ours and all(itertools.starmap(self._may_hold, targets.items())):
                break
        self._origins_by_stem[stem.casefold()] = origin
        for target, source in targets.items():
            if not os.path.lexists(target):
                self._place(target, source)
        return [str(target) for target in targets]

    def _may_hold(self, target: Path, source: Path | bytes) -> bool:
        if not os.path.lexists(target):
            return True
        if not target.is_file():
            return False
        if isinstance(source, bytes):
            return target.stat().st_size == len(source) and target.read_bytes() == source
        if self._link:
            return target.samefile(source)
        if target.is_symlink():
            return False
        is_same = filecmp.cmp(target, source, shallow=False)
        return is_same or picture_digest(target) == picture_digest(source)  # but for its metadata

    def _place(self, target: Path, source: Path | bytes) -> None:
        if self._link:
            target.symlink_to(source)
            return
        with replacing(target) as partial:
            if isinstance(source, bytes):
                partial.write_bytes(source)
            else:
                shutil.copyfile(source, partial)
                status = source.stat()
                os.utime(partial, ns=(status.st_atime_ns, status.st_mtime_ns))


def _stems(stem: str, origin: str) -> Iterator[str]:
    """A file's own stem, then ones tagged by where it is from, which are the same in every run."""
    yield stem
    tagged = f"{_shortened(stem)}-{hashlib.sha256(os.fsencode(origin)).hexdigest()[:8]}"
    yield tagged
    yield from (f"{tagged}-{number}" for number in itertools.count(2))


def _shortened(stem: str) -> str:
    stem = stem[:_MAX_STEM_BYTES]
    while len(os.fsencode(stem)) > _MAX_STEM_BYTES:
        stem = stem[:-1]
    return stem
