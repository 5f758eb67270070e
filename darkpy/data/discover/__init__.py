"""Finding out how a data set is to be read. This is the only part that guesses.

Each kind of labels has a file that proposes a plan, and says which files that plan explains. A plan
stands only if what is left over is harmless, or if the user has answered for it with a key.
"""

import os
from collections.abc import Collection
from dataclasses import fields, replace
from itertools import chain

from darkpy.config.options import DatasetOptions
from darkpy.data.discover.boxes import Boxes, NotFound, propose_boxes, settle_boxes
from darkpy.data.discover.folders import LEVELS, propose_folders, propose_pictures
from darkpy.data.discover.masks import find_masks
from darkpy.data.discover.proposal import (
    WHAT_IS_READ,
    Answers,
    Proposal,
    label_files,
    may_hold_labels,
    spell,
    unexplained,
)
from darkpy.data.discover.tables import (
    candidates,
    find_tables,
    propose_tables,
    repeats_folders,
    task_of_columns,
)
from darkpy.data.downloads import CLASSES
from darkpy.data.formats import read_split
from darkpy.data.formats.arrays import are_flags, columns_of, open_arrays
from darkpy.data.formats.binary import binary_plan
from darkpy.data.formats.columns import kind_of
from darkpy.data.formats.darknet import file_on, is_data_file, open_data_file
from darkpy.data.formats.tables import Table
from darkpy.data.formats.yolo import label_paths
from darkpy.data.plan import Keys, Plan
from darkpy.data.source import Data, Source, folder_of, name_of, open_source, stem_of
from darkpy.data.words import SPLITS
from darkpy.errors import DarkpyError, counted, listed

__all__ = ["Data", "Source", "find_plan", "open_source"]


def find_plan(
    source: Source,
    keys: Keys | DatasetOptions,
    like: Plan | None = None,
    tasks: Collection[str] = (),
    is_own: bool = False,
) -> Plan:
    """The one way to read `source`. `tasks` are those that the cfg can learn; by default, all.

    `like` is a trained model's plan. If the data `is_own` and all its places are still there, it
    is followed as it stands. Otherwise it answers what it can.
    """
    if is_own and like and like.format and all(map(source.has, chain(*like.splits.values()))):
        return like
    given = {x.name: getattr(keys, x.name) or getattr(like, x.name, "") for x in fields(Keys)}
    given["task"] = given["task"] or "".join(tasks if len(tasks) == 1 else ())
    answers = Answers(**given, like=like, is_old=is_own and not (like and like.format))
    try:
        return _find(source, answers, tasks)
    except DarkpyError as error:
        # A model's keys were set for its own data, and other data may be laid out otherwise.
        # Numbers keep their `label`, as nothing would show that another column had been taken.
        plain = replace(answers, images="", label=answers.label * (answers.kind == "regress"))
        if not like or plain == answers:
            raise
        try:
            return _find(source, plain, tasks)
        except DarkpyError:
            raise error from None


def _find(source: Source, answers: Answers, tasks: Collection[str]) -> Plan:
    plan = _of_one_piece(source, answers) or _of_files(source, answers, tasks)
    if answers.kind == "detect" != plan.task:
        raise DarkpyError(
            f"{source.name or 'the data'} has no boxes, which a detector learns from\n"
            f"help: use a cfg without [yolo] layers. {WHAT_IS_READ}"
        )
    splits = {split: plan.splits[split] for split in SPLITS if split in plan.splits}
    plan = replace(plan, task=answers.task or plan.task or "classify", splits=splits)
    plan = replace(plan, label=answers.label, images=answers.images)
    if not (kind := kind_of(plan.task)):
        return replace(plan, classes=[])
    if plan.classes:
        return replace(plan, classes=["value"]) if kind == "regress" else plan
    return replace(plan, classes=read_split(source, plan, next(iter(splits))).classes)


def _of_one_piece(source: Source, answers: Answers) -> Plan | None:
    """The formats that have their pictures and labels together, and so leave nothing to pair."""
    if source.is_named:
        return Plan("named", splits={"train": [], "test": []}, classes=CLASSES[source.name])
    if source.name and not source.given.lower().endswith(".npz"):
        return binary_plan(source, source.files)
    arrays, task = open_arrays(source), answers.task
    labels = next(iter(arrays.values()))[1]
    if not task and are_flags(labels):
        task = "classify" if (labels.sum(axis=1) == 1).all() else "multilabel"
    origin = source.name or "the data"
    task = task or task_of_columns(columns_of(labels), answers, lambda row: f"{origin}: #{row}")
    splits = {split: [source.given] * bool(source.given) for split in arrays}
    return Plan("arrays", "" if answers.kind == "detect" else task, splits)


