"""Each kind of label file, brought to the columns of a plain one."""

import json
import logging
import os
import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sightly.errors import SightlyError
from sightly.images.formats import PICTURE_SUFFIXES
from sightly.ratings.scales import Scale
from sightly.sheets import Sheet, column_name, parse_sheet, read_text

log = logging.getLogger(__name__)

IMAGE_COLUMNS = (
    *("image", "path", "image_path", "file", "filename", "file_name", "imagefile"),
    *("imagename", "image_name", "image_id", "photo", "picture"),
)
SCORE_COLUMNS = ("score", "gt_score", "mos", "rating", "stars", "mean")
STD_COLUMNS = ("std", "score_std", "sd", "stdev")

_NAME_AND_SCORE = re.compile(
    rf"\s*([^,;|]+\.(?:{'|'.join(PICTURE_SUFFIXES)}))[ \t]+([-+.,0-9e]+)\s*", re.IGNORECASE
)
AADB_FOLDERS = ("datasetImages_originalSize", "datasetImages", "datasetImages_warp256")
KONIQ_VOTES = {f"c{k}": f"votes_{k}" for k in range(1, 6)}

AVA_FIELDS = ("index", "image_id", *(f"votes_{k}" for k in range(1, 11)), "tag1", "tag2", "contest")
PARA_OUTPUTS = {
    "aestheticscore": "score",
    "qualityscore": "quality",
    "compositionscore": "composition",
    "colorscore": "color",
    "dofscore": "dof",
    "lightscore": "light",
    "contentscore": "content",
    "contentpreference": "content_preference",
    "willingnesstoshare": "willingness_to_share",
}
AADB_ATTRIBUTES = {
    "balacingelements": "balancing_elements",  # as AADB spells it
    "balancingelements": "balancing_elements",
    "colorharmony": "color_harmony",
    "content": "content",
    "dof": "dof",
    "light": "light",
    "motionblur": "motion_blur",
    "object": "object",
    "repetition": "repetition",
    "ruleofthirds": "rule_of_thirds",
    "symmetry": "symmetry",
    "vividcolor": "vivid_color",
}


@dataclass(frozen=True)
class LabelFile:
    """A sheet with the plain column names, and what its kind of file implies."""

    sheet: Sheet
    names: list[str]  # each row's image, relative to `folder`
    folder: Path
    kind: str = "plain"
    attributes: tuple[str, ...] = ()  # further outputs, which are read on request
    scales: Mapping[str, Scale] = field(default_factory=dict)
    losers: list[str] | None = None  # in a table of pairs, whose `names` are the winners


def open_table(path: Path, key: Collection[str]) -> Sheet:
    """JSON, a list of names and scores, or a table whose header has one of the names in `key`."""
    return _table(read_text(path), path, key)


def _table(text: str, path: Path, key: Collection[str]) -> Sheet:
    if re.match(r"\s*(\[\s*[\[{\]]|\{)", text):
        return _json_sheet(text, path)
    if _NAME_AND_SCORE.fullmatch(re.split("[\r\n]", text.lstrip()[:2000])[0]):
        return _score_list(text, path)
    return parse_sheet(text, path, key)


def open_labels(
    labels: Path, images: Path | None, columns: Mapping[str, str], spare: Collection[str]
) -> LabelFile:
    """`columns` has other names for "image" and "score". One that is among `spare` is used only
    if the file has no usual column."""
    if labels.is_dir():
        return _starred_folder(labels)
    text = read_text(labels)
    if re.match(r"\s*[0-9]+([ \t]+-?[0-9]+){14}[ \t]*(\r|\n|$)", text):
        return _numbered_images(_ava_sheet(text, labels), images, "AVA")
    named = [columns["image"]] if "image" in columns else []
    sheet = _table(text, labels, (*named, *IMAGE_COLUMNS, "winner"))
    if re.fullmatch(r"imgList\w+_score", labels.stem):
        return _aadb_lists(sheet, images)
    for role, name in columns.items():
        usual = IMAGE_COLUMNS if role == "image" else SCORE_COLUMNS
        others = [n for n in sheet.names if n in usual or (role == "score" and n[:4] == "vote")]
        if name not in spare or (name in sheet.names and not others):
            sheet.column(name)
            sheet = _renamed(sheet, {n: f"({n})" for n in others} | {name: role})
    if {"winner", "loser"} <= set(sheet.names):
        winners, losers = (sheet.column(name).to_pylist() for name in ("winner", "loser"))
        return LabelFile(sheet, winners, images or labels.parent, "pairs", losers=losers)
    if {"sessionid", "aestheticscore_mean"} <= set(sheet.names):
        return _para(sheet, images)
    sheet = _koniq(_label_studio(_plain_names(sheet)))
    if "image" not in sheet.names and "image_id" in sheet.names:
        return _numbered_images(sheet, images, "plain")
    file = LabelFile(sheet, sheet.column("image").to_pylist(), images or labels.parent)
    return _aadb(file) if {"colorharmony", "vividcolor"} <= set(sheet.names) else file


