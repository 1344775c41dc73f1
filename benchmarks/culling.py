"""How soon `sightly cull` shows its first picture, and each next one, while it scores the rest.

    python benchmarks/culling.py SHOOT [--model default] [--steps 30]

It needs Chromium. It makes no decision, and leaves only SHOOT/.sightly behind.
"""

import argparse
import shutil
import statistics
import subprocess
import sys
import time

from playwright.sync_api import sync_playwright

# From the key to the first frame that is painted with the next picture, at its large size.
STEP = """async () => {
  const shown = () => document.querySelector(".pane img[src^='large']")?.src;
  const before = shown(), start = performance.now();
  document.activeElement.dispatchEvent(
    new KeyboardEvent("keydown", { key: "ArrowRight", bubbles: true }));
  do await new Promise(requestAnimationFrame); while (!shown() || shown() === before);
  await new Promise((painted) => setTimeout(painted));
  return performance.now() - start;
}"""


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shoot")
    parser.add_argument("--model", default="default")
    parser.add_argument("--steps", type=int, default=30)
    options = parser.parse_args()
    command = [sys.executable, "-m", "sightly", "cull", options.shoot, "--no-browser"]
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(viewport={"width": 1440, "height": 900})
        start = time.perf_counter()
        with subprocess.Popen([*command, "--model", options.model], stderr=subprocess.PIPE) as cull:
            try:
                page.goto(cull.stderr.readline().decode().split()[-1])
                page.wait_for_selector(".card img")
                print(f"first picture: {time.perf_counter() - start:.1f} s")
                page.keyboard.press("Enter")
                times = []
                for _ in range(options.steps):
                    time.sleep(1)  # a look at the picture
                    times.append(page.evaluate(STEP))
                print(f"next picture: median {statistics.median(times):.0f} ms,", end=" ")
                print(f"longest {max(times):.0f} ms, among {page.inner_text('#tally span')}")
            finally:
                cull.terminate()


if __name__ == "__main__":
    main()
