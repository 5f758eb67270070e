"""The class in a file's name, as in `cat.0.jpg` and `great_dane_12.jpg`."""

import re
import string
from collections import Counter

from darkpy.data.sources.image_files import without_suffix
from darkpy.data.sources.targets import spelt_alike
from darkpy.data.sources.words import split_named
from darkpy.errors import DarkpyError

NUMBERING = string.digits + " ._-()#"
COPY = re.compile(r"( -)? copy\b", re.I)  # as file managers add it
NUMBERED_TWICE = re.compile(r"[^\W\d_]\d+[ ._-]+\d+$")  # B52_7 may be of the class B or B52
CAMERA_WORDS = re.compile(r"(img|image|photo|pic|picture|dsc[nf]?|pxl|screenshot|frame)s?", re.I)


def classes_in_names(names: list[str], pattern: str, known: tuple[str, ...]) -> list[str]:
    """Each file's class, or "" for none: what `pattern` finds, or the name without its numbers.

    With no pattern, or just `name`, names count only if they are `known` or if they recur.
    """
    if pattern not in ("", "name"):
        try:
            matches = map(re.compile(pattern).search, names)
        except re.error as error:
            raise DarkpyError(f"label={pattern} is not a regular expression: {error}") from None
        return [(match[match.lastindex or 0] or "") if match else "" for match in matches]
    stems = [COPY.sub("", without_suffix(name)) for name in names]
    labels = [stem.strip(NUMBERING) for stem in stems]
    counts = Counter(filter(None, labels))
    are_classes = set(counts) <= set(known) or (
        2 <= len(counts) <= counts.total() / 2
        and not any(map(CAMERA_WORDS.fullmatch, counts))
        and not all(map(split_named, counts))
        and sum(bool(NUMBERED_TWICE.search(stem)) for stem in stems) <= len(stems) / 2
    )
    if not are_classes or counts.total() <= len(names) / 2:
        return [""] * len(names)
    spellings = spelt_alike(list(counts), {}, lambda _: "the folder of named pictures:")
    return [spellings.get(label, "") for label in labels]