def _renamed(sheet: Sheet, names: Mapping[str, str]) -> Sheet:
    cells = sheet.cells.rename_columns([names.get(name, name) for name in sheet.names])
    return replace(sheet, cells=cells)


def _plain_names(sheet: Sheet) -> Sheet:
    names = {}
    image_columns = [name for name in IMAGE_COLUMNS if name != "image_id"]
    for synonyms in (image_columns, SCORE_COLUMNS, STD_COLUMNS):
        if found := [name for name in synonyms if name in sheet.names]:
            names[found[0]] = synonyms[0]
    if not any(name.startswith("votes_") for name in sheet.names):
        if {"score2", "score11"} <= set(sheet.names) and "score1" not in sheet.names:
            # TANet names AVA's vote counts after their places in AVA.txt.
            names |= {f"score{k + 1}": f"votes_{k}" for k in range(1, 11)}
        elif {"image_id", "rating_1", "rating_10"} <= set(sheet.names):
            names |= {f"rating_{k}": f"votes_{k}" for k in range(1, 11)}
        else:
            matches = (re.fullmatch(r"votes?[_-]?([0-9]+)", name) for name in sheet.names)
            names |= {match[0]: f"votes_{match[1]}" for match in matches if match}
    return _renamed(sheet, names)


def _with_column(sheet: Sheet, name: str, cells: Any) -> Sheet:
    return replace(sheet, cells=sheet.cells.set_column(sheet.names.index(name), name, [cells]))


def _label_studio(sheet: Sheet) -> Sheet:
    """It writes a rating as [{"rating":5}], and a row for each annotator."""
    if "annotation_id" not in sheet.names or "score" not in sheet.names:
        return sheet
    pattern = r"""^\s*\[\s*\{\s*["'](?:rating|number)["']:\s*([^,}]*)\}\s*\]\s*$"""
    plain = pc.replace_substring_regex(sheet.column("score"), pattern, r"\1").combine_chunks()
    sheet = _with_column(sheet, "score", plain)
    return sheet if "rater" in sheet.names else _renamed(sheet, {"annotator": "rater"})


def _koniq(sheet: Sheet) -> Sheet:
    """Its votes and their deviation are from 1 to 5. In one of its files, MOS goes up to 100."""
    if not {*KONIQ_VOTES, "c_total", "score", "std"} <= set(sheet.names):
        return sheet
    if not (sheet.numbers("score") > 5).any():
        return _renamed(sheet, KONIQ_VOTES)
    return _with_column(sheet, "std", pa.array(sheet.numbers("std") * 100 / 4).cast(pa.string()))


def _aadb_lists(sheet: Sheet, images: Path | None) -> LabelFile:
    """AADB has a list of names and scores for each attribute."""
    names, source = sheet.column("image").to_pylist(), sheet.source
    beside = source.parent
    cells = sheet.cells
    for path in sorted(beside.glob(f"{source.stem.removesuffix('score')}*.txt")):
        if (attribute := path.stem.rpartition("_")[2].lower()) in AADB_ATTRIBUTES:
            other = _score_list(read_text(path), path).cells
            values = other["score"].take(pc.index_in(cells["image"], other["image"]))
            cells = cells.append_column(attribute, values.fill_null(""))
    places = (above / name for above in (beside, beside.absolute().parent) for name in AADB_FOLDERS)
    folder = images or _first_folder(*places, beside)
    return _aadb(LabelFile(replace(sheet, cells=cells), names, folder))


def _score_list(text: str, source: Path) -> Sheet:
    lines = {row: line.strip() for row, line in enumerate(text.splitlines(), 1) if line.strip()}
    fields = [(line.rsplit(maxsplit=1) + [""])[:2] for line in lines.values()]  # noqa: RUF005
    columns = {"image": [name for name, _ in fields], "score": [score for _, score in fields]}
    return Sheet(source, pa.table(columns), np.fromiter(lines, np.int64), " ")


def _numbered_images(sheet: Sheet, images: Path | None, kind: str) -> LabelFile:
    """AVA and its copies name an image by its number alone."""
    names = [f"{name}.jpg" if name.isdigit() else name for name in sheet.words("image_id")]
    beside = sheet.source.parent
    return LabelFile(sheet, names, images or _first_folder(beside / "images", beside), kind)


