"""A tiny U-Net, and masks of red and green rectangles for it to learn from scratch."""

import detectors
import numpy as np
from PIL import Image

CFG = "\n".join(
    [
        "[net]\nwidth=48\nheight=32\nchannels=3\nbatch=4\nepochs=8\nadam=1\nlearning_rate=0.02",
        "policy=cosine\nrolling_rate=0.1\nflip=1\nshift=2\nvalidation=0.2\n",
        *(detectors.BLOCK.format(8, stride) for stride in (2, 2)),
        "[upsample]\nstride=2\n\n[route]\nlayers=-1,0\n",
        detectors.BLOCK.format(8, 1),
        "[convolutional]\nfilters=classes\nactivation=linear\n",
        "[upsample]\nstride=2\ninterpolation=bilinear\n\n[softmax]\nspatial=1\n",
    ]
)
NAMES = ["background", *detectors.NAMES]


def write_masked(root, counts=(("train", 40), ("test", 6))):
    """The pictures differ in size, and the top rows of the masks are not counted."""
    rng = np.random.default_rng(0)
    for split, count in counts:
        for kind in ("images", "masks"):
            (root / split / kind).mkdir(parents=True)
        for _ in range(count):
            mask = np.zeros(rng.integers((60, 90), (80, 120)), np.uint8)
            pixels = rng.integers(0, 60, (*mask.shape, 3), np.uint8)
            for label in (1, 2):
                (top, left), (height, width) = (
                    rng.integers((0, 0), (45, 75)),
                    rng.integers(15, 40, 2),
                )
                mask[top : top + height, left : left + width] = label
            pixels[..., :2] += np.uint8([[0, 0], [190, 0], [0, 190]])[mask]
            mask[:3], name = 255, f"{rng.integers(1 << 60):x}.png"
            Image.fromarray(pixels).save(root / split / "images" / name)
            Image.fromarray(mask).save(root / split / "masks" / name)
    (root / "classes.txt").write_text("\n".join(NAMES))
    return root
