"""`predict` on videos, for detectors and classifiers."""

import csv
import struct
import tracemalloc
from contextlib import closing
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
import pytest
from click.testing import CliRunner
from detectors import scene
from PIL import Image
from test_detection import overlap

import darkpy
from darkpy.cli import main
from darkpy.data.pictures.video import LONGEST_PAUSE, Frame, VideoWriter, read_frames

TIMES = [0, 0.04, 0.2, 0.24]  # uneven, as a phone's are
MOVING = [(0, 6 + 2 * n, 12, 38 + 2 * n, 44) for n in range(len(TIMES))]
LARGE = [(0, 30 + 4 * n, 50, 100 + 4 * n, 110) for n in range(len(TIMES))]


def write_video(path, pictures, times, **options):
    with av.open(str(path), "w") as container:
        stream = container.add_stream("libx264rgb", 25, {"crf": "5", **options})
        encoder = stream.codec_context
        (encoder.height, encoder.width, _), encoder.pix_fmt = pictures[0].shape, "rgb24"
        for pixels, time in zip(pictures, times):
            frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(pixels), format="rgb24")
            frame.pts, frame.time_base = round(25 * time), Fraction(1, 25)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())


def set_display_matrix(path, a, b, c, d):
    """Write into the track's header that pixel (x, y) is shown at (ax + cy, bx + dy)."""
    content, one = Path(path).read_bytes(), 1 << 16
    identity = struct.pack(">9i", one, 0, 0, 0, one, 0, 0, 0, 1 << 30)
    at = content.index(identity, content.rindex(b"tkhd"))
    turned = struct.pack(">9i", a * one, b * one, 0, c * one, d * one, 0, 0, 0, 1 << 30)
    Path(path).write_bytes(content[:at] + turned + content[at + len(turned) :])


def test_a_phones_video_is_read_and_drawn_upright(detector, cli):
    write_video("clip.MOV", [np.rot90(scene(x, size=(97, 65))) for x in MOVING], TIMES)
    set_display_matrix("clip.MOV", 0, 1, -1, 0)
    entries = cli.json("predict", "clip.MOV", "--draw", "out")
    assert [(x["frame"], x["seconds"]) for x in entries] == list(enumerate(TIMES))
    for entry, rectangle in zip(entries, MOVING):
        assert overlap(entry["detections"][0]["box"], rectangle) > 0.6
    with av.open("out/clip.mp4") as container:
        frames = list(container.decode(video=0))
    assert [frame.time for frame in frames] == pytest.approx(TIMES)
    assert (frames[0].width, frames[0].height, frames[0].rotation) == (98, 66, 0)
    assert frames[0].to_ndarray(format="rgb24")[..., 1].max() > 150  # a yellow box on red and black


def test_a_classifier_takes_videos_among_pictures(trained, shapes, cli):
    names = ["across", "down"]
    pictures = [np.asarray(Image.open(shapes / f"test/{x}/0.png").convert("RGB")) for x in names]
    write_video("clip.mkv", pictures, TIMES)
    arguments = "predict", shapes / "test/block/0.png", "clip.mkv", "--draw", "out"
    rows = csv.DictReader(cli(*arguments, "--csv").stdout.splitlines())
    found = [(row["frame"], row["label"]) for row in rows]
    assert found == [("", "block"), ("0", "across"), ("1", "down")]
    assert "clip.mkv, frame 1 at 0.04 s" in cli(*arguments).stdout
    made = sorted(path.name for path in Path("out").glob("[!.]*"))
    assert made == ["0-2.jpg", "0.jpg", "clip-2.mp4", "clip.mp4"]


