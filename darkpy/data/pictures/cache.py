"""Decode each image once, into a file that later runs map into memory.

An entry is two files. KEY-ID.pixels has the raw images, as many as fit, and KEY-ID.npz, written
last, has their summaries. KEY says what was decoded. ID is random, so no file is ever replaced,
which Windows would refuse while it is mapped. The folder may hold the user's files too, so files
of other names are never counted or deleted.
"""

import hashlib
import io
import math
import os
import re
import shutil
import stat
import tempfile
import time
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import IO, Any

import numpy as np
import PIL

from darkpy.data.files import File, Member, Window, cache_folder
from darkpy.data.listing import Listing
from darkpy.data.pictures.decoding import Decoded, decode_all
from darkpy.data.pictures.images import UnreadableImage, View, widen
from darkpy.data.pictures.pixels import Pixels, summarise, summary_type
from darkpy.errors import DarkpyError, Progress, counted, log
from darkpy.files import remove_leftovers, write_atomically

VERSION = 5  # raise it whenever preprocessing or the summaries change
DEFAULT_LIMIT_GB = 10
SUMMARIES_IN_MEMORY = 100_000  # those of more images lie in a mapped file, as the pixels do
CHUNK = 1 << 17  # values at a time: enough to spare Python, and few enough to stay in cache
ENTRY_FILE = re.compile(r"[0-9a-f]{16}-[0-9a-f]{16}\.(pixels|npz)")
UNREADABLE = 0  # in the place of a stamp, so that the image is tried again
CLOCK_TICK = 0.02  # seconds. Two writes within one tick can give a file the same times.
COARSE_TIME_NS = 10_000_000  # FAT, and disks that keep whole seconds, store multiples of this
SAMPLED_BYTES = 65_536  # of a file whose times are coarse


