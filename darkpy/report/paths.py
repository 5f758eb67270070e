"""Paths as the report gives them. It is made to be passed on, so they must not name the user."""

import os
import re
import zlib
from pathlib import Path, PureWindowsPath
from typing import Any

PATH_SETTING = re.compile(r"\b(data|images|names|pretrained)=(.*?)(?=, \w+=| from iteration \d|$)")


def shorten(path: str | Path) -> str:
    """A path inside the working directory becomes relative to it. Any other keeps its last name."""
    if relative := relative_form(str(path)):
        return relative
    name = PureWindowsPath(absolute(str(path))).name  # which splits at both kinds of slash
    return "~" if name == absolute("~").name else name


def relative_form(path: str) -> str | None:
    """The way down to `path` from the working directory, if there is one that names no user."""
    written, here = PureWindowsPath(path), Path.cwd()  # a list may come from either system
    if not (written.anchor or ".." in written.parts or path.startswith("~")):
        return path
    is_foreign = written.anchor and not Path(path).is_absolute()
    if is_foreign or here == here.parent or not absolute(path).is_relative_to(here):
        return None
    relative = absolute(path).relative_to(here)
    return None if absolute("~").name in relative.parts else relative.as_posix()


def absolute(path: str) -> Path:
    return Path(os.path.abspath(os.path.expanduser(path)))


def shorten_settings(text: str) -> str:
    """Shorten the paths in a cfg, or in a list of settings."""
    return "\n".join(
        PATH_SETTING.sub(lambda match: f"{match[1]}={shorten(match[2])}", line)
        for line in text.split("\n")
    )


def shorten_title(title: str) -> str:
    """A title is `DATA (SPLIT)`, or the split alone.

    Where only DATA's last name is left, a checksum keeps two folders of that name apart.
    """
    data, bracket, split = title.rpartition(" (")
    if not bracket:
        return shorten(title)
    checksum = zlib.crc32(os.fsencode(absolute(data))) % 0x10000
    return f"{relative_form(data) or f'{shorten(data)} #{checksum:04x}'} ({split}"


def shorten_results(results: dict[str, Any]) -> dict[str, Any]:
    """The results with short paths in their titles, and in the names of their images."""
    evaluations = {}
    for title, result in results["evaluations"].items():
        mistakes = [mistake | {"name": shorten(mistake["name"])} for mistake in result["mistakes"]]
        evaluations[shorten_title(title)] = result | {"mistakes": mistakes}
    return results | {"evaluations": evaluations}
