"""Proposing boxes from a file for each picture, and what holds for every format of shapes."""

import re
from collections.abc import Iterable
from functools import partial
from itertools import islice

from darkpy.data.discover.masks import find_masks
from darkpy.data.discover.proposal import (
    Answers,
    Folders,
    LabelFiles,
    Proposal,
    decide_unlabelled,
    divide,
    keep_labelled_splits,
    start_plan,
)
from darkpy.data.formats.boxes import (
    CATALOGUES,
    LABEL_FILES,
    annotation_in,
    annotations_of,
    class_list_for,
    classes_of,
    label_files_for,
    label_files_in,
)
from darkpy.data.formats.masks import with_background
from darkpy.data.formats.shapes import IGNORE, UNKNOWN, Annotation, header_of, same_shape
from darkpy.data.formats.yolo import usual_places
from darkpy.data.names import spelt_alike
from darkpy.data.plan import Plan
from darkpy.data.source import Source, folder_of, grouped, name_of, stem_of
from darkpy.data.words import is_for_labels, subject_of
from darkpy.errors import DarkpyError, listed
from darkpy.tasks.masks import BACKGROUND, Masks
from darkpy.tasks.targets import Shapes

SAMPLE = 20  # Of this many label files that tell anything, one must hold a shape.


def propose(format: str, source: Source, answers: Answers) -> Proposal | None:
    proposal = pair_files(format, source, answers)
    return proposal and with_shapes(source, answers, proposal)


def pair_files(format: str, source: Source, answers: Answers) -> Proposal | None:
    """A proposal that has found its label files and its splits, if those files are of `format`."""
    plan = start_plan(source, answers, format)
    plan.label_folders = pair_folders(source, source.folders, LABEL_FILES[format][0])
    pictures = source.pictures if plan.label_folders else []
    files = (file for picture in pictures for file in label_files_for(source, plan, picture))
    telling = (x for file in files if (x := annotation_in(source, plan, file)).shapes or x.faults)
    if not any(map(_may_be_its_format, islice(telling, SAMPLE))):
        return None
    return divide(source, answers, Proposal(plan), "Main")


def _may_be_its_format(annotation: Annotation) -> bool:
    """Lines of a name and pixels, as KITTI has, are not YOLO's. Those with keypoints are."""
    if annotation.faults and re.search(r"has (8|\d\d+) values", annotation.faults[0]):
        return True
    shapes, is_in_pixels = annotation.shapes, annotation.size is not None
    return any(is_in_pixels or isinstance(x.label, int) or x.corners[2] < 2 for x in shapes)


def pair_folders(source: Source, folders: Folders, suffix: str) -> Folders:
    """For each folder of pictures, those that have label files of their names, the likeliest first.

    They lie in a usual place or have the same subject, or else are any that no other folder takes.
    """
    having = dict.fromkeys(folder_of(x) for x in source.files if x.lower().endswith(suffix))
    by_subject = grouped(having, lambda folder: subject_of(f"_/{folder}"))
    lacking = source.folders.keys() - having.keys()

    def holding(folder: str, others: Iterable[str]) -> list[str]:
        stems = {x: label_files_in(source, x, suffix).keys() for x in others if x not in lacking}
        pictures = folders[folder]
        return [x for x in stems if stems[x] and not stems[x].isdisjoint(map(stem_of, pictures))]

    found = {}
    for folder in (x for x in folders if x in having or not is_for_labels(name_of(x))):
        own, *apart = map(source.path_to, usual_places(source.place(folder)))
        alike = [x for x in by_subject.get(subject_of(f"_/{folder}"), ()) if x != own]
        # Labels beside the pictures come first for Darknet, and last for all others.
        first = [own] if source.given.endswith(".data") else []
        found[folder] = holding(folder, [*first, *apart, *alike, own])
    spare = sorted(having.keys() - {x for some in found.values() for x in some})
    spare = spare if len(spare) <= SAMPLE else []
    return {x: some for x in found if (some := found[x] or holding(x, spare))}


def with_shapes(source: Source, answers: Answers, proposal: Proposal) -> Proposal | None:
    """Complete a proposal that has its splits. Only outlines can serve as masks."""
    if not (files := keep_labelled_splits(source, proposal)):
        return None
    plan, proposal.kind = proposal.plan, Shapes
    proposal.summary = f"boxes, such as those in {next(filter(None, files.values()))}"
    proposal.finish = partial(_finish, source, answers, proposal, files)
    proposal.name_boxes = partial(_name_boxes, source, plan, files)
    if answers.kind is Masks:
        proposal.is_wanted = _have_outlines(annotations_of(source, plan, files).values())
    folders = {folder for some in plan.label_folders.values() for folder in some}
    known = (label_files_in(source, folder, LABEL_FILES[plan.format][0]) for folder in folders)
    proposal.of_its_format = {file for some in known for file in some.values()}
    return proposal


