"""Preprocessing many pictures in parallel, in order, and with only a few in memory."""

import os
from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

import numpy as np
from PIL import Image

from darkpy.data.files import Member
from darkpy.data.pictures.images import (
    FileContent,
    Picture,
    UnreadableImage,
    View,
    preprocess_with_size,
)

P = TypeVar("P", bound=Picture | Member)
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
    waiting: deque[tuple[P, Future[Decoded] | Decoded]] = deque()

    def oldest() -> tuple[P, Decoded]:
        picture, result = waiting.popleft()
        return picture, result.result() if isinstance(result, Future) else result

    def start(picture: Picture | Member) -> Future[Decoded] | Decoded:
        if isinstance(picture, Member):  # read here, because archives are best read in order
            try:
                content = FileContent(picture.path, picture.read())
            except Exception as error:  # on damaged archives, their libraries raise many kinds
                return UnreadableImage(picture.path, str(error))
            if threads > 1 and len(content.content) > WORTH_A_THREAD:
                return pool.submit(_decode, content, view)
            return _decode(content, view)
        if threads > 1 and _is_worth_a_thread(picture):
            for_thread = _snapshot(picture) if snapshots else picture
            if for_thread is not None:
                return pool.submit(_decode, for_thread, view)
        return _decode(picture, view)

    with ThreadPoolExecutor(threads) as pool:
        for picture in pictures:
            waiting.append((picture, start(picture)))
            if len(waiting) > 4 * threads:
                yield oldest()
        while waiting:
            yield oldest()


def _snapshot(picture: Picture) -> Picture | FileContent | None:
    """A copy that a thread can decode later, or None if the picture must be decoded now."""
    if isinstance(picture, np.ndarray | Image.Image):
        return picture.copy()
    with suppress(OSError):  # decoding will report it
        if os.path.getsize(picture) <= LARGEST_SNAPSHOT:
            return FileContent(os.fspath(picture), Path(picture).read_bytes())
    return None


def _decode(picture: Picture | FileContent, view: View) -> Decoded:
    try:
        return preprocess_with_size(picture, view)
    except UnreadableImage as problem:
        return problem


def _is_worth_a_thread(picture: Picture) -> bool:
    if isinstance(picture, np.ndarray | Image.Image):  # one PIL image must not meet two threads
        return isinstance(picture, np.ndarray) and picture.size > 16 * WORTH_A_THREAD
    try:
        return os.stat(picture).st_size > WORTH_A_THREAD
    except (OSError, ValueError, TypeError):
        return False
