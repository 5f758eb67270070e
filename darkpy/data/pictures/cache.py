"""Decode each image once, into a file that later runs map into memory.

An entry is two files, named by what was decoded and by the state that its files were in:
KEY-STATE.pixels has the raw images, as many as fit; KEY-STATE.npz, written last, has the rest.
A frozen body's features lie in files that are named like the second, and share the entries' limit.
The folder may hold the user's files too, so files of other names are never counted or deleted.
"""

import hashlib
import io
import json
import math
import os
import re
import shutil
import stat
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import IO

import numpy as np
import PIL

from darkpy.data.files import File, Member, Window, cache_folder
from darkpy.data.listing import Listing
from darkpy.data.pictures.decoding import Decoded, decode_all
from darkpy.data.pictures.images import UnreadableImage, View, widen
from darkpy.data.pictures.pixels import Pixels, chunk_length, summarise, summary_type
from darkpy.errors import DarkpyError, Progress, counted, log, silent
from darkpy.files import remove_leftovers, write_atomically

VERSION = 4  # raise it whenever preprocessing or the summaries change
DEFAULT_LIMIT_GB = 10
SUMMARIES_IN_MEMORY = 100_000  # those of more images lie in a mapped file, as the pixels do
ENTRY_FILE = re.compile(r"[0-9a-f]{16}-[0-9a-f]{16}\.(pixels|npz)")
CLOCK_TICK_NS = 20_000_000  # two writes within one tick can give a file the same times
COARSE_TIME_NS = 10_000_000  # FAT, and disks that keep whole seconds, store multiples of this
SAMPLED_BYTES = 65_536  # of a file whose times are coarse


class _NeedsSixteenBits(Exception):
    """A deep image turned up among 8-bit ones."""


