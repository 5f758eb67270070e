"""Finding boxes in a folder or an archive, however its maker laid it out.

A data.yaml or a .data file says where everything is. Without one, the format that labels the most
pictures is read, and the splits come from lists such as val.txt, or else from the folders' names.
"""

import os
from collections import defaultdict
from collections.abc import Callable, Iterable
from functools import cache, partial
from itertools import islice

from darkpy.data.sources.boxes import descriptions
from darkpy.data.sources.boxes.annotations import Annotation, BoxData, is_a_list_of_names
from darkpy.data.sources.boxes.coco import read_coco
from darkpy.data.sources.boxes.descriptions import YAML_SUFFIXES, Description, NotFound
from darkpy.data.sources.boxes.pairing import folder_of, label_folders, pair
from darkpy.data.sources.boxes.voc import is_voc, read_cvat, read_voc
from darkpy.data.sources.boxes.yolo import is_yolo, read_yolo
from darkpy.data.sources.image_files import File, without_suffix
from darkpy.data.sources.listing import counted, leave_out, listed
from darkpy.data.sources.locating import Locator
from darkpy.data.sources.options import ReadOptions
from darkpy.data.sources.strays import is_darkpys_own, masks_in
from darkpy.data.sources.tree import Folder, Tree, lines_of, open_file
from darkpy.data.sources.words import SPLIT_WORDS, SPLITS, UNLABELLED, split_named, words_of
from darkpy.errors import DarkpyError

SAMPLE = 20  # of the label files that tell anything, one must hold a box
HEAD = 65_536  # bytes, within which a file of all labels shows what it is
CATALOGUES = {  # by suffix: the format's name, its reader, and words of which its head has one
    ".json": ("COCO", read_coco, (b'"images"', b'"annotations"', b'"categories"')),
    ".xml": ("CVAT", read_cvat, (b"<annotations>",)),
}
OTHER_ANNOTATIONS = {"keypoints", "captions", "panoptic", "stuff"}  # beside COCO's `instances`

Part = tuple[str, str | None, list[File]]  # a file, the split that it names, and its pictures


