"""A plan in the making, with the files that it explains; and which files look like labels."""

import os
import re
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, field
from typing import NoReturn

from darkpy.data.files import IMAGE_SUFFIXES, read_text
from darkpy.data.formats.boxes import label_files_of
from darkpy.data.formats.folders import ITS_LABEL_FILE, joins_splits, listed_in
from darkpy.data.formats.yolo import YAML_SUFFIXES
from darkpy.data.plan import Keys, Plan
from darkpy.data.source import LABEL_SUFFIXES, Source, folder_of, grouped, id_of, name_of, stem_of
from darkpy.data.words import SPLIT_WORDS, SPLITS, is_for_labels, split_named, words_of
from darkpy.errors import DarkpyError, counted, listed
from darkpy.tasks import targets_of
from darkpy.tasks.targets import Classes, Targets

Folders = dict[str, list[str]]  # each folder's pictures
LabelFiles = dict[str, str]  # each picture's, or "" if it has none

HEAD = 65_536  # bytes, within which a file shows what it is
NOTES = re.compile(r"read_?me|licen[cs]e|copying|change(s|log)|requirements|notes?\b|.*submission")
SPLIT_LIST = re.compile(r"([a-z]+)[-_]?(20[0-3]\d)?\.(txt|list)")  # as val.txt and train2017.txt
UNOPENED = {  # These files may hold pictures or labels, and are read only after this.
    (".zip", ".tar", ".gz", ".tgz", ".npz"): "give an archive or an .npz by itself as the data",
    (".rar", ".7z"): "unpack it, since darkpy opens only zip and tar archives",
    (".xlsx", ".xls", ".ods"): "save the spreadsheet as CSV",
    (".dcm", ".nii", ".dng", ".cr2", ".nef", ".arw"): "convert such pictures to PNG or TIFF",
    (".mp4", ".mov", ".avi"): "save the video's frames as pictures, and label those",
}
AS_BACKGROUNDS = "their images count as showing nothing"
NOT_TEXT = (".parquet", ".xlsx", ".xls", ".ods", ".mat", ".npy")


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
    def kind(self) -> type[Targets] | None:
        """Of the targets that are wanted, or None for any."""
        return targets_of(self.task) if self.task else None

    @property
    def classes(self) -> list[str]:
        return self.like.classes if self.like else []

    @property
    def is_from_before_plans(self) -> bool:
        return bool(self.is_own and self.like and not self.like.format)

    def ask(self, question: str, choices: Mapping[str, str]) -> NoReturn:
        """Refuse data that has several readings. `choices` maps each key to its meaning."""
        lines = [f"{meaning}: {how}" for how, meaning in choices.items()]
        where = " (for `test`, write the key under [net] in the model's cfg)" * bool(self.like)
        raise Question(f"{question}\nhelp: choose a reading{where}:{listed(lines, 20)}")


