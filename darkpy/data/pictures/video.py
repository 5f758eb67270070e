"""Reading videos from files, standard input and cameras, and writing them, through PyAV."""

import os
import re
import sys
from collections.abc import Generator, Iterator
from contextlib import ExitStack, contextmanager
from fractions import Fraction
from importlib.util import find_spec
from time import monotonic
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
STREAMS = f"{CONTAINERS},nut,yuv4mpegpipe,h264,hevc,mjpeg,mpjpeg,jpeg_pipe,rtsp"
STDIN = "-"
ADDRESS = re.compile(r"([a-z][a-z0-9+]+)://(.*)", re.IGNORECASE | re.DOTALL)
SCHEMES = ("rtsp", "rtsps", "http", "https")
PATIENCE = 10  # seconds for which a stream may be silent
WORTH_THREADS = 1 << 19  # pixels; for smaller frames, threads cost more than they gain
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
    total: int = 0  # about how many frames the video has, if it tells
    is_live: bool = False  # whether the next frame comes, wanted or not


def is_video(source: object) -> bool:
    if isinstance(source, np.ndarray) or not isinstance(source, str | os.PathLike):
        return False
    return is_stream(source) or os.fspath(source).lower().endswith(VIDEO_SUFFIXES)


def is_stream(source: object) -> bool:
    """Whether this is standard input or an address, which can be read only once."""
    return isinstance(source, str) and (source == STDIN or bool(ADDRESS.match(source)))


def name_of(source: str) -> str:
    """What to call a video. Cameras take passwords before the host, in the path or after it."""
    if not (address := ADDRESS.match(source)):
        return source
    login, _, place = address[2].rpartition("@")
    if re.search("[/?].*=", login):  # The @ may be within a password that follows the host.
        return f"{address[1]}://***"
    plain = re.match(r"(([\w.-]*|\[[\w:]*\])(:\d+)?(/[\w.-]*)*(?=[/?]|$))?", place)
    assert plain
    return f"{address[1]}://{'***@' * bool(login)}{plain[0]}{'/***' * (plain[0] != place)}"


def check_video_support(source: str) -> None:
    name, address = name_of(source), ADDRESS.match(source)
    if not find_spec("av"):
        raise DarkpyError(f"{name} is a video, which needs PyAV\nhelp: pip install av")
    help = "help: pipe it in, as in `ffmpeg -i SOURCE -c:v rawvideo -f nut - | darkpy predict -`"
    if address and address[1] not in SCHEMES:
        raise DarkpyError(f"{name} is not an address of {', '.join(SCHEMES)}\n{help}")
    if source == STDIN and sys.stdin.isatty():
        raise DarkpyError(f"`-` stands for a video on standard input, but there is none\n{help}")


def read_frames(
    source: str, every: int = 1, threads: int = 1
) -> Generator[Frame | UnreadableImage, None, None]:
    """Each frame whose number `every` divides. The reason for any damage comes after them."""
    import av

    name, count, is_live = name_of(source), 0, False
    try:
        with _opened(source) as container:
            # An address may also lead to a recording, which has a size and a length.
            is_recording = (container.size or 0) > 0 and container.duration
            is_live = bool(ADDRESS.match(source)) and not is_recording
            for stream in container.streams.video[:1]:
                decoder = stream.codec_context
                decoder.thread_count = min(threads, 16)
                if decoder.width * decoder.height > WORTH_THREADS and not is_stream(source):
                    decoder.thread_type = "AUTO"  # Each thread then holds back a frame.
                for frame in _as_played(_decoded(name, stream, is_live), stream, every, is_live):
                    yield frame
                    count = frame.number + 1
        if count and not is_live:
            return
        reason = "the stream ended" if count else "it has no frames"
    except UnreadableImage as damage:
        yield damage
        return
    except av.ExitError:
        reason = f"nothing came for {PATIENCE} seconds"
    except (av.FFmpegError, OSError) as error:  # Its own text would hold the whole address.
        reason = f"the stream broke off ({error.strerror})" if is_live else error.strerror or ""
        # Of a file's errors, only those from opening it say something to its owner.
        is_unopened = not isinstance(error, av.FFmpegError) and error.filename
        if not (reason and (is_unopened or ADDRESS.match(source))):
            reason = "it is damaged" if count else "not a video, or damaged"
    if count:
        reason += f" after {counted(count, 'frame')}"
    elif source == STDIN:
        reason += "; an MP4 or MOV often cannot be piped, so name its file"
    yield UnreadableImage(name, reason)


