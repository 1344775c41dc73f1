"""Random changes to a library, with runs between them, against a simple model of the right rows."""

import errno
import os
import shutil
from contextlib import suppress
from itertools import count
from pathlib import Path
from tempfile import mkdtemp

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from sightly.errors import SightlyError
from sightly.jobs import engine, parts
from sightly.jobs.ledger import Ledger
from sightly.jobs.ledger_files import LedgerFiles
from sightly.sources.storage import Folder

NAMES = [f"library/{folder}/{name}.jpg" for folder in "ab" for name in range(3)]
SHARDS = [f"shards/{name}.tar" for name in range(3)]
number = st.integers(0, 5)
kinds = st.sampled_from(["put", "put", "move", "move", "delete", "tag", "kill", "error", "resume"])
steps = st.tuples(kinds | st.just("prune"), st.booleans(), number, number)


class Killed(BaseException):
    pass


class Library:
    """Each file holds pictures that no other holds, known by their seeds."""

    def __init__(self, bench, output):
        self.bench, self.output = bench, output
        self.files, self.seeds, self.clock = {}, count(), count(1)
        self.rows, self.paid = {}, set()  # the seed by path; the seeds that have a score
        self.put("library/always.jpg", 1)

    def put(self, name, size):
        self.files[name] = [next(self.seeds) for _ in range(size if name in SHARDS else 1)]
        if name in SHARDS:
            self.bench.tar(name, self.files[name])
        else:
            self.bench.put(name, *self.files[name])
        os.utime(name, (next(self.clock),) * 2)

    def move(self, name, target):
        Path(target).parent.mkdir(exist_ok=True)
        Path(name).replace(target)
        self.files[target] = self.files.pop(name)

    def tag(self, name):
        if name not in SHARDS:
            Path(name).write_bytes(b"\xff\xd8\xff\xfe\0\3!" + Path(name).read_bytes()[2:])
        os.utime(name, (next(self.clock),) * 2)

    def present(self):
        return {
            f"{name}#{seed:09}.jpg" if name in SHARDS else name: seed
            for name, seeds in self.files.items()
            for seed in seeds
        }

    def run(self, **options):
        Path("shards").mkdir(exist_ok=True)
        return self.bench.score("library", "shards", output=self.output, resume=True, **options)

    def resume(self, prune=False):
        present = self.present()
        tally = self.run(prune=prune)
        assert tally.scored <= len(set(present.values()) - self.paid)
        self.paid = set(present.values()) | (set() if prune else self.paid)
        rows = self.bench.scores(self.output)
        assert {path: rows.get(path) for path in present} == {
            path: self.bench.expected(seed) for path, seed in present.items()
        }
        gone = {path: seed for path, seed in self.rows.items() if path not in present}
        if prune:
            assert rows.keys() - present.keys() <= {p for p in rows if self.looks_unmounted(p)}
        for path, seed in {} if prune else gone.items():
            if seed not in present.values():
                assert rows[path] == self.bench.expected(seed), "a finished score was dropped"
            elif "#" not in path:
                assert path not in rows, "a row did not follow its picture"
        self.rows = {path: seed for path, seed in (gone | present).items() if path in rows}

    def looks_unmounted(self, path):
        return not Path(path).parent.exists()

    def disturbed(self, patch, owner, name, error, after):
        """A run in which `owner.name` fails once. Until the next, only its own rows are unknown."""
        real, calls = getattr(owner, name), count()

        def failing(*arguments, **options):
            if next(calls) == after:
                raise error
            return real(*arguments, **options)

        with patch.context() as patch, suppress(Killed, SightlyError, OSError):
            patch.setattr(owner, name, failing)
            self.run()
        present = self.present()
        self.rows = {p: s for p, s in self.rows.items() if present.get(p, s) == s}
        self.rows = {
            p: s for p, s in self.rows.items() if p in present or s not in present.values()
        }


@pytest.mark.parametrize("output", ["s.csv", "s.parquet", "parts/"])
@settings(max_examples=20, suppress_health_check=list(HealthCheck))
@given(st.lists(steps, min_size=12, max_size=24))
def test_rows_stay_right(bench, reference_scorer, tmp_path, monkeypatch, output, history):
    monkeypatch.setattr(parts, "PICTURES_IN_A_PART", 2)
    monkeypatch.setattr("sightly.jobs.output.COMMIT_SECONDS", 0.001)
    monkeypatch.setattr(engine, "Scorer", lambda *_, **__: reference_scorer)
    monkeypatch.chdir(folder := mkdtemp(dir=tmp_path))
    library = Library(bench, output)
    for kind, on_shards, first, second in history:
        names = SHARDS if on_shards else NAMES
        existing = [name for name in names if name in library.files]
        name, other = (
            existing[first % len(existing)] if existing else None,
            names[second % len(names)],
        )
        if kind == "put":
            library.put(other, 1 + first)
        elif kind == "move" and name and name != other:
            library.move(name, other)
        elif kind == "delete" and name:
            Path(name).unlink()
            del library.files[name]
        elif kind == "tag" and name:
            library.tag(name)
        elif kind == "kill":  # between any two steps on the way to the disk
            step = [(Ledger, "record"), (Folder, "put"), (LedgerFiles, "mark_published")][first % 3]
            library.disturbed(monkeypatch, *step, Killed(), second % 3)
        elif kind == "error":
            step = (Path, "open") if on_shards else (os, "stat")
            library.disturbed(monkeypatch, *step, OSError(errno.EIO, "failed"), 6 * first + second)
        elif kind in ("resume", "prune"):
            library.resume(prune=kind == "prune")
    library.resume()
    monkeypatch.chdir(tmp_path)
    shutil.rmtree(folder)
