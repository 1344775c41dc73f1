import csv
import io

import numpy as np
import openpyxl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sightly.errors import SightlyError
from sightly.sheets import parse_sheet, read_sheet, read_text

CLEAN = "image,score,note\na.jpg,1.5,x\nb é.jpg,4,\n"


def parse(text):
    return parse_sheet(text, "labels.csv", ["image"])


@pytest.mark.parametrize(
    "data",
    [
        CLEAN.encode(),
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("cp1252"),
        CLEAN.encode("utf-16-le"),
        CLEAN.replace(",", "\t").encode("utf-16"),
        CLEAN.replace("\n", "\r\n").encode(),
        CLEAN.replace("\n", "\r").encode(),
        CLEAN.rstrip().encode(),
        CLEAN.replace(",", ";").replace("1.5", "1,5").encode(),
        CLEAN.replace("1.5", '"1,5"').encode(),
        CLEAN.replace(",", ", ").encode(),
        CLEAN.replace("\n", ",,\n").encode(),
        CLEAN.replace("4,", "4").encode(),
        CLEAN.replace("image,score", "IMAGE , Score").encode(),
        CLEAN.replace("x\n", "x\n\n  \n,,\nimage,score,note\n").encode(),
        ("sep=;\n" + CLEAN.replace(",", ";")).encode(),
        ('Image\nMy "best, of 2024\n\n' + CLEAN).encode(),
        ",image,score,kind\n0,a.jpg,1.5,image\n1,b é.jpg,4,scan\n".encode(),
        f"```csv\n{CLEAN}```\n".encode(),
        (CLEAN + "Total,5.5,\n").encode(),
        '"score", "image"\n"1.5", "a.jpg"\n"4", "b é.jpg"\n'.encode(),
    ],
)
def test_every_way_of_saving_gives_the_same_cells(tmp_path, data):
    (tmp_path / "labels.csv").write_bytes(data)
    sheet = read_sheet(tmp_path / "labels.csv", ["image"])
    assert sheet.column("image").to_pylist() == ["a.jpg", "b é.jpg"]
    assert sheet.numbers("score").tolist() == [1.5, 4]


def test_rows_are_numbered_as_a_spreadsheet_numbers_them():
    sheet = parse('Title\n\nimage,score,note\na,1,"two\nlines"\n\nb,2\n,,\nc,3,\n')
    assert dict(zip(sheet.words("image"), sheet.rows, strict=True)) == {"a": 4, "b": 6, "c": 8}


def test_short_rows_keep_their_place_in_a_file_of_several_blocks():
    lines = [f"{'x' * 40}{n},{n}" + ("" if n % 997 == 0 else ",") for n in range(60_000)]
    sheet = parse("image,score,note\n" + "\n".join(lines))
    assert np.array_equal(sheet.numbers("score"), np.arange(60_000))
    assert np.array_equal(sheet.rows, np.arange(60_000) + 2)


def test_empty_cells_are_nan():
    values = parse("image,score\na,\nb,n/a\nc,NaN\nd,1e1\n").numbers("score")
    np.testing.assert_array_equal(values, [np.nan, np.nan, np.nan, 10])


def test_three_decimals_after_a_comma_are_decimals_where_semicolons_separate():
    assert parse("image;score\na;5,125\nb;4\n").numbers("score").tolist() == [5.125, 4]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "is empty"),
        ("a.jpg,3\n", "no header row with a column 'image'"),
        ("image,score\na,1\nb,good\n", "row 3: 'good' in column 'score' is not a number"),
        ("image,score\na,1\nb,#DIV/0!\n", "row 3: '#DIV/0!'"),
        ("image,score\na,inf\n", "row 2: 'inf' in column 'score' is not a finite"),
        ('image,score\na,"1,234"\nb,7\n', "row 2: '1,234' in column 'score' is ambiguous"),
        ("image,score\na,1\nb,4,5\n", "row 3 has 3 cells, but the header has 2"),
        ('image,score\n"a,1\nb,2\n', "row 2: a quotation mark"),
        ('image,score,note\na,1,"so\nb,2,\n', "row 2: a quotation mark is never closed"),
        ("image,score,Score\na,1,2\n", "2 columns named 'score'"),
        ("image,value\na,1\n", "no column 'score'; its columns are image, value"),
    ],
)
def test_a_doubtful_file_is_refused_with_its_row(text, message):
    with pytest.raises(SightlyError, match="labels.csv") as refusal:  # noqa: RUF043
        parse(text).numbers("score")
    assert message in str(refusal.value)


def test_a_workbook_reads_as_its_table(tmp_path):
    book = openpyxl.Workbook()
    for row in (["Ratings"], [], [None, "Image", "Score"], [None, 953417, 1.5], [None, "é,\n", 4]):
        book.active.append(row)
    book.save(tmp_path / "labels.xlsx")
    sheet = read_sheet(tmp_path / "labels.xlsx", ["image"])
    assert sheet.column("image").to_pylist() == ["953417", "é,\n"]
    assert (sheet.numbers("score").tolist(), sheet.rows.tolist()) == ([1.5, 4], [4, 5])
    (tmp_path / "cut.xlsx").write_bytes((tmp_path / "labels.xlsx").read_bytes()[:999])
    with pytest.raises(SightlyError, match="no workbook"):
        read_sheet(tmp_path / "cut.xlsx", ["image"])


@given(st.text(st.characters(codec="utf-8", min_codepoint=1)), st.sampled_from(["utf-8", "utf-16"]))
def test_unicode_is_never_taken_for_another_encoding(tmp_path_factory, text, encoding):
    path = tmp_path_factory.getbasetemp() / "text.csv"
    path.write_bytes(f"image\n{text}".encode(encoding))
    assert read_text(path) == f"image\n{text}"


@settings(derandomize=True, deadline=None, max_examples=150)
@given(
    st.lists(
        st.tuples(st.text('ab ,;"\t\r\n|é<='), st.floats(allow_nan=False, allow_infinity=False)),
        min_size=1,
    ),
    st.sampled_from(",;\t|"),
)
def test_what_the_csv_module_writes_is_read_back(rows, separator):
    text = io.StringIO()
    csv.writer(text, delimiter=separator).writerows([("image", "score"), *rows])
    sheet = parse(text.getvalue())
    cells = zip(sheet.column("image").to_pylist(), sheet.numbers("score"), strict=True)
    assert list(cells) == rows


@settings(derandomize=True, deadline=None, max_examples=300)
@given(st.text('a1.,;" \n\r\0', max_size=30), st.sampled_from(["image,score\n", "image\n", ""]))
def test_any_text_is_read_or_refused(body, header):
    try:
        sheet = parse(header + body)
        assert len(sheet.numbers("score")) == len(sheet.rows)
    except SightlyError as refusal:
        assert "labels.csv" in str(refusal)
