"""A sheet's columns of votes, means and deviations, as an output."""

import re
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sightly.errors import SightlyError
from sightly.ratings.distributions import moments, spread
from sightly.ratings.scales import Scale, bins_of, describe, even_bins, infer_scale
from sightly.ratings.table import RatedOutput
from sightly.sheets import Sheet

MOST_VOTE_COLUMNS = 101
_VOTES = re.compile(r"(?:(.+)_)?votes_(-?[0-9]+(?:\.[0-9]+)?)")


def vote_columns(sheet: Sheet) -> dict[str, dict[float, str]]:
    """For each output that has votes, its columns by the score that they count."""
    found: dict[str, dict[float, str]] = {}
    for name in sheet.names:
        if match := _VOTES.fullmatch(name):
            found.setdefault(match[1] or "score", {})[float(match[2])] = name
    return {output: dict(sorted(columns.items())) for output, columns in found.items()}


def read_output(sheet: Sheet, name: str, scale: Scale | None, likely: Scale | None) -> RatedOutput:
    """Votes are taken where a row has them, and otherwise its mean and deviation."""
    columns = vote_columns(sheet).get(name)
    if columns is None:
        if name not in sheet.names:
            prefix = "" if name == "score" else f"{name}_"
            raise SightlyError(
                f"{sheet.source} has neither a column '{name}' nor '{prefix}votes_1', "
                f"'{prefix}votes_2' and so on; its columns are {', '.join(sheet.names)}"
            )
        mean = sheet.numbers(name)
        bins = bins_of(scale or _guess_scale(sheet, name, mean, likely))
        std, target = _around_means(sheet, name, mean, bins)
        return RatedOutput(name, bins, mean, std, target.astype(np.float32), False, scale is None)

    bins = _vote_bins(sheet, columns, scale)
    target = _shares(sheet, list(columns.values()))
    mean, std = moments(target, bins)
    stated = np.isnan(mean) & (name in sheet.names)
    if stated.any():
        rest = sheet.subset(stated)
        mean[stated] = rest.numbers(name)
        std[stated], target[stated] = _around_means(rest, name, mean[stated], bins)
    counted = bool(np.isnan(mean[stated]).all())
    # Rounding in the sum must not tell apart two images whose votes have the same mean.
    return RatedOutput(name, bins, mean.round(12), std, target.astype(np.float32), counted)


def refuse(sheet: Sheet, name: str, wrong: NDArray[Any], problem: str) -> None:
    if wrong.any():
        index = int(wrong.argmax())
        others = f" (and in {wrong.sum() - 1:,} more rows)" if wrong.sum() > 1 else ""
        cell = sheet.column(name)[index].as_py().strip()
        raise SightlyError(f"{sheet.where(index)}: {name} is {cell}{others}; {problem}")


def _vote_bins(sheet: Sheet, columns: dict[float, str], scale: Scale | None) -> tuple[float, ...]:
    values = tuple(columns)
    if not 2 <= len(values) <= MOST_VOTE_COLUMNS or np.ptp(np.diff(values)) > 1e-6:
        raise SightlyError(
            f"{sheet.source} needs 2 to {MOST_VOTE_COLUMNS} vote columns with none left out, "
            f"but has {', '.join(list(columns.values())[:20])}"
        )
    return values if scale is None else even_bins(scale, len(values))


def _shares(sheet: Sheet, names: list[str]) -> NDArray[np.float64]:
    """An empty cell is no votes; a row without votes is NaN."""
    cells = np.column_stack([sheet.numbers(name) for name in names])
    votes = np.nan_to_num(cells)
    total = votes.sum(axis=1)
    are_shares = np.isclose(total, 1, rtol=0.05) | np.isclose(total, 100, rtol=0.05)
    for name, counts, absent in zip(names, votes.T, np.isnan(cells).T, strict=True):
        if (absent := absent & (total > 0)).any():
            unknown = absent & ~np.isin(sheet.words(name), ("", "-"))
            refuse(sheet, name, unknown, "a row needs all of its vote counts, or none")
        refuse(sheet, name, counts < 0, "votes cannot be negative")
        refuse(
            sheet,
            name,
            (counts % 1 != 0) & ~are_shares,
            "votes are whole numbers with no thousands separator, or shares that sum to 1 or 100",
        )
    return np.asarray(votes / np.where(total > 0, total, np.nan)[:, None])


def _around_means(
    sheet: Sheet, name: str, mean: NDArray[np.float64], bins: tuple[float, ...]
) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    scale = describe((bins[0], bins[-1]))
    refuse(sheet, name, (mean < bins[0]) | (mean > bins[-1]), f"the scale is {scale}")
    std = np.full(len(sheet), np.nan)
    if (std_name := "std" if name == "score" else f"{name}_std") in sheet.names:
        std = np.where(np.isnan(mean), np.nan, sheet.numbers(std_name))
        wrong = (std < 0) | (std > bins[-1] - bins[0])
        refuse(sheet, std_name, wrong, f"that is no deviation on a scale from {scale}")
    return std, spread(mean, std, bins)


def _guess_scale(sheet: Sheet, name: str, mean: NDArray[np.float64], likely: Scale | None) -> Scale:
    values = np.sort(mean[~np.isnan(mean)])
    if len(values) == 0 or values[0] == values[-1]:
        # Such labels are refused later, with their rows; any scale that holds them will do.
        value = values[0] if len(values) else 0.0
        return value - abs(value) - 1, value + abs(value) + 1
    # A slip such as 55 among stars would otherwise squeeze every real rating into one bin.
    trimmed = max(1, len(values) // 100)
    bulk = values[trimmed:-trimmed]
    if len(bulk) >= 8 and bulk[0] < bulk[-1]:
        low, high = infer_scale(bulk)
        refuse(
            sheet,
            name,
            (mean < low - (high - low) * 1.25) | (mean > high + (high - low) * 1.25),
            f"the others lie within {describe((low, high))}. Correct it, or give --scale",
        )
    return infer_scale(values, likely)
