"""Following objects through a video, by their boxes alone.

Each track expects its next box by moving its last at a steady speed, and takes the detection of its
class that overlaps that most. As in ByteTrack (Zhang et al., 2022), boxes below the threshold then
get their turn: they start no track, but carry one on while its object is blurred or half hidden.
"""

from collections import Counter
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from darkpy import boxes
from darkpy.tasks.thresholds import Threshold

WEAK = 0.4  # of the threshold: the least score that carries a track on
LEAST_IOU = 0.25  # between the expected box and a detection
CONFIRMING = 3  # detections that a track needs to get its number
LONGEST_GAP = 1.0  # seconds for which a track outlives its last box
# The share of a surprise by which the centre and the size follow it; and the same for the speed.
GAIN, SPEED_GAIN = np.array([0.6, 0.6, 0.4, 0.4]), 0.15


@dataclass
class Track:
    label: int
    box: np.ndarray  # x, y, w, h in pixels
    seconds: float  # when it was there
    speed: np.ndarray = field(default_factory=lambda: np.zeros(4))  # of the box, a second
    steps: int = 0  # boxes since the first
    hits: int = 1  # boxes that reached the threshold
    number: int | None = None

    def move(self, expected: np.ndarray, box: np.ndarray, seconds: float) -> None:
        """An alpha-beta filter: what a Kalman filter settles to. A young track follows closely."""
        self.steps += 1
        surprise, elapsed = box - expected, max(seconds - self.seconds, 1e-6)
        self.box = expected + surprise * np.maximum(GAIN, 1 / self.steps)
        self.speed[:2] += surprise[:2] * (max(SPEED_GAIN, 1 / (self.steps + 1)) / elapsed)
        self.seconds = seconds


class BoxTracker:
    def __init__(self, names: list[str], thresholds: np.ndarray) -> None:
        self.names, self.thresholds = names, thresholds.tolist()
        self.threshold: Threshold = dict(zip(names, (WEAK * thresholds).tolist()))
        self.seen: dict[str, int] = Counter()
        self.tracks: list[Track] = []

    def follow(self, found: Any, seconds: float) -> Any:
        """From a BoxPrediction at the weak threshold, to the one at the real threshold."""
        pairs = zip(found.detections, found.classes)
        is_strong = [each.probability >= self.thresholds[label] for each, label in pairs]
        corners = np.reshape([each.box for each in found.detections], (-1, 4))
        numbers = self.step(boxes.from_corners(corners), found.classes, is_strong, seconds)
        detections, classes, tracks = (
            [x for x, is_kept in zip(values, is_strong) if is_kept]
            for values in (found.detections, found.classes, numbers)
        )
        best = None if detections else found.best or found.detections[0]
        return replace(found, detections=detections, best=best, classes=classes, tracks=tracks)

    def step(
        self, found: np.ndarray, labels: list[int], is_strong: list[bool], seconds: float
    ) -> list[int | None]:
        """The track's number for each of a frame's boxes (k, 4)."""
        owners = self._match(found, labels, is_strong, seconds) if self.tracks and labels else {}
        self.tracks = [
            track
            for track in self.tracks  # One that is not confirmed ends at its first gap.
            if seconds - track.seconds <= (LONGEST_GAP if track.number else 0)
        ]
        for row, label in enumerate(labels):
            if is_strong[row] and row not in owners:
                self.tracks.append(Track(label, found[row], seconds))
            elif is_strong[row]:
                owners[row].hits += 1
                if owners[row].hits == CONFIRMING:
                    self.seen[self.names[label]] += 1
                    owners[row].number = sum(self.seen.values())
        return [owners[row].number if row in owners else None for row in range(len(labels))]

    def _match(
        self, found: np.ndarray, labels: list[int], is_strong: list[bool], seconds: float
    ) -> dict[int, Track]:
        """Give boxes to tracks, and move those. Strong boxes and confirmed tracks choose first."""
        tracks, owners, taken = self.tracks, {}, set()
        expected = np.array([x.box + x.speed * (seconds - x.seconds) for x in tracks])
        overlaps = boxes.iou(expected[:, None], found)
        pairs = [
            (not is_strong[row], not tracks[i].number, -overlaps[i, row], i, row)
            for i, row in np.argwhere(overlaps >= LEAST_IOU).tolist()
            if tracks[i].label == labels[row]
        ]
        for *_, i, row in sorted(pairs):
            if i not in taken and row not in owners:
                taken.add(i)
                owners[row] = tracks[i]
                tracks[i].move(expected[i], found[row], seconds)
        return owners
