"""Finding boxes in a folder or an archive, however its maker laid it out.

A data.yaml or a .data file says where everything is. Without one, the format that labels the most
pictures is read.
"""

import os
from collections import defaultdict
from collections.abc import Callable, Iterable
from functools import partial
from itertools import islice

from darkpy.data.sources.boxes import descriptions
from darkpy.data.sources.boxes.annotations import Annotation, BoxData, is_a_list_of_names, tidy
from darkpy.data.sources.boxes.coco import read_coco
from darkpy.data.sources.boxes.contents import Contents, name_of
from darkpy.data.sources.boxes.descriptions import YAML_SUFFIXES, Description, NotFound
from darkpy.data.sources.boxes.dividing import Part, divide, repeats_others, split_lists
from darkpy.data.sources.boxes.pairing import folder_of, pair
from darkpy.data.sources.boxes.voc import is_voc, read_cvat, read_voc
from darkpy.data.sources.boxes.yolo import is_yolo, read_yolo
from darkpy.data.sources.image_files import File, without_suffix
from darkpy.data.sources.locating import without_absent
from darkpy.data.sources.tree import lines_of, open_file
from darkpy.data.sources.words import split_named, words_of
from darkpy.errors import DarkpyError, listed

SAMPLE = 20  # of the label files that tell anything, one must hold a box
HEAD = 65_536  # bytes, within which a catalogue shows what it is
# A catalogue is one file with the boxes of many pictures. By its suffix: the format's name, its
# reader, and words of which its head has one.
CATALOGUES = {
    ".json": ("COCO", read_coco, (b'"images"', b'"annotations"', b'"categories"')),
    ".xml": ("CVAT", read_cvat, (b"<annotations>",)),
}
OTHER_ANNOTATIONS = {"keypoints", "captions", "panoptic", "stuff"}  # beside COCO's `instances`


def find_boxes(contents: Contents) -> BoxData | None:
    texts = contents.label_files(".txt")
    pairs = pair(contents.pictures, texts)
    has_yolo = _holds_boxes(pairs.values(), is_yolo)
    description = _description(contents) if has_yolo or not contents.pictures else None
    readers: list[Callable[[], BoxData | None]] = [
        partial(read_catalogues, contents, contents.files(suffix)) for suffix in CATALOGUES
    ]
    readers += [partial(_voc, contents)]
    readers += [partial(_yolo, contents, pairs, texts, description)] * has_yolo
    faults: list[DarkpyError] = []
    if description and description.entries:
        try:
            return descriptions.described_boxes(description, contents.tree, contents.options)
        except NotFound as error:
            faults.append(error)
    found: list[BoxData] = []
    for read in readers:
        try:
            found += filter(None, [read()])
        except DarkpyError as error:
            faults.append(error)
    if faults and not found:
        raise faults[0]
    best = max(found, key=lambda data: len(data.labels), default=None)
    if best:
        instead = f"the {best.how} are read instead"
        best.left_out += [(f"the {data.how}", instead) for data in found if data is not best]
        best.left_out += [("what cannot be used", str(fault)) for fault in faults]
    return best


def _description(contents: Contents) -> Description | None:
    """The one that lies highest; of equals, a data.yaml."""

    def rank(file: File) -> tuple[int, bool]:
        return folder_of(file).count(os.sep), name_of(file) != "data.yaml"

    found: list[Description] = []
    for file in sorted(contents.files(*YAML_SUFFIXES, ".data"), key=rank):
        if found and rank(file) > rank(found[0].path):
            break
        is_yaml = name_of(file).endswith(YAML_SUFFIXES)
        read = descriptions.read_yaml if is_yaml else descriptions.read_found_data_file
        try:
            found += filter(None, [read(file, contents.tree)])
        except DarkpyError:
            if name_of(file).startswith(("data", "obj.")):  # others may be of any kind
                raise
    found = [one for one in found if one.entries] or found[:1]
    if len(found) > 1:
        raise _several([one.path for one in found])
    return found[0] if found else _description_above(contents)


def _description_above(contents: Contents) -> Description | None:
    """The names of the data set of which one split was given, as ds/valid or ds/images/val."""
    path = contents.top
    for _ in range(2 if any(map(split_named, path.split(os.sep)[-2:])) else 0):
        path = os.path.dirname(path)
        file = contents.tree.file(os.path.join(path, "data.yaml"))
        if file and (whole := descriptions.read_yaml(file, contents.tree)):
            return whole._replace(entries={})
    return None


