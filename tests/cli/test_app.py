import os
import subprocess
import sys
from importlib.metadata import version
from types import SimpleNamespace

import pytest
from PIL import Image
from typer.testing import CliRunner

from sightly.cli.app import app


@pytest.fixture
def sightly(tmp_path):
    def run(*arguments, stdout=subprocess.PIPE):
        command = [sys.executable, "-m", "sightly", *arguments]
        done = subprocess.run(command, cwd=tmp_path, stdout=stdout, stderr=subprocess.PIPE)
        return done.returncode, done.stderr.decode()

    return run


def test_the_version():
    result = CliRunner().invoke(app, ["--version"])
    assert (result.exit_code, result.stdout) == (0, f"sightly {version('sightly')}\n")


def test_a_missing_file_is_named_in_plain_words(sightly):
    assert sightly("stars", "typo.csv") == (2, "sightly: typo.csv: No such file or directory\n")


def test_a_closed_pipe_does_not_pass_for_a_finished_run(sightly, tmp_path):
    (tmp_path / "s.csv").write_text("path,score\na.jpg,5\n")
    reader, writer = os.pipe()
    os.close(reader)
    assert sightly("select", "s.csv", "--top", "1", stdout=writer) == (141, "")
    os.close(writer)


def test_broken_metadata_is_not_remarked_on(sightly, tiny_model, tmp_path):
    Image.new("RGB", (32, 32)).save(tmp_path / "a.jpg", exif=b"Exif\0\0II*\0\x08\0\0\0\x09\0cut")
    with pytest.warns(UserWarning, match="Corrupt EXIF"), Image.open(tmp_path / "a.jpg") as image:
        image.getexif()
    assert sightly("score", "a.jpg", "--model", tiny_model) == (0, "1 scored.\n")


def test_on_windows_a_pattern_reaches_the_command_as_it_was_typed(tmp_path, monkeypatch):
    from sightly.cli import app

    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", "/home/me")
    (tmp_path / "a.jpg").touch()
    monkeypatch.setattr(app, "sys", SimpleNamespace(platform="win32", argv=["", "*.jpg", "~/b"]))
    monkeypatch.setattr(app, "app", lambda arguments, **_: given.extend(arguments))
    given = []
    app.main()
    assert given == ["*.jpg", "/home/me/b"]
