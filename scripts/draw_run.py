"""Make the manual's two pictures from a real run: docs/run.svg and docs/feature-maps.png."""

import gzip
import html
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from PIL import Image

ROOT = Path(__file__).resolve().parent.parent
LINE, CHARACTER, MARGIN = 16, 7.3, 14  # pixels, at a font size of 12


def transcript(folder, *arguments):
    command = [sys.executable, "-m", "darkpy", *arguments]
    output = subprocess.check_output(command, cwd=folder, stderr=subprocess.STDOUT)
    lines = [line for line in output.decode().splitlines() if not line.startswith("note: ")]
    return f"$ python scripts/darkpy {' '.join(arguments)}", lines


with tempfile.TemporaryDirectory() as folder:
    train, training = transcript(folder, "train", "cfg/mnist.cfg")
    test, testing = transcript(folder, "test")
    digits = gzip.decompress((ROOT / "darkpy/data/mnist/t10k-images-idx3-ubyte.gz").read_bytes())
    Image.frombytes("L", (28, 28), digits[16:]).save(Path(folder, "7.png"))  # the first test image
    transcript(folder, "inspect", "7.png")
    shutil.copy(Path(folder, "7-maps.png"), ROOT / "docs/feature-maps.png")
ending = next(i for i, line in enumerate(training) if line.startswith("The run is in"))
lines = [train, *training[:ending], test, "...", testing[-1]]

width, height = round(CHARACTER * max(map(len, lines))) + 2 * MARGIN, LINE * len(lines) + 2 * MARGIN
rows = "\n".join(
    f'<text x="{MARGIN}" y="{MARGIN + LINE * number - 4}" '
    f'fill="{"#8ae234" if line.startswith("$") else "#e6e6e6"}">'
    f"{html.escape(line).replace(' ', '&#160;')}</text>"
    for number, line in enumerate(lines, start=1)
    if line
)
(ROOT / "docs/run.svg").write_text(
    f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" font-size="12" '
    'font-family="DejaVu Sans Mono, Menlo, Consolas, monospace">\n'
    f'<rect width="100%" height="100%" rx="8" fill="#1e2127"/>\n{rows}\n</svg>\n',
    encoding="utf-8",
)
