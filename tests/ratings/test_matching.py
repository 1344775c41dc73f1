from os.path import isfile
from pathlib import Path
from unicodedata import normalize

import pytest

from sightly.errors import SightlyError
from sightly.ratings.matching import match_names

DECOMPOSED = normalize("NFD", "Zürich/café.jpg")
FILES = ["a.jpg", "a.xmp", "b.JPG", "v1.2.png", "bare", "sub/a.jpg", "sub/c d.jpg", "é.jpg"]
FILES += ["1a2b3c40-up.jpg", "twin.jpg", "twin.png", DECOMPOSED]


@pytest.fixture
def match(tmp_path):
    for name in FILES:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()

    def run(*names, drop_prefix=True):
        paths = map(Path, match_names(names, tmp_path, Path("labels"), drop_prefix=drop_prefix))
        return [path.relative_to(tmp_path).as_posix() if isfile(path) else None for path in paths]  # noqa: PTH113

    return run


@pytest.mark.parametrize(
    ("name", "file"),
    [
        ("Zürich/café.jpg", DECOMPOSED),
        ("Zürich/café", DECOMPOSED),
        (normalize("NFD", "é.jpg"), "é.jpg"),
        ("a", "a.jpg"),
        ("sub/c\u202fd.jpg", "sub/c d.jpg"),
        ("b.jpg", "b.JPG"),
        ("v1.2", "v1.2.png"),
        ("bare.jpg", "bare"),
        ("twin.png", "twin.png"),
        ("/data/upload/1/1a2b3c40-up.jpg", "1a2b3c40-up.jpg"),
        ("/data/upload/1/00ff00ff-a.jpg", "a.jpg"),
        ("/data/local-files/?d=photos/sub/c%20d.jpg", "sub/c d.jpg"),
        ("https://example.org/export/sub/a.jpg?signature=1", "sub/a.jpg"),
        ("C:\\Users\\me\\sub\\a.jpg", "sub/a.jpg"),
        ("export/a", "a.jpg"),
        ("a.png", None),
        ("sub/b.JPG", None),  # the folder is there, so its picture is missing
        ("x" * 300, None),
        ("/", None),
    ],
)
def test_a_name_finds_the_file_that_it_means(match, name, file):
    assert match(name) == [file]


def test_a_prefix_is_dropped_only_under_images(match):
    assert match("export/a.jpg", drop_prefix=False) == [None]


def test_two_spellings_of_one_name_are_one_picture(match):
    assert match("a", "./a.jpg", "A.JPG") == ["a.jpg"] * 3


@pytest.mark.parametrize("names", [["twin"], ["x/a.jpg", "y/a.jpg"], ["a.jpg", "gone/a.jpg"]])
def test_an_ambiguous_match_is_refused(match, names):
    with pytest.raises(SightlyError, match="could mean"):
        match(*names)
