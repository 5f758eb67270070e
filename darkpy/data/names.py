"""The names of classes and of pictures: ImageNet's, matching two lists, and hiding one."""

import hashlib
from pathlib import Path

from darkpy.files import read_text


def imagenet_names() -> list[str]:
    return read_text(Path(__file__).with_name("imagenet") / "imagenet.names").splitlines()


def name_checksum(name: str) -> str:
    """What stands for a picture's name in a file that is passed on. It must never change."""
    return hashlib.blake2s(name.encode(errors="backslashreplace"), digest_size=8).hexdigest()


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
