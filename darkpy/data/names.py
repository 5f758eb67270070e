"""The names of classes: how they are spelt, ordered and matched. And hiding a picture's name."""

import hashlib
import unicodedata
from collections import Counter
from collections.abc import Iterable
from pathlib import Path

from darkpy.errors import DarkpyError
from darkpy.files import read_text

MAX_CLASSES = 100_000
GARBLED = "\ufffd"  # marks text whose encoding is unknown


def imagenet_names() -> list[str]:
    return read_text(Path(__file__).with_name("imagenet") / "imagenet.names").splitlines()


def name_checksum(name: str) -> str:
    """What stands for a picture's name in a file that is passed on. It must never change."""
    return hashlib.blake2s(name.encode(errors="backslashreplace"), digest_size=8).hexdigest()


def tidy(name: object) -> str:
    """A class's name, without the differences that cannot be seen."""
    return unicodedata.normalize("NFC", " ".join(str("" if name is None else name).split()))


def spelt_alike(labels: Iterable[str], origin: str) -> dict[str, str]:
    """The one spelling of each label. `Cat` beside `cat` is a typing error."""
    first: dict[str, str] = {}
    names = {}
    for label in labels:
        key = unicodedata.normalize("NFKC", label).rstrip(".\0")
        names[label] = first.setdefault(key.casefold() if len(key) > 2 else key, label)
        if unicodedata.normalize("NFC", names[label]) != unicodedata.normalize("NFC", label):
            raise DarkpyError(
                f"{origin} has both `{names[label]}` and `{label}` as labels\n"
                "help: spell them alike if they are one class, or less alike if they are two"
            )
    return names


def sorted_classes(labels: Iterable[str]) -> list[str]:
    """The distinct labels in alphabetical order, or in numerical order if all are numbers."""
    classes = sorted(set(labels))
    if all(name.removeprefix("-").isdecimal() and len(name) < 20 for name in classes):
        classes.sort(key=int)
    return classes


def check_class_names(classes: list[str], origin: str) -> None:
    if len(classes) > MAX_CLASSES:
        raise DarkpyError(f"{origin} has {len(classes):,} classes; the limit is {MAX_CLASSES:,}")
    if twice := [name for name, count in Counter(classes).items() if count > 1]:
        raise DarkpyError(f"{origin}: two classes or columns are called `{twice[0]}`")
    if garbled := [name for name in classes if GARBLED in name]:
        raise DarkpyError(
            f"{origin}: the class name {garbled[0]!r} is in an encoding that darkpy cannot tell\n"
            "help: save the file that names it as UTF-8, or unpack the zip where it was made"
        )
    for name in classes:  # labels.txt holds one name a line, in UTF-8
        if len(name.strip().splitlines()) != 1 or name.encode(errors="replace").decode() != name:
            raise DarkpyError(f"{origin}: the class name {name!r} is not one line of text")


def match_classes(
    names: list[str], *namings: list[str], by_place_from: int | None = None
) -> list[int | None]:
    """The model's output for each of the data's classes, or None for one that the model lacks.

    Classes match by name, in the first of the model's `namings` that knows most of them, and bare
    numbers count its outputs from 0. The rest match by place if the two lists are equally long,
    no name has moved, and at least `by_place_from` names agree; by default they never do.
    """
    known = max(namings, key=lambda naming: len(set(names) & set(naming)))
    output_of = {name: output for output, name in enumerate(known)}
    if all(map(str.isdecimal, names)) and not any(map(str.isdecimal, known)):
        output_of = {str(output): output for output in range(len(known))}
    outputs = [output_of.get(name) for name in names]
    if names == known or (
        by_place_from is not None
        and len(names) == len(known)
        and all(output in (place, None) for place, output in enumerate(outputs))
        and len(names) - outputs.count(None) >= by_place_from
    ):
        return list(range(len(known)))
    return outputs