def _of_files(source: Source, answers: Answers, tasks: Collection[str]) -> Plan:
    """Boxes are read unless the task rules them out, since classes would leave them unexplained."""
    if answers.task and not answers.kind and not source.given and source.pictures:
        masks = find_masks(source)
        proposal = propose_pictures(source, [p for p in source.pictures if p not in masks])
        _leave_out_masks(source, proposal, list(masks))
        proposal.leave_out(
            filter(may_hold_labels, source.files), "file", "the task needs no labels"
        )
        return proposal.close(source, "they are in no split")
    is_a_list = is_data_file(source.name)
    is_for_classes = is_a_list and open_data_file(source, source.given).has_labels
    boxes, not_found = None, None
    if answers.kind == "detect" or not (answers.kind or is_for_classes):
        try:
            boxes = propose_boxes(source, answers)
        except NotFound as fault:
            not_found = fault
    if answers.kind == "detect":
        if not boxes:
            raise _nothing_to_read(source, not_found or _no_boxes(source), answers)
        return _of_boxes(source, answers, boxes, False)
    cannot_detect = bool(tasks) and "detect" not in tasks
    if boxes and not cannot_detect:
        return _of_boxes(source, answers, boxes, _ask_if_also_classes(source, answers, boxes))
    if boxes and not _lie_among_the_pictures(boxes):
        raise _not_for_task(source, answers)
    try:
        proposal = (
            _propose_lists(source, answers) if is_a_list else _propose_classes(source, answers)
        )
        if (
            is_a_list
            and not is_for_classes
            and not answers.like
            and "train" in proposal.plan.splits
        ):
            # A detector's list may pass for a classifier's, until its paths are looked at.
            read_split(source, proposal.plan, "train").targets.check_learnable(source.name)
    except DarkpyError as error:
        if boxes or (answers.kind and _has_boxes(source)):
            raise _not_for_task(source, answers) from None
        if not_found and is_a_list:
            raise DarkpyError(f"{error}\nnor are there boxes: {not_found}") from None
        cause = not_found or error
        raise _nothing_to_read(source, cause, answers) from None
    if boxes:
        files = dict.fromkeys(e.label_file for e in boxes.entries if e.label_file)
        proposal.leave_out(files, "file", "they have boxes, and the cfg learns classes")
    return _of_classes(source, answers, proposal, bool(tasks))


def _of_boxes(source: Source, answers: Answers, boxes: Boxes, or_classes: bool) -> Plan:
    """Label files matter only if they are about pictures that this plan has no labels for."""
    if not source.given:
        labelled = boxes.labelled
        bare = [picture for picture in source.pictures if picture not in labelled]
        if boxes.description:
            used = {entry.picture for entry in boxes.entries}
            others = label_files(source, _rest(source, boxes), [p for p in bare if p not in used])
            boxes.leave_out(others, "label file", f"{boxes.description} names no split with them")
        namesakes = set(map(stem_of, labelled))
        strays = label_files(
            source, _rest(source, boxes), [p for p in bare if stem_of(p) not in namesakes]
        )
        if strays and not (answers.label or answers.like):
            advice = (
                f"To read only the {boxes.plan.format} labels, add --set label={boxes.plan.format}"
            )
            raise unexplained(
                source, strays, advice + ", or for classes task=classify" * or_classes
            )
        others = strays + label_files(source, _rest(source, boxes), labelled)
        boxes.leave_out(
            dict.fromkeys(others),
            "label file",
            f"the {boxes.plan.format} labels of the splits are read instead",
        )
    settle_boxes(source, answers, boxes, or_classes)
    return replace(boxes.close(source, "they have no labels, or are in no split"), task="detect")


