"""Labels and predictors in, an evaluation out."""

import csv
import logging
import math
import os
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any, TypeAlias

from sightly import figures
from sightly.errors import SightlyError
from sightly.evaluation.measure import (
    Evaluation,
    PairEvaluation,
    compared_output,
    measure,
    measure_pairs,
    on_common_images,
    on_label_scale,
)
from sightly.evaluation.predictions import Predictions, bins_of_output, collect
from sightly.evaluation.scatter import scatter_plot
from sightly.evaluation.score_tables import open_scores, predictions_in
from sightly.files import check_target, replacing
from sightly.models.folder import load_model
from sightly.names import cell_of
from sightly.ratings.read import read_ratings
from sightly.ratings.scales import Scale
from sightly.ratings.splits import Split
from sightly.ratings.table import Ratings
from sightly.sheets import column_name

log = logging.getLogger(__name__)

PathName: TypeAlias = str | os.PathLike[str]


def evaluate(
    labels: PathName | Ratings,
    model: PathName | Sequence[PathName] = (),
    *,
    scores: PathName | Sequence[PathName] = (),
    output: str = "score",
    images: PathName | None = None,
    image_column: str | None = None,
    score_column: str | None = None,
    scale: Scale | None = None,
    group: str | None = None,
    rater: str | None = None,
    attributes: Sequence[str] = (),
    split: Split | None = None,
    test_list: PathName | None = None,
    threshold: float | None = None,
    plot: PathName | None = None,
    predictions: PathName | None = None,
    overwrite: bool = False,
    device: str = "auto",
    precision: str = "auto",
    encoder: PathName | None = None,
    progress: Callable[[Iterable[Any], int, str], Iterable[Any]] = lambda items, *_: items,
) -> Evaluation | PairEvaluation:
    """Measure how well models and tables of scores predict `labels`, as `sightly evaluate` does.

    The result is that of the first model, or else of the first table. The others are its `rivals`.

    Args:
        labels: A label file, a folder of starred photos, or what `read_ratings` returned.
        model, scores: One or several models, and tables of any predictor's scores. With neither,
            the default model.
        output: Which of a model's outputs to measure.
        images, image_column, score_column, scale, group, rater, attributes, split, test_list:
            How the files are read.
        threshold: Above which a picture is good, for accuracy.
        plot, predictions: Files to write, which are replaced only with `overwrite`.
        device, precision, encoder: As for `Scorer`.
        progress: Wraps the results as they are scored, given their number and a title.

    Raises:
        SightlyError: For unusable labels, models or scores, or under three images to measure on.
    """
    tables = [Path(each) for each in _listed(scores)]
    models = _listed(model) or ([] if tables else ["default"])
    if plot:
        figures.check_target(Path(plot), overwrite)
    for source in (labels.source if isinstance(labels, Ratings) else labels, *tables):
        if predictions:
            check_target(Path(predictions), overwrite, Path(source))
    bins = [bins_of_output(load_model(each), output) for each in models]
    image_column, score_column = (
        name and column_name(name) for name in (image_column, score_column)
    )
    sheets = [open_scores(table, image_column) for table in tables]

    if isinstance(labels, Ratings):
        ratings = labels
    else:
        ratings = read_ratings(
            labels,
            images,
            scale=scale,
            likely_scale=(bins[0][0], bins[0][-1]) if bins else None,
            group=group,
            rater=rater,
            outputs=["all", *attributes],
            outputs_if_present=[output],
            split=split,
            usual_split="test",
            test_list=test_list,
            image_column=image_column,
            score_column=score_column,
            # A column that a table of scores has is meant for it, though the labels have it too.
            spare_columns={name for sheet in sheets for name in sheet.names},
        )
        for note in ratings.notes:
            log.info(note)
    if plot and ratings.pairs is not None:
        raise SightlyError("pairs have no ratings to plot")

    of_tables = [predictions_in(s, ratings, output, image_column, score_column) for s in sheets]
    of_models = []
    for each in models:
        from sightly.scoring.scorer import Scorer

        scorer = Scorer(each, device=device, precision=precision, encoder=encoder)
        results = progress(scorer.score_many(ratings.images), len(ratings), "Scoring")
        of_models.append(collect(results, ratings, scorer, os.fspath(each), output))
    everyones = [*of_models, *of_tables]
    first, *rivals = on_common_images(everyones)
    evaluation: Evaluation | PairEvaluation
    if ratings.pairs is not None:
        evaluation = measure_pairs(ratings, first, rivals)
    else:
        evaluation = measure(ratings, first, threshold, rivals)
        if plot:
            _, predicted, rated = on_label_scale(first, compared_output(ratings, output))
            figures.save(scatter_plot(evaluation, predicted, rated), Path(plot))
    if predictions:
        _write_predictions(Path(predictions), ratings, everyones)
    return evaluation


def _listed(names: PathName | Sequence[PathName]) -> list[PathName]:
    return [names] if isinstance(names, str | os.PathLike) else list(names)


def _write_predictions(path: Path, ratings: Ratings, everyones: list[Predictions]) -> None:
    names = [cell_of(each.name) for each in everyones] if everyones[1:] else [everyones[0].output]
    columns = [each.mean for each in everyones]
    if ratings.pairs is None:
        names.insert(0, "rating")
        columns.insert(0, compared_output(ratings, everyones[0].output).mean)
    with replacing(path) as partial, partial.open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file)
        writer.writerow(["image", *names])
        for image, *values in zip(ratings.images, *columns, strict=True):
            writer.writerow([cell_of(image), *("" if math.isnan(x) else float(x) for x in values)])
