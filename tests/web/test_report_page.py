import json
import os

import pytest
from PIL import ImageFilter
from playwright.sync_api import expect

from sightly.images.digest import picture_digest
from sightly.names import cell_of
from sightly.pages.report import write_report
from sightly.ratings.read import read_ratings

ODD_NAMES = [
    '<img src=x onerror="alert(1)">.jpg',
    "<!--<script>.jpg",
    'it\'s "quoted", {{ 1 + 1 }};.jpg',
    "two\r\nlines.jpg",
    "=1+1 #50%.jpg",
    os.fsdecode(b"caf\xe9.jpg"),
]
ODD_FAILURE = {"path": "</script><b>x.jpg", "error": "truncated: </td><script>alert(2)</script>"}


@pytest.fixture
def open_report(page, picture, tmp_path, monkeypatch):
    """Pictures score 9, 8.5, 8 and so on down; their quality runs the other way."""
    monkeypatch.chdir(tmp_path)

    def open_report(names=tuple(f"p{n}.jpg" for n in range(12)), **options):
        rows = [{**ODD_FAILURE, "score": None}]
        for n, name in enumerate(names):
            picture(n).save(name)
            figures = {"score": 9 - n / 2, "std": 1, "percentile": 50, "quality": 1 + n / 2}
            shares = [0.5, 0.25, *[0] * 7, 0.25]
            rows.append({"path": cell_of(name), **figures, "distribution": shares})
        (tmp_path / "scores.jsonl").write_text("\n".join(map(json.dumps, rows)))
        write_report(tmp_path / "scores.jsonl", tmp_path / "report.html", **options)
        page.goto((tmp_path / "report.html").as_uri())

    return open_report


def download_ratings(page, tmp_path):
    with page.expect_download() as download:
        page.get_by_role("button", name="Download ratings").click()
    file = tmp_path / "Downloads" / download.value.suggested_filename
    download.value.save_as(file)
    ratings = read_ratings(file)
    assert ratings.score.bins == (1, 2, 3, 4, 5)
    return dict(zip(ratings.images, ratings.score.mean, strict=True))


def slide_to(page, score):
    levels = json.loads(page.locator("#data").text_content())["line"]["levels"]
    page.locator("#threshold").fill(str(levels.index(score)))


def test_cards_show_their_figures_and_can_be_sorted_and_filtered(page, open_report):
    open_report()
    first, names = page.locator(".card").first, page.locator(".card .file")
    expect(first.locator(".figures")).to_have_text("9.00quality 1.00")
    expect(first.locator(".shares i").nth(1)).to_have_attribute("title", "2: 25%")
    expect(first.locator("img")).to_have_js_property("naturalWidth", 96)
    page.select_option("#sort", "Highest quality")
    expect(names.first).to_have_text("p11.jpg")
    page.keyboard.press("/")
    page.keyboard.type("P1")
    expect(names).to_have_text(["p11.jpg", "p10.jpg", "p1.jpg"])
    expect(page.locator("#rated")).to_have_text("0 rated")


def test_the_threshold_counts_and_shows_both_sides(page, open_report):
    open_report()
    page.select_option("#show", "kept")
    slide_to(page, 7.5)
    expect(page.locator("#kept")).to_have_text("4")
    expect(page.locator(".card")).to_have_count(4)
    expect(page.locator("#above span").first).to_have_text("7.50")
    expect(page.locator("#below span").first).to_have_text("7.00")
    page.locator("#threshold").press("ArrowRight")
    expect(page.locator("#kept")).to_have_text("3")
    expect(page.locator("#command")).to_contain_text("--min-score 7.51")


def test_a_sample_says_so_and_still_counts_every_row(page, open_report):
    open_report(most_pictures=4)
    expect(page.locator("#sampled")).to_contain_text("4 of the 12 pictures")
    slide_to(page, 4)
    expect(page.locator("#kept")).to_have_text("11")


def test_ratings_by_keyboard_survive_a_reload_and_make_a_label_file(page, open_report, tmp_path):
    open_report()
    for key in ("5", "2", "ArrowRight", "3", "ArrowLeft", "0", "End", "Enter", "ArrowLeft", "1"):
        page.keyboard.press(key)
    expect(page.locator("#viewer .path")).to_contain_text("p11.jpg")
    page.keyboard.press("Escape")
    expect(page.locator(".card").last).to_be_focused()
    page.locator(".card").nth(5).get_by_label("Rate 4 of 5").click()
    page.reload()
    expect(page.locator(".card").first.locator(".stars .on")).to_have_count(5)
    rated = {"p0.jpg": 5, "p1.jpg": 2, "p5.jpg": 4, "p10.jpg": 1}
    assert download_ratings(page, tmp_path) == {str(tmp_path / n): s for n, s in rated.items()}


def test_a_rating_follows_its_picture_and_not_its_name(page, open_report, tmp_path):
    open_report(["a.jpg", "b.jpg"])
    # As a report of format 1 kept it.
    page.evaluate("key => localStorage.setItem(key, 2)", f"sightly.rating.v1:{tmp_path}/b.jpg")
    page.reload()
    page.keyboard.press("ArrowRight")
    page.keyboard.press("5")
    open_report(["moved.jpg", "also.jpg", "a.jpg", "b.jpg"])
    rated = {"moved.jpg": 5, "also.jpg": 2}
    assert download_ratings(page, tmp_path) == {str(tmp_path / n): s for n, s in rated.items()}


