"""Reading and writing videos a frame at a time, through PyAV."""

from collections.abc import Iterator
from fractions import Fraction
from importlib.util import find_spec
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from darkpy.data.pictures.images import UnreadableImage
from darkpy.errors import DarkpyError, log

VIDEO_SUFFIXES = (
    *(".mp4", ".m4v", ".mov", ".3gp", ".mkv", ".webm", ".avi", ".wmv", ".flv", ".ogv"),
    *(".mpg", ".mpeg", ".mts", ".m2ts", ".ts"),
)
# FFmpeg goes by the content, not the name, and would follow a playlist to other files or hosts.
CONTAINERS = "mov,matroska,avi,asf,flv,ogg,mpeg,mpegts,mpegvideo"
TICK = Fraction(1, 90_000)  # of a second: the unit of time in the videos that are written
USUAL_RATE = Fraction(25)  # frames a second, for a file that does not tell


class Frame(NamedTuple):
    number: int  # from 0
    seconds: float  # since the first frame
    pixels: np.ndarray  # (H, W, 3) uint8, upright
    rate: Fraction  # the video's frames a second


def is_video(path: str) -> bool:
    return path.lower().endswith(VIDEO_SUFFIXES)


def check_video_support(path: str) -> None:
    if not find_spec("av"):
        raise DarkpyError(f"{path} is a video, which needs PyAV\nhelp: pip install av")


def read_frames(path: str) -> Iterator[Frame | UnreadableImage]:
    """Each frame. If the file is damaged, the reason comes after the frames that could be read."""
    import av

    count, first = 0, None
    try:
        with (
            open(path, "rb") as file,
            av.open(file, "r", container_options={"format_whitelist": CONTAINERS}) as container,
        ):
            for stream in container.streams.video[:1]:
                guess = stream.guessed_rate or USUAL_RATE
                rate = Fraction(guess.numerator, guess.denominator)
                for frame in _decoded(path, container, stream):
                    time = float(count / rate) if frame.time is None else frame.time
                    first = time if first is None else first
                    # A phone stores frames as its sensor lay, with the angle to turn them by.
                    pixels = np.rot90(frame.to_ndarray(format="rgb24"), round(frame.rotation / 90))
                    yield Frame(count, round(time - first, 6), np.ascontiguousarray(pixels), rate)
                    count += 1
        if not count:
            yield UnreadableImage(path, "it has no frames")
    except av.FFmpegError:
        reason = f"it is damaged after {count:,} frames" if count else "not a video, or damaged"
        yield UnreadableImage(path, reason)
    except OSError as error:
        yield UnreadableImage(path, error.strerror or "not a video, or damaged")


def _decoded(path: str, container: Any, stream: Any) -> Iterator[Any]:
    """Packets are counted, not frames, since a trimmed video holds some that it does not show."""
    packets = 0
    for packet in container.demux(stream):
        packets += packet.size > 0
        yield from packet.decode()
    if packets < stream.frames:
        log.warning("%s may be cut off: it has %d of its %d frames", path, packets, stream.frames)


class VideoWriter:
    """Writes H.264 in MP4, without sound. Each frame keeps its time, even at an uneven rate."""

    def __init__(self, file: BinaryIO) -> None:
        import av

        self.container = av.open(file, "w", format="mp4")
        self.stream: Any = None
        self.ticks = -1

    def write(self, frame: Frame) -> None:
        import av

        height, width, _ = frame.pixels.shape  # players want even sides
        pixels = np.pad(frame.pixels, ((0, height % 2), (0, width % 2), (0, 0)), "edge")
        if self.stream is None:
            self.stream = self.container.add_stream("libx264", frame.rate, {"preset": "veryfast"})
            encoder = self.stream.codec_context
            encoder.height, encoder.width, _ = pixels.shape
            encoder.pix_fmt, encoder.time_base = "yuv420p", TICK
        picture = av.VideoFrame.from_ndarray(pixels, format="rgb24")
        self.ticks = max(round(frame.seconds / TICK), self.ticks + 1)
        picture.pts, picture.time_base = self.ticks, TICK
        self.container.mux(self.stream.encode(picture))

    def close(self) -> None:
        self.container.mux(self.stream.encode())  # the frames that the encoder has held back
        self.container.close()
