"""Proposing masks: which is each picture's, what names the classes, and what their values mean."""

import re
from os.path import commonprefix

from darkpy.data.discover import boxes
from darkpy.data.discover.pairs import find_masks
from darkpy.data.discover.proposal import Answers, Proposal, check_class_list, format_names
from darkpy.data.files import lines_of
from darkpy.data.formats.mask_values import colour, decode_masks, find_legend
from darkpy.data.names import check_class_names, tidy
from darkpy.data.source import Source, folder_of, grouped, name_of
from darkpy.tasks.masks import BACKGROUND, Masks

CLASS_LIST = re.compile(
    r"_?(class|label|name)(e?s|_?(names|map|dict|colou?rs))\.(txt|csv)|.*\.names"
)


def propose(source: Source, answers: Answers) -> Proposal | None:
    """Of several masks for a picture, `label` names a part of the right one's path."""
    picture_of, label = find_masks(source), answers.label
    if not (masks := [x for x in picture_of if label in x] or label == "masks" and [*picture_of]):
        return None
    plan = boxes.start_plan(source, answers, "masks")
    plan.mask_of = {picture_of[mask]: mask for mask in masks}
    plan.label_folders = {folder_of(x): [folder_of(mask)] for x, mask in plan.mask_of.items()}
    plan.masks = [mask for mask in picture_of if folder_of(mask) in plan.label_folders]
    lists = [path for path in source.files if CLASS_LIST.fullmatch(name_of(path).lower())]
    proposal = Proposal(plan, set(lists), Masks, of_its_format=picture_of)
    proposal.summary = f"masks, such as {min(masks)}"
    files = boxes.keep_labelled_splits(source, boxes.divide(source, proposal, "Segmentation"))

    def finish() -> None:
        for picture, rivals in grouped(masks, picture_of.get).items():
            if len(rivals) > 1:  # Each is told by the part of its path from where they differ.
                start = len(re.sub(r"[^/_.-]*$", "", commonprefix(rivals)))
                choices = {f"--set label={re.split('[/_-]', x[start:])[0]}": x for x in rivals}
                answers.ask(f"{source.place(picture)} has several masks", choices)
        boxes.decide_unlabelled(source, answers, proposal, files, "skip")
        proposal.leave_out(picture_of, "mask", "their pictures have others, or are in no split")
        plan.mask_of = {picture: mask for picture, mask in files.items() if mask}
        names = _class_names(source, answers, lists)
        ignore = list(map(int, filter(None, answers.ignore.split(","))))
        like = answers.like.legend if answers.like else None
        plan.legend = find_legend(decode_masks(source, plan.mask_of), names, ignore, like)
        plan.classes, plan.class_lists = plan.legend["classes"], {"": lists[0]} if lists else {}

    proposal.finish = finish
    return proposal if files else None


def _class_names(source: Source, answers: Answers, paths: list[str]) -> list[str] | dict[int, str]:
    """Of several files that agree, one that has the values too is the fuller."""
    lists = {path: _read_class_names(source, path) for path in paths}
    names = {path: [*(x.values() if isinstance(x, dict) else x)] for path, x in lists.items()}
    for path in paths:
        check_class_list(source, answers, path, names[path])
    if len(set(map(tuple, names.values()))) > 1:
        choices = {f"keep only {path}": format_names(names[path]) for path in paths}
        answers.ask(f"several files in {source.name} name the classes, and disagree", choices)
    return max(lists.values(), key=lambda one: isinstance(one, dict), default=[])


def _read_class_names(source: Source, path: str) -> list[str] | dict[int, str]:
    """A name on each line; or lines that each have a name with its value, or with its colour."""
    lines = [x for x in lines_of(source.file(path)) if x[0] != "#" and x != "__ignore__"]
    named = {}
    for line in lines:
        cells = re.split(r"\s*[,:;\t]\s*|(?<=\d) +|(?<=\S) +(?=\d+ +\d+ +\d+$)", line.strip(" :,"))
        numbers = [int(cell) for cell in cells if cell.isdecimal()]
        if numbers and (name := next((x for x in cells if x and not x.isdecimal()), "")):
            named[int(colour(*numbers[-3:])) if numbers[2:] else numbers[0]] = tidy(name)
    is_a_table = len(named) >= max(1, len(lines) - 1)  # The first line may have headings.
    names = [tidy(BACKGROUND if line == "_background_" else line) for line in lines]
    check_class_names([*dict.fromkeys(named.values())] if is_a_table else names, source.place(path))
    return named if is_a_table else names