def test_masks_on_a_video_are_those_of_its_frames_and_are_drawn(first_segmenter, cli, project):
    pictures = [scene(*[x] * (n != 2), size=(192, 128)) for n, x in enumerate(LARGE)]
    write_video("clip.mp4", pictures, TIMES)
    arguments = "predict", "clip.mp4", "--model", first_segmenter
    entries, net = cli.json(*arguments, "--draw", "out"), darkpy.load(first_segmenter)
    frames = frames_of("clip.mp4")
    alone = net.predict([frame.pixels for frame in frames])
    assert [(x["frame"], x["areas"]) for x in entries] == list(enumerate(x.areas for x in alone))
    assert [x.found() for x in alone] == [["red"], ["red"], [], ["red"]]
    for answer, drawn, result in zip(alone, frames_of("out/clip.mp4"), net.predict("clip.mp4")):
        assert np.array_equal(result.mask, answer.mask) and result.draw() == answer.draw()
        assert np.abs(drawn.pixels - np.asarray(answer.draw(), int))[80:100, 50:70].mean() < 20

    printed = cli(*arguments)
    assert len(printed.stdout.splitlines()) == 3 and "red  in 3 frames" in printed.stderr
    rows = csv.DictReader(cli(*arguments, "--csv", "--classes", "red").stdout.splitlines())
    assert [int(row["pixels"]) for row in rows] == [x.areas["red"] for x in alone]
    assert "no objects to track" in cli(*arguments, "--track", status=1).stderr


def test_memory_does_not_grow_with_the_length(trained):
    write_video("long.mp4", [np.zeros((240, 320, 3), np.uint8)] * 100, np.arange(100) / 25)
    arguments = ["predict", "long.mp4", "--draw", "out", "--threads", "1"]
    CliRunner().invoke(main, arguments)  # so that imports and compiling are not measured
    tracemalloc.start()
    result = CliRunner().invoke(main, arguments)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert result.stdout.count("long.mp4") == 100 and peak < 25 * 240 * 320 * 3


def test_what_is_no_video_is_named_and_a_playlist_is_not_followed(trained, cli):
    write_video("real.mp4", [scene()], TIMES)
    Path("empty.mp4").touch()
    Path("cut.mp4").write_bytes(Path("real.mp4").read_bytes()[:500])
    Path("list.mp4").write_text("ffconcat version 1.0\nfile real.mp4\n")
    bad = ["empty.mp4", "cut.mp4", "list.mp4", "absent.mp4"]
    entries = cli.json("predict", *bad, "real.mp4", "--draw", "out", status=1)
    assert [x["path"] for x in entries if "error" in x] == bad and entries[-1]["frame"] == 0
    assert [path.name for path in Path("out").iterdir()] == ["real.mp4"]


