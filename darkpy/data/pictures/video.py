"""Reading and writing videos a frame at a time, through PyAV."""

from collections.abc import Iterator
from fractions import Fraction
from importlib.util import find_spec
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from darkpy.boxes import letterbox_place
from darkpy.data.pictures.images import UnreadableImage
from darkpy.errors import DarkpyError, counted, log

VIDEO_SUFFIXES = (
    *(".mp4", ".m4v", ".mov", ".3gp", ".mkv", ".webm", ".avi", ".wmv", ".flv", ".ogv"),
    *(".mpg", ".mpeg", ".mts", ".m2ts", ".ts"),
)
# FFmpeg goes by the content, not the name, and would follow a playlist to other files or hosts.
CONTAINERS = "mov,matroska,avi,asf,flv,ogg,mpeg,mpegts,mpegvideo"
TICK = Fraction(1, 90_000)  # of a second: the unit of time in the videos that are written
USUAL_RATE = Fraction(25)  # frames a second, for a file that does not tell
LONGEST_STEP = 10  # seconds. In a stream whose clock may jump, FFmpeg takes more for such a jump.
LONGEST_PAUSE = 3600  # seconds between written frames, since MP4 counts their ticks in 31 bits
LARGEST_SIDE = 16_384  # pixels that the H.264 encoder takes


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

    options: dict[str, Any] = {"container_options": {"format_whitelist": CONTAINERS}}
    if hasattr(av.container.Container, "metadata_errors"):  # Later versions are lenient anyway.
        options["metadata_errors"] = "replace"
    count = 0
    try:
        with open(path, "rb") as file, av.open(file, "r", **options) as container:
            for stream in container.streams.video[:1]:
                for frame in _as_played(_decoded(path, stream), stream):
                    yield frame
                    count += 1
        if not count:
            yield UnreadableImage(path, "it has no frames")
    except UnreadableImage as damage:
        yield damage
    except av.FFmpegError:
        reason = f"it is damaged after {counted(count, 'frame')}"
        yield UnreadableImage(path, reason if count else "not a video, or damaged")
    except OSError as error:
        yield UnreadableImage(path, error.strerror or "not a video, or damaged")


def _decoded(path: str, stream: Any) -> Iterator[Any]:
    """Packets are counted, not frames, since a trimmed video holds some that it does not show."""
    import av

    packets = damaged = 0
    for packet in stream.container.demux(stream):
        packets += packet.size > 0
        try:
            yield from packet.decode()
        except av.FFmpegError:
            damaged += 1
    if packets < stream.frames:
        log.warning("%s may be cut off: it has %d of its %d frames", path, packets, stream.frames)
    if damaged:
        raise UnreadableImage(path, f"{counted(damaged, 'damaged frame')} could not be decoded")


def _as_played(decoded: Iterator[Any], stream: Any) -> Iterator[Frame]:
    """The frames as a player shows them: upright, and at times that never go back.

    The clock jumps where recordings were joined. The frame there simply follows the one before.
    """
    import av

    guess = stream.guessed_rate or USUAL_RATE
    rate, form = Fraction(guess.numerator, guess.denominator), stream.container.format
    longest = LONGEST_STEP if form.flags & av.format.Flags.ts_discont.value else np.inf
    seconds, previous, matrix = float(-1 / rate), None, None
    for number, frame in enumerate(decoded):
        # AVI has no times of showing, and FFmpeg's stand-ins for them come out of order.
        time = (
            frame.dts and float(frame.dts * stream.time_base) if form.name == "avi" else frame.time
        )
        step = 0 if time is None or previous is None else time - previous
        seconds, previous = seconds + (step if 0 < step <= longest else 1 / rate), time
        if number == 0:
            matrix = frame.side_data.get("DISPLAYMATRIX")
        pixels = _upright(frame.to_ndarray(format="rgb24"), matrix)
        yield Frame(number, round(seconds, 6), np.ascontiguousarray(pixels), rate)


def _upright(pixels: np.ndarray, matrix: Any) -> np.ndarray:
    """A phone stores frames as its sensor lay. Pixel (x, y) is shown at (ax + cy, bx + dy)."""
    if matrix is None:
        return pixels
    a, b, _, c, d, *_ = np.frombuffer(matrix, np.int32).tolist()
    if abs(b) > abs(a):
        pixels, a, d = pixels.swapaxes(0, 1), c, b
    return pixels[:: -1 if d < 0 else 1, :: -1 if a < 0 else 1]


class VideoWriter:
    """Writes H.264 in MP4, without sound. Each frame keeps its time, even at an uneven rate."""

    def __init__(self, file: BinaryIO) -> None:
        import av

        self.container = av.open(file, "w", format="mp4")
        self.stream: Any = None
        self.ticks, self.skipped = -1, 0  # of the latest frame; and cut from overlong pauses

    def write(self, frame: Frame) -> None:
        import av

        height, width, _ = frame.pixels.shape  # Players want even sides.
        pixels = np.pad(frame.pixels, ((0, height % 2), (0, width % 2), (0, 0)), "edge")
        if self.stream is None:
            if max(width, height) > LARGEST_SIDE:  # The encoder scales frames to its own size.
                _, _, width, height = letterbox_place((width, height), (LARGEST_SIDE,) * 2)
            self.stream = self.container.add_stream("libx264", frame.rate, {"preset": "veryfast"})
            encoder = self.stream.codec_context
            encoder.width, encoder.height = width + width % 2, height + height % 2
            encoder.pix_fmt, encoder.time_base = "yuv420p", TICK
        pause = max(round(frame.seconds / TICK) - self.skipped - self.ticks, 1)
        kept = min(pause, int(LONGEST_PAUSE / TICK))
        self.ticks, self.skipped = self.ticks + kept, self.skipped + pause - kept
        picture = av.VideoFrame.from_ndarray(pixels, format="rgb24")
        picture.pts, picture.time_base = self.ticks, TICK
        self._encode(picture)

    def close(self) -> None:
        self._encode(None)  # This flushes the frames that the encoder has held back.
        self.container.close()

    def _encode(self, picture: Any) -> None:
        import av

        try:
            self.container.mux(self.stream.encode(picture))
        except av.FFmpegError as error:
            message = f"cannot write the drawn video: {error.strerror}"
            raise DarkpyError(f"{message}\nhelp: leave out --draw to get the answers") from None
