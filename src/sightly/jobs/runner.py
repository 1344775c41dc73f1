"""One run of `sightly score`, from what the user named to the last row."""

import io
import os
import sqlite3
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from itertools import chain, groupby, islice
from typing import TYPE_CHECKING, cast

from sightly.errors import SightlyError
from sightly.jobs.engine import Engine, LocalEngine, Settings
from sightly.jobs.tally import Tally
from sightly.jobs.target import Target
from sightly.jobs.work import Outcome, Task
from sightly.names import is_url, printable
from sightly.scores.columns import Format
from sightly.scores.origin import ScorerIdentity
from sightly.scoring.result import Result
from sightly.sources.finder import PAUSE, STANDARD_INPUT, Finder
from sightly.sources.inputs import Input
from sightly.sources.shares import Share
from sightly.sources.storage import OUT_OF_ROOM, cause_of, open_file

if TYPE_CHECKING:
    from sightly.jobs.output import ResumableOutput

# After a run that died, this many pictures cover those that it was decoding or had not yet saved.
ISOLATED_AFTER_CRASH = 4000
_LOOKED_FOR = 1000  # missing inputs in a row, after which the run goes on and gives each its row


@dataclass(frozen=True)
class Job:
    paths: Sequence[str]
    settings: Settings
    output: str | None = None
    format: Format | None = None
    resume: bool = False
    overwrite: bool = False
    prune: bool = False
    ray: str | None = None
    ray_workers: int | None = None
    share: Share | None = None

    @property
    def target(self) -> Target | None:
        return Target.named(self.output, self.format, self.share) if self.output else None


def run(
    job: Job,
    tally: Tally | None = None,
    *,
    on_start: Callable[[ScorerIdentity], None] = lambda scorer: None,
    on_result: Callable[[Result], None] = lambda result: None,
) -> Tally:
    """Read, score and write.

    Args:
        job: What to score, with what, and where to.
        tally: Is counted up as the run goes, and returned.
        on_start: Is called once the model is loaded.
        on_result: Is given each row that this run makes, in order.

    Raises:
        SightlyError: The run cannot start or go on.
    """
    _check_options(job)
    tally, target, output = tally or Tally(), job.target, None
    with ExitStack() as stack:
        stack.enter_context(_disk_errors(job.output))
        if target:
            from sightly.jobs.output import ResumableOutput, claim

            resume = job.resume or job.prune
            earlier = stack.enter_context(claim(target, resume=resume, overwrite=job.overwrite))
        finder = stack.enter_context(closing(_finder(job, target)))
        tally.passed_over, tally.shards_passed_over = finder.passed_over, finder.shards_passed_over
        inputs = _own_share(_require_something(iter(finder), job, tally), job)
        engine = _start_engine(job, stack)
        if target:
            output = ResumableOutput(
                target, earlier, job.settings.model, engine.identity, overwrite=job.overwrite
            )
            stack.push(lambda error, *_: output.close(whole=error is None))
        on_start(engine.identity)

        def pour(write: Callable[[Outcome], None]) -> None:
            isolate = ISOLATED_AFTER_CRASH if output and output.follows_crash else 0
            # Ray starts its workers anew for each call, so it waits for the whole list.
            for burst in [_without_pauses(inputs)] if job.ray else _bursts(inputs):
                tasks = _unfinished(burst, output, job, tally) if output else map(Task, burst)
                for outcome in engine.outcomes(tasks, isolate):
                    write(outcome)
                    tally.add(outcome)
                    if outcome.result:
                        on_result(outcome.result)

        if output is None:
            pour(lambda outcome: None)
        else:
            with output.writing() as write:
                pour(write)
            tally.pruned = output.drop(finder.has_found, prune=job.prune)
            tally.replaced = output.replaced
    return tally


def count_inputs(job: Job) -> int | None:
    """How many there are, where a second search is possible and costs no requests."""
    if any(path == STANDARD_INPUT or is_url(path) for path in job.paths):
        return None
    with closing(_finder(job, job.target)) as finder:
        return sum(1 for _ in _own_share(finder, job))


def _own_share(inputs: Iterable[Input], job: Job) -> Iterator[Input]:
    return (each for each in inputs if not job.share or each is PAUSE or job.share.holds(each.name))


def _finder(job: Job, target: Target | None) -> Finder:
    listing = cast(io.BufferedReader, sys.stdin.buffer) if STANDARD_INPUT in job.paths else None
    return Finder(job.paths, job.settings.columns, listing, target.places if target else ())


def _check_options(job: Job) -> None:
    keeping = "--resume" if job.resume else "--prune" if job.prune else None
    if keeping and job.overwrite:
        raise SightlyError(f"{keeping} keeps the output and --overwrite replaces it; choose one")
    if not job.output and (keeping or job.format == "parquet"):
        raise SightlyError(f"{keeping or 'Parquet'} needs an output: add -o")
    if job.ray_workers and not job.ray:
        raise SightlyError("--ray-workers needs --ray")
    if job.output and _identity(job.output) in map(_identity, job.paths):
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
        if output and error.errno in OUT_OF_ROOM:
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
            return "it was out of reach for a moment; try again"
    except OSError as error:
        return cause_of(error)


def _start_engine(job: Job, stack: ExitStack) -> Engine:
    if job.ray is None:
        return LocalEngine(job.settings)
    from sightly.jobs.on_ray import ray_engine

    return stack.enter_context(ray_engine(job.ray, job.settings, job.ray_workers))


def _unfinished(
    inputs: Iterable[Input], output: "ResumableOutput", job: Job, tally: Tally
) -> Iterator[Task]:
    for input in inputs:
        task, kept = output.plan(input, portable=job.ray is not None)
        if kept:
            tally.kept += kept.done
            tally.kept_failures += kept.failures
        if task:
            yield task
        else:
            tally.inputs += 1
            tally.out_of_reach += not input.stamp
