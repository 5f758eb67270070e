"""Darknet's .data files, with their lists of images and of labels."""

import os
import re
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from darkpy.config.parser import add_entry, meaningful_lines
from darkpy.config.section import Line, Section, suggest
from darkpy.data.sources import archives
from darkpy.data.sources.image_files import File
from darkpy.data.sources.listing import Listing, Listings, leave_out, make_listing, resolve
from darkpy.data.sources.locating import places_of
from darkpy.data.sources.path_labels import match_labels
from darkpy.data.sources.tree import lines_of, read_text
from darkpy.errors import DarkpyError, listed

SUFFIXES = (".data", ".dataset")
NEVER_DATA_FILES = (".npz", ".parquet", *archives.SUFFIXES)
LARGEST_DATA_FILE = 10_000  # bytes, of one that has another suffix
TELLING_LINE = re.compile(r"^[ \t]*(labels|train|valid)[ \t]*=", re.IGNORECASE | re.MULTILINE)
LIST_KEYS = {"train": "train", "valid": "validation", "test": "test"}
OTHER_KEYS = {"classes", "labels", "names", "backup", "top", "results", "eval", "map"}
REFUSED_KEYS = {"tree": "label trees", "leaves": "label trees", "tag": "several labels an image"}


@dataclass(frozen=True)
class DataFile:
    classes: list[str]
    names: list[str]  # for display, one per class
    backup: Path | None
    top: int
    results: Path  # the folder for `detector valid`
    eval: str  # the form of its files
    lists: dict[str, Line]  # by split
    folders: list[Path]  # where its relative paths may start


def is_data_file(source: object) -> bool:
    """Known by its suffix, or else by a line that names labels or a list."""
    if not isinstance(source, str | Path):
        return False
    if str(source).lower().endswith(SUFFIXES):
        return True
    is_small = os.path.isfile(source) and os.path.getsize(source) < LARGEST_DATA_FILE
    is_text = is_small and not str(source).lower().endswith(NEVER_DATA_FILES)
    return is_text and bool(TELLING_LINE.search(read_text(str(source))))


def data_section(file: File) -> Section:
    section = Section("data", Line(str(file), 1, ""))
    for line in meaningful_lines(read_text(file), str(file)):
        if line.text.startswith("["):
            raise line.error("a .data file has no sections", "the .data file comes before the cfg")
        add_entry(section, line)
        if (feature := REFUSED_KEYS.get(line.key)) and line.value != "0":
            raise line.error(f"darkpy does not support {feature}", mark=line.key)
        if line.key not in (known := {*LIST_KEYS, *OTHER_KEYS}) | set(REFUSED_KEYS):
            raise line.error(f"there is no key `{line.key}`", suggest(line.key, known), line.key)
    return section


def read_data_file(path: Path) -> DataFile:
    section = data_section(str(path))
    entries = section.entries
    if "labels" not in entries and "names" not in entries:
        raise DarkpyError(f"{path} names no labels\nhelp: add a line like `labels=labels.list`")
    # Darknet's rule is the working directory, which is often the one above cfg/ or data/.
    folders = [Path.cwd(), path.absolute().parent, path.absolute().parent.parent]

    count = section.integer("classes", minimum=1) if "classes" in entries else None
    labels_line = entries.get("labels") or entries["names"]
    classes = _read_names(labels_line, folders, count)
    if entries.keys() & LIST_KEYS and len(set(classes)) < len(classes):  # names alone may repeat
        twice = next(name for name in classes if classes.count(name) > 1)
        raise labels_line.error(f"the label `{twice}` is listed twice", mark=labels_line.value)
    names = classes
    if "names" in entries and _file_named(entries["names"], folders):
        names = _read_names(entries["names"], folders, len(classes))
    elif "names" in entries:  # Darknet opens it only to predict
        section.warn("there is no such file, so the labels serve as names", "names")
    return DataFile(
        classes=classes,
        names=names,
        backup=Path(entries["backup"].value.replace("\\", "/")) if "backup" in entries else None,
        top=section.integer("top", 1, minimum=1),
        results=Path(
            entries["results"].value.replace("\\", "/") if "results" in entries else "results"
        ),
        eval=entries["eval"].plain_value if "eval" in entries else "voc",
        lists={split: entries[key] for key, split in LIST_KEYS.items() if key in entries},
        folders=folders,
    )


def read_lists(path: Path) -> Listings:
    data = read_data_file(path)
    if not data.lists:
        raise DarkpyError(f"{path} names no images\nhelp: add a line like `train=train.list`")
    listings: Listings = {key: partial(_read_list, line, data) for key, line in data.lists.items()}
    if "test" in listings:
        try:
            if not any(os.path.isfile(str(image)) for image in listings["test"]().images):
                raise DarkpyError("none of its images is there")
        except DarkpyError as error:  # Darknet's test lists need no labels, nor even to exist
            leave_out("the test list", str(error).splitlines()[0])
            del listings["test"]
    return listings


def _file_named(line: Line, folders: list[Path]) -> Path | None:
    """The .data file may have been written on another machine."""
    places = [resolve(line.value, folders), *places_of(line.value, [], str(folders[1]))]
    return next(map(Path, filter(os.path.isfile, places)), None)


def _read_lines(line: Line, folders: list[Path]) -> tuple[Path, list[str]]:
    """The file that `line` names, and the lines in it that are not blank."""
    if not (path := _file_named(line, folders)):
        advice = "a path starts from the working directory, or from the .data file's folder"
        raise line.error(f"there is no file {line.value}", advice, line.value)
    lines = lines_of(str(path))
    if not lines:
        raise line.error(f"{path} is empty", mark=line.value)
    return path, lines


def _read_names(line: Line, folders: list[Path], count: int | None) -> list[str]:
    path, names = _read_lines(line, folders)
    if count and len(names) < count:
        raise line.error(f"{path} has {len(names)} names for {count} classes", mark=line.value)
    return names[:count]


def _read_list(line: Line, data: DataFile) -> Listing:
    path, lines = _read_lines(line, data.folders)
    lines = [text.removeprefix('"').removesuffix('"') for text in lines]  # Explorer's Copy as path
    folders = [Path.cwd(), path.parent, *data.folders[1:]]
    images = [resolve(text, folders) for text in lines]
    names = [text.replace("\\", "/") for text in lines]
    training: list[str] = []
    with suppress(KeyError, DarkpyError):  # a model is also tested without its training list
        training = _read_lines(data.lists["train"], data.folders)[1]
    labels = match_labels(images, data.classes, training)
    if unclear := [
        f"{name}: {' or '.join(found) or 'no label'}"
        for name, found in zip(names, labels, strict=True)
        if len(found) != 1
    ]:
        raise DarkpyError(
            f"{path}: cannot tell the label of {len(unclear):,} images:{listed(unclear)}\n"
            "help: put each in a folder named as its label, or make the label a word of its name"
        )
    how = f"the list {path.name}, with the label that each path holds"
    return make_listing(str(path), [*images], [one for (one,) in labels], names, data.classes, how)
