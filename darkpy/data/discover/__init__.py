"""Finding out how a data set is to be read. This is the only part that guesses.

Each recogniser proposes a plan, with the files that it explains. Keys filter the proposals, and
second copies give way. If one is left, and it leaves no labels unexplained, it is the plan.
"""

from collections.abc import Callable, Collection
from dataclasses import fields, replace
from functools import partial
from itertools import chain
from typing import NamedTuple

from darkpy.config.options import DatasetOptions
from darkpy.data.discover import boxes, catalogues, classes, masks, yolo
from darkpy.data.discover.proposal import (
    UNOPENED,
    Answers,
    NoLabels,
    Proposal,
    Question,
    is_about,
    label_files,
)
from darkpy.data.formats import NO_DATA, read_split
from darkpy.data.formats.boxes import CATALOGUES, LABEL_FILES
from darkpy.data.formats.tables import checksum_of_start
from darkpy.data.plan import Keys, Plan
from darkpy.data.source import Data, Source, folder_of, id_of, name_of, open_source
from darkpy.data.words import SPLITS
from darkpy.errors import DarkpyError, counted, listed
from darkpy.tasks import targets_of
from darkpy.tasks.masks import Masks
from darkpy.tasks.targets import Classes, NoTargets, Numbers, Shapes, Tags, Targets

__all__ = ["Data", "Source", "find_plan", "open_source"]


class Recogniser(NamedTuple):
    name: str  # `label=NAME` chooses it.
    propose: Callable[[Source, Answers], Proposal | None]  # It raises if its format is faulty.
    serves: tuple[type[Targets], ...]  # the kinds of targets that its labels can give
    has_options: bool = False  # whether another value of `label` means something to it


CLASSES, SHAPES = (Classes, Tags, Numbers, NoTargets), (Shapes, Masks, NoTargets)
RECOGNISERS = [  # Of two copies of the same labels, the earlier is read.
    Recogniser("pictures", classes.propose_pictures, (NoTargets,)),
    Recogniser("arrays", classes.propose_arrays, CLASSES),
    Recogniser("masks", masks.propose, (Masks,), True),
    *(Recogniser(x, partial(catalogues.propose, x), SHAPES) for x in CATALOGUES),
    *(Recogniser(x, partial(boxes.propose, x), SHAPES) for x in LABEL_FILES if x != "yolo"),
    Recogniser("yolo", yolo.propose, SHAPES, True),
    Recogniser("box-table", catalogues.propose_tables, SHAPES, True),
    Recogniser("darknet", classes.propose_lists, CLASSES),
    Recogniser("table", classes.propose_table, CLASSES, True),
    Recogniser("folder", classes.propose_folders, CLASSES),
    Recogniser("subfolder", classes.propose_subfolders, CLASSES),
    Recogniser("name", classes.propose_names, CLASSES, True),
]
WHAT_IS_READ = (
    "darkpy reads classes from folders, file names and tables (CSV, JSON Lines, parquet), and "
    "boxes from YOLO, Pascal VOC, COCO, CVAT for images, LabelMe and tables; and masks"
)


def find_plan(
    source: Source, keys: Keys | DatasetOptions, like: Plan | None = None,
    tasks: Collection[str] = (), is_own: bool = False,
) -> Plan:  # fmt: skip
    """The one way to read `source`. `tasks` are those that the cfg can learn; by default, all.

    `like` is a trained model's plan. If the data `is_own`, the plan still fits it and no key says
    otherwise, it is followed as it stands. Otherwise it answers what it can.
    """
    given = {x.name: getattr(keys, x.name) or getattr(like, x.name, "") for x in fields(Keys)}
    if like and is_own and like == replace(like, **given) and _still_fits(like, source):
        return like
    if len(tasks) == 1 and not given["task"]:
        (given["task"],) = tasks
    if like and not source.find_folder(given["images"]):  # It was meant for the model's own data.
        given["images"] = ""
    answers = Answers(**given, like=like, is_own=is_own)

    proposals, fault = _propose(source, answers, [answers.task] if answers.task else tasks)
    if not (best := _choose(source, answers, proposals)):
        raise _refusal(source, answers, fault, proposals, label_files(source, source.files))
    others = [one for one in proposals if one is not best]
    leftovers = _leftovers(source, answers, best, others)
    if leftovers and not (is_own or answers.label or (answers.task and best.kind is not Shapes)):
        refusal = _refusal(source, answers, fault, others, leftovers, has_reading=True)
        raise DarkpyError(f"{refusal}\nhelp: to read only {best}, add --set label={best.name}")
    best.leave_out(leftovers, "label file", f"the labels come from {best}")
    best.finish()
    best.leave_out(source.pictures, "image", "no split has them with labels")
    best.leave_out(_unopened(source), "file", "darkpy reads no pictures out of such files")
    best.leave_out(source.files, "file", NO_DATA)
    return _complete(source, answers, best)


