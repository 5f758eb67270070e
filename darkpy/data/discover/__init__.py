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
from darkpy.data.discover import boxes, classes, masks, yolo
from darkpy.data.discover.proposal import (
    UNOPENED,
    WHAT_IS_READ,
    Answers,
    NoLabels,
    Proposal,
    Question,
    label_files,
)
from darkpy.data.formats import NO_DATA, read_split
from darkpy.data.formats.boxes import CATALOGUES, LABEL_FILES
from darkpy.data.formats.columns import kind_of
from darkpy.data.plan import Keys, Plan
from darkpy.data.source import Data, Source, open_source
from darkpy.data.words import SPLITS
from darkpy.errors import DarkpyError, counted, listed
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
    *(Recogniser(x, partial(boxes.propose_catalogues, x), SHAPES) for x in CATALOGUES),
    *(Recogniser(x, partial(boxes.propose_files, x), SHAPES) for x in LABEL_FILES if x != "yolo"),
    Recogniser("yolo", yolo.propose, SHAPES, True),
    Recogniser("box-table", boxes.propose_tables, SHAPES, True),
    Recogniser("darknet", classes.propose_lists, CLASSES),
    Recogniser("table", classes.propose_table, CLASSES, True),
    Recogniser("folder", classes.propose_folders, CLASSES),
    Recogniser("subfolder", classes.propose_subfolders, CLASSES),
    Recogniser("name", classes.propose_names, CLASSES, True),
]


def find_plan(
    source: Source,
    keys: Keys | DatasetOptions,
    like: Plan | None = None,
    tasks: Collection[str] = (),
    is_own: bool = False,
) -> Plan:
    """The one way to read `source`. `tasks` are those that the cfg can learn; by default, all.

    `like` is a trained model's plan. If the data `is_own`, all its places are still there and no
    key says otherwise, it is followed as it stands. Otherwise it answers what it can.
    """
    given = {x.name: getattr(keys, x.name) or getattr(like, x.name, "") for x in fields(Keys)}
    is_settled = is_own and like and like.format and like == replace(like, **given)
    if like and is_settled and all(map(source.has, chain(*like.splits.values()))):
        return like
    given["task"] = given["task"] or "".join(tasks if len(tasks) == 1 else ())
    if like and not source.find_folder(given["images"]):  # It was meant for the model's own data.
        given["images"] = ""
    answers = Answers(**given, like=like, is_own=is_own)
    kinds = set(map(kind_of, [answers.task] if answers.task else tasks))

    proposals, faults = _propose(source, answers, kinds)
    wanted = _prefer([one for one in proposals if one.is_wanted], answers)
    rivals = [one for one in wanted if not _gives_way(one, wanted)]
    if len(rivals) > 1 and not is_own:
        answers.ask(f"{source.name} can be read in several ways", _choices(rivals))
    if not rivals:
        raise _refusal(source, faults, proposals, label_files(source, source.files, []))
    best = max(rivals, key=lambda one: len(one.labelled))

    leftovers = best.leave_out_others(source, proposals, answers)
    if leftovers and not (is_own or answers.label or (answers.task and best.kind is not Shapes)):
        raise _refusal(source, faults, [x for x in proposals if x is not best], leftovers, best)
    best.leave_out(leftovers, "label file", f"the labels come from {best.summary}")
    best.finish(source, answers)
    best.leave_out(
        [] if source.given else source.pictures, "image", "no split has them with labels"
    )
    best.leave_out(_unopened(source), "file", "darkpy reads no pictures out of such files")
    best.leave_out(source.files, "file", NO_DATA)
    return _complete(source, best.plan, answers)


