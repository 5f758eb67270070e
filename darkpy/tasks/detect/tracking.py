"""Following objects through a video, by their boxes alone.

As in SORT (Bewley et al., 2016), a Kalman filter for each track says where its next box is due, and
the track takes the detection of its class that overlaps that most. As in ByteTrack (Zhang et al.,
2022), boxes below the threshold then get their turn: they start no track, but carry one on while
its object is blurred or half hidden. Times are in seconds, since frames may be skipped.
"""

from collections import Counter
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from darkpy import boxes
from darkpy.tasks.thresholds import Threshold

WEAK = 0.4  # of the threshold: the least score that carries a track on
LEAST_IOU = 0.3  # between the box that is due and a detection
CONFIRMING = 0.15  # seconds for which a track must last without a gap, to get its number
LONGEST_GAP = 1.0  # seconds for which a track outlives its last box
# What a second adds to the variance of a place, a speed and a size. A detection's variance is 1.
PLACE_DRIFT, SPEED_DRIFT, SIZE_DRIFT = 10, 100, 5
UNKNOWN_SPEED = 400  # the variance of a new track's


@dataclass
class Track:
    """An object that moves at a steady speed and keeps its size, but for drift."""

    label: int
    box: list[float]  # x, y, w, h in pixels
    began: float
    seen: float  # when it had that box
    number: int | None = None
    speed: tuple[float, float] = (0, 0)
    # Of the place, of place and speed together, of the speed and of the size, along either axis.
    variances: tuple[float, float, float, float] = (1, 0, UNKNOWN_SPEED, 1)

    def due(self, now: float) -> list[float]:
        (x, y, w, h), elapsed = self.box, now - self.seen
        return [x + self.speed[0] * elapsed, y + self.speed[1] * elapsed, w, h]

    def correct(self, box: list[float], now: float) -> None:
        """Follow a detection: the more closely, the less sure the track has become."""
        (place, both, speed, size), t, due = self.variances, now - self.seen, self.due(now)
        place += t * (2 * both + t * speed + PLACE_DRIFT)
        both, speed, size = both + t * speed, speed + t * SPEED_DRIFT, size + t * SIZE_DRIFT
        place_gain, speed_gain = place / (place + 1), both / (place + 1)
        size_gain = size / (size + 1)
        errors = [found - expected for found, expected in zip(box, due)]
        gains = place_gain, place_gain, size_gain, size_gain
        self.box = [x + gain * error for x, gain, error in zip(due, gains, errors)]
        self.speed = self.speed[0] + speed_gain * errors[0], self.speed[1] + speed_gain * errors[1]
        self.variances = place_gain, speed_gain, speed - speed_gain * both, size_gain
        self.seen = now


class BoxTracker:
    def __init__(self, names: list[str], thresholds: np.ndarray) -> None:
        self.names, self.thresholds = names, thresholds.tolist()
        self.threshold: Threshold = dict(zip(names, (WEAK * thresholds).tolist()))
        self.seen: dict[str, int] = Counter()
        self.tracks: list[Track] = []
        self.is_opening = True  # In the first frame, boxes get their numbers at once.

    def follow(self, found: Any, seconds: float) -> Any:
        """From a BoxPrediction at the weak threshold to one at the real one, with steady boxes."""
        pairs = zip(found.detections, found.classes)
        is_strong = [each.probability >= self.thresholds[label] for each, label in pairs]
        corners = np.reshape([each.box for each in found.detections], (-1, 4))
        tracks = self._step(boxes.from_corners(corners), found.classes, is_strong, seconds)
        steady = boxes.to_corners(np.reshape([track.box for track in tracks], (-1, 4)))
        steady = steady.clip(0, 2 * [found.width, found.height]).tolist()
        strong = (each for each, is_kept in zip(found.detections, is_strong) if is_kept)
        return replace(
            found,
            detections=[each._replace(box=tuple(box)) for each, box in zip(strong, steady)],
            best=None if tracks else found.best or found.detections[0],
            classes=[track.label for track in tracks],
            tracks=[track.number for track in tracks],
        )

    def _step(
        self, found: np.ndarray, labels: list[int], is_strong: list[bool], now: float
    ) -> list[Track]:
        """The track of each strong one among a frame's boxes (k, 4)."""
        owners, rows = self._match(found, labels, is_strong, now), found.tolist()
        for row, track in owners.items():
            track.correct(rows[row], now)
        self.tracks = [x for x in self.tracks if now - x.seen <= (LONGEST_GAP if x.number else 0)]
        strong = [row for row in range(len(rows)) if is_strong[row]]
        for row in strong:
            if row not in owners:
                owners[row] = Track(labels[row], rows[row], now, now)
                self.tracks.append(owners[row])
            if not owners[row].number and (now - owners[row].began > CONFIRMING or self.is_opening):
                self.seen[self.names[labels[row]]] += 1
                owners[row].number = sum(self.seen.values())
        self.is_opening = False
        return [owners[row] for row in strong]

    def _match(
        self, found: np.ndarray, labels: list[int], is_strong: list[bool], now: float
    ) -> dict[int, Track]:
        """The track for some of the boxes. Strong boxes choose first, and confirmed tracks."""
        if not (self.tracks and labels):
            return {}
        tracks, owners, taken = self.tracks, {}, set()
        overlaps = boxes.iou(np.array([track.due(now) for track in tracks])[:, None], found)
        pairs = [
            (not is_strong[row], not tracks[i].number, -overlaps[i, row], i, row)
            for i, row in np.argwhere(overlaps >= LEAST_IOU).tolist()
            if tracks[i].label == labels[row]
        ]
        for *_, i, row in sorted(pairs):
            if i not in taken and row not in owners:
                taken.add(i)
                owners[row] = tracks[i]
        return owners
