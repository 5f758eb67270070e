"""The class in a file's name, as in `cat.0.jpg` and `great_dane_12.jpg`."""

import re
import string
from collections import Counter

from darkpy.data.sources.image_files import without_suffix
from darkpy.errors import DarkpyError

NUMBERING = string.digits + " ._-()#"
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
    labels = [without_suffix(name).strip(NUMBERING) for name in names]
    counts = Counter(filter(None, labels))
    are_known = set(counts) <= set(known)
    recur = 2 <= len(counts) <= counts.total() / 2 and not any(map(CAMERA_WORDS.fullmatch, counts))
    return labels if (are_known or recur) and counts.total() > len(names) / 2 else [""] * len(names)
