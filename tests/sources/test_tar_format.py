"""Against the standard library's tarfile."""

import io
import tarfile

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sightly.errors import SightlyError
from sightly.sources.tar_format import END, TarReader, entry

folders = st.lists(st.text("aé =\xff中", min_size=1, max_size=25), min_size=1, max_size=5)
files = st.lists(st.tuples(folders.map("/".join), st.integers(0, 1100).map(lambda n: b"x" * n)))


def read(data, may_seek, wanted=lambda place: True):
    tar = TarReader(io.BytesIO(data), may_seek=may_seek)
    members = enumerate(member for member in tar if member.is_file)
    return [(member.name, tar.read()) for place, member in members if wanted(place)]


def archive(files, format=tarfile.PAX_FORMAT, compression=""):
    with tarfile.open(
        fileobj=(data := io.BytesIO()), mode=f"w:{compression}", format=format
    ) as tar:
        link = tarfile.TarInfo("link")
        link.type, link.linkname = tarfile.SYMTYPE, "target"
        tar.addfile(link)
        for name, content in files:
            member = tarfile.TarInfo(name)
            member.size, member.mtime = len(content), 1.5
            tar.addfile(member, io.BytesIO(content))
    return data.getvalue()


@settings(max_examples=60)
@given(
    files,
    st.sampled_from([tarfile.PAX_FORMAT, tarfile.GNU_FORMAT]),
    st.sampled_from(["", "", "gz", "bz2"]),
    st.booleans(),
)
def test_what_tarfile_writes_is_read(files, format, compression, may_seek):
    data = archive(files, format, compression)
    assert read(data, may_seek) == files
    assert read(data, may_seek, lambda place: place % 2) == files[1::2]


def test_a_long_name_in_a_ustar_header():
    files = [("d" * 120 + "/" + "f" * 90, b"x")]
    assert read(archive(files, tarfile.USTAR_FORMAT), True) == files


@settings(max_examples=40)
@given(files)
def test_tarfile_reads_what_is_written(files):
    data = b"".join(entry(*file) for file in files) + END
    with tarfile.open(fileobj=io.BytesIO(data)) as tar:
        assert [(member.name, tar.extractfile(member).read()) for member in tar] == files


@given(st.integers(0, 3583), st.booleans())
def test_a_cut_anywhere_is_an_error(cut, may_seek):
    data = archive([("a", b"x" * 600), ("b", b"y" * 600)], tarfile.GNU_FORMAT)
    with pytest.raises(SightlyError, match="truncated"):
        read(data[:cut], may_seek, lambda place: False)


def test_a_changed_header_is_an_error():
    with pytest.raises(SightlyError, match="checksum"):
        read(archive([("abc", b"x")]).replace(b"abc", b"abd"), True)
