import os
from collections import Counter
from pathlib import Path

import pytest

from sightly.errors import ImageError
from sightly.images.decode import open_picture
from sightly.sources.walk import find_pictures, kind_passed_over

JPEG = b"\xff\xd8\xff\xe0"


def fill(root, names, content=JPEG):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(content)


def found(root, passed_over=None):
    return [os.path.relpath(path, root) for path in find_pictures([root], passed_over)]


def test_a_library_gives_its_pictures_in_order_and_counts_the_rest(tmp_path):
    pictures = [
        "B.JPG",
        "a.Nef",
        "no extension",
        "x.php",
        ".hidden/c.png",
        os.fsdecode(b"d/\xe9.hif"),
    ]
    clutter = ["._a.jpg", ".DS_Store", "a.xmp", "clip.MOV", "clip.THM"]
    fill(tmp_path, [*pictures, *clutter, "@eaDir/a.jpg", "d/Cat Previews.lrdata/a.jpg"])
    fill(tmp_path, ["e/empty.jpg", "notes.md", "LICENSE"], b"")
    os.mkfifo(tmp_path / "pipe")
    passed_over = Counter()
    assert found(tmp_path, passed_over) == [*pictures, "e/empty.jpg"]
    assert passed_over == {
        "system files": 2,
        "sidecars": 2,
        "videos": 1,
        "other files": 3,
        "thumbnail and system folders": 2,
    }
    assert not any(kind_passed_over(name, JPEG) for name in pictures)
    assert all(kind_passed_over(name, JPEG) for name in [*clutter, "__MACOSX/d/a.jpg"])
    assert kind_passed_over("x.php") == "other files"


def test_what_the_user_names_is_never_passed_over(tmp_path, monkeypatch):
    fill(tmp_path, [".thumbnails/a.jpg", "a.xmp"])
    monkeypatch.chdir(tmp_path)
    named = ["a.xmp", "missing.jpg", "x" * 300, "./.thumbnails/"]
    assert list(find_pictures(named)) == [*named[:3], "./.thumbnails/a.jpg"]


def test_links_are_followed_and_each_folder_is_walked_once(tmp_path):
    fill(tmp_path, ["root/z/1.jpg", "outside/2.jpg", "outside/inner/3.jpg", "beside.jpg"])
    links = {
        "root/a": "z",
        "root/b": "../outside/inner",
        "root/c": "../outside",
        "root/d": "../outside",
        "root/z/up": "../..",
        "root/itself": "itself",
        "outside/back": "../root",
    }
    for link, target in links.items():
        (tmp_path / link).symlink_to(target)
    passed_over = Counter()
    assert found(tmp_path / "root", passed_over) == ["b/3.jpg", "c/2.jpg", "z/1.jpg"]
    assert passed_over == {"links to folders already covered": 5, "other files": 1}


def test_what_may_hide_pictures_gets_a_row_with_the_cause(tmp_path, monkeypatch):
    fill(tmp_path, ["locked/a.jpg", "open/b.jpg"])
    (tmp_path / "drive").symlink_to(tmp_path / "not mounted")
    scandir = os.scandir

    def refusing(path):  # chmod would not stop root
        if Path(path).name == "locked":
            raise PermissionError(13, "Permission denied")
        return scandir(path)

    monkeypatch.setattr(os, "scandir", refusing)
    assert found(tmp_path) == ["drive", "locked", "open/b.jpg"]
    with pytest.raises(ImageError, match="Permission denied"):
        open_picture(tmp_path / "locked")


def test_folders_are_listed_only_as_they_are_reached(tmp_path):
    fill(tmp_path, ["a/1.jpg", "b/1.jpg"])
    paths = find_pictures([tmp_path])
    next(paths)
    fill(tmp_path, ["b/2.jpg"])
    assert len(list(paths)) == 2


def test_the_previews_of_a_photos_library_are_passed_over(tmp_path):
    kept = ["My.photoslibrary/originals/0/a.jpeg", "resources/derivatives/b.jpg"]
    preview = "My.photoslibrary/resources/derivatives/0/a_1_105_c.jpeg"
    for name in *kept, preview:
        (tmp_path / name).parent.mkdir(parents=True)
        (tmp_path / name).touch()
    assert list(find_pictures([tmp_path])) == [str(tmp_path / name) for name in kept]
    assert [bool(kind_passed_over(name)) for name in (*kept, preview)] == [False, False, True]
