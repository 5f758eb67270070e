"""Ultralytics' data.yaml and Darknet's .data, which name the classes and each split's pictures."""

import os
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from darkpy.data.sources.boxes.annotations import BoxData, tidy
from darkpy.data.sources.boxes.pairing import folder_of, label_folders, pair, paths_tried
from darkpy.data.sources.boxes.yolo import read_yolo
from darkpy.data.sources.darknet import LIST_KEYS, data_section, read_data_file
from darkpy.data.sources.image_files import File
from darkpy.data.sources.locating import Locator, places_of, without_absent
from darkpy.data.sources.options import NO_OPTIONS, ReadOptions
from darkpy.data.sources.strays import images_in
from darkpy.data.sources.tree import Folder, Tree, lines_of, read_text
from darkpy.data.sources.words import PLAIN_SPLIT_NAMES
from darkpy.errors import DarkpyError, listed

YAML_SUFFIXES = (".yaml", ".yml")
LARGEST_YAML = 1_000_000  # characters


class NotFound(DarkpyError):
    """The pictures or the labels are not where a description says."""


class Description(NamedTuple):
    path: str
    names: list[str]
    entries: dict[str, list[str]]  # by split: folders of pictures, or lists of them, as written
    starts: list[str]  # where relative paths may start
    is_darknets: bool = False
    has_keypoints: bool = False


def read_yaml(file: File, tree: Tree) -> Description | None:
    """None for YAML of another kind. Only text, lists and maps are made of it, so no code runs."""
    import yaml

    if len(text := read_text(file)) > LARGEST_YAML:
        raise DarkpyError(f"{file} is over the limit of {LARGEST_YAML:,} characters")
    try:
        content = yaml.load(text.expandtabs(2), yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError) as error:
        mark, fault = getattr(error, "problem_mark", None), getattr(error, "problem", error)
        raise DarkpyError(
            f"{file}:{mark.line + 1 if mark else 1}: the YAML is damaged: {fault}"
        ) from None
    if not isinstance(content, dict) or not content.keys() & {"names", "nc"}:
        return None
    here = folder_of(file)
    starts = [here, os.path.dirname(here), os.getcwd()]
    base = "".join(_texts(content, "path", file)[:1])
    entries = {
        split: [os.path.join(base, path) for path in paths]
        for key, split in PLAIN_SPLIT_NAMES.items()
        if (paths := _texts(content, key, file))
    }
    names = _yaml_names(content, file, tree)
    return Description(str(file), names, entries, starts, False, "kpt_shape" in content)


def _texts(content: dict[str, Any], key: str, file: File) -> list[str]:
    value = content.get(key, [])
    values = value if isinstance(value, list) else [value]
    if not all(isinstance(item, str) for item in values):
        raise DarkpyError(f"{file}: `{key}` must be text, or a list of texts")
    return [] if value in ("", "null", "~", "None") else [item.strip() for item in values]


def _yaml_names(content: dict[str, Any], file: File, tree: Tree) -> list[str]:
    """A list, a map from numbers, or the path of a file. Without names, `nc` gives numbers."""
    written, count = content.get("names"), "".join(_texts(content, "nc", file))
    if isinstance(written, dict):
        if lacking := [n for n in map(str, range(len(written))) if n not in written]:
            raise DarkpyError(f"{file}: `names` must count from 0, but lacks {lacking[0]}")
        content = {"names": [written[str(number)] for number in range(len(written))]}
    names = _texts(content, "names", file)
    if isinstance(written, str) and names:
        other = tree.file(os.path.join(folder_of(file), written))
        names = lines_of(other) if other else [name.strip() for name in written.split(",")]
    if not names and count.isdecimal() and len(count) < 7:
        return [str(number) for number in range(int(count))]
    if count and count != str(len(names)):
        raise DarkpyError(f"{file}: `nc` is {count}, but there are {len(names)} `names`")
    return [tidy(name) for name in names]


def read_given_data_file(path: Path) -> Description:
    data, path = read_data_file(path), Path(os.path.abspath(path))
    entries = {split: [line.value] for split, line in data.lists.items()}
    return Description(str(path), data.names, entries, [*map(str, data.folders)], True)


