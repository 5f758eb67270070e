"""The choices on which a detector's figures depend, and in which programs differ."""

from dataclasses import dataclass

import numpy as np

CANDIDATES = 30_000  # of one image's boxes, only the likeliest so many are looked at
USUAL_THRESHOLD = 0.25  # Darknet's, for a model that has none of its own


@dataclass(frozen=True)
class Rule:
    """By default it is COCO's, as in pycocotools."""

    least: float = 0.001  # the lowest score that counts in AP
    overlap: float = 0.45  # with more, the likelier of two boxes of a class suppresses the other
    most: int = 100  # boxes of one class in one image that count in AP
    clips: bool = True  # boxes end at the picture's edges
    ious: tuple[float, ...] = tuple(np.linspace(0.5, 0.95, 10).tolist())  # that a hit needs
    points: int = 101  # the recalls at which AP takes the precision; 0 takes the whole area
    falls_back: bool = True  # a box whose nearest truth is taken may match another
    centres: bool = False  # letterbox bars count as equal, though one may be a pixel wider


DARKNET = Rule(
    least=0.005, most=CANDIDATES, clips=False, ious=(0.5,), points=0, falls_back=False, centres=True
)