class Layout:
    def __init__(self, root: Folder, options: ReadOptions, alone: bool = False) -> None:
        """With `alone`, one file will be read, and other pictures near it are of no concern."""
        self.tree, self.options = Tree(root), options
        while len(root.entries) == len(root.folders) == 1 and not split_named(root.folders[0].name):
            root = root.folders[0]
        self.top, self.folders = root, [] if alone else _data_folders(root)
        self.pictures = [file for folder in self.folders for file in folder.images.values()]
        self._locator = cache(partial(Locator, options=options))

    def find(self) -> BoxData | None:
        pairs = pair(self.pictures, texts := self._label_files(".txt"))
        has_yolo = _holds_boxes(pairs.values(), is_yolo)
        description = self._description() if has_yolo or not self.pictures else None
        remarks = []
        if description and description.entries:
            try:
                return descriptions.described_boxes(description, self.tree, self.options)
            except NotFound as fault:
                if not has_yolo:
                    raise
                remarks.append((f"the splits of {description.path}", str(fault)))
        found = [
            self.catalogues(self._files(".json")),
            self._voc(),
            self.catalogues(self._files(".xml")),
        ]
        found += [self._yolo(pairs, texts, description)] if has_yolo else []
        best, *others = sorted(filter(None, found), key=lambda data: -len(data.labels)) or [None]
        if best:
            best.left_out += remarks
            best.left_out += [
                (f"the {x.how}", f"the {best.how} are read instead") for x in others if x
            ]
        return best

    def _files(self, *suffixes: str) -> list[File]:
        files = (item for folder in self.folders for item in folder.files.items())
        return [file for name, file in files if name.lower().endswith(suffixes)]

    def _label_files(self, suffix: str) -> list[File]:
        """Those beside the pictures come first. A detector may be given only their folder."""
        folders = sorted(self.folders, key=lambda folder: not folder.images)
        if self.options.task == "detect":
            paths = (path for f in self.folders if f.images for path in label_folders(f.path))
            outside = (p for p in paths if not (p + os.sep).startswith(self.top.path + os.sep))
            folders += filter(None, map(self.tree.folder, outside))
        return [f for x in folders for name, f in x.files.items() if name.lower().endswith(suffix)]

    def _description(self) -> Description | None:
        """The one that lies highest; of equals, a data.yaml."""

        def rank(file: File) -> tuple[int, bool]:
            return folder_of(file).count(os.sep), _name(file) != "data.yaml"

        found: list[Description] = []
        for file in sorted(self._files(*YAML_SUFFIXES, ".data"), key=rank):
            if found and rank(file) > rank(found[0].path):
                break
            is_yaml = _name(file).endswith(YAML_SUFFIXES)
            read = descriptions.read_yaml if is_yaml else descriptions.read_found_data_file
            try:
                found += filter(None, [read(file, self.tree)])
            except DarkpyError:
                if _name(file).startswith(("data", "obj.")):  # others may be of any kind
                    raise
        found = [one for one in found if one.entries] or found[:1]
        if len(found) > 1:
            raise _several([one.path for one in found])
        return found[0] if found else None

    def _yolo(
        self, pairs: dict[File, File], texts: list[File], description: Description | None
    ) -> BoxData:
        """Each label counts in the nearest list of names, as labelImg writes one in each folder."""
        used = set(pairs.values())
        files = [file for file in self._files("") if is_a_list_of_names(_name(file))]
        lists = {folder_of(file): lines_of(file) for file in files if file not in used}
        if description:
            lists = {self.top.path: description.names}

        @cache
        def names_for(folder: str) -> list[str]:
            nearest = max(
                lists, key=lambda f: (len(os.path.commonpath([f, folder])), -len(f)), default=""
            )
            return lists[nearest] if nearest else list(self.options.classes)

        has_keypoints = bool(description and description.has_keypoints)
        data = BoxData(self.top.path, "YOLO labels", {})
        for picture, label in pairs.items():
            data.labels[picture] = partial(
                read_yolo, label, names_for(folder_of(label)), has_keypoints
            )
        folders = dict.fromkeys(map(folder_of, pairs.values()))
        data.classes = list(dict.fromkeys(name for f in folders for name in names_for(f)))
        data.is_plainly_boxes = bool(description) or any(
            "labels" in words_of(f.removeprefix(self.top.path)) for f in folders
        )
        data.note_orphans({file for file in texts if folder_of(file) in folders} - used, ".txt")
        return self._divided(data, self._lists(used))

    def _voc(self) -> BoxData | None:
        pairs = pair(self.pictures, files := self._label_files(".xml"))
        if not _holds_boxes(pairs.values(), is_voc):
            return None
        labels = {picture: partial(read_voc, label) for picture, label in pairs.items()}
        data = BoxData(self.top.path, "Pascal VOC labels", {**labels})
        data.note_orphans(set(files) - set(pairs.values()), ".xml")
        return self._divided(data, self._lists(set()))

    def catalogues(self, files: list[File]) -> BoxData | None:
        """From those of `files` that hold the labels of many pictures."""
        stems = {without_suffix(_name(picture)) for picture in self.pictures} if files else set()
        files = [
            f for f in files if os.path.splitext(_name(f))[0] not in stems and _is_catalogue(f)
        ]
        files = [f for f in files if OTHER_ANNOTATIONS.isdisjoint(words_of(_name(f)))] or files
        data, parts = BoxData(self.top.path, "", {}), []
        for file in sorted(files, key=_precedence):
            kind, read, _ = CATALOGUES[os.path.splitext(_name(file))[1]]
            classes, annotations = read(file)
            split = split_named(_name(file)) or self._split_of(folder_of(file))
            located = self._locate(list(annotations), file, split)
            there = {p: a for p, a in zip(located, annotations.values()) if p}
            if absent := [name for name, p in zip(annotations, located) if not p]:
                what = f"the labels of {counted(len(absent), 'picture')} in {file}"
                data.left_out.append((what, f"the pictures are not there:{listed(absent, 3)}"))
            if there and classes:
                parts.append((str(file), split, list(there)))
                data.how = f"{kind} labels"
                data.classes = list(dict.fromkeys(data.classes + classes))
                for picture, annotation in there.items():
                    data.labels.setdefault(picture, partial(_itself, annotation))
        if not parts and data.left_out:
            raise DarkpyError(
                "cannot use {}: {}\nhelp: add --set images=FOLDER".format(*data.left_out[0])
            )
        return self._divided(data, parts, are_complete=True) if parts else None

    def _lists(self, labels: set[File]) -> list[Part]:
        """The files such as train.txt. VOC has them for other contests too, outside Main."""
        parts: list[Part] = []
        for file in sorted(self._files(".txt", ".list"), key=_precedence):
            words = [word for word in words_of(_name(file))[:-1] if not word.isdecimal()]
            is_for_others = folder_of(file).split(os.sep)[-2:-1] == ["ImageSets"] and not folder_of(
                file
            ).endswith("Main")
            if (
                len(words) == 1
                and words[0] in SPLIT_WORDS
                and file not in labels
                and not is_for_others
            ):
                split = SPLIT_WORDS[words[0]]
                lines = [line.strip('"') for line in lines_of(file)]
                if pictures := [*filter(None, self._locate(lines, file, split))]:
                    parts.append((str(file), split, pictures))
                    if len(pictures) < len(lines):
                        leave_out(
                            f"{counted(len(lines) - len(pictures), 'line')} of {file}",
                            "there are no such pictures",
                        )
        return parts

    def _locate(self, names: list[str], file: File, split: str | None) -> list[File | None]:
        """Look in the lowest folder above `file` that has pictures, and then higher up."""
        path, found = folder_of(file), [None] * len(names)
        while (
            names and not any(found) and (path + os.sep).startswith(os.path.join(self.top.path, ""))
        ):
            if (folder := self.tree.folder(path)) and (folder.image_count or self.options.images):
                located, _ = self._locator(folder).find(names, str(file), split or "train")
                found = [
                    p if not isinstance(p, str) or os.path.isfile(p) else None for p in located
                ]
            path, below = os.path.dirname(path), path
            if path == below:
                break
        return found

    def _split_of(self, folder: str) -> str | None:
        inside = folder.removeprefix(self.top.path).split(os.sep)
        return next(filter(None, map(split_named, reversed(inside))), None)

    def _divided(self, data: BoxData, parts: list[Part], are_complete: bool = False) -> BoxData:
        """Give each picture to the first part that names it, or else to its folder's split."""
        split_of: dict[File, str] = {}
        first: dict[File, Part] = {}
        folder_split = cache(self._split_of)
        for part in parts:
            path, split, pictures = part
            rivals = [first[picture] for picture in pictures if picture in first]
            if (
                are_complete
                and rivals
                and rivals[0][1] == split
                and _precedence(rivals[0][0]) == _precedence(path)
            ):
                raise _several([rivals[0][0], path])
            if rivals and not _precedence(path):
                what = f"{len(rivals):,} of the {len(pictures):,} pictures in {path}"
                data.left_out.append((what, f"{rivals[0][0]} has them already"))
            for picture in pictures:
                first.setdefault(picture, part)
                split_of.setdefault(picture, split or folder_split(folder_of(picture)) or "train")

        labelled = {folder_of(picture) for picture in data.labels}
        named, unused = set(split_of.values()), defaultdict(list)
        for picture in self.pictures:
            if picture not in split_of:
                split = folder_split(folder := folder_of(picture)) or "train"
                if folder not in labelled or are_complete:
                    unused["they have no labels"].append(picture)
                elif split in named:
                    unused["no list of a split names them"].append(picture)
                else:
                    split_of[picture] = split
        for picture, split in split_of.items():
            data.splits.setdefault(split, []).append(picture)
        for split, pictures in list(data.splits.items()):
            bare = [picture for picture in pictures if picture not in data.labels]
            if split == UNLABELLED or len(bare) == len(pictures):
                unused["they have no labels"] += data.splits.pop(split)
            elif len(bare) > len(pictures) / 2 and split not in named:
                data.splits[split] = [picture for picture in pictures if picture in data.labels]
                why = "most have no label file, and so seem not to be labelled yet; an empty file"
                unused[f"{why} marks a picture that shows nothing"] += bare
        if len(data.splits) == 1 and set(data.splits) < set(SPLITS):
            data.splits = {"train": next(iter(data.splits.values()))}
        for why, pictures in unused.items():
            data.left_out.append((f"{counted(len(pictures), 'image')}, such as {pictures[0]}", why))
        return data


