"""Preparing many pictures while the net works: in order, and with only a few in memory."""

import os
import queue
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing, suppress
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from darkpy.data.files import Member, Window
from darkpy.data.pictures.images import (
    FileContent,
    Picture,
    UnreadableImage,
    View,
    preprocess_with_size,
)

P = TypeVar("P", bound=Picture | FileContent | Member | Window)
T = TypeVar("T")
R = TypeVar("R")
Decoded = tuple[np.ndarray, tuple[int, int]] | UnreadableImage  # pixels and the original size

# Bytes. Decoders release the GIL, but for a smaller file so briefly that threads gain nothing.
WORTH_A_THREAD = 4096
LARGEST_SNAPSHOT = 1 << 25  # bytes; a larger file is decoded before the next picture is asked for


def decode_all(
    pictures: Iterable[P], view: View, threads: int, snapshots: bool = False
) -> Iterator[tuple[P, Decoded]]:
    """Each picture with its pixels and size, or with the reason why it has none.

    With `snapshots`, `pictures` may refill one array, PIL image or file for each, as a camera does.
    """
    source: Any = None  # the picture of the latest window, which is decoded once for all of them
    whole: Any = None

    def start(picture: Picture | FileContent | Member | Window) -> Future[Decoded] | Decoded:
        nonlocal source, whole
        if isinstance(picture, Window):
            if picture.picture is not source:
                ((source, whole),) = decode_all([picture.picture], view.unresized, 1)
            if isinstance(whole, UnreadableImage):
                return whole
            picture = whole[0][picture.top : picture.bottom, picture.left : picture.right]
        if isinstance(picture, Member):  # read here, because archives are best read in order
            try:
                picture = FileContent(picture.path, picture.read())
            except Exception as error:  # on damaged archives, their libraries raise many kinds
                return UnreadableImage(picture.path, str(error))
        if threads > 1 and (for_thread := _for_a_thread(picture, snapshots)) is not None:
            return pool.submit(decode, for_thread, view)
        return decode(picture, view)

    room = 1 if view.resize == "none" else 4 * threads  # Those are large, and each takes long.
    with ThreadPoolExecutor(threads) as pool:
        ordered: Iterator[Any] = in_order(((picture, start(picture)) for picture in pictures), room)
        yield from ordered


def decode(picture: Picture | FileContent, view: View) -> Decoded:
    try:
        return preprocess_with_size(picture, view)
    except UnreadableImage as problem:
        return problem


def pixels_of(pictures: Iterable[P], view: View, threads: int = 1) -> Iterator[np.ndarray]:
    """For pictures that were readable before, so that one which no longer is, is an error."""
    for _, decoded in decode_all(pictures, view, threads):
        if isinstance(decoded, UnreadableImage):
            raise decoded
        yield decoded[0]


def in_order(started: Iterable[tuple[T, Future[R] | R]], room: int) -> Iterator[tuple[T, R]]:
    """Each item with its result. While the first waits for a thread, `room` more are started."""
    waiting: deque[tuple[T, Future[R] | R]] = deque()

    def oldest() -> tuple[T, R]:
        item, result = waiting.popleft()
        return item, result.result() if isinstance(result, Future) else result

    for pair in started:
        waiting.append(pair)
        while waiting and (len(waiting) > room or not isinstance(waiting[0][1], Future)):
            yield oldest()
    while waiting:
        yield oldest()


def read_ahead(
    items: Generator[T, None, None], room: int, is_live: Callable[[T], bool] = lambda _: False
) -> Iterator[T]:
    """The items, of which a thread keeps up to `room` ready. A live one ousts the oldest."""
    ready: queue.Queue[Any] = queue.Queue(room)  # lists of one item; last an empty one, or an error
    is_left = threading.Event()

    def drop_oldest() -> None:
        with suppress(queue.Empty):
            ready.get_nowait()

    def read() -> None:
        try:
            with closing(items):
                for item in items:
                    if is_live(item):
                        drop_oldest()
                    ready.put([item])
                    if is_left.is_set():
                        return
            ready.put([])
        except BaseException as error:
            ready.put(error)

    reader = threading.Thread(target=read, daemon=True)
    reader.start()
    try:
        while True:
            try:
                entry = ready.get(timeout=0.5)  # Without one, Windows would not pass on Ctrl-C.
            except queue.Empty:
                continue
            if isinstance(entry, BaseException):
                raise entry
            if not entry:
                return
            yield entry[0]
    finally:
        is_left.set()
        drop_oldest()  # The reader may be waiting for room,
        reader.join(1)  # or for a camera that has stopped.


def _for_a_thread(picture: Picture | FileContent, copies: bool) -> Picture | FileContent | None:
    """What a thread may decode later, or None if the picture is better decoded now."""
    if isinstance(picture, np.ndarray):
        if picture.size > 16 * WORTH_A_THREAD:
            return picture.copy() if copies else picture
    elif isinstance(picture, FileContent):
        return picture if len(picture.content) > WORTH_A_THREAD else None
    elif isinstance(picture, str | os.PathLike):  # A PIL image must not meet two threads.
        with suppress(OSError, ValueError):  # Decoding will report it.
            if (
                WORTH_A_THREAD
                < os.path.getsize(picture)
                <= (LARGEST_SNAPSHOT if copies else np.inf)
            ):
                path = os.fspath(picture)
                return FileContent(path, Path(path).read_bytes()) if copies else picture
    return None
