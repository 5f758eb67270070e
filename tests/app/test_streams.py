"""Videos on standard input, and live ones from a camera on this machine's loopback address."""

import io
import json
import re
import signal
import socket
import struct
import subprocess
import sys
import threading
from contextlib import contextmanager, suppress
from pathlib import Path

import av
import numpy as np
import pytest
from click.testing import CliRunner
from detectors import scene
from PIL import Image
from test_video import times_in, write_video

import darkpy
from darkpy.cli import main
from darkpy.data.pictures import video
from darkpy.data.pictures.decoding import read_ahead

PASSWORD = "hunter2"
SDP = "v=0\r\ns=camera\r\nm=video 0 RTP/AVP 96\r\na=rtpmap:96 H264/90000\r\na=control:video\r\n"


@contextmanager
def camera(serve):
    """Yields the `host:port` at which `serve(connection)` answers one client."""

    def accept():
        with suppress(OSError), server.accept()[0] as connection:
            serve(connection)

    with socket.create_server(("127.0.0.1", 0)) as server:
        threading.Thread(target=accept, daemon=True).start()
        yield f"127.0.0.1:{server.getsockname()[1]}"


def grey(number):
    return np.full((32, 48, 3), 3 * number, np.uint8)


def over_http(numbers):
    """Motion JPEG, as webcams serve it."""

    def serve(connection):
        connection.recv(4096)
        connection.sendall(b"HTTP/1.0 200 OK\r\nContent-Type: multipart/x-mixed-replace\r\n\r\n")
        for number in numbers:
            Image.fromarray(grey(number)).save(jpeg := io.BytesIO(), "JPEG")
            header = f"--x\r\nContent-Type: image/jpeg\r\nContent-Length: {jpeg.tell()}\r\n\r\n"
            connection.sendall(header.encode() + jpeg.getvalue() + b"\r\n")

    return serve


def over_rtsp(numbers):
    """H.264 in RTP packets, within the RTSP connection (RFC 2326 and RFC 6184)."""

    def serve(connection):
        request = ""
        while not request.startswith("PLAY"):
            request = connection.recv(4096).decode()
            body = SDP * request.startswith("DESCRIBE")
            connection.sendall(
                f"RTSP/1.0 200 OK\r\n{re.search('CSeq: [0-9]+', request)[0]}\r\nSession: 1\r\n"
                "Transport: RTP/AVP/TCP;unicast;interleaved=0-1\r\n"
                f"Content-Length: {len(body)}\r\n\r\n{body}".encode()
            )
        encoder, sent = av.CodecContext.create("libx264", "w"), 0
        encoder.width, encoder.height, encoder.pix_fmt, encoder.framerate = 48, 32, "yuv420p", 25
        encoder.options = {"tune": "zerolatency"}
        for number in numbers:
            (packet,) = encoder.encode(av.VideoFrame.from_ndarray(grey(number), format="rgb24"))
            units = re.split(b"\0?\0\0\1", bytes(packet))[1:]
            for unit in units:
                sent, kind = sent + 1, 96 + 128 * (unit is units[-1])
                rtp = struct.pack(">BBHII", 128, kind, sent, 3600 * number, 1) + unit
                connection.sendall(b"$\0" + struct.pack(">H", len(rtp)) + rtp)

    return serve


SERVERS = [("http", over_http), ("rtsp", over_rtsp)]


@pytest.mark.parametrize(("scheme", "protocol"), SERVERS)
def test_a_slow_net_is_given_the_newest_frame(trained, monkeypatch, scheme, protocol):
    go_on, has_decoded, real = threading.Event(), threading.Event(), video._as_played

    def numbers():
        yield from range(40)
        go_on.wait(60)
        yield from range(40, 80)
        has_decoded.wait(60)

    def watched(*arguments):
        for frame in real(*arguments):
            yield frame
            if frame.number == 77:  # A parser may hold the last frames until the next begins.
                has_decoded.set()

    monkeypatch.setattr(video, "_as_played", watched)
    with camera(protocol(numbers())) as host:
        stream = darkpy.load(trained).stream(f"{scheme}://{host}/live")
        assert next(stream)[2].frame < 40
        go_on.set()  # The net is busy, as it were, while forty frames come.
        assert has_decoded.wait(60)
        frame, _, result = next(stream)
        assert result.frame >= 77 and frame.mean() == pytest.approx(3 * result.frame, abs=3)
        assert re.search("the stream (ended|broke off).* after [78]. frames", str([*stream][-1][2]))


@pytest.mark.parametrize(("scheme", "protocol"), SERVERS)
def test_a_broken_stream_ends_clearly_with_its_drawing_and_no_password(
    trained, cli, scheme, protocol
):
    with camera(protocol(range(40))) as host:
        address = f"{scheme}://admin:{PASSWORD}@{host}/live?pwd={PASSWORD}"
        result = cli("predict", address, "--json", "--draw", "out", status=1)
    *answers, last = json.loads(result.stdout)
    assert last["path"] == f"{scheme}://***@{host}/live/***" and "the stream" in last["error"]
    assert len(times_in("out/stream.mp4")) == len(answers)
    assert PASSWORD not in result.stdout + result.stderr


