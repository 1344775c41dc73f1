"""Makes the README's pictures, report.jpg, cull.jpg and explain.jpg in docs/images.

    python docs/make_screenshots.py DATA

DATA holds `unsplash/images` (the Unsplash part of BIQ2021) and `camera/canon-7d.jpg` (CC0).
No person is in any of the photos. Needs Playwright, and Chromium on PATH.
"""

import argparse
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from PIL import Image, ImageFilter
from playwright.sync_api import sync_playwright

# fmt: off
UNSPLASH = {
    "stag": "2199", "penguin": "5030", "peak": "5710", "mug": "6108", "leaves": "1864",
    "balconies": "5602", "husky": "1691", "leaf": "7438", "tea": "3466", "lanterns": "5865",
    "skyline": "2824", "cow": "5212", "ferns": "0230", "cereal": "3778", "rust": "4531",
    "salad": "3910", "fields": "4069", "darter": "5142", "smoothie": "3680", "towers": "2723",
    "cat": "5217", "garlic": "0193", "sunset": "2028", "elephant": "4740", "palms": "7028",
    "lights": "0090", "lion": "4670", "dahlia": "2619", "okra": "2157", "pony": "7304",
    "eagle": "5262", "window": "2518", "fish": "1333", "sprig": "6804", "berries": "3781",
}
# fmt: on


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--model", default="default")
    parser.add_argument("--to", type=Path, default=Path(__file__).parent / "images")
    options = parser.parse_args()
    options.to.mkdir(exist_ok=True)
    camera = options.data / "camera" / "canon-7d.jpg"

    def sightly(*arguments):
        subprocess.run([sys.executable, "-m", "sightly", *map(str, arguments)], check=True)

    figure = options.to / "explain.jpg"
    sightly("explain", camera, "-o", figure, "--overwrite", "--model", options.model)

    with tempfile.TemporaryDirectory() as temporary, sync_playwright() as playwright:
        folder = Path(temporary)
        shutil.copy(camera, folder)
        for name, number in UNSPLASH.items():
            photo = options.data / "unsplash" / "images" / f"ss03_{number}.webp"
            shutil.copy(photo, folder / f"{name}.webp")
        sightly(
            "score",
            *sorted(folder.iterdir()),
            "-o",
            folder / "scores.jsonl",
            "--model",
            options.model,
        )
        report = [sys.executable, "-m", "sightly", "report", "scores.jsonl"]
        subprocess.run(report, cwd=folder, check=True)

        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(viewport={"width": 1500, "height": 1195}, color_scheme="dark")
        page.goto((folder / "report.html").as_uri(), wait_until="networkidle")
        page.screenshot(path=options.to / "report.jpg", quality=85)

        make_shoot(folder, shoot := folder / "summer")
        page = browser.new_page(viewport={"width": 1500, "height": 945}, color_scheme="dark")
        command = [sys.executable, "-m", "sightly", "cull", shoot, "--model", options.model]
        with subprocess.Popen([*command, "--no-browser"], stderr=subprocess.PIPE) as cull:
            try:
                page.goto(cull.stderr.readline().decode().split()[-1])
                page.wait_for_selector(".card")
                page.wait_for_selector("#progress", state="hidden", timeout=300_000)
                for key in ("Home", "p", "4", "k", "x", "ArrowRight", "p", "3"):
                    page.keyboard.press(key)
                page.wait_for_timeout(3000)
                page.screenshot(path=options.to / "cull.jpg", quality=85)
            finally:
                cull.terminate()


def make_shoot(photos, shoot):
    """Every third photo becomes a burst, in which all frames but one are softened."""
    shoot.mkdir()
    for number, name in enumerate(UNSPLASH):
        photo = Image.open(photos / f"{name}.webp").crop((0, 40, 288, 248))
        for frame in range(1 if number % 3 != 2 else 3 + number % 5):
            softened = photo.filter(ImageFilter.GaussianBlur(frame and 1 + frame / 4))
            softened.save(shoot / f"IMG_{4100 + 10 * number + frame}.jpg", quality=95)


if __name__ == "__main__":
    main()
