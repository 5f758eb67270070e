"""Proposing masks: which is each picture's, what names the classes, and what their values mean."""

import random
import re
from collections import Counter
from collections.abc import Collection
from functools import cache, partial
from itertools import chain, islice
from os.path import commonprefix

import numpy as np
from PIL import Image

from darkpy.data.discover.proposal import (
    Answers,
    Proposal,
    check_class_list,
    decide_unlabelled,
    divide,
    format_names,
    keep_labelled_splits,
    start_plan,
)
from darkpy.data.discover.tables import find_delimiter
from darkpy.data.files import lines_of, open_file, open_image
from darkpy.data.formats.columns import NUMBER, Column
from darkpy.data.formats.mask_values import colour, decode_masks, find_legend
from darkpy.data.formats.shapes import IGNORE
from darkpy.data.formats.tables import rows_of
from darkpy.data.names import check_class_names, tidy
from darkpy.data.source import Source, below, folder_of, grouped, name_of, once, stem_of
from darkpy.data.words import LABEL_WORDS, PICTURE_WORDS, is_for_labels, subject_of, words_of
from darkpy.tasks.masks import BACKGROUND, Masks

CLASS_LIST = re.compile(
    r"_?(class|label|name)(e?s|_?(names|map|dict|colou?rs))\.(txt|csv)|.*\.names"
)
BETWEEN_CELLS = re.compile(r"\s*[,:;\t]\s*|(?<=\d) +|(?<=\S) +(?=\d+ +\d+ +\d+$)")
MOST_NAMESAKES = 8  # More pictures of one name are numbered anew in each class.
PROBES = 20  # pictures of a series, whose namesakes show what other series it may pair with
SAMPLE = 3  # pairs whose pixels are looked at
# In a mask most pixels are the same as their neighbours, and in a photo they are not.
FLAT, TEXTURED = 0.85, 0.6
CHANNELS = {word: word[0] for word in ("r", "g", "b", "red", "green", "blue")}
HEX = re.compile(r"#[0-9a-fA-F]{6}")
AFTER_THE_NUMBER = re.compile(r"(?<=\d)([ ._-]+[^\W\d_][^\W_]*)+$")  # as in 21_manual1
LAST_WORD = re.compile(r"[ ._-]+[^\W\d_]+$")


def propose(source: Source, answers: Answers) -> Proposal | None:
    """Of several masks for a picture, `label` names a part of the right one's path."""
    picture_of, label = find_masks(source), answers.label
    if not (masks := [x for x in picture_of if label in x] or label == "masks" and [*picture_of]):
        return None
    plan = start_plan(source, answers, "masks")
    plan.mask_of = {picture_of[mask]: mask for mask in masks}
    plan.label_folders = {folder_of(x): [folder_of(mask)] for x, mask in plan.mask_of.items()}
    plan.excluded = [mask for mask in picture_of if folder_of(mask) in plan.label_folders]
    lists = [path for path in source.files if CLASS_LIST.fullmatch(name_of(path).lower())]
    proposal = Proposal(plan, set(lists), Masks, of_its_format=picture_of)
    proposal.summary = f"masks, such as {min(masks)}"
    files = keep_labelled_splits(source, divide(source, answers, proposal, "Segmentation"))

    def finish() -> None:
        for picture, rivals in grouped(masks, picture_of.get).items():
            if len(rivals) > 1:  # Each is told by the part of its path from where they differ.
                start = len(re.sub(r"[^/_.-]*$", "", commonprefix(rivals)))
                choices = {f"--set label={re.split('[/_-]', x[start:])[0]}": x for x in rivals}
                answers.ask(f"{source.place(picture)} has several masks", choices)
        decide_unlabelled(source, answers, proposal, files, "skip")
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
    lines = [x for x in lines_of(source.file(path)) if x != IGNORE]
    lines = [line for line in lines if line[0] != "#" or HEX.match(line)]
    rows = [BETWEEN_CELLS.split(line.strip(" :,")) for line in lines]
    if is_csv := path.lower().endswith(".csv"):
        text = "\n".join(lines)
        rows = [cells for _, cells in rows_of(text, path, find_delimiter(text, path))]
    named, headings = {}, []
    for cells in rows:
        name = next((x for x in cells if x and not (NUMBER.fullmatch(x) or HEX.fullmatch(x))), "")
        if {"r", "g", "b"} <= {*(initials := [CHANNELS.get(x.lower(), "") for x in cells])}:
            headings = initials
        elif name and name.lower() != "total" and (value := _value_in(cells, headings)) is not None:
            named[value] = tidy(name)
    is_a_table = named and (is_csv or len(named) >= len(lines) - 1)  # A line may have headings.
    names = [tidy(BACKGROUND if line == "_background_" else line) for line in lines]
    check_class_names([*dict.fromkeys(named.values())] if is_a_table else names, source.place(path))
    return named if is_a_table else names


def _value_in(cells: list[str], headings: list[str]) -> int | None:
    """The colour under the headings r, g and b, or in the last three numbers; or else a number."""
    if codes := list(filter(HEX.fullmatch, cells)):
        return int(colour(*(int(codes[0][i : i + 2], 16) for i in (1, 3, 5))))
    if headings:
        cells = [cell for x in "rgb" for cell, heading in zip(cells, headings) if heading == x]
    values = map(Column("", cells).numbers.get, cells)
    numbers = [int(x) for x in values if x is not None and 0 <= x < 1 << 16 and x.is_integer()]
    return int(colour(*numbers[-3:])) if numbers[2:] else next(iter(numbers), None)


