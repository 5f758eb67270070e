"""Preprocessing many pictures in parallel, in order, and with only a few in memory."""

import os
from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

import numpy as np

from darkpy.data.images import SMALL_FILE, Picture, UnreadableImage, View, preprocess_with_size

P = TypeVar("P", bound=Picture)
Decoded = tuple[np.ndarray, tuple[int, int]] | UnreadableImage  # pixels and the original size


def preprocess_all(
    pictures: Iterable[P], view: View, threads: int = 1
) -> Iterator[tuple[P, np.ndarray | UnreadableImage]]:
    """Each picture with its pixels, or with the reason why it has none."""
    for picture, result in decode_all(pictures, view, threads):
        yield picture, result if isinstance(result, UnreadableImage) else result[0]


def decode_all(pictures: Iterable[P], view: View, threads: int) -> Iterator[tuple[P, Decoded]]:
    waiting: deque[tuple[P, Future[Decoded]]] = deque()
    with ThreadPoolExecutor(threads) as pool:
        for picture in pictures:
            # Pillow lets go of the GIL while it decodes. On a small picture that is so short a
            # time that threads would only queue for it.
            if not waiting and (threads == 1 or _is_small(picture)):
                yield picture, _decode(picture, view)
                continue
            waiting.append((picture, pool.submit(_decode, picture, view)))
            while waiting and (len(waiting) > 4 * threads or waiting[0][1].done()):
                first, future = waiting.popleft()
                yield first, future.result()
        for picture, future in waiting:
            yield picture, future.result()


def _decode(picture: Picture, view: View) -> Decoded:
    try:
        return preprocess_with_size(picture, view)
    except UnreadableImage as problem:
        return problem


def _is_small(picture: Picture) -> bool:
    if not isinstance(picture, str | os.PathLike):
        return True  # already in memory; and one PIL image must not be read by two threads
    try:
        return os.stat(picture).st_size <= SMALL_FILE // 4
    except (OSError, ValueError):
        return True
