"""Which label an image's path names, as a person would read it.

Darknet takes every label that is a substring of the path, so that `rain` fits all of train/. Here a
label is a whole folder name or, failing that, whole words, and only then a mere substring.
"""

import os
import re
from collections import defaultdict

from darkpy.data.sources.words import words_of

PLURALS = ("", "s", "es")


def match_labels(paths: list[str], classes: list[str], training: list[str]) -> list[list[str]]:
    """For each path, the labels that fit it best: one, if all is well.

    `training` has the paths of the training list, if there is one.
    """
    by_spelling = defaultdict(list)
    for label in classes:
        by_spelling[_joined(words_of(label))].append(label)
    exact, longest = set(classes), max(map(len, by_spelling)) + len(PLURALS[-1])

    def spelt(words: str) -> list[str]:
        forms = (words.removesuffix(ending) for ending in PLURALS)
        return next((by_spelling[form] for form in forms if form in by_spelling), [])

    def as_whole(text: str) -> list[str]:
        return [text] if text in exact else spelt(_joined(words_of(text)))

    def as_words(text: str) -> list[str]:
        words, spans = words_of(text), {}
        for start in range(len(words)):
            for stop in range(start + 1, len(words) + 1):
                if len(run := _joined(words[start:stop])) > longest:
                    break
                if labels := spelt(run):
                    spans[start, stop] = labels
        found = {
            label
            for (start, stop), labels in spans.items()
            if sum(a <= start and stop <= b for a, b in spans) == 1  # `dog` yields to `hot dog`
            for label in [label for label in labels if label in text] or labels
        }
        return sorted(found)

    # Folders that all images share, such as /home/cat, say nothing about any one of them.
    parts = [path.replace("\\", "/").split("/") for path in paths]
    shared = len(os.path.commonprefix([part[:-1] for part in parts]))

    def as_substring(text: str) -> list[str]:
        return [label for label in classes if label in text]

    def as_a_person_reads(part: list[str]) -> list[str]:
        own_folders = part[shared:-1][::-1]
        if named := next(filter(None, map(as_whole, own_folders)), None):
            return named
        by_file = as_words(os.path.splitext(part[-1])[0])
        by_folder = next(filter(None, map(as_words, own_folders)), [])
        if by_file and len(by_folder) == 1:  # class_0/1.jpg could be either, so neither wins
            return by_folder if by_folder[0] in by_file else sorted(by_file + by_folder)
        return by_file or by_folder

    def labels_of(part: list[str]) -> list[str]:
        found = as_a_person_reads(part)
        if len(found) == 1:
            return found
        by_darknet = as_substring(os.path.splitext("/".join(part[shared:]))[0])
        return by_darknet if len(by_darknet) == 1 or not found else found

    labels = [labels_of(part) for part in parts]
    # Only where classes are kept in folders may a list be all of one class, in its folder.
    folder = as_whole(parts[0][shared - 1]) if shared else []
    if len(folder) == 1 and all(found in ([], folder) for found in labels):
        folders = {name for path in training for name in re.split(r"[/\\]", path)[:-1]}
        if not training or any(as_whole(name) not in ([], folder) for name in folders):
            return [folder] * len(parts)
    return labels


def _joined(words: tuple[str, ...]) -> str:
    """`no_person` is `noperson`, but `c1_0` is not `c10`."""
    return "".join(f"{word} " if word.isdecimal() else word for word in words)
