"""What a person sees of a run: a progress bar, a table, and a summary."""

import sys
import threading
import time
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Self, TextIO

from sightly.names import printable
from sightly.scoring.result import Result
from sightly.sources.work import Outcome, Status

if TYPE_CHECKING:
    from rich.console import Console

_FAILURES_SHOWN = 5
_BAR_AFTER_SECONDS = 1.0  # a shorter run needs no bar, and is spared importing one
_LOG_EVERY_SECONDS = 60.0


@dataclass
class Tally:
    scored: int = 0
    failed: int = 0
    inputs: int = 0  # pictures and shards finished by this run
    kept: int = 0  # rows that an earlier run wrote
    kept_failures: int = 0
    kept_inputs: int = 0
    dropped: int = 0
    passed_over: Counter[str] = field(default_factory=Counter)
    first_failures: list[Result] = field(default_factory=list)

    @property
    def has_failures(self) -> bool:
        return self.failed + self.kept_failures > 0

    def add(self, outcome: Outcome) -> None:
        self.inputs += outcome.status != Status.MORE
        if outcome.result and outcome.result.error is None:
            self.scored += 1
        elif outcome.result:
            self.failed += 1
            if self.failed <= _FAILURES_SHOWN:
                self.first_failures.append(outcome.result)

    def counts(self) -> str:
        counts = [f"{self.scored:,} scored"]
        if self.failed:
            counts.append(f"{self.failed:,} failed")
        if self.kept:
            failed = f" ({self.kept_failures:,} of them failed)" if self.kept_failures else ""
            counts.append(f"{self.kept:,} kept from before{failed}")
        if self.dropped:
            counts.append(f"{self.dropped:,} removed because the file is gone")
        return ", ".join(counts)

    def passed_over_note(self) -> str:
        kinds = [f"{kind}: {count:,}" for kind, count in (+self.passed_over).most_common()]
        return f"Passed over: {'; '.join(kinds)}." if kinds else ""

    def summary(self, output: str | None) -> str:
        shown = self.first_failures if output else []
        lines = [f"{result.path}: {result.error}" for result in shown]
        if shown and self.failed > len(shown):
            lines.append(f"and {self.failed - len(shown):,} more: see the error column")
        lines.append(self.counts() + (f"; the rows are in {output}" if output else "."))
        return "\n".join(map(printable, filter(None, [*lines, self.passed_over_note()])))


class Table:
    """Columns of a fixed width and the path last, so that a row is printed when it is known."""

    def __init__(self, further_outputs: Sequence[str]) -> None:
        names = ("score", "std", "percentile", *further_outputs)
        self._widths = {name: max(6, len(name)) for name in names}
        self.header = printable("  ".join(f"{name:>6}" for name in names)) + "  path"

    def line(self, result: Result) -> str:
        row = result.row()
        cells = [
            (
                "-"
                if row.get(name) is None
                else f"{row[name]:.{0 if name == 'percentile' else 2}f}"
            ).rjust(width)
            for name, width in self._widths.items()
        ]
        cause = f"  ({result.error})" if result.error else ""
        return printable("  ".join([*cells, f"{result.path}{cause}"]))


class Display:
    """Follows a tally from a thread: a bar on a terminal, else a line a minute for logs."""

    def __init__(self, tally: Tally, quiet: bool, count: Callable[[], int | None]) -> None:
        self._tally = tally
        self._count = count
        self._total: int | None = None
        self._console: Console | None = None
        self._printing = threading.Lock()
        self._stop = threading.Event()
        self._started = time.monotonic()
        self._thread = threading.Thread(target=self._bar if sys.stderr.isatty() else self._log)
        if quiet:
            self._stop.set()

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.hide()

    def hide(self) -> None:
        self._stop.set()
        self._thread.join()

    def print(self, line: str, terminal: TextIO) -> None:
        """Print above the bar."""
        with self._printing:
            if self._console:
                self._console.print(
                    line, markup=False, emoji=False, highlight=False, soft_wrap=True
                )
            else:
                print(line, file=terminal, flush=True)

    def _status(self) -> str:
        rate = (self._tally.scored + self._tally.failed) / (time.monotonic() - self._started)
        return f"{self._tally.counts()}, {rate:,.1f}/s"

    def _log(self) -> None:
        while not self._stop.wait(_LOG_EVERY_SECONDS):
            print(self._status(), file=sys.stderr, flush=True)

    def _find_total(self) -> None:
        with suppress(Exception):  # the run itself meets the same error, and reports it
            self._total = self._count()

    def _bar(self) -> None:
        if self._stop.wait(_BAR_AFTER_SECONDS):
            return
        from rich import progress
        from rich.console import Console

        threading.Thread(target=self._find_total, daemon=True).start()
        bar = progress.Progress(
            progress.BarColumn(),
            progress.TaskProgressColumn(),
            progress.TextColumn("{task.description}"),
            progress.TimeRemainingColumn(),
            console=Console(stderr=True),
            transient=True,
            auto_refresh=False,
            redirect_stdout=False,
            speed_estimate_period=120,
        )
        task = bar.add_task(self._status(), total=None)
        with self._printing:
            self._console = bar.console
            bar.start()
        try:
            while not self._stop.wait(0.2):
                done = self._tally.inputs + self._tally.kept_inputs
                status = self._status()
                bar.update(task, total=self._total, completed=done, description=status)
                bar.refresh()
        finally:
            bar.stop()
