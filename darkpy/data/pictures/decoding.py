"""Preprocessing many pictures in parallel, in order, and with only a few in memory."""

import os
from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

import numpy as np
from PIL import Image

from darkpy.data.pictures.images import Picture, UnreadableImage, View, preprocess_with_size

P = TypeVar("P", bound=Picture)
Decoded = tuple[np.ndarray, tuple[int, int]] | UnreadableImage  # pixels and the original size

# Decoders let go of the GIL, but on fewer bytes so briefly that threads only queue for it.
WORTH_A_THREAD = 4096


def preprocess_all(
    pictures: Iterable[P], view: View, threads: int = 1
) -> Iterator[tuple[P, np.ndarray | UnreadableImage]]:
    """Each picture with its pixels, or with the reason why it has none."""
    for picture, result in decode_all(pictures, view, threads):
        yield picture, result if isinstance(result, UnreadableImage) else result[0]


def decode_all(pictures: Iterable[P], view: View, threads: int) -> Iterator[tuple[P, Decoded]]:
    waiting: deque[tuple[P, Future[Decoded] | Decoded]] = deque()

    def oldest() -> tuple[P, Decoded]:
        picture, result = waiting.popleft()
        return picture, result.result() if isinstance(result, Future) else result

    with ThreadPoolExecutor(threads) as pool:
        for picture in pictures:
            if threads > 1 and _is_worth_a_thread(picture):
                waiting.append((picture, pool.submit(_decode, picture, view)))
            else:
                waiting.append((picture, _decode(picture, view)))
            if len(waiting) > 4 * threads:
                yield oldest()
        while waiting:
            yield oldest()


def _decode(picture: Picture, view: View) -> Decoded:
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
