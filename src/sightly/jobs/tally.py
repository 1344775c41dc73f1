"""The counts of a run, which a display may follow from another thread."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

from sightly.jobs.work import InputState, Outcome
from sightly.scoring.result import Result

_FAILURES_KEPT = 5
_SHARDS_NAMED = 3


@dataclass
class Tally:
    scored: int = 0
    failed: int = 0
    inputs: int = 0  # pictures and shards that are finished, by this run or before
    kept: int = 0  # rows that an earlier run scored
    kept_failures: int = 0
    out_of_reach: int = 0  # finished inputs, whose rows stay
    pruned: int = 0
    replaced: int = 0  # rows whose path now holds another picture
    passed_over: Counter[str] = field(default_factory=Counter)
    shards_passed_over: Sequence[str] = ()
    first_failures: list[Result] = field(default_factory=list)

    @property
    def has_failures(self) -> bool:
        return self.failed + self.kept_failures > 0

    def add(self, outcome: Outcome) -> None:
        self.inputs += outcome.state != InputState.MORE
        if outcome.recalled:
            self.kept += 1
        elif outcome.result and outcome.result.error is None:
            self.scored += 1
        elif outcome.result:
            self.failed += 1
            if self.failed <= _FAILURES_KEPT:
                self.first_failures.append(outcome.result)

    def passed_over_note(self) -> str:
        kinds = [f"{kind}: {count:,}" for kind, count in (+self.passed_over).most_common()]
        if shards := self.shards_passed_over:
            more = len(shards) - _SHARDS_NAMED
            names = ", ".join(shards[:_SHARDS_NAMED]) + f" and {more:,} more" * (more > 0)
            kinds.append(f"shards beside loose pictures (name them to score them): {names}")
        return f"Passed over: {'; '.join(kinds)}." if kinds else ""
