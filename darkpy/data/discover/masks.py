"""Proposing masks: which is each picture's, what names the classes, and what their values mean."""

import re
from dataclasses import dataclass
from os.path import commonprefix

from darkpy.data.discover.boxes import Boxes, top_of
from darkpy.data.discover.pairs import find_masks
from darkpy.data.discover.proposal import Answers, Proposal, format_names
from darkpy.data.formats.mask_values import decode_masks, find_legend
from darkpy.data.formats.masks import read_class_names
from darkpy.data.plan import Plan
from darkpy.data.source import Source, folder_of, grouped, name_of
from darkpy.tasks.masks import Masks
from darkpy.tasks.targets import Shapes, Targets

CLASS_LIST = re.compile(
    r"_?(class|label|name)(e?s|_?(names|map|dict|colou?rs))\.(txt|csv)|.*\.names"
)


@dataclass(eq=False)
class MaskFiles(Boxes):
    kind: type[Targets] = Masks
    is_for_masks: bool = False  # whether the task says so

    @property
    def summary(self) -> str:
        return f"masks, such as {min(self.plan.mask_of.values())}"

    def take_stock(self, source: Source, answers: Answers) -> None:
        self.labelled = set(self.plan.mask_of)
        self.files = {*find_masks(source), *self.explained} - self.labelled
        self.is_for_masks = answers.kind == Masks.task

    def adds_nothing_to(self, other: Proposal) -> bool:
        """Data that has both trains a detector, unless the task says otherwise."""
        is_most = 2 * len(other.labelled) >= len(self.labelled)
        return other.kind is Shapes and is_most and not self.is_for_masks

    def finish(self, source: Source, answers: Answers) -> None:
        for picture, masks in grouped(_masks(source, answers), find_masks(source).get).items():
            if len(masks) > 1:  # Each is told by the part of its path from where they differ.
                start = re.sub(r"[^/_.-]*$", "", commonprefix(masks))
                choices = {f"--set label={re.split('[/_-]', x[len(start) :])[0]}": x for x in masks}
                answers.ask(f"{source.place(picture)} has several masks", choices)
        self.decide_unlabelled(source, answers, self.entries, "skip")
        self.leave_out(find_masks(source), "mask", "their pictures have others, or are in no split")
        pairs = {entry.picture: entry.label_file for entry in self.entries if entry.label_file}
        lists = {path: read_class_names(source, path) for path in _class_lists(source)}
        names = max(lists.values(), key=lambda one: isinstance(one, dict), default=[])
        if len({(*(x.values() if isinstance(x, dict) else x),) for x in lists.values()}) > 1:
            choices = {f"keep only {x}": format_names(map(str, lists[x])) for x in lists}
            answers.ask(f"several files in {source.name} name the classes, and disagree", choices)
        ignore = list(map(int, filter(None, answers.ignore.split(","))))
        like = answers.like.legend if answers.like else None
        legend = find_legend(decode_masks(source, pairs), names, ignore, like)
        self.change(mask_of=pairs, legend=legend, classes=legend["classes"])
        self.change(class_lists=dict(zip([""], lists)))


def propose(source: Source, answers: Answers) -> Proposal | None:
    """Of several masks for a picture, `label` names a part of the right one's path."""
    if source.given or not (masks := _masks(source, answers)):
        return None
    mask_of = {find_masks(source)[mask]: mask for mask in masks}
    folders = {folder_of(picture): [folder_of(mask)] for picture, mask in mask_of.items()}
    among = [mask for mask in find_masks(source) if folder_of(mask) in folders]
    plan = Plan("masks", Masks.task, top=top_of(source), masks=among, mask_of=mask_of)
    proposal = MaskFiles(plan, set(_class_lists(source)))
    proposal.change(images=answers.images)
    proposal.divide(source, folders, "Segmentation")
    return proposal.read_splits(source)


def _masks(source: Source, answers: Answers) -> list[str]:
    masks = list(find_masks(source))
    return [mask for mask in masks if answers.label in mask] or masks * (answers.label == "masks")


def _class_lists(source: Source) -> list[str]:
    return [path for path in source.files if CLASS_LIST.fullmatch(name_of(path).lower())]