def stray_masks(source: Source, pictures: set[str], has_two_classes: bool) -> list[str]:
    """Among pictures that are to be classified, some that look like masks beside photos.

    They are called masks, or else are the size of the photos in the only other class.
    """
    paths = [path for path in source.pictures if path in pictures]
    sample = random.Random(0).sample(paths, min(len(paths), PROBES))
    called = {path for path in sample if is_for_labels(below(source.wrapper, path))}
    lossless = [x for x in sample if not _is_jpeg(x) and (has_two_classes or x in called)]
    flat = (path for path in lossless[: 2 * SAMPLE] if _flatness(source, path)[1] >= FLAT)
    if not next(flat, None):
        return []
    looks = {path: _flatness(source, path) for path in sample}
    sizes = {size for size, flatness in looks.values() if flatness < TEXTURED}
    masks = [x for x in lossless if looks[x][1] >= FLAT and (x in called or looks[x][0] in sizes)]
    return sorted(masks) if sizes and len(masks) > len(sample) / 5 else []


def _is_jpeg(path: str) -> bool:
    return path.lower().endswith((".jpg", ".jpeg"))


@once
def find_masks(source: Source) -> dict[str, str]:
    """Each mask, with its picture.

    Class folders also have pictures of the same names. So a series of pictures are masks only if a
    word such as `masks` sets them apart from their partners, or if they alone are flat.
    """
    stems = {path: stem_of(path) for path in source.pictures}
    by_stem = grouped(stems, stems.__getitem__)

    def subject(path: str) -> tuple:
        return subject_of(f"_/{folder_of(path)}"), subject_of(f"_{stems[path]}")

    def number(path: str) -> tuple:
        """The same for train/7_sat.jpg and train/gt/7_mask.png."""
        stem = AFTER_THE_NUMBER.sub("", stems[path])
        return source.split_of(folder_of(path)), subject_of(f"_{stem}")

    def series_of(path: str) -> tuple[str, str, str]:
        """Its folder, its suffix, and its name's mark."""
        return path.rpartition("/")[0], path.rpartition(".")[2], marks.get(stems[path], "")

    marks = _marks(by_stem)
    series = grouped(stems, series_of)
    mixed = {x for x, count in Counter(folder for folder, *_ in series).items() if count > 1}
    by = cache(partial(grouped, stems))  # It is slow, and seldom needed.

    def namesakes(path: str) -> list[str]:
        """The likeliest first: those whose folder and name differ only by kinds of file."""
        groups = [by_stem[stems[path]], by_stem.get(LAST_WORD.sub("", stems[path]), [])]
        if is_for_labels(path) or (len(groups[0]) > 1 and folder_of(path) in mixed):
            groups.insert(0, by(subject)[subject(path)])
        first = series[series_of(path)][0]
        if len(groups[0]) < 2 and not _is_jpeg(path) and _flatness(source, first)[1] >= FLAT:
            groups.append(by(number)[number(path)])
        return [other for group in groups if len(group) <= MOST_NAMESAKES for other in group]

    masks: dict[str, str] = {}
    for own, members in series.items():
        probes = members[:: 1 + len(members) // PROBES]
        hits = Counter(map(series_of, chain(*map(namesakes, probes))))
        for other in (x for x in hits if x != own and hits[x] > len(probes) / 4):
            pairs = ((x, y) for x in members for y in namesakes(x) if series_of(y) == other)
            if _are_masks(source, sample := list(islice(pairs, SAMPLE))):
                partners = dict([*sample, *pairs])
                if len(partners) > len(members) / 2:
                    masks |= {x: picture for x, picture in partners.items() if x not in masks}
    return {mask: picture for mask, picture in masks.items() if picture not in masks}


def _marks(stems: Collection[str]) -> dict[str, str]:
    """For the names that have them, those words that a partner might lack."""
    shorter = {stem: LAST_WORD.sub("", stem) for stem in stems if stem[-1:].isalpha()}
    marks = {stem: stem.removeprefix(start) for stem, start in shorter.items() if start in stems}
    text = "/".join(stems).lower()  # To search all at once is quick, and seldom finds a word.
    for stem in stems if any(word in text for word in LABEL_WORDS) else ():
        if kinds := "".join(word for word in words_of(stem) if word in LABEL_WORDS):
            marks[stem] = kinds
    return marks


def _are_masks(source: Source, pairs: list[tuple[str, str]]) -> bool:
    return _is_called_a_mask(*pairs[0]) or all(_looks_like_a_mask(source, *x) for x in pairs)


def _is_called_a_mask(mask: str, picture: str) -> bool:
    """`mask` and `face` may be two classes, but `masks` and `images` are not."""
    own, others = (words_of(f"{folder_of(path)}/{stem_of(path)}") for path in (mask, picture))
    extra = Counter(own) - Counter(others)
    lacking = (Counter(others) - Counter(own)).keys()
    return not LABEL_WORDS.isdisjoint(extra) and lacking <= PICTURE_WORDS


def _looks_like_a_mask(source: Source, mask: str, picture: str) -> bool:
    size, flatness = _flatness(source, mask)
    if flatness < FLAT:
        return False
    other_size, flatness = _flatness(source, picture)
    return sorted(size) == sorted(other_size) and flatness < TEXTURED


@once
def _flatness(source: Source, path: str) -> tuple[tuple[int, int], float]:
    """A picture's size, and the share of its pixels that are the same as the one to their left."""
    try:
        with open_file(source.file(path)) as file, open_image(file) as image:
            size = image.size
            image.draft(None, (256, 256))
            image.thumbnail((512, 512), Image.Resampling.NEAREST, None)
            pixels = np.atleast_3d(np.asarray(image))
    except Exception:  # Decoding will report it.
        return (0, 0), 0
    same = (pixels[:, 1:] == pixels[:, :-1]).all(axis=2)
    return size, same.sum() / max(1, same.size)