def _propose(
    source: Source, answers: Answers, kinds: set[str]
) -> tuple[list[Proposal], list[DarkpyError]]:
    """All proposals; and of the formats that the keys allow, the faults before the first one."""
    proposals: list[Proposal] = []
    faults = []
    names_one = any(answers.label == recogniser.name for recogniser in RECOGNISERS)
    for name, propose, serves, has_options in RECOGNISERS:
        is_chosen = answers.label == name or (has_options and bool(answers.label) and not names_one)
        can_serve = not kinds or any(kind.task in kinds for kind in serves)
        is_wanted = can_serve and (is_chosen or not answers.label or bool(answers.like))
        own = replace(answers, label=answers.label * is_chosen, task=answers.task * can_serve)
        try:
            proposal = propose(source, own)
        except DarkpyError as fault:
            faults += [fault] * (is_wanted and not any(one.is_wanted for one in proposals))
            continue
        if proposal:
            proposal.name, proposal.is_wanted, proposal.is_chosen = name, is_wanted, is_chosen
            proposal.take_stock(source, answers)
            proposals.append(proposal)
    return proposals, faults


def _prefer(proposals: list[Proposal], answers: Answers) -> list[Proposal]:
    """For a trained model: those that are read as its data was, or else that have its classes."""
    if like := answers.like:
        proposals = [one for one in proposals if one.is_chosen] or proposals
        proposals = [one for one in proposals if one.plan.format == like.format] or proposals
        fitting = [one for one in proposals if {*one.classes} and {*one.classes} <= {*like.classes}]
        return fitting or proposals
    return proposals


def _gives_way(proposal: Proposal, proposals: list[Proposal]) -> bool:
    """Of two that would give way to each other, the earlier stays."""
    place = proposals.index(proposal)
    return any(
        proposal.adds_nothing_to(other) and (i < place or not other.adds_nothing_to(proposal))
        for i, other in enumerate(proposals)
        if i != place
    )


def _choices(rivals: list[Proposal]) -> dict[str, str]:
    by_task = len({one.plan.task for one in rivals}) == len(rivals)
    return {
        f"--set task={one.plan.task}" if by_task else f"--set label={one.name}": one.summary
        for one in rivals
    }


def _refusal(
    source: Source,
    faults: list[DarkpyError],
    others: list[Proposal],
    leftovers: list[str],
    best: Proposal | None = None,
) -> DarkpyError:
    """What the keys rule out, or else the first fault; and the files that nobody explains."""
    lines = [
        f"{source.name or 'the data'} has {one.summary}, for task={one.plan.task}, which the cfg "
        "or the keys rule out\nhelp: `darkpy train --data DATA`, without a cfg, learns those"
        for one in others
        if not one.is_wanted and not _gives_way(one, others)
    ][:1]
    fault = faults[0] if faults and not lines else None
    if isinstance(fault, Question) and not best:
        return fault
    unknown = [path for path in leftovers if not any(path in x.explained for x in others)]
    if not (unknown or lines or best) and isinstance(fault, NoLabels | None):
        unknown = _unopened(source) or source.files * (not source.pictures or bool(source.given))
    if fault and not (unknown and isinstance(fault, NoLabels)):
        lines.append(str(fault))
    if unknown or not lines:
        has = f"{counted(len(unknown), 'file')} that nothing reads:{listed(unknown, 5)}"
        if source.given or not (unknown and source.pictures):
            has = "no pictures with labels" + f", only {has}" * bool(unknown and not source.given)
        lines += [f"{source.name} has {has}", f"help: {WHAT_IS_READ}"]
    if best:
        lines.append(f"help: to read only {best.summary}, add --set label={best.name}")
    return DarkpyError("\n".join(lines))


def _unopened(source: Source) -> list[str]:
    return [path for path in source.files if path.lower().endswith(UNOPENED)]


def _complete(source: Source, plan: Plan, answers: Answers) -> Plan:
    """With the keys, and with the classes that the first split turns out to have."""
    splits = {split: plan.splits[split] for split in SPLITS if split in plan.splits}
    task = answers.task or plan.task
    keeps_classes = kind_of(task) in (plan.task, Tags.task)
    plan = replace(plan, task=task, splits=splits, classes=plan.classes * keeps_classes)
    keys = {x.name: getattr(plan, x.name) or getattr(answers, x.name) for x in fields(Keys)}
    plan = replace(plan, **keys)
    if plan.classes or kind_of(task) == NoTargets.task:
        return plan
    return replace(plan, classes=read_split(source, plan, next(iter(splits))).classes)