def _of_classes(source: Source, answers: Answers, proposal: Proposal, has_cfg: bool) -> Plan:
    """Any label file that is left over matters, and so do masks."""
    if source.given:
        return proposal.close(source, "")
    plan, is_answered = proposal.plan, answers.task or answers.label or answers.like
    masks = [mask for mask in find_masks(source) if mask not in proposal.explained]
    if masks and not (is_answered or has_cfg or plan.format == "table"):
        raise _has_masks(source, ". To read the classes without them, add --set task=classify")
    _leave_out_masks(source, proposal, masks)
    classes = [name_of(one) for (one,) in plan.label_folders.values()] or [""]
    strays = label_files(source, _rest(source, proposal), source.pictures, classes)
    if strays and not is_answered:
        key = f"task={plan.task or 'classify'}"
        raise unexplained(
            source, strays, f"To read the {plan.format} without them, add --set {key}"
        )
    proposal.leave_out(strays, "label file", f"the {plan.format} give the labels instead")
    return proposal.close(source, "no folder, table or name gives them a class")


def _propose_classes(source: Source, answers: Answers) -> Proposal:
    """From class folders, if no table says otherwise; or else from a table; or else from names."""
    tables, faults = find_tables(source, answers.images)
    if source.given:
        if not tables:
            raise faults[0] if faults else _no_table(source)
        return propose_tables(source, answers, tables)
    labelled = [t for t in tables if t.held is not None or candidates(t.columns)]
    was_a_table = answers.like and answers.like.format == "table"
    needs_table = answers.label or answers.images or answers.kind in ("regress", "multilabel")
    if labelled and answers.label not in ("name", *LEVELS) and (needs_table or was_a_table):
        return propose_tables(source, answers, labelled)
    try:
        if not source.pictures:
            raise DarkpyError(f"{source.name} is not a data set: it has no pictures, nor a table")
        proposal = propose_folders(source, answers, _without_masks(source, answers))
    except DarkpyError:
        if labelled and not answers.label:
            return propose_tables(source, answers, labelled)
        if faults:
            raise faults[0] from None
        raise
    plan = proposal.plan
    if answers.label or plan.format == "names":
        return (
            propose_tables(source, answers, labelled)
            if labelled and not answers.label
            else proposal
        )
    for table in tables:
        split = source.split_of(table.path)
        if repeats_folders(source, table, plan, answers.images):
            proposal.leave_out([table.path], "table", "it says no more than the folders do")
        elif (
            split in SPLITS and split not in plan.splits and source.split_of(folder_of(table.path))
        ):
            _add_table(source, answers, proposal, table, split)
        elif table in labelled:
            column = candidates(table.columns)[-1].heading.removeprefix("column ")
            classes = spell(name_of(one) for (one,) in plan.label_folders.values())
            choices = {
                "--set label=folder": f"the classes are {classes}",
                f"--set label={column}": "that column, or another, has the labels",
            }
            answers.ask(f"both the folders and {table.origin} could label the pictures", choices)
    return proposal


def _add_table(
    source: Source, answers: Answers, proposal: Proposal, table: Table, split: str
) -> None:
    """A split without class folders may have a table in its folder, with the same classes."""
    classes = sorted({name_of(one) for (one,) in proposal.plan.label_folders.values()})
    if any(set(column.values) <= set(classes) for column in candidates(table.columns)):
        known = Answers("classify", like=Plan("table", classes=classes))
        other = propose_tables(source, known, [table])
        proposal.plan.splits[split] = [table.path]
        proposal.change(
            columns=other.plan.columns, left_out=proposal.plan.left_out + other.plan.left_out
        )
        proposal.explained |= other.explained


def _propose_lists(source: Source, answers: Answers) -> Proposal:
    """A classifier's .data file. Darknet's test list needs no labels, nor even to exist."""
    data = open_data_file(source, source.given)
    if not data.lists:
        raise DarkpyError(
            f"{source.name} names no images\nhelp: add a line like `train=train.list`"
        )
    plan = Plan("darknet", "classify", classes=data.classes, class_lists={"": source.given})
    proposal = Proposal(plan, {source.given})
    for split, line in data.lists.items():
        try:
            plan.splits[split] = [file_on(line, source, source.given)]
            files = read_split(source, plan, split).images if split == "test" else None
            if files is not None and not any(os.path.isfile(str(file)) for file in files):
                raise DarkpyError("none of its images is there")
        except DarkpyError as error:
            if split != "test" and not (answers.like and split == "train"):
                raise
            plan.splits.pop(split, None)
            proposal.note(f"the {split} list", str(error).splitlines()[0])
    return proposal


def _without_masks(source: Source, answers: Answers) -> list[str]:
    """A folder that the user or the model takes for a class has no masks."""
    classes = set(answers.classes)
    if answers.label == "folder":
        classes |= set(map(name_of, source.entries(source.wrapper)))
    masks = find_masks(source)
    return [
        path
        for path in source.pictures
        if path not in masks
        or (name_of(folder_of(path)) in classes and folder_of(path) != folder_of(masks[path]))
    ]