class Cache:
    """The cache as one data set uses it. Loading one split never evicts another of its splits."""

    def __init__(self, view: View, threads: int, progress: Progress) -> None:
        self.view, self.threads, self.progress = view, threads, progress
        self.in_use: set[str] = set()
        remove_leftovers(_folder())

    def load(self, listing: Listing, stored: View | None = None) -> Pixels:
        """The listing's images at the net's size, or at the larger size of the view `stored`."""
        stored = stored or self.view
        if isinstance(listing.images, np.ndarray) and listing.images.ndim == 2:
            listing = replace(listing, images=unflatten(listing, self.view.width, self.view.height))
        if isinstance(images := listing.images, np.ndarray) and stored.leaves_alone(
            images.shape[1:]
        ):
            summaries = self._new_summaries(len(images))
            for chunk in _chunks(len(images), stored):
                sizes = np.tile((stored.width, stored.height), (chunk.stop - chunk.start, 1))
                summaries[chunk] = summarise(images[chunk], sizes, self.view)
            return Pixels(listing, stored, images, summaries, {}, self.threads)

        key = _digest(repr((VERSION, PIL.__version__, listing.origin, self.view, stored))).hex()
        stamps, limit = np.fromiter(map(_stamp, images), np.uint64, len(listing)), cache_limit()
        outdated, earlier = _entry_files(key), None
        for name in {path.stem for path in outdated}:
            if entry := self._open(name, listing, stored):
                earlier, its_limit = entry
                if its_limit == limit and (current := _if_current(earlier, stamps)):
                    self.in_use.add(name)
                    return current
        if isinstance(images, list):
            time.sleep(CLOCK_TICK)  # A write until then is decoded, and a later one is noticed.
        try:
            pixels = self._write(key, listing, stored, stamps, earlier)
        except (OSError, DarkpyError) as error:
            log.warning(f"images will be decoded again at each use, without a cache: {error}")
            return self._decode(listing, stored, stamps, earlier, io.BytesIO(), room=0)
        entry = earlier = None  # Windows cannot delete a file that is still mapped.
        for path in outdated:
            if path.stem not in self.in_use:
                with suppress(OSError):
                    path.unlink()
        return pixels

    def _open(self, name: str, listing: Listing, view: View) -> tuple[Pixels, int] | None:
        """An entry, and the limit under which it was written; None if it is missing or damaged."""
        path = _folder() / name
        try:
            with path.with_suffix(".npz").open("rb") as file, np.load(file) as index:
                dtype, count, limit = str(index["dtype"]), int(index["held"]), int(index["limit"])
                summaries = self._new_summaries(len(saved := index["summaries"]))
                summaries[:] = saved
            held = _map(path.with_suffix(".pixels"), dtype, count, view)
        except Exception:  # on damaged files, zipfile and numpy raise many kinds
            return None
        with suppress(OSError):
            for suffix in (".pixels", ".npz"):
                os.utime(path.with_suffix(suffix))  # the least recently used entries go first
        return Pixels(listing, view, held, summaries, {}, self.threads), limit

    def _write(
        self, key: str, listing: Listing, view: View, stamps: np.ndarray, earlier: Pixels | None
    ) -> Pixels:
        path, values = _folder() / f"{key}-{os.urandom(8).hex()}", math.prod(view.shape)
        index_size = len(listing) * summary_type(view.channels).itemsize + 2048
        room = _make_room(key, index_size + len(listing) * values, self.in_use) - index_size
        with write_atomically(path.with_suffix(".pixels")) as file:
            pixels = self._decode(listing, view, stamps, earlier, file, room)
            dtype, count = pixels.held.dtype.name, file.tell() // (pixels.held.itemsize * values)
        pixels = replace(pixels, held=_map(path.with_suffix(".pixels"), dtype, count, view))
        with write_atomically(path.with_suffix(".npz")) as file:
            np.savez(file, summaries=pixels.summaries, dtype=dtype, held=count, limit=cache_limit())
        self.in_use.add(path.name)
        if not pixels.complete:
            log.warning(
                f"the cache has no room for {counted(len(listing) - count, 'image')} of "
                f"{listing.origin}, to be decoded at each use; DARKPY_CACHE_GB sets its size"
            )
        return pixels

    def _decode(
        self, listing: Listing, view: View, stamps: np.ndarray, earlier: Pixels | None,
        file: IO[bytes], room: int, dtype: Any = np.uint8,
    ) -> Pixels:  # fmt: skip
        """Write as many images as fit in `room` bytes. The result's `held` is empty."""
        count, nothing = len(listing), np.empty((0, *view.shape), dtype)
        capacity = room // (nothing.itemsize * math.prod(view.shape))
        summaries, problems = self._new_summaries(count), {}
        results = _reused_or_decoded(listing, view, stamps.tolist(), earlier, self.threads)
        for chunk in _chunks(count, view):
            self.progress("decoding images", chunk.start, count)
            images = np.zeros((chunk.stop - chunk.start, *view.shape), dtype)
            sizes = np.ones((len(images), 2), np.int32)
            for i, result in zip(range(len(images)), results):
                if isinstance(result, UnreadableImage):
                    problems[chunk.start + i] = result.reason
                elif result[0].itemsize <= images.itemsize:
                    images[i], sizes[i] = widen(result[0], images.dtype), result[1]
                else:  # A deep image has turned up, so all need 16 bits.
                    file.seek(0)
                    file.truncate()
                    return self._decode(listing, view, stamps, earlier, file, room, np.uint16)
            summaries[chunk] = summarise(images, sizes, self.view)
            file.write(images[: max(0, capacity - chunk.start)].tobytes())
        self.progress("decoding images", count, count)
        summaries["stamp"] = stamps
        summaries["stamp"][list(problems)] = UNREADABLE
        return Pixels(listing, view, nothing, summaries, problems, self.threads)

    def _new_summaries(self, count: int) -> np.ndarray:
        kind = summary_type(self.view.channels)
        if count > SUMMARIES_IN_MEMORY:
            with suppress(OSError), tempfile.TemporaryFile(dir=_made_folder()) as file:
                # Really written, because a full disk under a mapped hole ends the process.
                file.writelines(bytes(count) for _ in range(kind.itemsize))
                file.flush()
                return np.asarray(np.memmap(file, kind, "r+", shape=count))
        return np.empty(count, kind)


def _if_current(entry: Pixels, stamps: np.ndarray) -> Pixels | None:
    """The entry, unless a file has changed, or can be read again, as after a drive's outage."""
    old = entry.summaries["stamp"]
    if len(old) != len(stamps) or ((old != stamps) & (old != UNREADABLE)).any():
        return None
    rows, problems = np.flatnonzero(old == UNREADABLE).tolist(), {}
    pictures = (entry.listing.images[row] for row in rows)
    for row, (_, result) in zip(rows, decode_all(pictures, entry.view, entry.threads)):
        if not isinstance(result, UnreadableImage):
            return None
        problems[row] = result.reason
    return replace(entry, problems=problems)


def _reused_or_decoded(
    listing: Listing, view: View, stamps: list[int], earlier: Pixels | None, threads: int
) -> Iterator[Decoded]:
    old = earlier.summaries["stamp"][: len(earlier.held)].tolist() if earlier else []
    old_rows = {stamp: row for row, stamp in enumerate(old)}
    new = (picture for picture, stamp in zip(listing.images, stamps) if stamp not in old_rows)
    decoded = decode_all(new, view, threads)
    for stamp in stamps:
        if not (earlier and stamp in old_rows):
            yield next(decoded)[1]
            continue
        image = earlier.held[old_rows[stamp]]
        if image.itemsize > 1 and not (image % 257).any():  # It was only widened.
            image = image.astype(np.uint8)
        yield image, earlier.summaries["size"][old_rows[stamp]]


