"""A tiny detector, and pictures of red and green rectangles for it to learn."""

import numpy as np
from PIL import Image

BLOCK = (
    "[convolutional]\nbatch_normalize=1\nfilters={}\nsize=3\nstride={}\npad=1\nactivation=leaky\n"
)
HEAD = """\
[convolutional]
filters=auto
size=1
activation=linear

[yolo]
loss=darkpy
classes=auto
anchors=auto
num=2
mask=0,1
jitter=0
max=10
"""
CFG = "\n".join(
    [
        "[net]\nwidth=32\nheight=32\nchannels=3\nbatch=8\nepochs=25\nadam=1\nlearning_rate=0.01",
        "policy=cosine\nrolling_rate=0.1\nshift=2\nvalidation=0.2\n",
        *(BLOCK.format(16, stride) for stride in (2, 2, 1, 1)),
        HEAD,
    ]
)
NAMES = ["red", "green"]


def scene(*rectangles, size=(96, 64), seed=0):
    """Dark noise, with each `class, left, top, right, bottom` in its colour."""
    pixels = np.random.default_rng(seed).integers(0, 60, (size[1], size[0], 3), np.uint8)
    for label, left, top, right, bottom in rectangles:
        pixels[top:bottom, left:right, label] += 190
    return pixels


def write_scenes(root, names=NAMES, counts=(("train", 80), ("test", 12))):
    """YOLO's layout. Each half of a picture may have a rectangle."""
    rng = np.random.default_rng(0)
    for split, count in counts:
        for kind in ("images", "labels"):
            (root / split / kind).mkdir(parents=True)
        for number in range(count):
            rectangles = []
            for start in [half for half in (0, 48) if rng.random() < 0.8]:
                width, height = rng.integers(22, 42), rng.integers(18, 40)
                left, top = start + rng.integers(48 - width), rng.integers(64 - height)
                rectangles.append((rng.integers(len(names)), left, top, left + width, top + height))
            name = f"{rng.integers(1 << 60):x}" if number else "first"
            pixels = scene(*rectangles, seed=rng.integers(1 << 60))
            Image.fromarray(pixels).save(root / split / f"images/{name}.png")
            lines = [
                f"{label} {(a + c) / 192} {(b + d) / 128} {(c - a) / 96} {(d - b) / 64}\n"
                for label, a, b, c, d in rectangles
            ]
            (root / split / f"labels/{name}.txt").write_text("".join(lines))
    splits = "".join(f"{split}: {split}/images\n" for split, _ in counts)
    (root / "data.yaml").write_text(f"{splits}names: {names}\n")
    return root