def _still_fits(plan: Plan, source: Source) -> bool:
    are_there = bool(plan.format) and all(map(source.has, chain(*plan.splits.values())))
    return are_there and all(
        source.has(path) and layout["checksum"] == checksum_of_start(source, path)
        for path, layout in plan.tables.items()
    )


def _propose(
    source: Source, answers: Answers, tasks: Collection[str]
) -> tuple[list[Proposal], DarkpyError | None]:
    """All proposals; and the fault of a format that the keys allow, if it comes before them."""
    proposals: list[Proposal] = []
    first_fault, kinds = None, set(map(targets_of, tasks))
    names_one = any(answers.label == recogniser.name for recogniser in RECOGNISERS)
    for name, propose, serves, has_options in RECOGNISERS:
        label = answers.label if answers.label == name or (has_options and not names_one) else ""
        can_serve = not kinds or not kinds.isdisjoint(serves)
        is_wanted = can_serve and (label == answers.label or answers.like is not None)
        try:
            task = answers.task if can_serve else ""
            proposal = propose(source, replace(answers, label=label, task=task))
        except DarkpyError as fault:
            if is_wanted and not first_fault and not any(one.is_wanted for one in proposals):
                first_fault = fault
            continue
        if proposal:
            proposal.name, proposal.plan.label = name, label
            proposal.is_wanted &= is_wanted
            proposal.take_stock(source)
            proposals.append(proposal)
    return proposals, first_fault


def _choose(source: Source, answers: Answers, proposals: list[Proposal]) -> Proposal | None:
    """A trained model prefers those that are read as its data was, or that have its classes."""
    wanted = [one for one in proposals if one.is_wanted]
    if like := answers.like:
        wanted = [one for one in wanted if one.plan.label] or wanted
        wanted = [one for one in wanted if one.plan.format == like.format] or wanted
        wanted = [x for x in wanted if x.classes and {*x.classes} <= {*like.classes}] or wanted
    rivals = [one for one in wanted if not _gives_way(one, wanted, answers)]
    if len(rivals) > 1 and not answers.is_own:
        by_task = len({one.kind for one in rivals}) == len(rivals) and not answers.task
        keys = [f"task={one.kind.task}" if by_task else f"label={one.name}" for one in rivals]
        choices = {f"--set {key}": str(one) for key, one in zip(keys, rivals)}
        answers.ask(f"{source.name} can be read in several ways", choices)
    return max(rivals, key=lambda one: len(one.pictures), default=None)


def _gives_way(one: Proposal, proposals: list[Proposal], answers: Answers) -> bool:
    """Of two that would give way to each other, the earlier stays."""
    place = proposals.index(one)
    return any(
        _adds_nothing(one, other, answers) and (i < place or not _adds_nothing(other, one, answers))
        for i, other in enumerate(proposals)
        if i != place
    )


def _adds_nothing(one: Proposal, other: Proposal, answers: Answers) -> bool:
    """Whether `other` reads the files of `one` too, or has more to say of its pictures."""
    has_most, has_boxes = 2 * len(other.pictures) >= len(one.pictures), other.kind is Shapes
    if one.plan.format == "pictures":
        return False
    if one.kind is Masks:  # Data that has both trains a detector, unless the task says otherwise.
        return has_most and has_boxes and answers.kind is not Masks
    if one.plan.format == "folders":  # They are no classes if one is annotated, or by boxes apart.
        if not (has_most and other.kind in (Shapes, Masks)):
            return False
        homes = (one.plan.label_folders.get(folder_of(path), ()) for path in other.pictures)
        lie_beside = any(x in its_labels for x, its_labels in other.plan.label_folders.items())
        return len(set(map(name_of, chain(*homes)))) < 2 or (has_boxes and not lie_beside)
    is_a_copy = has_boxes and one.pictures <= other.pictures and not _disagree(one, other)
    return is_a_copy or one.files <= other.files


