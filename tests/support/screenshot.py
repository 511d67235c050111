"""Opens reports in the system's Chromium. As a script, it takes the README's picture of one:

python tests/support/screenshot.py [KERNEL|ID|FILE.json]... [--store DIR]
"""

import argparse
import contextlib
import io
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from PIL import Image

CHROMIUM = next(filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None)
MAX_BYTES = 250_000


@contextlib.contextmanager
def chromium():
    from playwright.sync_api import sync_playwright  # A machine with no browser need not have it.

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM, args=["--disable-gpu", "--disable-quic"])


def shoot(html, picture, rows):
    with chromium() as browser:
        page = browser.new_page(viewport={"width": 1160, "height": 400}, device_scale_factor=1.5, offline=True)
        page.goto(html.as_uri())
        bottoms = page.eval_on_selector_all(".card:visible", "all => all.map(c => c.getBoundingClientRect().bottom)")
        bottom = sorted(set(bottoms))[:rows][-1]
        shot = page.screenshot(full_page=True, clip={"x": 0, "y": 0, "width": 1160, "height": bottom + 11})
    Image.open(io.BytesIO(shot)).convert("RGB").quantize(256).save(picture, optimize=True)


def main():
    parser = argparse.ArgumentParser(description="Other arguments go to `tunefork report`.", allow_abbrev=False)
    parser.add_argument("--png", type=Path, default=Path(__file__).parents[2] / "docs/images/report.png")
    parser.add_argument("--rows", type=int, default=2, help="how many rows of cards to take")
    options, rest = parser.parse_known_args()
    if CHROMIUM is None:
        sys.exit("chromium is not on PATH")
    with tempfile.TemporaryDirectory() as folder:
        html = Path(folder, "report.html")
        if code := subprocess.run([sys.executable, "-m", "tunefork", "report", *rest, "-o", html]).returncode:
            sys.exit(code)
        options.png.parent.mkdir(exist_ok=True)
        shoot(html, options.png, options.rows)
    size = options.png.stat().st_size
    print(f"{options.png}: {size:,} bytes")
    if size > MAX_BYTES:
        sys.exit(f"that is over {MAX_BYTES:,} bytes: take fewer --rows")


if __name__ == "__main__":
    main()
