"""Recognising masks: pictures that pair up with other pictures by their names."""

import re
from collections import Counter, defaultdict

import numpy as np
from PIL import Image

from darkpy.data.files import open_file, open_image
from darkpy.data.source import Source, folder_of, grouped, once, stem_of
from darkpy.data.words import LABEL_WORDS, PICTURE_WORDS, subject_of, words_of

MOST_NAMESAKES = 8  # More pictures of one name are numbered anew in each class.
SAMPLE = 3  # pairs whose pixels are looked at
# In a mask most pixels are the same as their neighbours, and in a photo they are not.
FLAT, TEXTURED = 0.85, 0.6
LAST_WORD = re.compile(r"[ ._-]+[^\W\d_]+$")


@once
def find_masks(source: Source) -> dict[str, str]:
    """Each mask, with its picture.

    Class folders also have pictures of the same names. So a series of pictures are masks only if a
    word such as `masks` sets them apart from their partners, or if they alone are flat.
    """
    stems = {path: stem_of(path) for path in source.pictures}
    by_stem = grouped(stems, stems.__getitem__)
    subjects = {
        path: (subject_of(f"_/{folder_of(path)}"), subject_of(f"_{stem}"))
        for path, stem in stems.items()
    }
    by_subject = grouped(stems, subjects.__getitem__)

    def series_of(path: str) -> tuple[str, str, str]:
        """Its folder, its suffix, and its name's words if a partner might lack them."""
        stem = stems[path]
        is_marked = len(by_subject[subjects[path]]) > 1 or LAST_WORD.sub("", stem) in by_stem
        kinds = [word for word in words_of(stem) if word in LABEL_WORDS] if is_marked else []
        mark = LAST_WORD.search(stem) if is_marked else None
        return folder_of(path), path.rpartition(".")[2], "".join(kinds) or (mark[0] if mark else "")

    series = {path: series_of(path) for path in stems}
    sizes = Counter(series.values())
    pairs: dict[tuple, dict[str, str]] = defaultdict(dict)
    for path, stem in stems.items():
        shorter = by_stem.get(LAST_WORD.sub("", stem), [])
        for namesakes in (by_subject[subjects[path]], by_stem[stem], shorter):
            for other in namesakes if len(namesakes) <= MOST_NAMESAKES else ():
                if series[other] != series[path]:
                    pairs[series[path], series[other]][path] = other
    masks: dict[str, str] = {}
    for (own, _), partners in pairs.items():
        sample = list(partners.items())[:SAMPLE]
        if len(partners) > sizes[own] / 2 and (
            _is_called_a_mask(*sample[0]) or all(_looks_like_a_mask(source, *x) for x in sample)
        ):
            masks |= {mask: picture for mask, picture in partners.items() if mask not in masks}
    return {mask: picture for mask, picture in masks.items() if picture not in masks}


def _is_called_a_mask(mask: str, picture: str) -> bool:
    """`mask` and `face` may be two classes, but `masks` and `images` are not."""
    own, others = (words_of(f"{folder_of(path)}/{stem_of(path)}") for path in (mask, picture))
    extra = Counter(own) - Counter(others)
    lacking = (Counter(others) - Counter(own)).keys()
    return not LABEL_WORDS.isdisjoint(extra) and lacking <= PICTURE_WORDS


def _looks_like_a_mask(source: Source, mask: str, picture: str) -> bool:
    size, flatness = _flatness(source, mask)
    if flatness < FLAT:
        return False
    other_size, flatness = _flatness(source, picture)
    return sorted(size) == sorted(other_size) and flatness < TEXTURED


@once
def _flatness(source: Source, path: str) -> tuple[tuple[int, int], float]:
    """A picture's size, and the share of its pixels that are the same as the one to their left."""
    try:
        with open_file(source.file(path)) as file, open_image(file) as image:
            size = image.size
            image.draft(None, (256, 256))
            image.thumbnail((512, 512), Image.Resampling.NEAREST, None)
            pixels = np.atleast_3d(np.asarray(image))
    except Exception:  # Decoding will report it.
        return (0, 0), 0
    same = (pixels[:, 1:] == pixels[:, :-1]).all(axis=2)
    return size, same.sum() / max(1, same.size)
