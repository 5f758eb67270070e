"""Darknet's .data files, and a classifier's lists, whose paths hold their own labels."""

import os
import re
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

from darkpy.config.parser import add_entry, meaningful_lines
from darkpy.config.section import Line, Section, suggest
from darkpy.data.files import ARCHIVES, lines_of, read_text
from darkpy.data.listing import Listing, class_targets, leave_out
from darkpy.data.plan import Plan
from darkpy.data.source import NEAR, Source, folder_of, grouped, id_of, name_of, once
from darkpy.data.words import PLAIN_SPLIT_NAMES, words_of
from darkpy.errors import DarkpyError, counted, listed

SUFFIXES = (".data", ".dataset")
NEVER_DATA_FILES = (".npz", ".parquet", *ARCHIVES)
LARGEST_DATA_FILE = 10_000  # bytes, of one that has another suffix
TELLING_LINE = re.compile(r"^[ \t]*(labels|train|valid)[ \t]*=", re.IGNORECASE | re.MULTILINE)
OTHER_KEYS = {"classes", "labels", "names", "backup", "top", "results", "eval", "map"}
REFUSED_KEYS = {"tree": "label trees", "leaves": "label trees", "tag": "several labels an image"}
PLURALS = ("", "s", "es")


@dataclass(frozen=True)
class DataFile:
    classes: list[str]
    names: list[str]  # for display, one per class
    backup: Path | None
    top: int
    results: Path  # the folder for `detector valid`
    eval: str  # the form of its files
    lists: dict[str, Line]  # by split
    has_labels: bool  # whether it has the key `labels`, which only a classifier reads


def is_data_file(source: object) -> bool:
    """Known by its suffix, or else by a line that names labels or a list."""
    if not isinstance(source, str | Path):
        return False
    if str(source).lower().endswith(SUFFIXES):
        return True
    is_small = os.path.isfile(source) and os.path.getsize(source) < LARGEST_DATA_FILE
    is_text = is_small and not str(source).lower().endswith(NEVER_DATA_FILES)
    return is_text and bool(TELLING_LINE.search(read_text(str(source))))


def read_data_file(path: Path) -> DataFile:
    source = Source(os.path.abspath(path))
    return open_data_file(source, source.given)


@once
def open_data_file(source: Source, path: str) -> DataFile:
    place = source.place(path)
    section = Section("data", Line(place, 1, ""))
    for line in meaningful_lines(read_text(source.file(path)), place):
        if line.text.startswith("["):
            raise line.error("a .data file has no sections", "the .data file comes before the cfg")
        add_entry(section, line)
        if (feature := REFUSED_KEYS.get(line.key)) and line.value != "0":
            raise line.error(f"darkpy does not support {feature}", mark=line.key)
        if line.key not in (known := {*PLAIN_SPLIT_NAMES, *OTHER_KEYS}) | set(REFUSED_KEYS):
            raise line.error(f"there is no key `{line.key}`", suggest(line.key, known), line.key)
    entries = section.entries
    if "labels" not in entries and "names" not in entries:
        raise DarkpyError(f"{place} names no labels\nhelp: add a line like `labels=labels.list`")

    def read_names(line: Line, count: int | None) -> list[str]:
        file = source.file(file_on(line, source, path))
        if len(names := lines_of(file)) < (count or 1):
            fault = f"has {len(names)} names for {count} classes" if names else "is empty"
            raise line.error(f"{file} {fault}", mark=line.value)
        return names[:count]

    def folder(key: str) -> Path | None:
        return Path(entries[key].value.replace("\\", "/")) if key in entries else None

    lists = {split: entries[key] for key, split in PLAIN_SPLIT_NAMES.items() if key in entries}
    labels_line = entries.get("labels") or entries["names"]
    count = section.integer("classes", minimum=1) if "classes" in entries else None
    names = classes = read_names(labels_line, count)
    if lists and len(set(classes)) < len(classes):  # Without lists, names may repeat.
        twice = next(name for name in classes if classes.count(name) > 1)
        raise labels_line.error(f"the label `{twice}` is listed twice", mark=labels_line.value)
    if "names" in entries and find_entry(source, entries["names"].value, path):
        names = read_names(entries["names"], len(classes))
    elif "names" in entries:  # Darknet opens it only to predict.
        section.warn("there is no such file, so the labels serve as names", "names")
    return DataFile(
        classes=classes,
        names=names,
        backup=folder("backup"),
        top=section.integer("top", 1, minimum=1),
        results=folder("results") or Path("results"),
        eval=entries["eval"].plain_value if "eval" in entries else "voc",
        lists=lists,
        has_labels="labels" in entries,
    )


def find_entry(source: Source, written: str, path: str, split: str | None = None) -> str | None:
    """The file or folder that the .data file or data.yaml at `path` names."""

    def near() -> dict[str, list[str]]:
        files = source.walk(folder_of(path), NEAR)
        return grouped({*files, *map(folder_of, files)}, id_of)

    return source.find([written.rstrip("/\\") or written], path, split, among=near)[0]


def file_on(line: Line, source: Source, path: str) -> str:
    if not (found := find_entry(source, line.value, path)):
        advice = "a path starts from the working directory, or from the .data file's folder"
        raise line.error(f"there is no file {line.value}", advice, line.value)
    return found


