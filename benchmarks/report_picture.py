"""`python benchmarks/report_picture.py demo/results`: the picture of the demo's report in the documentation."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from PIL import Image, ImageChops

from bids_decode.report.pages import render_page

PICTURE = Path(__file__).parents[1] / "docs/images/demo-report.png"
MOST_BYTES = 250_000
# Each question with its verdict and scores, and one brain figure.
EXCERPT = """<style>
section > *, #trust, #inputs, #methods, .tools { display: none; }
section > h2, #result > .question, .verdict, [id$=_importancemap] { display: block; }
section > .tiles { display: flex; }
figure, h2 { margin: 1.2rem 0 0.8rem; }
</style>"""
FLAGS = (
    *("--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking"),
    *("--disable-component-update", "--disable-sync", "--hide-scrollbars", "--window-size=980,1900"),
)


def main(root: Path) -> None:
    if not json.loads((root / Path("group/summary.json")).read_text())["simulated"]:
        raise SystemExit(f"{root} holds real data, which must not enter the repository.")
    if not (browser := shutil.which("chromium") or shutil.which("google-chrome")):
        raise SystemExit("Chromium is needed on the PATH.")
    with TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        page, shot = Path(folder, "group.html"), Path(folder, "shot.png")
        page.write_text(render_page(root, Path("group/summary.json"), figures=None).html + EXCERPT, encoding="utf-8")
        # Chromium refuses to start as root with its sandbox.
        flags = [*FLAGS, *(["--no-sandbox"] if os.geteuid() == 0 else []), f"--user-data-dir={folder}/profile"]
        subprocess.run([browser, *flags, f"--screenshot={shot}", page.as_uri()], check=True, capture_output=True)
        image = Image.open(shot).convert("RGB")
    bottom = ImageChops.invert(image).getbbox()[3] + 24
    PICTURE.parent.mkdir(exist_ok=True)
    image = image.crop((0, 0, image.width, bottom))
    image.save(PICTURE, optimize=True)
    if PICTURE.stat().st_size > MOST_BYTES:
        image.quantize(256).save(PICTURE, optimize=True)
    if (size := PICTURE.stat().st_size) > MOST_BYTES:
        raise SystemExit(f"{PICTURE} has {size:,} bytes, more than {MOST_BYTES:,}.")
    print(f"{PICTURE}: {size:,} bytes")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