@contextmanager
def cached_arrays(key: str) -> Iterator[dict[str, np.ndarray]]:
    """Arrays of one shape by name, as the last block with this key left them, if there is room."""
    digest, arrays = hashlib.sha256(ascii(key).encode()).hexdigest(), {}
    path = _folder() / f"{digest[:16]}-{digest[16:32]}.npz"
    # The file may be missing; and on a damaged one, zipfile and numpy raise many kinds.
    with suppress(Exception), path.open("rb") as file, np.load(file) as entry:
        arrays = dict(zip(entry["names"].tolist(), entry["values"]))
        path.touch()
    saved = set(arrays)
    try:
        yield arrays
    finally:
        if arrays.keys() != saved:
            names, values = np.array([*arrays]), np.array([*arrays.values()])
            size = names.nbytes + values.nbytes + 1024
            with suppress(OSError, DarkpyError):
                if _make_room(path.stem, size) >= size:
                    with write_atomically(path) as out:
                        np.savez(out, names=names, values=values)


def cache_limit() -> int:
    text = os.environ.get("DARKPY_CACHE_GB") or DEFAULT_LIMIT_GB
    try:
        return min(max(0, int(float(text) * 1e9)), 2**62)
    except (ValueError, OverflowError):
        raise DarkpyError(f"DARKPY_CACHE_GB must be a number of gigabytes, not {text}") from None


def _folder() -> Path:
    return cache_folder() / "images"


def _made_folder() -> Path:
    _folder().mkdir(mode=0o700, parents=True, exist_ok=True)  # The pictures may be private.
    return _folder()


def _entry_files(key: str = "") -> dict[Path, os.stat_result]:
    """The files that darkpy wrote into the folder, or only those of one key."""
    files = {}
    for path in _folder().glob(f"{key}*"):
        with suppress(OSError):  # another run may have just deleted it
            status = path.lstat()
            if ENTRY_FILE.fullmatch(path.name) and stat.S_ISREG(status.st_mode):
                files[path] = status
    return files


def _make_room(key: str, wanted: int, in_use: Collection[str] = ()) -> int:
    """Delete old entries until `wanted` bytes fit in the place of `key`'s. Returns how many may."""
    files = {path: x for path, x in _entry_files().items() if not path.name.startswith(key)}
    room = cache_limit() - sum(status.st_size for status in files.values())
    for path in sorted(files, key=lambda path: files[path].st_mtime):
        if room < wanted and path.stem not in in_use:
            with suppress(OSError):
                path.unlink()
                room += files[path].st_size
    return min(room, shutil.disk_usage(_made_folder()).free // 2)


def _chunks(count: int, view: View) -> Iterator[slice]:
    step = max(1, CHUNK // math.prod(view.shape))
    return (slice(start, min(start + step, count)) for start in range(0, count, step))


def _map(path: Path, dtype: str, count: int, view: View) -> np.ndarray:
    if count == 0:  # an empty file cannot be mapped
        return np.empty((0, *view.shape), dtype)
    return np.asarray(np.memmap(path, dtype, "r", shape=(count, *view.shape)))


def _stamp(picture: File | Window | np.ndarray) -> int:
    """A number that changes whenever the picture does."""
    content = b""
    if isinstance(picture, Window) and isinstance(picture.picture, np.ndarray):
        picture = picture.picture[picture.top : picture.bottom, picture.left : picture.right]
    if isinstance(picture, np.ndarray):
        facts, content = f"{picture.shape} {picture.itemsize}", picture.tobytes()
    elif isinstance(picture, Window):
        facts = repr(replace(picture, picture=_stamp(picture.picture)))
    elif isinstance(picture, Member):
        facts = repr((picture.path, picture.version))
    else:
        facts = "missing"
        with suppress(OSError, ValueError):
            # Renaming a folder changes no file's times, so the inode number counts too.
            status = os.stat(picture)
            times = status.st_mtime_ns, status.st_ctime_ns
            facts = f"{picture!r} {status.st_ino} {status.st_size} {times}"
            # Coarse times miss a quick edit, and such disks often make up their inode numbers.
            is_coarse = not (times[0] % COARSE_TIME_NS or times[1] % COARSE_TIME_NS)
            if is_coarse and stat.S_ISREG(status.st_mode):
                with open(picture, "rb") as file:
                    content = file.read(SAMPLED_BYTES)
    return int.from_bytes(_digest(facts, content), "little")


def _digest(facts: str, content: bytes = b"") -> bytes:
    return hashlib.blake2b(facts.encode() + content, digest_size=8).digest()


def unflatten(listing: Listing, net_width: int, net_height: int) -> np.ndarray:
    """Flat rows of pixels as (n, H, W, 1): of the net's size if that fits, or else square."""
    rows = np.asarray(listing.images)
    count = rows.shape[1]
    for height, width in [(net_height, net_width), (math.isqrt(count),) * 2]:
        if height * width == count:
            return rows.reshape(-1, height, width, 1)
    raise DarkpyError(
        f"{listing.origin} has {count:,} values an image, which is neither a square nor the net's "
        f"{net_width}x{net_height} in grey\n"
        "help: set width and height to fit; for colour, save an .npz of shape (n, H, W, 3)"
    )
