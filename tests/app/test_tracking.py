"""Objects keep their numbers from frame to frame, and are counted."""

import csv

import numpy as np
import pytest
from detectors import scene
from test_video import write_video

import darkpy
from darkpy.tasks.detect import BoxPrediction, Detection
from darkpy.tasks.detect.tracking import BoxTracker

NAMES = ["car", "person"]


def follow(frames, rate=25):
    """Each frame is a list of `class, probability, left` of boxes that are 40 pixels a side."""
    tracker, answers = BoxTracker(NAMES, np.array([0.5, 0.5])), []
    for number, rows in enumerate(frames):
        found = [Detection(NAMES[k], p, (x, 50, x + 40, 90)) for k, p, x in rows]
        best = None if rows else Detection("car", 0.01, (0, 0, 1, 1))
        answer = BoxPrediction(found, best, 2000, 200, [row[0] for row in rows])
        answers.append(tracker.follow(answer, number / rate))
    return answers, dict(tracker.seen)


def test_a_number_is_given_once_an_object_has_lasted_and_never_to_a_flicker():
    frames = [[], *([(0, 0.9, 3 * n)] + [(1, 0.9, 500)] * (n % 3 == 0) for n in range(8))]
    answers, seen = follow(frames)
    assert [x.tracks[0] for x in answers[1:]] == [None] * 4 + [1] * 4
    assert seen == {"car": 1}


@pytest.mark.parametrize(("gap", "seen"), [(15, 1), (40, 2)])
def test_a_moving_object_keeps_its_number_through_a_short_gap(gap, seen):
    frames = [[] if 20 <= n < 20 + gap else [(0, 0.9, 6 * n)] for n in range(80)]
    answers, counts = follow(frames)
    assert answers[-1].tracks == [seen] and counts == {"car": seen}


def test_weak_boxes_carry_a_track_on_but_are_no_answers_and_start_none():
    frames = [[(0, 0.3 if 10 <= n < 70 else 0.9, 4 * n), (1, 0.3, 900)] for n in range(80)]
    answers, seen = follow(frames)
    assert answers[-1].tracks == [1] and seen == {"car": 1}
    assert answers[30].detections == [] and answers[30].best.probability == 0.3


def test_objects_that_cross_do_not_swap_numbers():
    answers, seen = follow([[(1, 0.9, 4 * n), (1, 0.8, 240 - 4 * n)] for n in range(60)])
    assert {tuple(x.tracks) for x in answers} == {(1, 2)} and seen == {"person": 2}


def test_boxes_are_steadied_but_do_not_lag():
    jitter = np.resize([3, -3], 60)
    answers, _ = follow([[(0, 0.9, 10 + 5 * n + jitter[n])] for n in range(60)])
    lefts = np.array([x.detections[0].box[0] for x in answers])
    assert abs(lefts - (10 + 5 * np.arange(60)))[20:].max() < 2


def test_frames_that_are_seconds_apart_are_followed_too():
    answers, seen = follow([[], *[[(0, 0.9, 100)]] * 3], rate=0.2)
    assert [x.tracks for x in answers] == [[], [None], [1], [1]] and seen == {"car": 1}


def passing():
    """A red rectangle moves along, and a green one comes later."""
    green = [(1, 58, 14, 90, 46)]
    return [scene((0, 2 + n // 2, 12, 34 + n // 2, 44), *green * (n >= 8)) for n in range(20)]


def test_the_command_numbers_and_counts_each_video_by_itself(detector, cli):
    write_video("a.mp4", passing(), np.arange(20) / 25)
    result = cli("predict", "a.mp4", "a.mp4", "--track", "--csv")
    rows = list(csv.DictReader(result.stdout.splitlines()))
    numbers = {(row["label"], row["track"]) for row in rows}
    assert numbers == {("red", "1"), ("green", ""), ("green", "2")}
    assert result.stderr.count("red    1 seen, in 20 frames\n  green  1 seen, in 12 frames") == 2


def test_python_tracks_as_the_command_does_in_videos_and_in_frames(detector, cli):
    write_video("a.mp4", passing(), np.arange(20) / 25)
    net = darkpy.load(detector)
    results = net.predict("a.mp4", track=True)
    assert [x.to_dict() for x in results] == cli.json("predict", "a.mp4", "--track")
    streamed = [result.tracks for *_, result in net.stream(iter(passing()), track=True)]
    assert [set(x) for x in streamed] == [set(x.tracks) for x in results]
    assert {mark.text.rsplit(" ", 1)[0] for mark in results[-1].marks()} == {"red #1", "green #2"}


def test_a_model_without_objects_says_so(trained):
    with pytest.raises(darkpy.DarkpyError, match="no objects to track"):
        darkpy.load(trained).predict([], track=True)
