import re
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import httpx
import pytest
from PIL import ImageFilter
from playwright.sync_api import expect

from sightly import Scorer
from sightly.curate.shoot import TASTE, Shoot
from sightly.errors import SightlyError
from sightly.images.xmp import Decision, read_decision
from sightly.training.taste import TasteLearner

ODD = '<img src=x onerror="alert(1)"> & a name far too long for its card.jpg'


@pytest.fixture
def folder(tmp_path, photo, jpeg):
    """A burst of three whose second frame is sharp, 14 single photos and a broken file."""
    folder = tmp_path / "shoot"
    folder.mkdir()
    scene = photo(0, (1500, 1000))
    for number, blur in enumerate([2, 0, 3]):
        frame = scene.filter(ImageFilter.GaussianBlur(blur))
        (folder / f"burst{number}.jpg").write_bytes(jpeg(frame, number / 4))
    for number in range(1, 15):
        name = ODD if number == 3 else f"{number:02}.jpg"
        (folder / name).write_bytes(jpeg(photo(number, (240, 160)), 100 * number))
    (folder / "01.nef").write_bytes(b"the other half")
    (folder / "broken.jpg").write_bytes(b"no picture")
    return folder


@contextmanager
def culling(folder, model):
    """Yields the page's address. It ends with a kill, which must lose nothing."""
    command = [sys.executable, "-m", "sightly", "cull", folder, "--model", model, "--no-browser"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            line = process.stderr.readline()
            assert "http://127.0.0.1:" in line, line + process.stderr.read()
            yield line.split()[-1]
        finally:
            process.kill()


def open_page(page, address):
    page.goto(address)
    expect(page.locator("#progress")).to_be_hidden(timeout=120_000)
    expect(page.locator(".card .score").first).not_to_be_empty(timeout=120_000)


def press(page, *keys):
    for key in keys:
        page.keyboard.press(key)


@contextmanager
def finished(folder, learner):
    shoot = Shoot(folder)
    shoot.start(lambda: learner)
    deadline = time.monotonic() + 120
    while (status := shoot.changes(0))["progress"] < 1:
        assert time.monotonic() < deadline and "Stopped" not in status["activity"], status
        time.sleep(0.05)
    yield shoot
    shoot.close()


def test_from_a_folder_to_exported_picks(page, folder, tiny_model, tmp_path):
    current, tally = page.locator(".current:visible .file"), page.locator("#tally")
    with culling(folder, tiny_model) as address:
        open_page(page, address)
        page.reload()
        press(page, "End", "Home")
        expect(page.locator(".card.stack")).to_contain_text("sharpest of 3")
        expect(current).to_have_text("burst1.jpg")

        press(page, "c", "z")
        panes = page.locator(".pane img[src^='full']")
        expect(panes).to_have_count(2)
        expect(panes.first).to_have_css("width", "1500px")
        before = panes.first.evaluate("image => image.style.left")
        page.mouse.move(300, 400)
        page.mouse.down()
        page.mouse.move(200, 380, steps=4)
        page.mouse.up()
        lefts = panes.evaluate_all("images => images.map(image => image.style.left)")
        assert lefts[0] == lefts[1] != before
        page.go_back()
        expect(page.locator("#viewer")).to_be_hidden()

        press(page, "k", "p", "4", "x", "Control+z")
        expect(current).to_have_text(ODD)
        expect(tally).to_have_text("18 shots2 picked2 rejected")
        other = page.context.new_page()
        other.goto(address)
        expect(other.locator(".card.picked")).to_have_count(2)
        press(other, "End", "ArrowLeft", "p")
        expect(tally).to_contain_text("3 picked")
    expect(page.locator("#offline")).to_be_visible()
    press(page, "p")
    expect(page.locator("#failure")).to_contain_text("Sightly is not running")

    folder = folder.rename(tmp_path / "renamed")
    expected = {"burst0.jpg": ("reject", 0), "01.nef": ("pick", 0), "02.jpg": ("none", 4)}
    assert {name: read_decision(folder / name) for name in expected} == expected
    assert read_decision(folder / ODD) == Decision()
    with culling(folder, tiny_model) as address:
        open_page(page, address)
        page.select_option("#show", "picks")
        expect(page.locator(".card")).to_have_count(3)
        page.get_by_role("button", name="Export picks").click()
        page.get_by_role("button", name="Export", exact=True).click()
        expect(page.locator("#news")).to_contain_text("Copied 3 of 3")
    copies = {path.name for path in (tmp_path / "renamed-picks").iterdir()}
    assert {name for name in copies if not name.endswith("xmp")} == {
        *("burst1.jpg", "01.jpg", "01.nef", "14.jpg")
    }
    assert "01.xmp" in copies


def test_keys_act_only_in_sight_and_strangers_are_refused(page, folder, tiny_model):
    page.set_viewport_size({"width": 800, "height": 600})
    (folder / "01.jpg.xmp").write_text("not XMP")
    with culling(folder, tiny_model) as address:
        open_page(page, address)
        press(page, "Home", "ArrowRight", "p")
        expect(page.locator("#failure")).to_contain_text(re.compile("Not saved: 01.*not valid XMP"))
        page.locator("#sort").focus()
        press(page, "5")
        page.locator("#scroller").evaluate("grid => grid.scrollTo(0, 1e6)")
        page.locator("main").focus()
        press(page, "x")
        expect(page.locator(".card.current")).to_be_in_viewport()
        expect(page.locator(".problem")).to_contain_text("not a picture")
        press(page, "3")
        expect(page.locator(".stars .on")).to_have_count(3)
        assert len(list(folder.glob("*.xmp"))) == 2

        root = address.rsplit("/", 2)[0]
        with httpx.Client(trust_env=False) as client:
            for answer in (
                client.get(f"{root}/"),
                client.get(f"{root}/guess/small/0"),
                client.get(f"{address}small/0", headers={"Host": "other.example"}),
                client.post(f"{address}frames/0", json={}, headers={"Origin": "http://a.example"}),
            ):
                assert answer.status_code == 403
            assert client.post(f"{address}frames/0", json={"stars": 6}).status_code == 422
            assert client.get(f"{address}full/99").status_code == 404


def test_a_taste_is_learned_saved_and_kept_without_scoring_again(folder, tiny_model, tmp_path):
    learner = TasteLearner(tiny_model)
    with finished(folder, learner) as shoot:
        with pytest.raises(SightlyError, match="needs 10"):
            shoot.learn()
        scorer = Scorer(tiny_model)
        singles = [entry for entry in shoot.entries if entry.name[:2].isdigit()][1:]
        for entry in singles:
            assert entry.score == pytest.approx(scorer.score(entry.shot.files[0]).score, abs=0.02)
        singles.sort(key=lambda entry: entry.score)
        for entry in singles[:4]:
            shoot.decide(entry, "pick", None)
        assert "from 4 decisions, and from" in shoot.learn()
        kept, rest = (sum(e.score for e in part) / len(part) for part in (singles[:4], singles[4:]))
        assert kept > rest
        learned = {entry.name: entry.score for entry in shoot.entries}

    folder = folder.rename(tmp_path / "renamed")
    saved = Scorer(folder / TASTE).score(folder / "02.jpg").score
    assert saved == pytest.approx(learned["02.jpg"], abs=0.02)
    learner.features = None  # it would fail if it were called
    with finished(folder, learner) as shoot:
        assert {entry.name: entry.score for entry in shoot.entries} == pytest.approx(
            learned, abs=0.01
        )


def test_a_folder_without_pictures_is_refused(tmp_path):
    for place, cause in ((tmp_path, "no pictures"), (Path(tmp_path, "x"), "no folder")):
        with pytest.raises(SightlyError, match=cause):
            Shoot(place)