def _yolo(
    contents: Contents, pairs: dict[File, File], texts: list[File], description: Description | None
) -> BoxData:
    used = set(pairs.values())
    folders = dict.fromkeys(map(folder_of, pairs.values()))
    if description:
        names = dict.fromkeys(folders, description.names)
    else:
        names = _names_by_folder(contents, folders, used)
    read = partial(read_yolo, has_keypoints=bool(description and description.has_keypoints))
    data = BoxData(contents.top, "YOLO labels", {})
    data.labels = {p: partial(read, label, names[folder_of(label)]) for p, label in pairs.items()}
    data.classes = list(dict.fromkeys(name for some in names.values() for name in some))
    is_apart = any("labels" in words_of(path.removeprefix(contents.top)) for path in folders)
    data.is_plainly_boxes = bool(description) or (is_apart and data.labels_most(contents.pictures))
    data.note_orphans({file for file in texts if folder_of(file) in folders} - used)
    return divide(data, contents, split_lists(contents), by_folders=True)


def _names_by_folder(
    contents: Contents, folders: Iterable[str], labels: set[File]
) -> dict[str, list[str]]:
    """Labels count in the nearest list of names, as labelImg writes one in each folder."""
    lists = defaultdict(list)
    for file in contents.files(".txt", ".list", ".names", ".labels"):
        if is_a_list_of_names(name_of(file)) and file not in labels:
            lists[folder_of(file)].append(file)

    def names_for(folder: str) -> list[str]:
        def nearness(other: str) -> tuple[int, int]:
            return len(os.path.commonpath([other, folder])), -len(other)

        files = lists[folder if folder in lists else max(lists, key=nearness)]
        if any(lines_of(file) != lines_of(files[0]) for file in files[1:]):
            raise DarkpyError(
                f"several files could name the classes:{listed([*map(str, files)])}\n"
                "help: keep the right one, or give a data.yaml with `train` and `names`"
            )
        return [tidy(name) for name in lines_of(files[0])]

    return {f: names_for(f) if lists else list(contents.options.classes) for f in folders}


def _voc(contents: Contents) -> BoxData | None:
    files = contents.label_files(".xml")
    pairs = pair(contents.pictures, files)
    if not _holds_boxes(pairs.values(), is_voc):
        return None
    data = BoxData(contents.top, "Pascal VOC labels", {})
    data.labels = {picture: partial(read_voc, label) for picture, label in pairs.items()}
    data.note_orphans(set(files) - set(pairs.values()))
    return divide(data, contents, split_lists(contents), by_folders=True)


def read_catalogues(contents: Contents, files: list[File]) -> BoxData | None:
    """From those of `files` that are catalogues of boxes. A picture's first labels count."""
    stems = {without_suffix(name_of(picture)) for picture in contents.pictures} if files else set()
    files = [file for file in files if os.path.splitext(name_of(file))[0] not in stems]
    files = sorted(filter(_is_a_catalogue, files), key=repeats_others)
    files = [f for f in files if OTHER_ANNOTATIONS.isdisjoint(words_of(name_of(f)))] or files
    data, parts, owners = BoxData(contents.top, "", {}), [], dict[File, Part]()
    for file in files:
        kind, read, _ = CATALOGUES[os.path.splitext(name_of(file))[1]]
        classes, annotations = read(file)
        names, split = list(annotations), contents.split_named_by(file)
        located = contents.locate(names, file, split)
        if not any(located):
            why = f"its pictures are not near it:{listed(names, 3)}"
            data.left_out += [(str(file), why)] if names else []
            continue
        part = Part(str(file), split, without_absent(names, located, file))
        for picture, annotation in zip(located, annotations.values()):
            if picture:
                owner = owners.setdefault(picture, part)
                data.labels.setdefault(picture, partial(_itself, annotation))
                if owner is not part and _are_rivals(owner, part):
                    raise _several([owner.path, part.path])
        parts.append(part)
        data.how, data.classes = f"{kind} labels", list(dict.fromkeys(data.classes + classes))
    if data.left_out and not parts:
        path, why = data.left_out[0]
        raise DarkpyError(f"{path}: {why}\nhelp: if they are elsewhere, add --set images=FOLDER")
    return divide(data, contents, parts, by_folders=False) if parts else None


def _are_rivals(a: Part, b: Part) -> bool:
    return a.split == b.split and repeats_others(a.path) == repeats_others(b.path)


def _holds_boxes(files: Iterable[File], test: Callable[[File], bool | None]) -> bool:
    def verdict(file: File) -> bool | None:
        try:
            return test(file)
        except DarkpyError:  # it cannot be read
            return None

    return any(islice((v for v in map(verdict, files) if v is not None), SAMPLE))


def _is_a_catalogue(file: File) -> bool:
    try:
        with open_file(file) as stream:
            head = stream.read(HEAD).replace(b"\0", b"")  # which UTF-16 has between letters
    except DarkpyError:
        return False
    return any(word in head for word in CATALOGUES[os.path.splitext(name_of(file))[1]][2])


def _itself(annotation: Annotation) -> Annotation:
    return annotation


def _several(paths: list[str]) -> DarkpyError:
    return DarkpyError(
        f"several files could describe the boxes:{listed(paths)}\n"
        "help: give the right one as the data"
    )