def _disagree(one: Proposal, other: Proposal) -> bool:
    """A converter drops a box here and there, but does not change most pictures' classes."""
    if not (one.name_boxes and other.name_boxes):
        return False

    def differ(own: list[str], others: list[str]) -> bool:
        are_named = not any(map(str.isdecimal, own + others))  # A bare number could be any class.
        return own != others if are_named else len(own) != len(others)

    sample = sorted(one.pictures)[:: 1 + len(one.pictures) // boxes.SAMPLE]
    return 2 * sum(differ(one.name_boxes(x), other.name_boxes(x)) for x in sample) > len(sample)


def _leftovers(
    source: Source, answers: Answers, best: Proposal, others: list[Proposal]
) -> list[str]:
    """Leave out what the other proposals read, and return the files that could change `best`.

    Those of a proposal to which `best` adds nothing remain, since a cfg is no answer.
    """
    for other in others:
        if other.is_wanted or not _adds_nothing(best, other, answers):
            best.leave_out(sorted(other.files), "file", f"the labels come from {best}")
    known = {path for other in others for path in other.files} - best.explained
    if unread := known.intersection(chain(source.files, source.pictures)):
        return sorted(unread)
    if best.kind is Shapes and all(map(source.is_file, chain(*best.plan.splits.values()))):
        best.leave_out(sorted(best.files), "label file", "no split's list names their pictures")
    rest = [path for path in source.files if path not in best.explained]
    if best.kind not in (Shapes, Masks):
        files = label_files(source, rest, best.classes)
        if best.plan.format in ("folders", "names"):
            files += masks.stray_masks(source, best.pictures, len(best.classes) == 2)
        return files
    # Boxes and masks say more than any stray file could, so only their bare pictures matter.
    files = label_files(source, rest)
    bare = {*source.pictures_by_id} - {*map(id_of, best.explained)} if files else ()
    strays = [path for path in files if bare and is_about(source, path, bare)]
    why = "their pictures have other labels, or are not there; splits need lists such as val.txt"
    best.leave_out(sorted({*files} - {*strays}), "label file", why)
    return strays


def _refusal(
    source: Source, answers: Answers, fault: DarkpyError | None, others: list[Proposal],
    leftovers: list[str], has_reading: bool = False,
) -> DarkpyError:  # fmt: skip
    """What the keys rule out, or else the fault; and the files that nobody explains."""
    unknown = [path for path in leftovers if not any(path in x.explained for x in others)]
    cause = ""
    ruled_out = [x for x in others if not x.is_wanted and not _gives_way(x, others, answers)]
    if isinstance(fault, Question) and not has_reading and (answers.label or not ruled_out):
        return fault
    if ruled_out:
        cause = (
            f"{source.name or 'the data'} has {ruled_out[0]}, for task={ruled_out[0].kind.task}, "
            "which the cfg or the keys rule out\n"
            "help: `darkpy train --data DATA`, without a cfg, learns those"
        )
    elif fault and not isinstance(fault, NoLabels):
        cause = str(fault)
        unknown = [path for path in unknown if source.place(path) not in cause]
    elif not (unknown or has_reading):
        unknown = _unopened(source) or ([] if source.pictures else source.files)
    if not unknown and (cause or fault):
        return DarkpyError(cause or str(fault))
    has = f"{counted(len(unknown), 'file')} that nothing reads:{listed(unknown, 5)}"
    if not (unknown and source.pictures):
        has = "no pictures with labels" + (f", only {has}" if unknown and not source.given else "")
    lines = [cause, f"{source.name} has {has}", f"help: {_advice(source, ''.join(unknown[:1]))}"]
    return DarkpyError("\n".join(filter(None, lines)))


def _advice(source: Source, unread: str) -> str:
    if unread in source.pictures:
        return "these look like masks; give each the name of its picture"
    for format in CATALOGUES:
        if catalogues.is_catalogue(source, unread, format):
            return f"{unread} has no boxes or polygons on its pictures; export it with those"
    return next((UNOPENED[x] for x in UNOPENED if unread.lower().endswith(x)), WHAT_IS_READ)


def _unopened(source: Source) -> list[str]:
    return [path for path in source.files if path.lower().endswith(tuple(chain(*UNOPENED)))]


def _complete(source: Source, answers: Answers, best: Proposal) -> Plan:
    """With the keys, and with the classes that the first split turns out to have."""
    keys = {x.name: getattr(answers, x.name) for x in fields(Keys)}
    plan = replace(best.plan, **keys)
    plan.task = answers.task or best.kind.task
    plan.splits = {split: plan.splits[split] for split in SPLITS if split in plan.splits}
    if answers.kind in (Numbers, NoTargets):
        plan.classes = []
    if not plan.classes and answers.kind is not NoTargets:
        plan.classes = read_split(source, plan, next(iter(plan.splits))).classes
    return plan
