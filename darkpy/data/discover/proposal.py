"""A plan in the making, with the files that it explains; and what becomes of those left over."""

import re
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from darkpy.data.files import IMAGE_SUFFIXES, read_text
from darkpy.data.formats import NO_DATA
from darkpy.data.formats.columns import kind_of
from darkpy.data.plan import Keys, Plan
from darkpy.data.source import LABEL_SUFFIXES, Source, id_of, name_of, stem_of
from darkpy.errors import DarkpyError, counted, listed

HEAD = 65_536  # bytes, within which a file shows what it is
NOTES = re.compile(r"read_?me|licen[cs]e|copying|change(s|log)|requirements|notes?\b|.*submission")
NOT_TEXT = (".parquet", ".xlsx", ".xls", ".ods", ".mat", ".npy")
WHAT_IS_READ = (
    "darkpy reads classes from folders, file names and tables (CSV, JSON Lines, parquet), and "
    "boxes from YOLO, Pascal VOC, COCO, CVAT for images, LabelMe and tables"
)


@dataclass(frozen=True)
class Answers(Keys):
    """What is known before the data is looked at."""

    like: Plan | None = None  # that of the model for which the data is read
    is_old: bool = False  # whether it is the data of a run from before there were plans

    @property
    def kind(self) -> str:
        """Of the targets that are wanted; "" for any."""
        return self.task and kind_of(self.task)

    @property
    def classes(self) -> list[str]:
        return self.like.classes if self.like else []

    def ask(self, question: str, choices: Mapping[str, str]) -> None:
        """Refuse data that has several readings. `choices` maps how to choose one to its meaning.

        A trained model's plan has every key that its data needed. So for such a model this
        returns, and the caller takes the first reading.
        """
        if not self.like:
            lines = [f"{meaning}: {how}" for how, meaning in choices.items()]
            raise DarkpyError(f"{question}\nhelp: choose a reading:{listed(lines, 20)}")


@dataclass
class Proposal:
    plan: Plan
    explained: set[str] = field(default_factory=set)  # the files that it reads or leaves out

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

    def close(self, source: Source, why: str) -> Plan:
        """The plan, once the leftovers are known to be harmless. `why` is said of the pictures."""
        self.leave_out([] if source.given else source.pictures, "image", why)
        self.leave_out(source.files, "file", NO_DATA)
        return self.plan


def may_hold_labels(path: str) -> bool:
    """By its name alone. A contest's sample submission has made-up labels."""
    name = name_of(path).lower()
    return name.endswith(LABEL_SUFFIXES) and not NOTES.match(name)


def label_files(
    source: Source,
    paths: Iterable[str],
    pictures: Collection[str],
    classes: list[str] | None = None,
) -> list[str]:
    """Those of `paths` that have the name of one of `pictures`, or that name some of them.

    With `classes`, so do those that are full of numbers or cannot be looked into, unless they only
    list those classes.
    """
    ids = set(map(id_of, pictures))

    def holds_labels(path: str) -> bool:
        if id_of(stem_of(path)) in ids:
            return True
        if path.lower().endswith(NOT_TEXT):
            return classes is not None
        tokens = re.findall(r"""[^\s,;:=|"'<>/\\()[\]{}]+""", head_of(source, path))
        words = {token for token in tokens if not re.fullmatch(r"[-+\d.e]+", token)}
        named = [word for word in words if id_of(word) in ids]
        if len(named) > 1 or any(name.lower().endswith(IMAGE_SUFFIXES) for name in named):
            return True
        numbers = sum(token not in words for token in tokens)
        return (
            classes is not None and numbers >= max(4, len(tokens) / 4) and not words >= {*classes}
        )

    return [path for path in paths if ids and may_hold_labels(path) and holds_labels(path)]


def head_of(source: Source, path: str) -> str:
    try:
        return read_text(source.file(path), HEAD)
    except DarkpyError:
        return ""


def unexplained(source: Source, paths: list[str], advice: str) -> DarkpyError:
    return DarkpyError(
        f"{source.name} has {counted(len(paths), 'file')} of labels that darkpy cannot use:"
        f"{listed(paths, 5)}\nhelp: {WHAT_IS_READ}. "
        f"A label file has the name of its picture. {advice}"
    )


def spell(names: Iterable[str]) -> str:
    names = list(dict.fromkeys(names))
    return ", ".join(names[:5]) + ", ..." * (len(names) > 5)
