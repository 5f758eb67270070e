"""The class names that a cfg's `names` key can ask for."""

from pathlib import Path

from darkpy.files import read_text


def imagenet_names() -> list[str]:
    return read_text(Path(__file__).with_name("imagenet") / "imagenet.names").splitlines()


def moves_a_class(old: list[str], new: list[str]) -> bool:
    """Whether a name is in both lists, but for different outputs. Mere renaming moves nothing."""
    return any(before != after and after in old for before, after in zip(old, new))