def test_a_key_rates_nothing_that_was_scrolled_out_of_sight(page, open_report):
    page.set_viewport_size({"width": 600, "height": 500})
    open_report()
    page.keyboard.press("5")  # the first card is below the window, and is only brought into it
    page.keyboard.press("5")
    page.evaluate("scrollTo(0, document.body.scrollHeight)")
    page.locator(".card").last.hover()
    page.keyboard.press("2")
    expect(page.locator(".card").last).to_be_focused()
    expect(page.locator("#rated")).to_have_text("1 rated")


def test_odd_names_stay_text_and_reach_the_label_file(page, open_report, tmp_path):
    open_report(ODD_NAMES)
    assert page.locator(".card .file").all_text_contents() == [*ODD_NAMES[:-1], r"caf\xe9.jpg"]
    assert page.locator("#failures td").all_text_contents() == list(ODD_FAILURE.values())
    assert page.locator("script").count() == 2
    page.locator(".card .frame").first.click()
    for key in "123451":
        expect(page.locator("#viewer img[src^='file:']")).to_be_visible()
        page.keyboard.press(key)
    page.keyboard.press("Escape")
    assert list(download_ratings(page, tmp_path)) == [str(tmp_path / name) for name in ODD_NAMES]


def test_the_user_is_told_when_ratings_cannot_be_kept(page, open_report):
    page.add_init_script("Storage.prototype.setItem = () => { throw new Error('full'); }")
    open_report()
    expect(page.locator("#unsaved")).to_be_hidden()
    page.keyboard.press("3")
    expect(page.locator("#unsaved")).to_be_visible()
    expect(page.locator("#rated")).to_have_text("1 rated")


def test_only_failures(page, open_report):
    open_report([])
    expect(page.get_by_role("cell", name=ODD_FAILURE["error"])).to_be_visible()


def test_dark_mode_and_a_phones_width(page, open_report):
    open_report()
    page.emulate_media(color_scheme="dark")
    page.set_viewport_size({"width": 360, "height": 700})
    expect(page.locator("body")).to_have_css("background-color", "rgb(19, 20, 22)")
    assert page.evaluate("document.documentElement.scrollWidth") <= 360


def test_a_key_rates_nothing_that_is_not_outlined(page, open_report):
    open_report()
    page.keyboard.press("5")
    first = page.locator(".card").first
    for lose_the_outline in (page.reload, page.locator("#threshold").focus):
        lose_the_outline()
        page.keyboard.press("1")
        expect(first).to_be_focused()
        expect(first.locator(".stars .on")).to_have_count(5)


def test_the_view_outlives_a_reload_and_the_keys_come_back(page, open_report):
    open_report()
    slide_to(page, 6)
    page.select_option("#sort", "Worst first")
    expect(page.locator(".card").first).to_be_focused()
    page.reload()
    expect(page.locator("#level")).to_have_text("6.00")
    expect(page.locator(".card .file").first).to_have_text("p11.jpg")
    page.keyboard.press("/")
    page.keyboard.type("p3\n")
    expect(page.locator(".card")).to_be_focused()
    page.keyboard.press("Enter")
    expect(page.locator("#viewer")).to_be_visible()
    page.go_back()
    expect(page.locator("#viewer")).to_be_hidden()
    expect(page.locator(".card")).to_be_focused()


@pytest.mark.parametrize("has_digests", [True, False])
def test_a_new_sample_keeps_earlier_ratings(page, open_report, tmp_path, has_digests):
    open_report()
    for key in "123451234512":
        page.keyboard.press(key)
    ratings, scores = download_ratings(page, tmp_path), tmp_path / "scores.jsonl"
    rows = [json.loads(line) for line in scores.read_text().splitlines()[1:]]
    for row in rows if has_digests else ():
        row["digest"] = picture_digest(row["path"])
    scores.write_text("\n".join(map(json.dumps, rows)))
    write_report(scores, tmp_path / "report.html", most_pictures=4)
    page.reload()
    expect(page.locator(".card")).to_have_count(4)
    assert download_ratings(page, tmp_path) == ratings
    assert len(ratings) == 12


def test_pairs_count_as_for_select_and_bursts_are_marked(page, photo, jpeg, tmp_path):
    sharp, soft = photo(0), photo(0).filter(ImageFilter.GaussianBlur(2))
    files = {"a.jpg": jpeg(soft, 0), "b.jpg": jpeg(sharp, 0.2), "b.nef": jpeg(sharp, 0.2)}
    for name, content in files.items():
        (tmp_path / name).write_bytes(content)
    rows = [f"{tmp_path / name},{9 - place}," for place, name in enumerate(files)]
    failures = [f"{n}.jpg,,{'rare' if n == 1500 else 'common'}" for n in range(2000)]
    (tmp_path / "scores.csv").write_text("\n".join(["path,score,error", *rows, *failures]))
    write_report(tmp_path / "scores.csv", tmp_path / "report.html")
    page.goto((tmp_path / "report.html").as_uri())
    slide_to(page, 7)
    expect(page.locator(".line h2")).to_contain_text("2 shots kept")
    expect(page.locator(".card .badge")).to_have_text(["softer", *["sharpest of 2"] * 2])
    page.select_option("#show", "distinct")
    expect(page.locator(".card .file")).to_have_text(["b.jpg", "b.nef"])
    expect(page.locator("#failures td").nth(1)).to_have_text("rare")
