"""Finds the pictures in folders, and counts what it passes over."""

import errno
import os
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path

from sightly.images.formats import HEAD_BYTES, PICTURE_SUFFIXES, format_of, suffix_of

SIDECAR = "sidecars"
VIDEO = "videos"
SYSTEM_FILE = "system files"
OTHER_FILE = "other files"
SYSTEM_FOLDER = "thumbnail and system folders"
REPEATED_FOLDER = "links to folders already covered"

# fmt: off
# Some of these hold a picture (a video's THM, an editor's backup), but never one to choose from.
_KINDS_BY_SUFFIX = {
    **dict.fromkeys((
        "aae", "acr", "arp", "caption", "cof", "cop", "cos", "cot", "dop", "json", "nksc", "on1",
        "pp3", "thm", "txt", "xmp",
    ), SIDECAR),
    **dict.fromkeys((
        "3gp", "avi", "lrv", "m2ts", "m4v", "mkv", "mov", "mp4", "mpeg", "mpg", "mts", "webm",
        "wmv",
    ), VIDEO),
    **dict.fromkeys(("crdownload", "part", "partial"), OTHER_FILE),
}
_SYSTEM_FILES = frozenset({".ds_store", "desktop.ini", "ehthumbs.db", "thumbs.db"})
_SYSTEM_FOLDERS = frozenset({
    "#recycle", "#snapshot", "$recycle.bin", ".@__thumb", ".appledouble", ".cache", ".dtrash",
    ".fseventsd", ".git", ".ipynb_checkpoints", ".picasaoriginals", ".snapshot", ".snapshots",
    ".spotlight-v100", ".stversions", ".temporaryitems", ".thumbnails", ".thumbs", ".trash",
    ".trashes", "@__thumb", "@eadir", "@recycle", "__macosx", "lost+found",
    "system volume information",
})
# fmt: on
_SYSTEM_ENDINGS = (".lrdata", ".sightly")
_PHOTOS_PREVIEWS = ".photoslibrary/resources/derivatives"  # Apple's, several for each original


def kind_passed_over(name: str, head: bytes | None = None) -> str | None:
    """What a file counts as if it is passed over, or None if it gets a row.

    `name` is the path, with forward slashes, below the archive or folder that the user named.
    An unfamiliar extension is passed over unless `head`, the file's first `HEAD_BYTES`, shows a
    picture.
    """
    *folders, base = name.split("/")
    if any(map(_is_system_folder, folders)) or f"{_PHOTOS_PREVIEWS}/" in name:
        return SYSTEM_FILE
    return _kind_by_name(base) or (None if _is_picture(base, head) else OTHER_FILE)


def gets_row(name: str, file: str | None, passed_over: Counter[str]) -> bool:
    """Whether `name`, as for `kind_passed_over`, may be a picture. If not, it is counted.

    The local `file`, if there is one, is looked into where its extension is unfamiliar.
    """
    kind = kind_passed_over(name)
    if kind == OTHER_FILE and file and not _kind_by_name(name) and _may_be_picture(file):
        return True
    if kind:
        passed_over[kind] += 1
    return not kind


def find_pictures(
    paths: Iterable[str | os.PathLike[str]], passed_over: Counter[str] | None = None
) -> Iterator[str]:
    """Yield each of `paths` that is no folder, and the pictures below each that is, by name.

    Whatever may hide a picture, such as a folder that cannot be listed or a broken link, is
    yielded too: opening it gives its row the cause.
    """
    passed_over = Counter() if passed_over is None else passed_over
    for path in (os.fspath(path) for path in paths):
        if os.path.isdir(path):  # noqa: PTH112 (never raises)
            files = walk(path, passed_over)
            yield from (file for file in files if gets_row(Path(file).name, file, passed_over))
        else:
            yield path


def walk(
    root: str,
    passed_over: Counter[str],
    ignored: Collection[str] = (),
    *,
    follow_links: bool = True,
) -> Iterator[str]:
    """The files below `root` by name, and each folder that cannot be listed.

    System folders are counted in `passed_over`. The real paths in `ignored` are left out.
    """
    # The real places being walked. Only links add to them, so memory follows the largest folder.
    covered = {Path(root).resolve()}
    pending = [(root, True)]
    while pending:
        folder, is_start = pending.pop()
        try:
            if not (is_start or follow_links) and Path(folder).is_symlink():
                continue
            if not is_start and not _claim(Path(folder), covered):
                passed_over[REPEATED_FOLDER] += 1
                continue
            files, folders = _list(folder or os.curdir, passed_over, ignored)
        except OSError:
            yield folder
            continue
        prefix = os.path.join(folder, "")  # noqa: PTH118 (keeps the user's spelling)
        yield from (prefix + name for name in files)
        pending.extend((prefix + name, False) for name in reversed(folders))


def _claim(folder: Path, covered: set[Path]) -> bool:
    """Whether walking `folder` reaches pictures that no other path reaches."""
    if not folder.is_symlink():
        return len(covered) == 1 or folder.resolve() not in covered
    target = folder.resolve()
    if not covered.isdisjoint((target, *target.parents)):
        return False
    if folder.parent.resolve().is_relative_to(target):
        return False  # a loop through a folder above the one that the user named
    covered.add(target)
    return True


def _list(
    folder: str, passed_over: Counter[str], ignored: Collection[str]
) -> tuple[list[str], list[str]]:
    files, folders = [], []
    ignored_names = {Path(place).name for place in ignored}
    with os.scandir(folder) as entries:
        for entry in entries:
            if entry.name in ignored_names and os.path.realpath(entry) in ignored:
                continue
            try:
                is_folder = entry.is_dir()
            except OSError:
                is_folder = False
            if is_folder and (
                _is_system_folder(entry.name)
                or entry.path.replace(os.sep, "/").endswith(_PHOTOS_PREVIEWS)
            ):
                passed_over[SYSTEM_FOLDER] += 1
            elif is_folder:
                folders.append(entry.name)
            else:
                files.append(entry.name)
    files.sort()
    folders.sort()
    return files, folders


def _is_system_folder(name: str) -> bool:
    name = name.lower()
    return name in _SYSTEM_FOLDERS or name.startswith(".trash-") or name.endswith(_SYSTEM_ENDINGS)


def _kind_by_name(name: str) -> str | None:
    if name.startswith(("._", ".trashed-")) or name.lower() in _SYSTEM_FILES:
        return SYSTEM_FILE
    return _KINDS_BY_SUFFIX.get(suffix_of(name))


def _is_picture(name: str, head: bytes | None) -> bool:
    return suffix_of(name) in PICTURE_SUFFIXES or bool(head and format_of(head))


def _may_be_picture(path: str) -> bool:
    file = Path(path)
    try:
        if not file.is_file():
            # A link to a drive that is not mounted may stand for a whole folder of pictures.
            file.stat()
            return file.is_dir()
        with file.open("rb", buffering=0) as content:
            return format_of(content.read(HEAD_BYTES)) is not None
    except OSError as error:
        return error.errno != errno.ELOOP