@dataclass(eq=False)
class Proposal:
    plan: Plan  # as yet without its task and keys
    explained: set[str] = field(default_factory=set)  # the files that it reads or leaves out
    kind: type[Targets] = Classes  # of the targets that its labels suggest
    classes: Collection[str] = ()  # if they are known without reading the labels
    summary: str = ""  # its labels, in words
    of_its_format: Collection[str] = ()  # files that it knows, whether or not it reads them
    finish: Callable[[], None] = field(default=lambda: None)  # decides the rest, if this is chosen
    name_boxes: Callable[[str], list[str]] | None = None  # the classes of one picture's boxes
    is_wanted: bool = True  # whether the keys and the cfg allow it
    # The rest is filled in once it has been proposed.
    name: str = ""
    pictures: set[str] = field(default_factory=set)  # those that it explains
    files: set[str] = field(default_factory=set)  # and the other files that it knows

    def __str__(self) -> str:
        if self.classes:
            return f"the classes {format_names(self.classes)}"
        return self.summary or f"labels in {min(self.files, default='arrays')}"

    def take_stock(self, source: Source) -> None:
        if source.given:
            self.explained = {source.given}
        self.pictures = self.explained.intersection(source.pictures).difference(self.of_its_format)
        self.files = (self.explained - self.pictures).union(self.of_its_format)

    def note(self, what: str, why: str) -> None:
        self.plan.left_out.append({"what": what, "why": why})

    def leave_out(self, paths: Iterable[str], noun: str, why: str) -> None:
        if paths := [path for path in paths if path not in self.explained]:
            self.explained.update(paths)
            count = counted(len(paths), noun)
            self.note(f"{count}, such as {paths[0]}" if paths[1:] else f"{count}: {paths[0]}", why)

    def explain(self, path: str, found: int, absent: list[str]) -> None:
        """A list or a catalogue is explained if it leads to any picture."""
        if found:
            self.explained.add(path)
        if found and absent:
            what = f"{len(absent):,} of the {found + len(absent):,} images of {path}"
            self.note(what, f"they are not there:{listed(absent, 3)}")

    def follow_list(self, source: Source, path: str, split: str) -> list[str]:
        """The pictures that it names."""
        lines = listed_in(source, path, split, self.plan.images)
        pictures = list(filter(None, lines.values()))
        self.explain(path, len(pictures), [line for line in lines if not lines[line]])
        return pictures


def split_lists(source: Source, answers: Answers, contest: str = "Main") -> dict[str, str]:
    """The files that are named like val.txt, with their splits. VOC has some for each `contest`.

    Without those, one set like train_list.txt and val_list.txt serves. Before there were plans,
    neither those counted nor lists that have label files too.
    """
    paths = [x for x in source.files if x.lower().endswith((".txt", ".list"))]
    paths = [x for x in paths if "ImageSets/" not in x or f"ImageSets/{contest}/" in x]
    plain = (SPLIT_LIST.fullmatch(name_of(path).lower()) for path in paths)
    lists = [path for path, match in zip(paths, plain) if match and match[1] in SPLIT_WORDS]
    if answers.is_from_before_plans:
        lists = [x for x in lists if not ITS_LABEL_FILE.search(head_of(source, x).rstrip())]
    elif not lists:
        paths = [x for x in paths if id_of(stem_of(x)) not in source.pictures_by_id]
        alike = grouped(paths, lambda x: tuple(w for w in words_of(x) if w not in SPLIT_WORDS))
        sets = [x for x in alike.values() if len({split_named(name_of(y)) for y in x} - {None}) > 1]
        lists = sets[0] if len(sets) == 1 else []
    splits = {path: split_named(name_of(path)) or "" for path in sorted(lists, key=joins_splits)}
    return {path: split for path, split in splits.items() if split in SPLITS}


def check_class_list(source: Source, answers: Answers, path: str, names: list[str]) -> None:
    """A list of a single line may be meant as several names."""
    if len(names) == 1 and re.search(r"\w\W*[,;|]\W*\w", names[0]) and names != answers.classes:
        choices = {
            "put each name on a line of its own": "several classes",
            "write its name without commas, semicolons or bars": "one class",
        }
        answers.ask(f"{source.place(path)}:1: cannot tell what `{names[0]}` is", choices)


# The steps that boxes and masks share


def start_plan(source: Source, answers: Answers, format: str) -> Plan:
    """The pictures' names start below the folders that only wrap the data."""
    top = ".." if source.given and is_for_labels(os.path.basename(source.folder)) else ""
    while not source.given and list((inside := source.entries(top)).values()) == [True]:
        if split_named(name_of(only := next(iter(inside)))):
            break
        top = only
    return Plan(format, top=top, images=answers.images)


