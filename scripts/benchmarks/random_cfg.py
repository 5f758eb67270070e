"""Networks that nobody has tuned a kernel to: odd widths, sizes, strides, groups and branches."""

import random

from darkpy.config.parser import render_section

FILTERS = [6, 10, 20, 24, 40, 48, 72, 96]
ACTIVATIONS = ["relu", "leaky", "leaky", "tanh", "mish", "swish", "logistic"]
MAX_PIXELS = 200_000  # in a batch, so that no step takes seconds


def draw_cfg(rng: random.Random) -> str:
    height, width, channels = rng.randint(17, 97), rng.randint(17, 97), rng.choice([1, 3, 3])
    batch = rng.randint(7, min(200, MAX_PIXELS // (height * width)))
    sections = [("net", {"batch": batch, "height": height, "width": width, "channels": channels})]
    style = {"batch_normalize": int(rng.random() < 0.7), "activation": rng.choice(ACTIVATIONS)}

    def convolve(filters: int, stride: int = 1) -> None:
        nonlocal channels
        divisors = [n for n in (2, 4, channels) if channels % n == filters % n == 0]
        groups = rng.choice(divisors) if divisors and rng.random() < 0.25 else 1
        size = rng.choice([1, 3, 3, 3, 5, 7])
        keys = {"filters": filters, "size": size, "stride": stride, "pad": 1, "groups": groups}
        sections.append(("convolutional", keys | style))
        channels = filters

    for filters in sorted(rng.choices(FILTERS, k=rng.randint(2, 4))):
        shrink = rng.choice(["pool", "pool", "stride", "even"])
        convolve(filters, stride=2 if shrink == "stride" else 1)
        block = rng.choice(["none", "plain", "shortcut", "route"])
        if block != "none":
            convolve(filters if block == "shortcut" else rng.choice(FILTERS))
        if block == "shortcut":
            sections.append(("shortcut", {"from": -2}))
        elif block == "route":
            sections.append(("route", {"layers": (-1, -2)}))
            channels += filters
        if shrink == "pool":
            sections.append(("maxpool", {"size": rng.choice([2, 2, 3]), "stride": 2}))
        elif shrink == "even":
            size = rng.choice([2, 4, 6])
            keys = {"filters": channels, "size": size, "stride": 2, "pad": 1}
            sections.append(("convolutional", keys | style))

    if rng.random() < 0.5:
        sections.append(("avgpool", {}))
    else:
        hidden = {"output": rng.choice([20, 72, 100]), "activation": style["activation"]}
        sections += [("connected", hidden), ("dropout", {"probability": 0.25})]
    sections.append(("connected", {"output": rng.choice([2, 7, 10, 37]), "activation": "linear"}))
    sections.append(("softmax", {}))
    return "\n".join(render_section(kind, keys) for kind, keys in sections)