def listed_pictures(path: Path, split: str) -> list[str]:
    """The pictures of one of a .data file's lists that are there, with or without labels."""
    source = Source(os.path.abspath(path))
    data = open_data_file(source, source.given)
    files = _read_list(source, file_on(data.lists[split], source, source.given), split)[1]
    if absent := [file for file in files if not os.path.isfile(file)]:
        if len(absent) == len(files):
            raise data.lists[split].error(f"no picture of the list is there:{listed(absent, 3)}")
        leave_out(counted(len(absent), "image"), f"they are not there:{listed(absent, 3)}")
    return list(filter(os.path.isfile, files))


def read_darknet(source: Source, plan: Plan, split: str) -> Listing:
    (path,) = plan.splits[split]
    classes = open_data_file(source, plan.class_lists[""]).classes
    names, images = _read_list(source, path, split)
    trains = [one for one in plan.splits.get("train", []) if source.has(one)]
    training = [line for one in trains for line in lines_of(source.file(one))]
    labels = match_labels(images, classes, training)
    if unclear := [
        f"{name}: {' or '.join(found) or 'no label'}"
        for name, found in zip(names, labels, strict=True)
        if len(found) != 1
    ]:
        raise DarkpyError(
            f"{source.place(path)}: cannot tell the label of {counted(len(unclear), 'image')}:"
            f"{listed(unclear)}\n"
            "help: put each in a folder named as its label, or make the label a word of its name"
        )
    how = f"the list {name_of(path)}, with the label that each path holds"
    targets = class_targets([label for (label,) in labels], classes, source.place(path))
    return Listing(source.place(path), images, names, targets, how)


def _read_list(source: Source, path: str, split: str) -> tuple[list[str], list[str]]:
    """The names as they are written, and the files. One that is not there is reported later."""
    names = [line.strip('"').replace("\\", "/") for line in lines_of(source.file(path))]
    if not names:
        raise DarkpyError(f"{source.place(path)} is empty")
    found = source.find(names, path, split)
    return names, [source.place(one or name) for one, name in zip(found, names)]


def match_labels(paths: list[str], classes: list[str], training: list[str]) -> list[list[str]]:
    """For each path, the labels that fit it best: one, if all is well.

    `training` has the paths of the training list, if there is one.

    Darknet takes every label that is a substring of the path, so that `rain` fits all of train/.
    Here a label is a whole folder name or, failing that, whole words, and only then a substring.
    """
    by_spelling = defaultdict(list)
    for label in classes:
        by_spelling[_joined(words_of(label))].append(label)
    exact, longest = set(classes), max(map(len, by_spelling)) + len(PLURALS[-1])

    def spelt(words: str) -> list[str]:
        forms = (words.removesuffix(ending) for ending in PLURALS)
        return next((by_spelling[form] for form in forms if form in by_spelling), [])

    def as_whole(text: str) -> list[str]:
        return [text] if text in exact else spelt(_joined(words_of(text)))

    def as_words(text: str) -> list[str]:
        words, spans = words_of(text), {}
        for start in range(len(words)):
            for stop in range(start + 1, len(words) + 1):
                if len(run := _joined(words[start:stop])) > longest:
                    break
                if labels := spelt(run):
                    spans[start, stop] = labels
        found = {
            label
            for (start, stop), labels in spans.items()
            if sum(a <= start and stop <= b for a, b in spans) == 1  # `dog` yields to `hot dog`
            for label in [label for label in labels if label in text] or labels
        }
        return sorted(found)

    # Folders that all images share, such as /home/cat, say nothing about any one of them.
    parts = [path.replace("\\", "/").split("/") for path in paths]
    shared = len(os.path.commonprefix([part[:-1] for part in parts]))

    def as_substring(text: str) -> list[str]:
        return [label for label in classes if label in text]

    def as_a_person_reads(part: list[str]) -> list[str]:
        own_folders = part[shared:-1][::-1]
        if named := next(filter(None, map(as_whole, own_folders)), None):
            return named
        by_file = as_words(os.path.splitext(part[-1])[0])
        by_folder = next(filter(None, map(as_words, own_folders)), [])
        if by_file and len(by_folder) == 1:  # class_0/1.jpg could be either, so neither wins
            return by_folder if by_folder[0] in by_file else sorted(by_file + by_folder)
        return by_file or by_folder

    def labels_of(part: list[str]) -> list[str]:
        found = as_a_person_reads(part)
        if len(found) == 1:
            return found
        by_darknet = as_substring(os.path.splitext("/".join(part[shared:]))[0])
        return by_darknet if len(by_darknet) == 1 or not found else found

    labels = [labels_of(part) for part in parts]
    # Only where classes are kept in folders may a list be all of one class, in its folder.
    folder = as_whole(parts[0][shared - 1]) if shared else []
    if len(folder) == 1 and all(found in ([], folder) for found in labels):
        folders = {name for path in training for name in re.split(r"[/\\]", path)[:-1]}
        if not training or any(as_whole(name) not in ([], folder) for name in folders):
            return [folder] * len(parts)
    return labels


def _joined(words: tuple[str, ...]) -> str:
    """`no_person` is `noperson`, but `c1_0` is not `c10`."""
    return "".join(f"{word} " if word.isdecimal() else word for word in words)
