"""One run of `sightly score`, from what the user named to the last row."""

import errno
import io
import os
import sqlite3
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from itertools import chain, groupby, islice
from typing import TYPE_CHECKING, TextIO, cast

from sightly.errors import SightlyError
from sightly.jobs.engines import Engine, LocalEngine, Settings
from sightly.jobs.terminal import Display, Table, Tally
from sightly.names import is_url, printable
from sightly.scores.columns import Format, Layout
from sightly.sources.inputs import PAUSE, STANDARD_INPUT, Finder
from sightly.sources.storage import cause_of, open_file
from sightly.sources.work import Input, Outcome

if TYPE_CHECKING:
    from sightly.jobs.output import Output

_LOOKED_FOR = 1000  # missing inputs in a row, after which the run goes on and gives each its row


@dataclass(frozen=True)
class Job:
    paths: Sequence[str]
    settings: Settings
    output: str | None = None
    format: Format | None = None
    resume: bool = False
    overwrite: bool = False
    ray: str | None = None
    ray_workers: int | None = None
    quiet: bool = False


def run(job: Job) -> Tally:
    """Score, write and report. Raises SightlyError where the run cannot start or go on."""
    to_file = job.output not in (None, "-")
    _check_options(job, to_file)
    tally = Tally()
    stdout = sys.stdout
    with ExitStack() as stack:
        stack.enter_context(_disk_errors(job.output if to_file else None))
        output = None
        if job.output and to_file:
            from sightly.jobs.destination import open_output

            output = stack.enter_context(
                open_output(job.output, job.format, resume=job.resume, overwrite=job.overwrite)
            )
        listing = cast(io.BufferedReader, sys.stdin.buffer) if STANDARD_INPUT in job.paths else None
        finder = Finder(job.paths, job.settings.columns, listing, job.output if to_file else None)
        stack.enter_context(closing(finder))
        tally.passed_over = finder.passed_over
        inputs = _require_something(iter(finder), job, tally)
        engine = _start_engine(job, stack)
        display = stack.enter_context(Display(tally, job.quiet, lambda: _count(job)))

        def pour(write: Callable[[Outcome], None]) -> None:
            # Ray starts its workers anew for each call, so it waits for the whole list.
            for burst in [_without_pauses(inputs)] if job.ray else _bursts(inputs):
                wanted = _unfinished(burst, output, tally) if output else burst
                for outcome in engine.outcomes(wanted):
                    write(outcome)
                    tally.add(outcome)

        if output is None:
            pour(_printer(job, engine, display, stdout))
        else:
            output.begin(job.settings.model, engine.judge)
            try:
                with output.writing() as write:
                    pour(write)
                tally.dropped = output.drop_deleted(finder.found_deleted)
            finally:
                output.finish()
    if not job.quiet:
        print(tally.summary(job.output if to_file else None), file=sys.stderr)
    return tally


def _check_options(job: Job, to_file: bool) -> None:
    if job.resume and job.overwrite:
        raise SightlyError("--resume keeps the output and --overwrite replaces it; choose one")
    if not to_file and (job.resume or job.format == "parquet"):
        raise SightlyError(f"{'--resume' if job.resume else 'Parquet'} needs an output: add -o")
    if job.ray_workers and not job.ray:
        raise SightlyError("--ray-workers needs --ray")
    if job.output and to_file and _identity(job.output) in map(_identity, job.paths):
        raise SightlyError(f"{job.output} is both an input and the output")


def _identity(path: str) -> str:
    return path.rstrip("/") if is_url(path) else os.path.realpath(path)


@contextmanager
def _disk_errors(output: str | None) -> Iterator[None]:
    try:
        yield
    except sqlite3.OperationalError as error:
        where = f"{output} or the temporary folder" if output else "the temporary folder"
        advice = "; make room, then add --resume" if output else ""
        raise SightlyError(f"cannot write to {where}: {error}{advice}") from error
    except sqlite3.DatabaseError as error:
        raise SightlyError(
            f"the record kept beside {output} is damaged ({error}); "
            "choose another output, or --overwrite"
        ) from error
    except OSError as error:
        if output and error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise SightlyError(
                f"cannot write to {output}: {error.strerror}; make room, then add --resume"
            ) from error
        raise


def _require_something(inputs: Iterator[Input], job: Job, tally: Tally) -> Iterator[Input]:
    """A mistyped path stops the run before it loads a model or replaces an output."""
    first: list[Input] = []
    for input in islice(_without_pauses(inputs), _LOOKED_FOR):
        first.append(input)
        if input.stamp or STANDARD_INPUT in job.paths or len(first) == _LOOKED_FOR:
            return chain(first, inputs)
    if first:
        raise SightlyError(f"{printable(first[0].name)}: {_why_missing(first[0])}")
    where = "on standard input" if list(job.paths) == [STANDARD_INPUT] else f"in {job.paths[0]}"
    raise SightlyError(f"no pictures {printable(where)}. {tally.passed_over_note()}".strip())


def _without_pauses(inputs: Iterable[Input]) -> Iterator[Input]:
    return (input for input in inputs if input is not PAUSE)


def _bursts(inputs: Iterable[Input]) -> Iterator[Iterator[Input]]:
    """The runs between pauses. Each is scored to its end, so no row waits for a later path."""
    return (run for paused, run in groupby(inputs, lambda input: input is PAUSE) if not paused)


def _why_missing(input: Input) -> str:
    try:
        with open_file(input.place):
            return "it changed while it was looked for"
    except OSError as error:
        return cause_of(error)


def _start_engine(job: Job, stack: ExitStack) -> Engine:
    if job.ray is None:
        return LocalEngine(job.settings)
    from sightly.jobs.on_ray import ray_engine

    return stack.enter_context(ray_engine(job.ray, job.settings, job.ray_workers))


def _unfinished(inputs: Iterable[Input], output: "Output", tally: Tally) -> Iterator[Input]:
    for found in inputs:
        input, progress = output.plan(found)
        tally.kept += progress.rows
        tally.kept_failures += progress.failures
        if progress.finished:
            tally.kept_inputs += 1
        else:
            yield input


def _printer(
    job: Job, engine: Engine, display: Display, stdout: TextIO
) -> Callable[[Outcome], None]:
    table = Table(engine.judge.further_outputs)
    layout = Layout(job.format or "csv", engine.judge.further_outputs)

    def show(outcome: Outcome) -> None:
        if outcome.result:
            display.print(table.line(outcome.result), stdout)

    def write(outcome: Outcome) -> None:
        if outcome.result:
            stdout.buffer.write(layout.line(outcome.result))
            stdout.buffer.flush()

    if stdout.isatty():
        if job.format is None:
            display.print(table.header, stdout)
            return show
        display.hide()
    stdout.buffer.write(layout.header)
    return write


def _count(job: Job) -> int | None:
    """How many inputs there are, where a second search is possible and costs no requests."""
    if any(path == STANDARD_INPUT or is_url(path) for path in job.paths):
        return None
    with closing(Finder(job.paths, job.settings.columns, None, job.output)) as finder:
        return sum(1 for _ in finder)
