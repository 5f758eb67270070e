"""The class names that a cfg's `names` key can ask for."""

from pathlib import Path

from darkpy.files import read_text


def imagenet_names() -> list[str]:
    return read_text(Path(__file__).with_name("imagenet") / "imagenet.names").splitlines()
