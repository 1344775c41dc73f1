"""What a person sees of a run: a progress bar, a table, and a summary."""

import sys
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Self, TextIO

from sightly.jobs.tally import Tally
from sightly.names import printable
from sightly.scores.columns import Format, RowFormat
from sightly.scores.origin import ScorerIdentity
from sightly.scoring.result import Result

if TYPE_CHECKING:
    from rich.console import Console

_BAR_AFTER_SECONDS = 1.0  # a shorter run needs no bar, and is spared importing one
_LOG_EVERY_SECONDS = 60.0


def counts(tally: Tally) -> str:
    failed = f" ({tally.kept_failures:,} of them failed)" if tally.kept_failures else ""
    others = {
        "failed": tally.failed,
        f"kept from before{failed}": tally.kept,
        "inputs out of reach keep their rows": tally.out_of_reach,
        "earlier pictures of the same names replaced": tally.replaced,
        "pruned": tally.pruned,
    }
    notes = (f", {count:,} {what}" for what, count in others.items() if count)
    return f"{tally.scored:,} scored{''.join(notes)}"


def summary(tally: Tally, output: str | None) -> str:
    shown = tally.first_failures if output else []
    lines = [f"{result.path}: {result.error}" for result in shown]
    if shown and tally.failed > len(shown):
        lines.append(f"and {tally.failed - len(shown):,} more: see the error column")
    lines.append(counts(tally) + (f"; the rows are in {output}" if output else "."))
    return "\n".join(map(printable, filter(None, [*lines, tally.passed_over_note()])))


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
        return self

    def start(self) -> None:
        self._started = time.monotonic()
        self._thread.start()

    def __exit__(self, *_: object) -> None:
        self.hide()

    def hide(self) -> None:
        self._stop.set()
        if self._thread.is_alive():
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
        return f"{counts(self._tally)}, {rate:,.1f}/s"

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
                done, status = self._tally.inputs, self._status()
                bar.update(task, total=self._total, completed=done, description=status)
                bar.refresh()
        finally:
            bar.stop()


class Printer:
    """Rows on standard output: a table on a terminal, unless a format is asked for."""

    def __init__(self, format: Format | None, display: Display) -> None:
        self._format, self._display, self._stdout = format, display, sys.stdout
        self._is_table = format is None and sys.stdout.isatty()

    def start(self, scorer: ScorerIdentity) -> None:
        self._table = Table(scorer.further_outputs)
        self._rows = RowFormat(self._format or "csv", scorer.further_outputs)
        if self._is_table:
            self._display.print(self._table.header, self._stdout)
            return
        if self._stdout.isatty():
            self._display.hide()
        self._stdout.buffer.write(self._rows.header)

    def print(self, result: Result) -> None:
        if self._is_table:
            self._display.print(self._table.line(result), self._stdout)
        else:
            self._stdout.buffer.write(self._rows.text(self._rows.encode(result.row())))
            self._stdout.buffer.flush()