def _name_boxes(source: Source, plan: Plan, files: LabelFiles, picture: str) -> list[str]:
    names = dict(enumerate(class_list_for(source, plan, files[picture])))
    shapes = annotations_of(source, plan, {picture: files[picture]})[picture].shapes
    labels = (names.get(x.label, x.label) if isinstance(x.label, int) else x.label for x in shapes)
    return sorted(str(label).casefold() for label in labels)


def _have_outlines(annotations: Iterable[Annotation]) -> bool:
    return any(x.polygons or x.rle for annotation in annotations for x in annotation.shapes)


def _finish(source: Source, answers: Answers, proposal: Proposal, files: LabelFiles) -> None:
    """Decide what holds for the whole data set."""
    plan = proposal.plan
    if plan.format in LABEL_FILES:
        masks = find_masks(source)
        plan.excluded = [picture for picture in files if picture in masks]
        files = {picture: file for picture, file in files.items() if picture not in masks}
        if not (answers.label or answers.is_own):
            _check_pairs(source, answers, plan, files)
    decide_unlabelled(source, answers, proposal, files, "background")
    annotations, wants_masks = annotations_of(source, plan, files), answers.kind is Masks
    if any(isinstance(shape.label, int) for x in annotations.values() for shape in x.shapes[:1]):
        plan.classes = [x for x in answers.classes if not (wants_masks and x == BACKGROUND)]
    plan.classes = classes_of(source, plan, annotations.values())
    plan.ignores_exif = _ignores_exif(source, answers, annotations)
    if not (plan.class_lists or plan.format in CATALOGUES or answers.label or answers.like):
        spelt_alike(plan.classes, source.name)
    if wants_masks:
        plan.classes = with_background(plan.classes)
        return
    if plan.format == "labelme" and IGNORE in plan.classes:
        plan.classes.remove(IGNORE)
        proposal.note(f"the shapes labelled {IGNORE}", "they are no objects")
    if not answers.like and _have_outlines(annotations.values()):
        why = f"the boxes around them are learnt; task={Masks.task} learns masks"
        proposal.note("the outlines", why)


def _check_pairs(source: Source, answers: Answers, plan: Plan, files: LabelFiles) -> None:
    """A label file serves one picture. A picture may have two of them, if both say the same."""
    key, by_file = f"--set label={plan.format}", grouped(filter(files.get, files), files.get)
    if shared := [" and ".join(some[:3]) for some in by_file.values() if len(some) > 1]:
        question = f"pictures in {source.name} share a label file:{listed(shared, 3)}"
        answers.ask(question, {"rename them": "they differ", key: "they are copies"})

    def boxes_in(path: str) -> set[tuple]:
        return {(shape.label, shape.corners) for shape in annotation_in(source, plan, path).shapes}

    for picture, file in () if answers.like else files.items():
        for other in label_files_for(source, plan, picture):
            if other != file and boxes_in(other) not in (set(), boxes_in(file)):
                choices = {key: file, f"move {file}'s folder": other}
                answers.ask(f"{source.place(picture)} has label files that disagree", choices)


def _ignores_exif(source: Source, answers: Answers, annotations: dict[str, Annotation]) -> bool:
    """Pictures that EXIF turns on their side tell: by where their boxes fit, or by their sizes."""
    by_fit: list[bool] = []
    by_size: dict[bool, list[str]] = {True: [], False: []}
    for picture, annotation in annotations.items():
        size = annotation.size
        if size is None or not annotation.shapes or not (header := header_of(source, picture)):
            continue
        stored, upright, _ = header
        fits_as_stored = annotation.fits(stored)
        if size in (stored, upright, UNKNOWN) and fits_as_stored != annotation.fits(upright):
            by_fit.append(fits_as_stored)
        if same_shape(size, stored) != same_shape(size, upright):
            by_size[same_shape(size, stored)].append(picture)
    if all(by_size.values()) and not answers.is_own:
        raise DarkpyError(
            f"{source.name}: {by_size[True][0]} was labelled without the turn of its EXIF tag, "
            f"and {by_size[False][0]} with it\nhelp: label all pictures with one program"
        )
    return 2 * sum(by_fit) > len(by_fit) if by_fit else len(by_size[True]) > len(by_size[False])
