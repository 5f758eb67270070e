"""A plan in the making, with the files that it explains; and which files look like labels."""

from __future__ import annotations

import posixpath
import re
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NoReturn

from darkpy.data.files import IMAGE_SUFFIXES, read_text
from darkpy.data.formats.columns import kind_of
from darkpy.data.plan import Keys, Plan
from darkpy.data.source import (
    LABEL_SUFFIXES,
    Source,
    ancestors,
    folder_of,
    grouped,
    id_of,
    name_of,
    stem_of,
)
from darkpy.data.words import PLAIN_SPLIT_NAMES, SPLITS, split_named
from darkpy.errors import DarkpyError, counted, listed
from darkpy.tasks.targets import Classes, Shapes, Targets

Folders = dict[str, list[str]]  # each folder's pictures

HEAD = 65_536  # bytes, within which a file shows what it is
NOTES = re.compile(r"read_?me|licen[cs]e|copying|change(s|log)|requirements|notes?\b|.*submission")
UNOPENED = (  # These may hold pictures, in a form that is not read where it lies.
    *(".zip", ".tar", ".gz", ".tgz", ".rar", ".7z", ".npz", ".dcm", ".nii", ".dng", ".cr2", ".nef"),
    *(".arw", ".mp4", ".mov", ".avi"),
)
NOT_TEXT = (".parquet", ".xlsx", ".xls", ".ods", ".mat", ".npy")
WHAT_IS_READ = (
    "darkpy reads classes from folders, file names and tables (CSV, JSON Lines, parquet), and "
    "boxes from YOLO, Pascal VOC, COCO, CVAT for images, LabelMe and tables; and masks. An archive "
    "or an .npz must be given by itself"
)


class Question(DarkpyError):
    """The data has several readings, and the message says how to choose."""


class NoLabels(DarkpyError):
    """Nothing gives the pictures labels. Files of an unknown format are a likelier cause."""


@dataclass(frozen=True)
class Answers(Keys):
    """What is known before the data is looked at."""

    like: Plan | None = None  # that of the model for which the data is read
    is_own: bool = False  # whether that model has already been trained on this data, as it is

    @property
    def kind(self) -> str:
        """Of the targets that are wanted; "" for any."""
        return self.task and kind_of(self.task)

    @property
    def classes(self) -> list[str]:
        return self.like.classes if self.like else []

    def ask(self, question: str, choices: Mapping[str, str]) -> NoReturn:
        """Refuse data that has several readings. `choices` maps each key to its meaning."""
        lines = [f"{meaning}: {how}" for how, meaning in choices.items()]
        where = " (for `test`, write the key under [net] in the model's cfg)" * bool(self.like)
        raise Question(f"{question}\nhelp: choose a reading{where}:{listed(lines, 20)}")


@dataclass(eq=False)
class Proposal:
    """Until the plan is complete, its task is the one that its labels suggest."""

    plan: Plan
    explained: set[str] = field(default_factory=set)  # the files that it reads or leaves out
    classes: Collection[str] = ()  # if they are known without reading the labels
    kind: type[Targets] = Classes
    # The rest is filled in once it has been proposed.
    name: str = ""
    is_wanted: bool = True  # whether the keys and the cfg allow it
    is_chosen: bool = False  # whether it follows the `label` key
    labelled: set[str] = field(default_factory=set)  # the pictures that it explains
    files: set[str] = field(default_factory=set)  # and the other files

    def take_stock(self, source: Source, answers: Answers) -> None:
        self.explained.update(source.files if source.given else ())
        self.labelled = set() if source.given else self.explained.intersection(source.pictures)
        self.files = {source.given} if source.given else self.explained - self.labelled

    @property
    def summary(self) -> str:
        if self.classes:
            return f"the classes {format_names(self.classes)}"
        return f"labels in {min(self.files, default='arrays')}"

    def adds_nothing_to(self, other: Proposal) -> bool:
        """Whether the other reads its files too, or has as much or more to say of its pictures."""
        says_as_much = isinstance(other, Annotated) and other.kind in (self.kind, Shapes)
        return (says_as_much and self.labelled <= other.labelled) or self.files <= other.files

    def leave_out_others(
        self, source: Source, proposals: list[Proposal], answers: Answers
    ) -> list[str]:
        """Leave out what the other proposals read, and return the label files that remain.

        Those of a proposal to which this one adds nothing remain, since a cfg is no answer.
        """
        for other in proposals:
            if other is not self and (other.is_wanted or not self.adds_nothing_to(other)):
                self.leave_out(sorted(other.files), "file", f"the labels come from {self.summary}")
        rest = [path for path in source.files if path not in self.explained]
        known = {path for other in proposals if other is not self for path in other.files}
        return [path for path in rest if path in known] or self.leftovers(source, rest)

    def leftovers(self, source: Source, rest: list[str]) -> list[str]:
        """Those of the files that could change this reading."""
        return label_files(source, rest, self.classes)

    def finish(self, source: Source, answers: Answers) -> None:
        """Decide what matters only if this is the plan."""

    def change(self, **changes: Any) -> None:
        self.plan = replace(self.plan, **changes)

    def note(self, what: str, why: str) -> None:
        self.change(left_out=[*self.plan.left_out, {"what": what, "why": why}])

    def leave_out(self, paths: Iterable[str], noun: str, why: str) -> None:
        if paths := [path for path in paths if path not in self.explained]:
            self.explained.update(paths)
            self.note(
                f"{counted(len(paths), noun)}{', such as' if paths[1:] else ':'} {paths[0]}", why
            )


