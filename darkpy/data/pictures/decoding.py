"""Preparing many pictures while the net works: in order, and with only a few in memory."""

import os
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing, suppress
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from PIL import Image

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
        if threads > 1 and _is_worth_a_thread(picture):
            for_thread = _snapshot(picture) if snapshots else picture
            if for_thread is not None:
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
    """The items, of which a thread keeps up to `room` ready. A live one replaces the others."""
    ready: deque[Any] = deque()  # lists of one item; and last an empty one, or an exception
    changed, is_wanted = threading.Condition(), True

    def put(entry: Any, replaces: bool = False) -> bool:
        with changed:
            if replaces:
                ready.clear()
            changed.wait_for(lambda: len(ready) < room or not is_wanted)
            ready.append(entry)
            changed.notify()
            return is_wanted

    def read() -> None:
        try:
            with closing(items):
                if all(put([item], is_live(item)) for item in items):
                    put([])
        except BaseException as error:
            put(error)

    reader = threading.Thread(target=read, daemon=True)
    reader.start()
    try:
        while True:
            with changed:
                changed.wait_for(lambda: ready, timeout=0.5)  # Windows would not pass on Ctrl-C.
                if not ready:
                    continue
                entry = ready.popleft()
                changed.notify()
            if isinstance(entry, BaseException):
                raise entry
            if not entry:
                return
            yield entry[0]
    finally:
        with changed:
            is_wanted = False
            changed.notify()
        reader.join(1)  # It may be waiting for a camera that has stopped.


def _snapshot(picture: Picture | FileContent) -> Picture | FileContent | None:
    """A copy that a thread can decode later, or None if the picture must be decoded now."""
    if isinstance(picture, np.ndarray | Image.Image):
        return picture.copy()
    if isinstance(picture, FileContent):
        return picture
    with suppress(OSError):  # decoding will report it
        if os.path.getsize(picture) <= LARGEST_SNAPSHOT:
            return FileContent(os.fspath(picture), Path(picture).read_bytes())
    return None


def _is_worth_a_thread(picture: Picture | FileContent) -> bool:
    if isinstance(picture, np.ndarray):
        return picture.size > 16 * WORTH_A_THREAD
    if isinstance(picture, FileContent):
        return len(picture.content) > WORTH_A_THREAD
    if isinstance(picture, Image.Image):  # One PIL image must not meet two threads.
        return False
    try:
        return os.stat(picture).st_size > WORTH_A_THREAD
    except (OSError, ValueError, TypeError):
        return False
