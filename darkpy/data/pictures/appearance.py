"""Noticing that an image is unlike the training data, such as dark on light for light on dark."""

import numpy as np

from darkpy.data.pictures.images import invert

Appearance = dict[str, list[float]]  # each feature's lowest and highest usual value

MARGIN = 0.15  # how far beyond the usual range a feature may lie, for pixels in 0..1


def measure_appearance(samples: list[dict[str, np.ndarray]]) -> Appearance:
    """From the `features` of some batches of training images."""
    merged = {name: np.concatenate([sample[name] for sample in samples]) for name in samples[0]}
    return {name: np.quantile(v, (0.001, 0.999)).round(4).tolist() for name, v in merged.items()}


def features(images: np.ndarray) -> dict[str, np.ndarray]:
    """A few numbers for each of the images (n, H, W, C), from a grid of about 16x16 pixels."""
    grid = images[:, :: max(1, images.shape[1] // 16), :: max(1, images.shape[2] // 16)]
    white = np.iinfo(images.dtype).max * images.shape[3]
    grey = grid @ np.full(images.shape[3], 1 / white, np.float32)
    edges = np.concatenate([grey[:, 0], grey[:, -1], grey[:, :, 0], grey[:, :, -1]], axis=1)
    return {"background": edges.mean(axis=1), "brightness": grey.mean(axis=(1, 2))}


def unlike_training(images: np.ndarray, appearance: Appearance) -> list[str | None]:
    """A remark for each image that is far from the training images, and None for the others."""
    remarks: list[str | None] = [None] * len(images)
    excess = _excess(images, appearance)
    for i in np.flatnonzero(abs(excess) > MARGIN):
        remark = f"unlike the training data: it is much {'lighter' if excess[i] > 0 else 'darker'}"
        # A photo of paper is grey, not white, so its negative need only come much nearer.
        if abs(_excess(invert(images[i : i + 1]), appearance)[0]) < abs(excess[i]) * 0.75:
            remark += "; if light and dark are swapped, try --invert"
        remarks[i] = remark
    return remarks


def _excess(images: np.ndarray, appearance: Appearance) -> np.ndarray:
    """How far each image's most unusual feature lies above (+) or below (-) its usual range."""
    worst = np.zeros(len(images))
    for name, values in features(images).items():
        if name in appearance:
            beyond = values - values.clip(appearance[name][0], appearance[name][1])
            worst = np.where(abs(beyond) > abs(worst), beyond, worst)
    return worst
