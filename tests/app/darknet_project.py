"""A detector's project as Darknet's users lay it out, with red and green boxes to find."""

from pathlib import Path

import numpy as np
from PIL import Image

NAMES = ["red", 'green "A"/B', "unseen"]
CFG = """
[net] width=64 height=64 channels=3 batch=8 subdivisions=2 max_batches=900 adam=1
learning_rate=0.01 burn_in=10 policy=steps steps=700 scales=.1
angle=0 exposure=1.2 mosaic=1 mix_until=.3
[convolutional] batch_normalize=1 filters=16 size=4 stride=4 activation=leaky
[convolutional] batch_normalize=1 filters=16 size=5 pad=1 stride=2 activation=leaky
[convolutional] batch_normalize=1 filters=32 size=5 pad=1 stride=2 activation=leaky
[convolutional] filters=16 size=1 activation=linear
[yolo] mask=0,1 anchors=16,16,26,26 classes=3 num=2 jitter=.1 ignore_thresh=.7 random=0
"""


def write_darknet_project(folder):
    """obj.data, yolo.cfg, and pictures of 96x80 in obj/, with their labels beside them."""
    folder, rng = Path(folder), np.random.default_rng(0)
    (folder / "obj").mkdir()
    for number in range(60):
        pixels, lines = rng.integers(0, 60, (80, 96, 3), np.uint8), []
        for half, colour in enumerate(rng.permutation(2)):
            width, height = rng.integers(22, 40, 2)
            left, top = 48 * half + rng.integers(48 - width), rng.integers(80 - height)
            pixels[top : top + height, left : left + width, colour] += 180
            box = (left + width / 2) / 96, (top + height / 2) / 80, width / 96, height / 80
            lines.append(" ".join(map(str, (colour, *box))))
        Image.fromarray(pixels).save(folder / f"obj/im_{number}.png")
        (folder / f"obj/im_{number}.txt").write_text("\n".join(lines))
    for name, numbers in {"train": range(48), "valid": range(48, 60)}.items():
        (folder / f"{name}.txt").write_text("".join(f"obj/im_{n}.png\n" for n in numbers))
    (folder / "obj.names").write_text("\n".join(NAMES))
    (folder / "obj.data").write_text(
        "classes = 3\ntrain = train.txt\nvalid = valid.txt\nnames = obj.names\nbackup = backup/\n"
    )
    (folder / "yolo.cfg").write_text("\n".join(CFG.split()))