def _leave_out_masks(source: Source, proposal: Proposal, masks: list[str]) -> None:
    folders = {place for places in proposal.plan.splits.values() for place in places}
    proposal.change(masks=[mask for mask in masks if folder_of(mask) in folders])
    proposal.leave_out(masks, "image", "they are masks")


def _rest(source: Source, proposal: Proposal) -> list[str]:
    return [path for path in source.files if path not in proposal.explained]


def _lie_among_the_pictures(boxes: Boxes) -> bool:
    files = (entry[:2] for entry in boxes.entries if entry.label_file)
    return all(folder_of(picture) == folder_of(file) for picture, file in files)


def _ask_if_also_classes(source: Source, answers: Answers, boxes: Boxes) -> bool:
    """Whether the pictures lie in class folders too. If the boxes do, the user chooses."""
    if source.given or boxes.description or answers.label:
        return False
    try:
        plan = propose_folders(source, replace(answers, label="folder"), source.pictures).plan
    except DarkpyError:
        return False
    folders = dict.fromkeys(map(folder_of, sorted(boxes.labelled)))
    classes = {name_of(one): None for f in folders for one in plan.label_folders.get(f, ())}
    if len(classes) > 1 and _lie_among_the_pictures(boxes):
        choices = {
            "--set task=classify": f"the classes are {spell(classes)}",
            "--set task=detect": f"the {boxes.plan.format} labels give objects to find",
        }
        answers.ask(f"{source.name} has both boxes and folders that could be classes", choices)
    return bool(classes)


def _has_boxes(source: Source) -> bool:
    try:
        return bool(propose_boxes(source, Answers()))
    except DarkpyError:
        return False


def _nothing_to_read(source: Source, error: DarkpyError, answers: Answers) -> DarkpyError:
    """Masks, or label files of an unknown kind, are a likelier cause than `error` alone."""
    if source.given or not source.pictures or answers.label:
        return error
    if find_masks(source) and "--set label=folder" not in str(error):
        return _has_masks(source, "")
    tables = {table.path for table in find_tables(source, answers.images)[0]}
    files = [path for path in source.files if may_hold_labels(path)]
    strays = label_files(source, files, source.pictures, [""])
    if not strays or any(source.place(path) in str(error) for path in (*tables, *strays[:20])):
        return error
    fault = str(error).partition("\nhelp:")[0]
    return DarkpyError(f"{fault}\n{unexplained(source, strays, '')}".strip())


def _has_masks(source: Source, advice: str) -> DarkpyError:
    masks = find_masks(source)
    pairs = listed([f"{mask} for {picture}" for mask, picture in masks.items()], 3)
    return DarkpyError(
        f"{source.name} has {counted(len(masks), 'mask')}, which darkpy cannot learn from yet:"
        f"{pairs}\nhelp: {WHAT_IS_READ}{advice}. If they are a class, add --set label=folder"
    )


def _not_for_task(source: Source, answers: Answers) -> DarkpyError:
    return DarkpyError(
        f"{source.name} has boxes, but the {'model' if answers.like else 'cfg'}'s task is "
        f"{answers.task or 'classify'}\nhelp: boxes need a detector, whose cfg has [yolo] layers; "
        "`darkpy train --data DATA`, without a cfg, trains one"
        + ". To ignore the boxes, add --set task=classify"
        * (not answers.task)
    )


def _no_boxes(source: Source) -> DarkpyError:
    fault = f"{source.name} has no boxes, which a detector learns from"
    if not source.given and not source.pictures:
        fault = f"{source.name} has no boxes and no pictures"
    elif not source.given:
        picture = source.place(source.pictures[0])
        fault += f"; for {picture}, these were among the files tried:{listed(label_paths(picture))}"
    return DarkpyError(
        f"{fault}\nhelp: {WHAT_IS_READ}. For classes, use a cfg without [yolo] layers"
    )


def _no_table(source: Source) -> DarkpyError:
    return DarkpyError(
        f"{source.name} has neither pixels, nor labels for pictures near it\nhelp: {WHAT_IS_READ}. "
        "Where each picture has a label file, give their folder as the data. If the pictures are "
        "elsewhere, add --set images=FOLDER"
    )
