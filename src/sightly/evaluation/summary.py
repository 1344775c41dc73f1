"""An evaluation for people to read, and for programs."""

import json
import math
import textwrap
from dataclasses import asdict
from typing import Any

from sightly.evaluation.measure import CORRELATIONS, Evaluation, Failure, PairEvaluation
from sightly.names import printable

WIDTH = 88
LISTED_OVERLAP = 10
TITLES = {"srcc": "SRCC", "plcc": "PLCC", "kendall": "Kendall's tau", "accuracy": "Accuracy"}


def as_json(evaluation: Evaluation | PairEvaluation) -> str:
    fields = asdict(evaluation)
    predictor = fields.pop("predictor")
    return json.dumps(_without_nan(fields | predictor), allow_nan=False)


def as_text(evaluation: Evaluation | PairEvaluation) -> str:
    if isinstance(evaluation, PairEvaluation) or evaluation.rivals:
        return "\n".join([*_table(evaluation), "", *_failures(evaluation.failures)]).rstrip()
    sections = [
        _headline(evaluation),
        _bands(evaluation),
        _attributes(evaluation),
        _overlap(evaluation),
        _failures(evaluation.failures),
        [textwrap.fill(note, WIDTH) for note in evaluation.notes],
    ]
    return "\n\n".join("\n".join(lines) for lines in sections if lines)


def _table(e: Evaluation | PairEvaluation) -> list[str]:
    """A row for each predictor."""
    if isinstance(e, PairEvaluation):
        keys, subject, seen = ["accuracy"], f"{e.n:,} pairs", e.trained_on
    else:
        keys, subject = list(CORRELATIONS), f"{e.n:,} images, against the labels' '{e.against}'"
        seen = len(e.overlap.paths) if e.overlap else None
    first = printable(next(iter(e.predictor.values()), ""))
    rows = [
        ["", *(TITLES[key] for key in keys)],
        [first, *(_ranged(getattr(e, key), getattr(e, f"{key}_interval")) for key in keys)],
    ]
    for rival in e.rivals:
        figures = rival.figures.values()
        rows.append([printable(rival.name), *(_figure(each.value) for each in figures)])
        rows.append(["  difference", *(_ranged(d.difference, d.interval, "+") for d in figures)])
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    paired = f" Differences are from {first}, on the same resamples." * bool(e.rivals)
    trained = {first: seen} | {printable(rival.name): rival.trained_on for rival in e.rivals}
    return [
        f"On {subject}",
        *("   ".join(map(str.ljust, row, widths)).rstrip() for row in rows),
        f"In brackets, 95% intervals.{paired}",
        *(
            f"OVERLAP: {name} was trained on {count:,} of the images, so its figures flatter it."
            for name, count in trained.items()
            if count
        ),
    ]


def _ranged(value: float, ends: tuple[float, float], sign: str = "") -> str:
    return f"{_figure(value, sign)} ({_figure(ends[0], sign)} to {_figure(ends[1], sign)})"


def _headline(e: Evaluation) -> list[str]:
    def interval(ends: tuple[float, float]) -> str:
        return f"95% interval {_figure(ends[0])} to {_figure(ends[1])}"

    rows = [
        ("SRCC", e.srcc, interval(e.srcc_interval)),
        ("PLCC", e.plcc, interval(e.plcc_interval)),
        ("Kendall's tau", e.kendall, interval(e.kendall_interval)),
        ("MSE", e.mse, f"the labels' own mean gives {_figure(e.baseline.mse)}"),
        ("EMD", e.emd, f"their mean histogram gives {_figure(e.baseline.emd)}"),
        (
            f"Accuracy at {e.threshold:g}",
            e.accuracy,
            f"the larger class gives {_figure(e.baseline.accuracy)}",
        ),
        ("SRCC of deviation", e.std_srcc, "predicted against the raters' disagreement"),
    ]
    subject = printable(e.predictor.get("scores", f"The model's '{e.output}'"))
    return [
        f"{subject} against the labels' '{e.against}', on {e.n:,} images",
        *(
            f"  {name:<18}{_figure(value):>9}   {'' if math.isnan(value) else remark}".rstrip()
            for name, value, remark in (rows if e.model_scale else rows[:3])
        ),
    ]


def _bands(evaluation: Evaluation) -> list[str]:
    if not evaluation.bands:
        return []
    return [
        f"{'Rating':<20}{'images':>9}{'bias':>9}{'mean error':>12}",
        *(
            f"  {f'{band.low:g} to {band.high:g}':<18}{band.n:>9,}"
            f"{_figure(band.bias, '+'):>9}{_figure(band.mae):>12}"
            for band in evaluation.bands
        ),
    ]


def _attributes(evaluation: Evaluation) -> list[str]:
    if len(evaluation.attributes) == 1:
        return []
    width = max(18, *(len(row.name) for row in evaluation.attributes))
    return [
        f"{'Against each label':<{width + 2}}{'images':>9}{'SRCC':>9}{'PLCC':>12}",
        *(
            f"  {row.name:<{width}}{row.n:>9,}{_figure(row.srcc):>9}{_figure(row.plcc):>12}"
            for row in evaluation.attributes
        ),
    ]


def _overlap(evaluation: Evaluation) -> list[str]:
    if evaluation.overlap is None:
        return []
    paths, others = evaluation.overlap.paths, evaluation.overlap.others
    if not paths:
        return ["None of these files is among the model's training images."]
    lines = [
        f"OVERLAP: the model was trained on {len(paths):,} of these {evaluation.n:,} images, "
        "so the figures above flatter it."
    ]
    if others.n:
        lines.append(
            f"On the other {others.n:,}: SRCC {_figure(others.srcc)}, PLCC {_figure(others.plcc)}."
        )
    lines += [f"  {printable(path)}" for path in paths[:LISTED_OVERLAP]]
    if len(paths) > LISTED_OVERLAP:
        lines.append(f"  and {len(paths) - LISTED_OVERLAP:,} more, which --json lists")
    return lines


def _failures(failures: list[Failure]) -> list[str]:
    if not failures:
        return []
    missing = sum(failure.missing for failure in failures)
    return [
        f"Left out: {missing:,} missing and {len(failures) - missing:,} damaged or unreadable",
        *(
            f"  {f'row {failure.row}: ' if failure.row else ''}"
            f"{printable(failure.path)}: {printable(failure.error)}"
            for failure in failures
        ),
    ]


def _figure(value: float, sign: str = "") -> str:
    return "-" if math.isnan(value) else f"{value:{sign}.3f}"


def _without_nan(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _without_nan(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_without_nan(item) for item in value]
    return None if isinstance(value, float) and math.isnan(value) else value