def _para(sheet: Sheet, images: Path | None) -> LabelFile:
    names = {}
    for name in sheet.names:
        subject, _, part = name.partition("_")
        if output := PARA_OUTPUTS.get(subject):
            prefix = "" if output == "score" else f"{output}_"
            names[name] = {"mean": output, "std": f"{prefix}std"}.get(part, f"{prefix}votes_{part}")
    sessions_and_names = zip(sheet.words("sessionid"), sheet.words("imagename"), strict=True)
    beside = sheet.source.parent
    if images is None:
        folder = _first_folder(beside / "imgs", beside.absolute().parent / "imgs", beside)
    else:
        folder = _first_folder(images / "imgs", images)
    outputs = [output for output in PARA_OUTPUTS.values() if output in names.values()]
    return LabelFile(
        _renamed(sheet, names),
        [f"{session}/{name}" for session, name in sessions_and_names],
        folder,
        "PARA",
        attributes=tuple(outputs[1:]),
        scales=dict.fromkeys(outputs, (1.0, 5.0)),
    )


def _aadb(file: LabelFile) -> LabelFile:
    sheet = _renamed(file.sheet, AADB_ATTRIBUTES)
    attributes = tuple(name for name in sheet.names if name in AADB_ATTRIBUTES.values())
    scales = dict.fromkeys(attributes, (-1.0, 1.0))
    scales |= dict.fromkeys(("score", "repetition", "symmetry"), (0.0, 1.0))
    return replace(file, sheet=sheet, kind="AADB", attributes=attributes, scales=scales)


def _starred_folder(folder: Path) -> LabelFile:
    from sightly.images.xmp import Decision, read_decision
    from sightly.ratings.culls import ratings_of_cull
    from sightly.sources.walk import find_pictures

    pictures = list(find_pictures([str(folder)]))
    decisions = [read_decision(Path(picture)) for picture in pictures]
    stars = ratings_of_cull(decisions, [Path(picture).with_suffix("") for picture in pictures])
    pairs = zip(decisions, stars, strict=True)
    if unmarked := sum(bool(count) for decision, count in pairs if decision == Decision()):
        log.warning("only keepers are marked, so the %d other pictures count as 1", unmarked)
    rated = {picture: count for picture, count in zip(pictures, stars, strict=True) if count}
    if not rated:
        raise SightlyError(
            f"none of the {len(stars):,} pictures in {folder} has a star rating of yours in XMP; "
            "have your photo program write its ratings to the files, or give a label file"
        )
    cells = pa.table({"score": [str(count) for count in rated.values()]})
    sheet = Sheet(folder, cells, np.zeros(len(rated), dtype=np.int64))
    names = [os.path.relpath(picture, folder) for picture in rated]
    return LabelFile(sheet, names, folder, "stars", scales={"score": (1.0, 5.0)})


def _ava_sheet(text: str, source: Path) -> Sheet:
    lines = {row: line for row, line in enumerate(text.splitlines(), start=1) if line.strip()}
    fields = pc.ascii_split_whitespace(pa.array([line.strip() for line in lines.values()]))
    rows = np.fromiter(lines, dtype=np.int64)
    if (wrong := np.asarray(fields.value_lengths()) != len(AVA_FIELDS)).any():
        raise SightlyError(
            f"{source}, row {rows[wrong.argmax()]}: a row of AVA.txt has {len(AVA_FIELDS)} numbers"
        )
    columns = [pc.list_element(fields, place) for place in range(len(AVA_FIELDS))]
    return Sheet(source, pa.table(columns, names=AVA_FIELDS), rows)


def _json_sheet(text: str, source: Path) -> Sheet:
    """A list of objects, as idealo and Q-Align publish AVA, or one object a line."""
    try:
        if text.lstrip().startswith("["):
            entries = json.loads(text)
        else:
            entries = [json.loads(line) for line in text.split("\n") if line.strip()]
    except (ValueError, RecursionError) as error:
        raise SightlyError(
            f"{source} is neither a JSON list of objects nor one object a line: {error}"
        ) from None
    if not entries or not all(isinstance(entry, dict) for entry in entries):
        raise SightlyError(f"{source} must hold one JSON object for each image")
    records = [_json_cells(entry) for entry in entries]
    names = dict.fromkeys(name for record in records for name in record)
    cells = pa.table({name: [record.get(name, "") for record in records] for name in names})
    return Sheet(source, cells, np.arange(1, len(records) + 1))


def _json_cells(entry: dict[str, Any]) -> dict[str, str]:
    cells: dict[str, str] = {}
    for key, value in entry.items():
        name = column_name(key)
        if name in ("label", "votes") and isinstance(value, list):
            cells |= {f"votes_{k}": str(count) for k, count in enumerate(value, start=1)}
        elif value is not None:
            cells[name] = str(value).encode(errors="backslashreplace").decode()
    return cells


def _first_folder(*candidates: Path) -> Path:
    return next((folder for folder in candidates if folder.is_dir()), candidates[-1])
