"""Which label an image's path names, as a person would read it.

Darknet takes every label that is a substring of the path, so that `rain` fits all of train/. Here a
label must be a whole folder name or, failing that, whole words.
"""

import os
from collections import defaultdict

from darkpy.data.sources.words import words_of

PLURALS = ("", "s", "es")


def match_labels(paths: list[str], classes: list[str]) -> list[list[str]]:
    """For each path, the labels that fit it best: one, if all is well."""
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

    def labels_of(part: list[str]) -> list[str]:
        own_folders = part[shared:-1][::-1]
        if named := next(filter(None, map(as_whole, own_folders)), None):
            return named
        by_file = as_words(os.path.splitext(part[-1])[0])
        if not own_folders:  # cat/dog_toy.jpg is a cat, but faces/noface.jpg need not be a face
            parent = "".join(part[-2:-1])
            is_label = _joined(words_of(parent)) in by_spelling
            return as_whole(parent) if is_label else by_file or as_whole(parent)
        by_folder = next(filter(None, map(as_words, own_folders)), [])
        if by_file and len(by_folder) == 1:  # class_0/1.jpg could be either, so neither wins
            return by_folder if by_folder[0] in by_file else sorted(by_file + by_folder)
        return by_file or by_folder

    return [labels_of(part) for part in parts]


def _joined(words: tuple[str, ...]) -> str:
    """`no_person` is `noperson`, but `c1_0` is not `c10`."""
    return "".join(f"{word} " if word.isdecimal() else word for word in words)