@contextmanager
def _opened(source: str) -> Iterator[Any]:
    import av

    options = {"format_whitelist": CONTAINERS}
    keywords: dict[str, Any] = {"container_options": options}
    if hasattr(av.container.Container, "metadata_errors"):  # Later versions are lenient anyway.
        keywords["metadata_errors"] = "replace"
    if is_stream(source):  # FFmpeg would look at five seconds before it gives the first frame.
        options |= {"format_whitelist": STREAMS, "analyzeduration": "100000"}
    with ExitStack() as stack:
        file: Any = source
        if source == STDIN:  # A buffer would wait until it is full.
            file = getattr(sys.stdin.buffer, "raw", sys.stdin.buffer)
        elif is_stream(source):
            if source.startswith("rtsp"):  # UDP loses packets, and firewalls stop it.
                options["rtsp_flags"] = "prefer_tcp"
            if source.startswith(("https", "rtsps")):
                from requests.certs import where

                options |= {"tls_verify": "1", "ca_file": where()}
            keywords["timeout"] = PATIENCE
        else:
            file = stack.enter_context(open(source, "rb"))
        yield stack.enter_context(av.open(file, "r", **keywords))


def _decoded(name: str, stream: Any, is_live: bool) -> Iterator[Any]:
    """Packets are counted, not frames, since a trimmed video holds some that it does not show."""
    import av

    packets = damaged = 0
    for packet in stream.container.demux(stream):
        packets += packet.size > 0
        try:
            yield from packet.decode()
        except av.FFmpegError:
            damaged += 1
    if packets < stream.frames and not is_live:
        log.warning("%s may be cut off: it has %d of its %d frames", name, packets, stream.frames)
    if damaged and not is_live:  # A live stream is joined anywhere, and so begins with damage.
        raise UnreadableImage(name, f"{counted(damaged, 'damaged frame')} could not be decoded")


def _as_played(decoded: Iterator[Any], stream: Any, every: int, is_live: bool) -> Iterator[Frame]:
    """The frames as a player shows them: upright, and at times that never go back.

    The clock jumps where recordings were joined. The frame there simply follows the one before.
    """
    import av

    guess = stream.guessed_rate or USUAL_RATE
    rate, form = Fraction(guess.numerator, guess.denominator), stream.container.format
    total = stream.frames or round((stream.container.duration or 0) / av.time_base * rate)
    longest = LONGEST_STEP if form.flags & av.format.Flags.ts_discont.value else np.inf
    seconds, previous, matrix = float(-1 / rate), None, None
    converter = av.video.reformatter.VideoReformatter()  # Each frame would set up its own.
    for number, frame in enumerate(decoded):
        # AVI has no times of showing, and FFmpeg's stand-ins for them come out of order.
        time = (
            frame.dts and float(frame.dts * stream.time_base) if form.name == "avi" else frame.time
        )
        if is_live and form.flags & av.format.Flags.no_timestamps.value:  # as in Motion JPEG
            time = monotonic()
        step = 0 if time is None or previous is None else time - previous
        seconds, previous = seconds + (step if 0 < step <= longest else 1 / rate), time
        if number == 0:
            matrix = frame.side_data.get("DISPLAYMATRIX")
        if number % every == 0:
            pixels = _upright(converter.reformat(frame, format="rgb24").to_ndarray(), matrix)
            pixels = np.ascontiguousarray(pixels)
            yield Frame(number, round(seconds, 6), pixels, rate, total, is_live)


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

        pixels, (height, width, _) = frame.pixels, frame.pixels.shape
        if height % 2 or width % 2:  # Players want even sides.
            pixels = np.pad(pixels, ((0, height % 2), (0, width % 2), (0, 0)), "edge")
        if self.stream is None:
            if max(width, height) > LARGEST_SIDE:  # The encoder scales frames to its own size.
                _, _, width, height = letterbox_place((width, height), (LARGEST_SIDE,) * 2)
            effort = {"preset": "ultrafast"}  # `veryfast` halves the file, in thrice the time.
            self.stream = self.container.add_stream("libx264", frame.rate, effort)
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