def test_a_camera_that_falls_silent_or_refuses_is_named(monkeypatch):
    monkeypatch.setattr(video, "PATIENCE", 0.2)
    done = threading.Event()
    servers = {
        "nothing came": lambda connection: done.wait(60),
        "401": lambda x: x.recv(4096) and x.sendall(b"HTTP/1.0 401 Unauthorized\r\n\r\n"),
    }
    for reason, serve in servers.items():
        with camera(serve) as host:
            (error,) = video.read_frames(f"http://me:{PASSWORD}@{host}/")
        assert reason in str(error) and PASSWORD not in str(error)
        monkeypatch.undo()
    done.set()


def test_a_recording_at_an_address_loses_no_frame(trained):
    write_video("clip.mkv", [scene(seed=n) for n in range(30)], np.arange(30) / 25)
    content = Path("clip.mkv").read_bytes()
    header = f"HTTP/1.0 200 OK\r\nContent-Length: {len(content)}\r\n\r\n".encode()
    with camera(lambda x: x.recv(4096) and x.sendall(header + content)) as host:
        results = darkpy.load(trained).predict(f"http://{host}/clip.mkv")
    assert [x.frame for x in results] == list(range(30))


@pytest.mark.parametrize(
    "address",
    [
        "rtsp://admin:SECRET@camera:554/main",
        "rtsp://admin:SE@CR/ET#?@camera/main",
        "rtsp://camera/user=admin_password=SECRET_channel=1.sdp",
        "http://camera/video.cgi?user=admin&pwd=SE@CRET",
        "RTMP://admin:SECRET@camera",
        "rtsp://admin:SECRET",
    ],
)
def test_a_password_is_hidden_wherever_it_stands(address):
    assert not re.search("SE|CR|ET", video.name_of(address))


def test_an_address_without_secrets_keeps_its_name_and_other_kinds_are_refused():
    assert video.name_of("rtsp://[::1]:554/h264/main.sdp") == "rtsp://[::1]:554/h264/main.sdp"
    with pytest.raises(darkpy.DarkpyError, match=r"^ftp://\*\*\*@camera is not an address of"):
        video.check_video_support(f"ftp://me:{PASSWORD}@camera")


@pytest.mark.parametrize("name", ["clip.ts", "clip.mkv", "clip.nut", "clip.h264"])
def test_standard_input_gives_every_frame(trained, name):
    write_video(name, [scene(seed=n) for n in range(12)], np.arange(12) / 25)
    result = CliRunner().invoke(main, ["predict", "-", "--json"], Path(name).read_bytes())
    entries = json.loads(result.stdout)
    assert [(x["path"], x["frame"]) for x in entries] == [("-", n) for n in range(12)]


def test_a_pipe_that_gives_no_frame_names_the_usual_cause(trained):
    result = CliRunner().invoke(main, ["predict", "-"], b"\0" * 100)
    assert result.exit_code == 1 and "MP4 or MOV often cannot be piped" in result.stderr


def test_motion_jpeg_is_timed_as_it_arrives(monkeypatch):
    monkeypatch.setattr(video, "monotonic", iter(range(100)).__next__)
    with camera(over_http(range(5))) as host:
        *frames, _ = video.read_frames(f"http://{host}/")
    assert [frame.seconds for frame in frames] == [0, 1, 2, 3, 4]


@pytest.mark.skipif(sys.platform == "win32", reason="Windows sends Ctrl-C to a whole console")
def test_a_pipe_is_answered_while_it_is_open_and_ctrl_c_leaves_all_whole(trained):
    write_video("clip.mkv", [scene(seed=n) for n in range(30)], np.arange(30) / 25)
    command = [sys.executable, "-m", "darkpy", "predict", "-", "--json", "--draw", "out"]
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)

    def heed_ctrl_c():  # A shell's background job ignores it, and so would this child.
        signal.signal(signal.SIGINT, signal.SIG_DFL)

    with subprocess.Popen(command, bufsize=0, preexec_fn=heed_ctrl_c, **pipes) as process:
        process.stdin.write(Path("clip.mkv").read_bytes())
        start = b"".join(process.stdout.readline() for _ in range(3))
        process.send_signal(signal.SIGINT)
        entries = json.loads(start + process.stdout.read())
        assert process.wait() == 130 and re.search(rb"-: \d+ frames in", process.stderr.read())
    assert 2 <= len(entries) <= len(times_in("out/stream.mp4"))


def test_reading_ahead_passes_on_a_fault_and_stops_when_it_is_left():
    ended = threading.Event()

    def numbers(count):
        try:
            yield from range(count)
            raise ValueError("the last")
        finally:
            ended.set()

    ahead = read_ahead(numbers(10**9), 2)
    assert [next(ahead), next(ahead)] == [0, 1]
    ahead.close()
    assert ended.wait(60)
    with pytest.raises(ValueError, match="the last"):
        list(read_ahead(numbers(5), 2))