class Annotated(Proposal):
    """One whose labels say where things are, and so more than any stray file could."""

    def leftovers(self, source: Source, rest: list[str]) -> list[str]:
        """Other label files matter only if they are about pictures that have no labels here."""
        files = label_files(source, rest, ())
        bare = {*source.pictures_by_id} - {*map(id_of, self.explained)} if files else ()
        strays = [path for path in files if bare and is_about(source, path, bare)]
        why = "their pictures have other labels, or are not there"
        self.leave_out(sorted({*files} - {*strays}), "label file", why)
        return strays


def divide(source: Source, pictures: list[str]) -> tuple[dict[str, Folders], str]:
    """The folders of each split, and the folder in which the splits lie.

    Folders are splits if they name several, and hold most of the pictures. So `train` beside `car`
    is none.
    """
    folders = grouped(pictures, folder_of)
    heads = grouped(filter(source.split_folder, folders), source.split_folder)
    by_split = grouped(heads, lambda head: split_named(name_of(head)))
    inside = sum(len(folders[folder]) for some in heads.values() for folder in some)
    if len(by_split) < 2 or inside <= len(pictures) / 2:
        for wrapper in ancestors(source.wrapper):
            if split := PLAIN_SPLIT_NAMES.get(name_of(wrapper).lower()):
                return {split: folders}, folder_of(wrapper)
        return {"train": folders}, source.wrapper
    splits: dict[str, Folders] = {}
    for split in filter(by_split.__contains__, SPLITS):
        for rivals in grouped(by_split[split], folder_of).values():
            head, *others = [x for x in rivals if name_of(x).lower() in PLAIN_SPLIT_NAMES] or rivals
            if others and any(heads[x] != [x] or split == "train" for x in (head, *others)):
                raise DarkpyError(
                    f"{source.place(head)} and {source.place(others[0])} are both the {split} split"
                    "\nhelp: keep one of them, or give one as the data"
                )
            splits.setdefault(split, {}).update({one: folders[one] for one in heads[head]})
    return splits, posixpath.commonpath([folder_of(head) for head in heads])


def may_hold_labels(path: str) -> bool:
    """By its name alone. A contest's sample submission has made-up labels."""
    name = name_of(path).lower()
    return name.endswith(LABEL_SUFFIXES) and not NOTES.match(name)


def label_files(source: Source, paths: Iterable[str], classes: Collection[str]) -> list[str]:
    """Those that are about pictures, or full of numbers, unless they only number the `classes`."""

    def holds_labels(path: str) -> bool:
        if path.lower().endswith(NOT_TEXT) or is_about(source, path, source.pictures_by_id):
            return True
        words, numbers = _tokens(source, path)
        return numbers >= max(4, len(words) / 3) and not (classes and {*words} >= {*classes})

    paths = filter(may_hold_labels, () if source.given else paths)
    return [path for path in paths if source.pictures and holds_labels(path)]


def is_about(source: Source, path: str, ids: Collection[str]) -> bool:
    """Whether a file has the name of one of the pictures with these `ids`, or names some."""
    if id_of(stem_of(path)) in ids:
        return True
    named = {word for word in _tokens(source, path)[0] if id_of(word) in ids}
    return len(named) > 1 or any(name.lower().endswith(IMAGE_SUFFIXES) for name in named)


def _tokens(source: Source, path: str) -> tuple[list[str], int]:
    """The words at the start of a file, and how many numbers are among them."""
    tokens = re.findall(r"""[^\s,;:=|"'<>/\\()[\]{}]+""", head_of(source, path))
    words = [token for token in tokens if not re.fullmatch(r"[-+\d.e]+", token)]
    return words, len(tokens) - len(words)


def only_one(source: Source, paths: list[str]) -> str:
    if len(paths) > 1:
        raise DarkpyError(
            f"several files in {source.name} could hold the same labels:{listed(paths)}\n"
            "help: give the right one as the data"
        )
    return paths[0]


def head_of(source: Source, path: str) -> str:
    try:
        return read_text(source.file(path), HEAD)
    except DarkpyError:
        return ""


def format_names(names: Iterable[str]) -> str:
    names = list(dict.fromkeys(names))
    return ", ".join(names[:5]) + ", ..." * (len(names) > 5)