def test_a_video_that_is_cut_off_does_not_pass_in_silence(trained, cli):
    write_video("whole.avi", [scene(seed=n) for n in range(20)], np.arange(20) / 25)
    content = Path("whole.avi").read_bytes()
    Path("cut.avi").write_bytes(content[: len(content) // 2])
    warnings = cli("predict", "whole.avi", "cut.avi").stderr
    assert "cut.avi may be cut off" in warnings and "whole.avi may" not in warnings


def test_without_pyav_the_extra_is_named(trained, monkeypatch):
    monkeypatch.setattr("darkpy.data.pictures.video.find_spec", lambda name: None)
    result = CliRunner().invoke(main, ["predict", "clip.mp4"])
    assert result.exit_code == 1 and "pip install av" in result.stderr


def frames_of(path):
    return [frame for frame in read_frames(path) if isinstance(frame, Frame)]


def times_in(path):
    with av.open(path) as container:
        return [frame.time for frame in container.decode(video=0)]


def copy_video(source, target):
    with open(target, "wb") as file, closing(VideoWriter(file)) as writer:
        for frame in read_frames(source):
            writer.write(frame)


@pytest.mark.parametrize("turns", range(4))
@pytest.mark.parametrize("is_mirrored", [False, True])
def test_a_video_is_turned_and_mirrored_as_a_player_shows_it(project, turns, is_mirrored):
    stored = np.zeros((32, 48, 3), np.uint8)
    stored[:8, :16] = 255
    write_video("clip.mp4", [stored] * 2, TIMES)
    matrix = np.linalg.matrix_power([[0, 1], [-1, 0]], turns) * [-1 if is_mirrored else 1, 1]
    set_display_matrix("clip.mp4", *matrix.ravel())
    shown = np.rot90(stored, -turns)[:, :: -1 if is_mirrored else 1]
    assert [np.array_equal(x.pixels > 128, shown > 128) for x in frames_of("clip.mp4")] == [1, 1]


@pytest.mark.parametrize("size", [(96, 64), (1024, 576)])  # The larger is decoded by threads.
def test_the_frames_after_a_bad_packet_get_their_answers(trained, cli, size):
    write_video("clip.mp4", [np.zeros((*size[::-1], 3), np.uint8)] * 20, np.arange(20) / 25, g="1")
    with av.open("clip.mp4") as container:
        at = list(container.demux(video=0))[3].pos
    content = Path("clip.mp4").read_bytes()
    Path("clip.mp4").write_bytes(content[:at] + b"\xff" * 16 + content[at + 16 :])
    *answers, last = cli.json("predict", "clip.mp4", "--threads", "3", status=1)
    assert [round(25 * x["seconds"]) for x in answers] == [n for n in range(20) if n != 3]
    assert last["error"] == "1 damaged frame could not be decoded"


def test_an_empty_file_is_no_video_and_a_lost_one_is_not_damaged(trained, cli):
    Path("empty.mp4").touch()
    assert cli.json("predict", "empty.mp4", status=1)[0]["error"] == "not a video, or damaged"
    assert "No such file" in cli("predict", "lost.mp4", status=1).stderr


@pytest.mark.parametrize("second_start", [0, 1000])
def test_joined_transport_streams_follow_each_other(project, second_start):
    for name, start in {"a.ts": 0, "b.ts": second_start}.items():
        write_video(name, [scene()] * 10, start + np.arange(10) / 25)
    Path("joined.ts").write_bytes(Path("a.ts").read_bytes() + Path("b.ts").read_bytes())
    assert [x.seconds for x in frames_of("joined.ts")] == pytest.approx(np.arange(20) / 25)
    copy_video("joined.ts", "drawn.mp4")
    assert times_in("drawn.mp4") == pytest.approx(np.arange(20) / 25)


def test_reordered_frames_keep_their_pace(project):
    write_video("clip.avi", [scene()] * 20, np.arange(20) / 25, bf="3")
    assert [x.seconds for x in frames_of("clip.avi")] == pytest.approx(np.arange(20) / 25)


def test_hours_between_frames_are_answered_and_drawn(project):
    times = [0, 1, *(36_000 * np.arange(1, 13))]
    write_video("lapse.mkv", [scene()] * len(times), times)
    assert [x.seconds for x in frames_of("lapse.mkv")] == times
    copy_video("lapse.mkv", "drawn.mp4")
    assert np.diff(times_in("drawn.mp4")) == pytest.approx([1, *[LONGEST_PAUSE] * 12])


@pytest.mark.parametrize("shape", [(16, 20_000), (20_000, 2)])
def test_a_video_too_large_for_h264_is_drawn_smaller(project, shape):
    with open("drawn.mp4", "wb") as file, closing(VideoWriter(file)) as writer:
        writer.write(Frame(0, 0, np.zeros((*shape, 3), np.uint8), Fraction(25)))
    (frame,) = frames_of("drawn.mp4")
    assert frame.pixels.shape[:2] == pytest.approx(np.multiply(shape, 16_384 / 20_000), abs=1)


def test_metadata_need_not_be_utf8(project):
    write_video("clip.mkv", [scene()], TIMES)
    Path("clip.mkv").write_bytes(Path("clip.mkv").read_bytes().replace(b"Lavf", b"Caf\xe9"))
    assert len(frames_of("clip.mkv")) == 1
