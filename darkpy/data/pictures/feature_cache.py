"""Keeping a frozen body's features on disk, each under a digest of its image's pixels.

So a picture that is renamed, or moved to another class, is not computed again. The files lie among
the entries of cache.py, are named like them, and share their limit.
"""

import hashlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

import numpy as np

from darkpy.data.pictures.cache import Cache
from darkpy.data.pictures.images import View
from darkpy.data.progress import silent
from darkpy.errors import DarkpyError
from darkpy.files import write_atomically


class Features:
    """Those of one body, by the digests of their images."""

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
