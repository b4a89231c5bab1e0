"""`python benchmarks/report_picture.py demo/results`: the pictures of the demo's report in the manual."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from PIL import Image, ImageChops

FOLDER = Path(__file__).parents[1] / "docs/images"
# Each picture's page, and a CSS selector for the parts of it that are shown.
PICTURES = {
    "demo-report": ("group.html", "h1, #result > :is(h2, .question, .verdict, .caveat, .terms)"),
    "demo-trust": ("group.html", "#trust > :is(h2, .question, .checks)"),
    "demo-patterns": ("group.html", "figure[id$=_patterns]"),
    "demo-timeline": ("sub-01.html", "figure[id$=run-1_timeline]"),
}
EXCERPT = """<style>body *:not(:is({0}), :is({0}) *, :has(:is({0}))), .tools {{ display: none !important; }}</style>"""
FLAGS = (
    *("--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking"),
    *("--disable-component-update", "--disable-sync", "--hide-scrollbars", "--window-size=980,2400"),
)
MARGIN = 16  # pixels
N_COLOURS = 128  # keeps each file under about 100 kB


def photograph(html: str, browser: str) -> Image.Image:
    with TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        page, shot = Path(folder, "page.html"), Path(folder, "shot.png")
        page.write_text(html, encoding="utf-8")
        # Chromium refuses to start as root with its sandbox.
        flags = [*FLAGS, *(["--no-sandbox"] if os.geteuid() == 0 else []), f"--user-data-dir={folder}/profile"]
        subprocess.run([browser, *flags, f"--screenshot={shot}", page.as_uri()], check=True, capture_output=True)
        return Image.open(shot).convert("RGB")


def main(root: Path) -> None:
    if not json.loads((root / "group/summary.json").read_text())["simulated"]:
        raise SystemExit(f"{root} holds real data, which must not enter the repository.")
    if not (browser := shutil.which("chromium") or shutil.which("google-chrome")):
        raise SystemExit("Chromium is needed on the PATH.")
    for name, (page, selector) in PICTURES.items():
        image = photograph((root / page).read_text(encoding="utf-8") + EXCERPT.format(selector), browser)
        if not (drawn := ImageChops.invert(image).getbbox()):
            raise SystemExit(f"Nothing in {page} matches {selector}.")
        image = image.crop((0, max(drawn[1] - MARGIN, 0), image.width, drawn[3] + MARGIN))
        path = FOLDER / f"{name}.png"
        image.quantize(N_COLOURS, Image.Quantize.MAXCOVERAGE).save(path, optimize=True)
        print(f"{path}: {path.stat().st_size:,} bytes")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