class Cache:
    """The cache as one data set uses it. Loading one split never evicts another of its splits."""

    def __init__(self, view: View, threads: int, progress: Progress) -> None:
        self.view, self.threads, self.progress = view, threads, progress
        self.folder = cache_folder() / "images"
        self.in_use: set[str] = set()
        remove_leftovers(self.folder)

    def load(self, listing: Listing, stored: View | None = None) -> Pixels:
        """The listing's images at the net's size, or at the larger size of the view `stored`."""
        stored = stored or self.view
        if isinstance(listing.images, np.ndarray) and listing.images.ndim == 2:
            listing = replace(listing, images=unflatten(listing, self.view.width, self.view.height))
        if isinstance(listing.images, np.ndarray) and stored.leaves_alone(listing.images.shape[1:]):
            return self._without_decoding(listing, listing.images, stored)

        stamps = np.fromiter(map(_stamp, listing.images), np.uint64, len(listing))
        key = _digest(
            repr((VERSION, PIL.__version__, listing.origin, self.view, stored)).encode()
        ).hex()
        name = f"{key}-{_digest(stamps.tobytes() + str(cache_limit()).encode()).hex()}"
        while entry := self._open(name, listing, stored):
            if not self._has_mended_images(entry[0]):
                self.in_use.add(name)
                return entry[0]
            # The mended entry gets a name of its own, as Windows cannot replace a mapped file.
            name = f"{key}-{_digest(name.encode()).hex()}"
        self.in_use.add(name)
        if isinstance(listing.images, list):
            # A write during this wait is decoded below, and a later one changes the file's stamp.
            time.sleep(CLOCK_TICK_NS / 1e9)
        same_key = {path.stem for path in self._entry_files(key)}
        earlier = (self._open(other, listing, stored) for other in sorted(same_key))
        builder = _Builder(self, listing, stored, stamps, next(filter(None, earlier), None))
        try:
            pixels = self._write(name, builder)
        except (OSError, DarkpyError) as error:
            if entry := self._open(name, listing, stored):  # another run wrote and mapped it first
                return entry[0]
            log.warning(f"images will be decoded again at each use, without a cache: {error}")
            return builder.build(io.BytesIO(), room=0)
        if not pixels.complete:
            log.warning(
                f"the cache has no room for {counted(len(listing) - len(pixels.held), 'image')} of "
                f"{listing.origin}, to be decoded at each use; DARKPY_CACHE_GB sets its size"
            )
        return pixels

    def new_summaries(self, count: int) -> np.ndarray:
        kind = summary_type(self.view.channels)
        if count > SUMMARIES_IN_MEMORY:
            with suppress(OSError):
                self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
                with tempfile.TemporaryFile(dir=self.folder) as file:
                    # Really written, because a full disk under a mapped hole ends the process.
                    file.writelines(bytes(count) for _ in range(kind.itemsize))
                    file.flush()
                    return np.asarray(np.memmap(file, kind, "r+", shape=count))
        return np.empty(count, kind)

    def _entry_files(self, key: str = "") -> dict[Path, os.stat_result]:
        """The files that darkpy wrote into the folder, or only those of one key."""
        files = {}
        for path in self.folder.glob(f"{key}*"):
            with suppress(OSError):  # another run may have just deleted it
                if ENTRY_FILE.fullmatch(path.name) and stat.S_ISREG(
                    (status := path.lstat()).st_mode
                ):
                    files[path] = status
        return files

    def _without_decoding(self, listing: Listing, images: np.ndarray, stored: View) -> Pixels:
        summaries = self.new_summaries(len(images))
        step = chunk_length(stored)
        for start in range(0, len(images), step):
            chunk = images[start : start + step]
            sizes = np.tile((stored.width, stored.height), (len(chunk), 1))
            summaries[start : start + step] = summarise(chunk, sizes, self.view)
        return Pixels(listing, stored, images, summaries, {}, self.threads)

    def _open(self, name: str, listing: Listing, view: View) -> tuple[Pixels, np.ndarray] | None:
        """An entry and its images' stamps; None if it is missing or damaged."""
        index_path, pixels_path = self.folder / f"{name}.npz", self.folder / f"{name}.pixels"
        try:
            with index_path.open("rb") as file, np.load(file) as index:
                facts = json.loads(str(index["facts"]))
                stamps = index["stamps"]
                summaries = self.new_summaries(len(stamps))
                summaries[:] = index["summaries"]
            held = _map(pixels_path, facts["dtype"], facts["held"], view)
        except Exception:  # on damaged files, zipfile and numpy raise many kinds
            return None
        with suppress(OSError):
            os.utime(pixels_path)  # the least recently used entries go first
            os.utime(index_path)
        return Pixels(listing, view, held, summaries, dict(facts["problems"]), self.threads), stamps

    def _has_mended_images(self, pixels: Pixels) -> bool:
        """Whether an unreadable image can now be read, as after a network drive's outage."""
        pictures = (pixels.listing.images[row] for row in pixels.problems)
        results = decode_all(pictures, pixels.view, self.threads)
        return any(not isinstance(result, UnreadableImage) for _, result in results)

    def _write(self, name: str, builder: "_Builder") -> Pixels:
        self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)  # the pictures may be private
        room = self.make_room(name, builder.size)
        with write_atomically(self.folder / f"{name}.pixels") as file:
            pixels = builder.build(file, room)
            held = file.tell() // (pixels.held.itemsize * math.prod(pixels.view.shape))
        dtype = pixels.held.dtype.name
        facts = json.dumps({"dtype": dtype, "held": held, "problems": [*pixels.problems.items()]})
        with write_atomically(self.folder / f"{name}.npz") as file:
            np.savez(file, facts=facts, stamps=builder.stamps, summaries=pixels.summaries)
        builder.earlier = None  # Windows cannot delete a file that is still mapped
        for path in self._entry_files(name.partition("-")[0]):
            if path.stem not in self.in_use:
                with suppress(OSError):
                    path.unlink()
        return replace(pixels, held=_map(self.folder / f"{name}.pixels", dtype, held, pixels.view))

    def make_room(self, name: str, wanted: int) -> int:
        """Delete old entries until `wanted` bytes fit, and return how many bytes of pixels may."""
        key = name.partition("-")[0]  # this key's files are about to be replaced
        files = {
            p: status for p, status in self._entry_files().items() if not p.name.startswith(key)
        }
        room = cache_limit() - sum(status.st_size for status in files.values())
        for path in sorted(files, key=lambda p: files[p].st_mtime):
            if room < wanted and path.stem not in self.in_use:
                with suppress(OSError):
                    path.unlink()
                    room += files[path].st_size
        return min(room, shutil.disk_usage(self.folder).free // 2)


class _Builder:
    """Decodes a listing's images, but copies the unchanged ones from an earlier entry."""

    def __init__(
        self,
        cache: Cache,
        listing: Listing,
        view: View,
        stamps: np.ndarray,
        earlier: tuple[Pixels, np.ndarray] | None,
    ) -> None:
        self.cache, self.listing, self.view = cache, listing, view
        self.stamps, self.earlier = stamps, earlier
        self.index_size = len(listing) * (summary_type(view.channels).itemsize + 8) + 2048
        self.size = self.index_size + len(listing) * math.prod(view.shape)

    def build(self, file: IO[bytes], room: int) -> Pixels:
        """Write as many images as fit in `room` bytes. The result's `held` is empty."""
        try:
            return self._build(file, room - self.index_size, np.dtype(np.uint8))
        except _NeedsSixteenBits:
            file.seek(0)
            file.truncate()
            return self._build(file, room - self.index_size, np.dtype(np.uint16))

    def _build(self, file: IO[bytes], room: int, dtype: np.dtype) -> Pixels:
        count, step = len(self.listing), chunk_length(self.view)
        capacity = room // (dtype.itemsize * math.prod(self.view.shape))
        summaries = self.cache.new_summaries(count)
        problems, results = {}, self._results()
        for start in range(0, count, step):
            images = np.zeros((min(step, count - start), *self.view.shape), dtype)
            sizes = np.ones((len(images), 2), np.int32)
            for i, result in zip(range(len(images)), results, strict=False):
                if isinstance(result, UnreadableImage):
                    problems[start + i] = result.reason
                elif result[0].itemsize > dtype.itemsize:
                    raise _NeedsSixteenBits
                else:
                    images[i], sizes[i] = widen(result[0], dtype), result[1]
                if i % 32 == 0 or sizes[i, 0] > 500:
                    self.cache.progress("decoding images", start + i, count)
            summaries[start : start + step] = summarise(images, sizes, self.cache.view)
            file.write(images[: max(0, capacity - start)].tobytes())
        self.cache.progress("decoding images", count, count)
        nothing = np.empty((0, *self.view.shape), dtype)
        return Pixels(self.listing, self.view, nothing, summaries, problems, self.cache.threads)

    def _results(self) -> Iterator[Decoded]:
        old_rows = {}
        if self.earlier:
            old, old_stamps = self.earlier
            rows = enumerate(old_stamps[: len(old.held)].tolist())
            old_rows = {stamp: row for row, stamp in rows if row not in old.problems}
        stamps = self.stamps.tolist()
        new = (p for p, s in zip(self.listing.images, stamps, strict=True) if s not in old_rows)
        decoded = decode_all(new, self.view, self.cache.threads)
        for stamp in stamps:
            if (row := old_rows.get(stamp)) is None:
                yield next(decoded)[1]
            else:
                yield _narrowest(old.held[row]), old.summaries["size"][row]


class Features:
    """A frozen body's features, by the digests of their images' pixels.

    So a picture that is renamed, or moved to another class, is not computed again.
    """

    def __init__(self, stored: dict[str, np.ndarray]) -> None:
        self.stored = stored
        self.used: dict[str, np.ndarray] = {}

    def features_of(
        self, images: np.ndarray, compute: Callable[[np.ndarray], np.ndarray]
    ) -> list[np.ndarray]:
        digests = [hashlib.sha256(image.tobytes()).hexdigest()[:32] for image in images]
        self.used |= {digest: self.stored[digest] for digest in digests if digest in self.stored}
        if new := [i for i, digest in enumerate(digests) if digest not in self.used]:
            self.used |= zip([digests[i] for i in new], compute(images[new]))
        return [self.used[digest] for digest in digests]


@contextmanager
def cached_features(body: bytes | None, data: str, view: View) -> Iterator[Features]:
    """`body` is a digest of the net, or None to keep nothing. `view` is the features' shape."""
    if body is None:
        yield Features({})
        return
    cache, digest = Cache(view, 1, silent), hashlib.sha256(body + ascii(data).encode()).hexdigest()
    path, features = cache.folder / f"{digest[:16]}-{digest[16:32]}.npz", Features({})
    # The file may be missing; and on a damaged one, zipfile and numpy raise many kinds.
    with suppress(Exception), path.open("rb") as file, np.load(file) as entry:
        features.stored = dict(zip(entry["digests"].tolist(), entry["features"]))
        path.touch()  # the least recently used entries go first
    try:
        yield features
    except KeyboardInterrupt:  # the rest is yet to be used
        features.used |= features.stored
        raise
    finally:
        with suppress(OSError, DarkpyError):  # without a cache, the next run computes them again
            if features.used.keys() != features.stored.keys():
                digests, values = np.array([*features.used]), np.array([*features.used.values()])
                cache.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
                size = digests.nbytes + values.nbytes + 1024
                if cache.make_room(path.stem, size) >= size:
                    with write_atomically(path) as out:
                        np.savez(out, digests=digests, features=values)


def cache_limit() -> int:
    text = os.environ.get("DARKPY_CACHE_GB") or DEFAULT_LIMIT_GB
    try:
        return max(0, int(float(text) * 1e9))
    except (ValueError, OverflowError):
        raise DarkpyError(f"DARKPY_CACHE_GB must be a number of gigabytes, not {text}") from None


def _narrowest(image: np.ndarray) -> np.ndarray:
    """Undo `widen`, so that an entry does not stay deep after its deep images have gone."""
    return image if image.itemsize == 1 or (image % 257).any() else image.astype(np.uint8)


def _map(path: Path, dtype: str, count: int, view: View) -> np.ndarray:
    if count == 0:  # an empty file cannot be mapped
        return np.empty((0, *view.shape), dtype)
    return np.asarray(np.memmap(path, dtype, "r", shape=(count, *view.shape)))


def _stamp(picture: File | Window | np.ndarray) -> int:
    """A number that changes whenever the picture does."""
    if isinstance(picture, np.ndarray):
        facts = repr((picture.shape, picture.itemsize)).encode() + picture.tobytes()
    elif isinstance(picture, Window):
        corners = picture.left, picture.top, picture.right, picture.bottom
        facts = repr((_stamp(picture.picture), corners)).encode()
    elif isinstance(picture, Member):
        facts = ascii((picture.path, picture.version)).encode()
    else:
        try:
            facts = _file_facts(picture)
        except (OSError, ValueError):
            facts = b"missing"
    return int.from_bytes(_digest(facts), "little")


def _file_facts(path: str) -> bytes:
    """What tells a file from any other that has had its path, without reading all of it.

    Renaming a folder or redirecting a link changes no file's times, so the inode number counts too.
    """
    status = os.stat(path)
    times = status.st_mtime_ns, status.st_ctime_ns
    facts = f"{path!r} {status.st_ino} {status.st_size} {times}".encode()
    # Coarse times miss a quick edit, and such disks often make up their inode numbers.
    if not (times[0] % COARSE_TIME_NS or times[1] % COARSE_TIME_NS) and stat.S_ISREG(
        status.st_mode
    ):
        with open(path, "rb") as file:
            facts += file.read(SAMPLED_BYTES)
    return facts


def _digest(content: bytes) -> bytes:
    return hashlib.blake2b(content, digest_size=8).digest()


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