def _data_folders(folder: Folder) -> list[Folder]:
    """It and those below it, without darkpy's own, and without masks."""
    masks = [
        inner
        for inner in masks_in(folder)
        if inner.image_count > len(inner.files) / 2 and inner.images
    ]
    inside = [inner for inner in folder.folders if inner not in masks and not is_darkpys_own(inner)]
    return [folder, *(below for inner in inside for below in _data_folders(inner))]


def _holds_boxes(files: Iterable[File], test: Callable[[File], bool | None]) -> bool:
    def verdict(file: File) -> bool | None:
        try:
            return test(file)
        except DarkpyError:  # it cannot be read
            return None

    return any(islice((v for v in map(verdict, files) if v is not None), SAMPLE))


def _is_catalogue(file: File) -> bool:
    try:
        with open_file(file) as stream:
            head = stream.read(HEAD).replace(b"\0", b"")  # as UTF-16 has between letters
    except DarkpyError:
        return False
    return any(word in head for word in CATALOGUES[os.path.splitext(_name(file))[1]][2])


def _precedence(file: File) -> int:
    """A file such as trainval.txt, or one that names no split, only repeats the others."""
    return "trainval" in words_of(_name(file)) or not split_named(_name(file))


def _name(file: File) -> str:
    return os.path.basename(str(file)).lower()


def _itself(annotation: Annotation) -> Annotation:
    return annotation


def _several(paths: list[str]) -> DarkpyError:
    return DarkpyError(
        f"several files could describe the boxes:{listed(paths)}\n"
        "help: give the right one as the data"
    )