def read_found_data_file(file: File, tree: Tree) -> Description | None:
    """One that lies among the data, perhaps in an archive. None if it is a classifier's."""
    section, here = data_section(file), folder_of(file)
    lines, starts = section.entries, [here, os.path.dirname(here), os.getcwd()]
    if "names" not in lines or "labels" in lines:
        return None
    names = next(filter(None, map(tree.file, places_of(lines["names"].value, starts, here))), None)
    count = section.integer("classes", minimum=1) if "classes" in lines else None
    entries = {split: [lines[key].value] for key, split in LIST_KEYS.items() if key in lines}
    return Description(str(file), lines_of(names)[:count], entries, starts, True) if names else None


def pictures_of(description: Description, split: str) -> list[File]:
    """A split's pictures, whether or not they have labels."""
    tree, entries = Tree(Folder(folder_of(description.path))), description.entries.get(split, [])
    return [p for entry in entries for p in _pictures(entry, split, description, tree, NO_OPTIONS)]


def described_boxes(description: Description, tree: Tree, options: ReadOptions) -> BoxData:
    """A split that cannot be found is left out, unless it is needed for training."""
    how = f"YOLO labels, as {os.path.basename(description.path)} says"
    data, faults = BoxData(folder_of(description.path), how, {}, description.names), []
    data.is_plainly_boxes = True
    used, present = set(), set()
    for split, entries in description.entries.items():
        try:
            pictures = [p for e in entries for p in _pictures(e, split, description, tree, options)]
            files = _label_files(pictures, tree, description.is_darknets)
            if not (pairs := pair(pictures, files)):
                tried = listed(paths_tried(pictures[0], ".txt"))
                raise NotFound(
                    f"no {split} picture has a label file; for the first, these were tried:{tried}"
                )
        except NotFound as fault:
            faults.append(NotFound(f"{description.path}: {fault}"))
            if split == "train" and not options.trained:
                raise faults[-1] from None
            data.left_out.append((f"the {split} split", str(fault)))
            continue
        data.splits[split] = pictures
        read = partial(read_yolo, names=description.names, has_keypoints=description.has_keypoints)
        data.labels |= {picture: partial(read, label) for picture, label in pairs.items()}
        used |= set(pairs.values())
        present |= set(files)
    if not data.splits:
        raise (
            faults[0]
            if faults
            else NotFound(f"{description.path} has no `train`, nor another split")
        )
    data.note_orphans(present - used)
    return data


def _pictures(
    entry: str, split: str, description: Description, tree: Tree, options: ReadOptions
) -> list[File]:
    """Those in and below the folder `entry`, or those that it lists."""
    here = folder_of(description.path)
    places = places_of(entry, description.starts, here)
    for place in places:
        if (folder := tree.folder(place)) and folder.image_count:
            return [file for _, file in images_in(folder, set())]
        if file := tree.file(place):
            return _listed_pictures(file, split, description, tree, options)
    raise NotFound(f"there are no pictures at {entry}; these were tried:{listed(places)}")


def _listed_pictures(
    file: File, split: str, description: Description, tree: Tree, options: ReadOptions
) -> list[File]:
    """If most lines lead nowhere as they are written, the pictures are looked for near the list."""
    if not (lines := [line.strip('"').replace("\\", "/") for line in lines_of(file)]):
        raise NotFound(f"{file} is empty")
    near = list(dict.fromkeys([folder_of(file), folder_of(description.path)]))
    starts = list(dict.fromkeys(near + description.starts))
    if description.is_darknets:
        starts = list(dict.fromkeys(description.starts[:1] + starts))
    found = [tree.first_file(line, starts) for line in lines]
    for folder in filter(None, map(tree.folder, near)):
        if found.count(None) >= len(lines) / 2:
            located = Locator(folder, options).existing(lines, str(file), split)
            found = min(found, located, key=lambda files: files.count(None))
    if not any(found):
        tried = listed(list(dict.fromkeys(os.path.join(start, lines[0]) for start in starts)))
        raise NotFound(f"no picture of {file} is there; for the first, these were tried:{tried}")
    return without_absent(lines, found, file)


def _label_files(pictures: list[File], tree: Tree, beside_wins: bool) -> list[File]:
    """The text files in all folders that may hold the labels, those that win last."""
    files: dict[File, None] = {}
    for own in dict.fromkeys(map(folder_of, pictures)):
        paths = list(label_folders(own))
        folders: Iterator[Folder] = filter(
            None, map(tree.folder, paths[::-1] if beside_wins else paths)
        )
        files |= {
            f: None for x in folders for n, f in x.files.items() if n.lower().endswith(".txt")
        }
    return list(files)
