"""Whether data is read as boxes or as classes, and refusing what does not fit the task."""

import os
from collections.abc import Callable
from functools import partial
from pathlib import Path

from darkpy.data.sources.boxes import descriptions
from darkpy.data.sources.boxes.annotations import BoxData
from darkpy.data.sources.boxes.contents import Contents
from darkpy.data.sources.boxes.descriptions import YAML_SUFFIXES, NotFound
from darkpy.data.sources.boxes.layouts import find_boxes, read_catalogues
from darkpy.data.sources.boxes.pairing import folder_of, paths_tried
from darkpy.data.sources.darknet import data_section, read_lists
from darkpy.data.sources.listing import Listing, Listings, leave_out
from darkpy.data.sources.options import ReadOptions
from darkpy.data.sources.strays import IMAGE_FOLDERS
from darkpy.data.sources.tree import Folder, Tree
from darkpy.data.sources.words import split_named
from darkpy.errors import DarkpyError, counted, listed

SUFFIXES = (*YAML_SUFFIXES, ".json", ".xml")  # of the files that can be given as the data


def boxes_or_classes(
    root: Folder, options: ReadOptions, read_classes: Callable[[], Listings]
) -> Listings:
    """Without a task, boxes are read if most pictures have them, or if there are no classes."""
    if options.task == "detect":
        contents = Contents(root, options)
        if data := find_boxes(contents):
            return data.listings()
        raise _no_boxes(contents)
    if options.task or options.label:
        try:
            return read_classes()
        except DarkpyError:
            data, _ = _boxes_or_fault(Contents(root, options))
            if data and not _class_folders(data):
                raise _not_for_task(root.path, options) from None
            raise

    data, fault = _boxes_or_fault(contents := Contents(root, options))
    if data and data.is_plainly_boxes:
        return _unless_ruled_out(data, options)
    if data and data.labels_most(contents.pictures) and not options.rules_out_boxes:
        if classes := _class_folders(data):
            readings = {
                "--set task=classify": f"the classes are {', '.join(classes[:5])}",
                "--set task=detect": f"the {data.how} give objects to find",
            }
            question = f"{root.path} has both boxes and folders that could be classes"
            options.refuse_doubt(question, readings)
        return data.listings()
    try:
        listings = read_classes()
    except DarkpyError as error:
        if data and not _class_folders(data):
            return _unless_ruled_out(data, options)
        if not (data or fault) and _seems_meant_for_boxes(contents):
            fault = DarkpyError(f"{error}\n{_no_boxes(contents)}")
        raise fault or error from None
    if data:
        what = f"the boxes of {counted(len(data.labels), 'image')}"
        leave_out(what, "the classes are read instead; task=detect reads the boxes")
    elif fault:
        leave_out("what may be boxes", str(fault).splitlines()[0])
    return listings


def read_box_file(path: Path, options: ReadOptions) -> Listings:
    """A data.yaml, or one file that holds the boxes of all pictures."""
    folder = Folder(str(path.parent))
    if path.suffix.lower() in YAML_SUFFIXES:
        if not (description := descriptions.read_yaml(str(path), Tree(folder))):
            raise DarkpyError(f"{path} has no `names`\nhelp: a data.yaml has `train` and `names`")
        data = descriptions.described_boxes(description, Tree(folder), options)
    else:
        if not folder.image_count and not options.images:  # as in COCO's annotations/
            folder = Folder(str(path.parent.parent))
        if not (found := read_catalogues(Contents(folder, options, alone=True), [str(path)])):
            raise DarkpyError(
                f"{path} holds no boxes in COCO's or CVAT's form\n"
                "help: where each picture has a label file, give their folder as the data"
            )
        data = found
    return _unless_ruled_out(data, options)


def boxes_or_lists(path: Path, options: ReadOptions) -> Listings:
    """What a .data file names. A classifier reads classes from the paths, whatever lies there."""
    if data := boxes_of_data_file(path, options):
        return data.listings()

    def explained(read: Callable[[], Listing]) -> Listing:
        try:
            listing = read()
        except DarkpyError as error:
            if "labels" in data_section(str(path)).entries:
                raise
            try:
                boxes_of_data_file(path, ReadOptions(task="detect"))
            except DarkpyError as fault:
                raise DarkpyError(f"{error}\nnor are there boxes: {fault}") from None
            raise _not_for_task(str(path), options) from None
        if len(listing.classes) < 2 and boxes_of_data_file(path, ReadOptions()):
            raise _not_for_task(str(path), options)
        return listing

    return {split: partial(explained, read) for split, read in read_lists(path).items()}


def boxes_of_data_file(path: Path, options: ReadOptions) -> BoxData | None:
    """None for a classifier's .data file: it has `labels`, or its pictures have no label files."""
    if options.task != "detect" and (
        options.task or options.rules_out_boxes or "labels" in data_section(str(path)).entries
    ):
        return None
    description = descriptions.read_given_data_file(path)
    try:
        return descriptions.described_boxes(description, Tree(Folder(str(path.parent))), options)
    except NotFound:
        if options.task:
            raise
        return None


def _boxes_or_fault(contents: Contents) -> tuple[BoxData | None, DarkpyError | None]:
    """A file at fault may be a stray one, and must not stop the reading of classes."""
    try:
        return find_boxes(contents), None
    except DarkpyError as fault:
        return None, fault


def _unless_ruled_out(data: BoxData, options: ReadOptions) -> Listings:
    if options.task not in ("", "detect") or options.rules_out_boxes:
        raise _not_for_task(data.top, options)
    return data.listings()


def _seems_meant_for_boxes(contents: Contents) -> bool:
    names = {folder.name.lower() for folder in contents.folders}
    signs = names & {"labels", "annotations"} or contents.files(
        "data.yaml", ".names", "classes.txt"
    )
    return bool(contents.pictures and signs)


def _class_folders(data: BoxData) -> list[str]:
    """The folders that the labelled pictures lie in, if their names might be classes."""
    names = set()
    for folder in {folder_of(picture) for picture in data.labels}:
        parts = folder.removeprefix(data.top).split(os.sep)
        names |= set([part for part in parts if part and not split_named(part)][-1:])
    classes = sorted(name for name in names if name.lower() not in IMAGE_FOLDERS)
    return classes if len(classes) > 1 and not data.is_plainly_boxes else []


def _not_for_task(path: str, options: ReadOptions) -> DarkpyError:
    if options.label and not (options.task or options.rules_out_boxes):
        return DarkpyError(f"{path} has boxes, which `label` does not apply to\nhelp: leave it out")
    return DarkpyError(
        f"{path} has boxes, but the {'model' if options.trained else 'cfg'}'s task is "
        f"{options.task or 'classify'}\nhelp: boxes need a detector, whose cfg has [yolo] layers; "
        "`darkpy train --data DATA`, without a cfg, trains one"
        + ". To ignore the boxes, add --set task=classify"
        * (not options.task)
    )


def _no_boxes(contents: Contents) -> DarkpyError:
    if not contents.pictures:
        return DarkpyError(f"{contents.top} is not a data set: it has no pictures")
    picture = contents.pictures[0]
    tried = [*paths_tried(picture, ".txt"), "the same with .xml", "COCO's .json in any folder"]
    return DarkpyError(
        f"{contents.top} has no boxes; for {picture}, these were tried:{listed(tried)}\n"
        "help: a detector learns from boxes, in YOLO's, Pascal VOC's or COCO's form. For one "
        "class an image, use a cfg without [yolo] layers"
    )