def divide(source: Source, answers: Answers, proposal: Proposal, contest: str) -> Proposal:
    """The splits come from lists such as val.txt, and else from the labelled folders."""
    splits = proposal.plan.splits
    for path, split in split_lists(source, answers, contest).items():
        if proposal.follow_list(source, path, split):
            splits.setdefault(split, []).append(path)
    by_split = grouped(proposal.plan.label_folders, source.split_of)
    # Beside a folder `train`, one that names no split may be a misspelt `val`.
    by_split.setdefault("train", by_split.get(None, []))
    for split in filter(by_split.get, SPLITS):
        splits.setdefault(split, by_split[split])
    return proposal


def keep_labelled_splits(source: Source, proposal: Proposal) -> LabelFiles:
    """Drop the splits without labels, and return the files of the others. One split is none."""
    plan, files = proposal.plan, LabelFiles()
    for split in list(plan.splits):
        if any((own := label_files_of(source, plan, split)).values()):
            files |= own
        else:
            del plan.splits[split]
    if len(plan.splits) == 1 and not source.given.endswith((".data", *YAML_SUFFIXES)):
        plan.splits = {"train": plan.splits.popitem()[1]}
    proposal.explained.update(path for pair in files.items() if pair[1] for path in pair)
    return files


def decide_unlabelled(
    source: Source, answers: Answers, proposal: Proposal, files: LabelFiles, default: str
) -> None:
    """A few pictures without labels get the `default`. More may be work in progress."""
    bare = [picture for picture, file in files.items() if not file]
    if len(bare) > len(files) / 10 and not answers.unlabelled:
        question = f"{len(bare):,} of the {len(files):,} images of {source.name}"
        choices = {
            "--set unlabelled=skip": "they are not labelled yet",
            "--set unlabelled=background": "they show no object",
        }
        answers.ask(f"{question} have no label file:{listed(bare, 3)}", choices)
    training = [folder for folder in source.folders if source.split_of(folder) == "train"]
    is_bare = training and {*training}.isdisjoint(map(folder_of, proposal.pictures))
    if is_bare and not (answers.unlabelled or answers.like):
        choices = {"--set unlabelled=skip": f"train on the others, which have {proposal}"}
        answers.ask(f"the images in {source.place(training[0])} have no labels", choices)
    if (answers.unlabelled or default) == "skip":
        proposal.leave_out(bare, "image", "they have no label file")
    else:
        proposal.leave_out(bare, "absent label file", AS_BACKGROUNDS)


# Files that may hold labels


def may_hold_labels(path: str) -> bool:
    """By its name alone. A contest's sample submission has made-up labels."""
    name = name_of(path).lower()
    return name.endswith(LABEL_SUFFIXES) and not NOTES.match(name)


def label_files(source: Source, paths: Iterable[str], classes: Collection[str] = ()) -> list[str]:
    """Those that are about pictures, or full of numbers, unless they only number the `classes`."""

    def holds_labels(path: str) -> bool:
        if path.lower().endswith(NOT_TEXT) or is_about(source, path, source.pictures_by_id):
            return True
        words, numbers = tokens_of(source, path)
        numbers_them = numbers <= len(classes) or (classes and {*words} >= {*classes})
        return numbers >= max(4, len(words) / 3) and not numbers_them

    return [x for x in paths if source.pictures and may_hold_labels(x) and holds_labels(x)]


def is_about(source: Source, path: str, ids: Collection[str]) -> bool:
    """Whether a file has the name of one of the pictures with these `ids`, or names some."""
    if id_of(stem_of(path)) in ids:
        return True
    named = {word for word in tokens_of(source, path)[0] if id_of(word) in ids}
    return len(named) > 1 or any(name.lower().endswith(IMAGE_SUFFIXES) for name in named)


def tokens_of(source: Source, path: str) -> tuple[list[str], int]:
    """The words at the start of a file, and how many numbers are among them."""
    tokens = re.findall(r"""[^\s,;:=|"'<>/\\()[\]{}]+""", head_of(source, path))
    words = [token for token in tokens if not re.fullmatch(r"[-+.]*\d[-+\d.e]*", token)]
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
