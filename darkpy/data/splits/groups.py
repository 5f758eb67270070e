"""Groups of related pictures, which stay on one side of a split: look-alikes, and families.

In a family, names propose that pictures are related, and the pictures confirm it. Names propose in
two ways. They begin or end alike, as img3_aug5, img3 and flipped_img3 do, or patient7/1 and
patient7/2; or they follow each other, as the frames of a film do. A name alone proves nothing,
since cat_1 and cat_2 do both.
"""

import os
import re
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import chain, pairwise

import numpy as np

from darkpy.data.listing import Numbered
from darkpy.data.splits.look_alikes import (
    connect,
    distances_between,
    exact_copies,
    look_alikes,
    merge,
    rows_by_value,
    scenes,
    standardise,
)
from darkpy.data.splits.split import Split
from darkpy.errors import DarkpyError, counted, log
from darkpy.tasks.targets import Targets

SAME_SCENE = 0.25  # A score says so, if more of its images than this have relatives in training.
WORD = re.compile(r"[^\W\d_]*\d+|[^\W\d_]+")  # A number ends a word: img3aug5 has two.
# Shares of a class. A family above the first may be a sort, such as `night`, that training needs.
LARGEST_FAMILY = 0.3
NEARLY_ALL = 0.9
QUERIES = 256  # the pictures whose nearest neighbours are looked up, for one proposal
PIECE = 4096  # how many others they are compared with at a time
BETTER_ODDS = 4  # than chance gives, that a picture's nearest neighbour is in its own family
FILM_STEP, CUT = 1 / 3, 2 / 3  # of a random pair's distance: a film's usual step, and its largest
FEWEST_STEPS = 5  # by which a film is known
SAMPLED_STEPS = 64  # at most


@dataclass(frozen=True)
class Album:
    """What is needed of some pictures to tell which are related. Each field has a row for each."""

    stems: list[str]  # see stems_of
    kinds: np.ndarray  # see Targets.kinds
    classes: np.ndarray  # the commonest that each has, counted from 1; or 0
    thumbnails: np.ndarray  # (n, 256) uint8
    colours: np.ndarray  # (n, 2 * channels): the mean and the spread of each

    def __add__(self, other: "Album") -> "Album":
        return Album(
            self.stems + other.stems,
            np.concatenate([self.kinds, other.kinds]),
            np.concatenate([self.classes, other.classes]),
            np.concatenate([self.thumbnails, other.thumbnails]),
            np.concatenate([self.colours, other.colours]),
        )


@dataclass(frozen=True)
class Groups:
    numbers: np.ndarray  # (n,): the images of one group have the same
    divided: np.ndarray  # (n,): whether an image has relatives outside its group

    def around(self, chosen: np.ndarray) -> np.ndarray:
        """Whether each image is in a group with one of the `chosen`."""
        return np.isin(self.numbers, self.numbers[chosen])


def find_groups(train: Split, rule: str, is_named: bool) -> Groups:
    """`rule` is the cfg's `group` key. In the named sets, two digits that look alike are no copies.

    Where the data is one scene or two, whole groups would leave too little to score or to learn
    from. Only then is a group divided, and as little as will do.
    """
    fixed = exact_copies(train.summaries("checksum"))
    if rule not in ("", "none"):
        fixed = merge(fixed, _by_rule(train, rule))
    if is_named:
        return Groups(fixed, np.zeros(len(train), bool))
    album, by_name, large = album_of(train), fixed, fixed
    if not rule and any(album.stems):
        small, large = families(album)
        by_name = merge(fixed, small)
    alike = merge(by_name, look_alikes(album.thumbnails, album.kinds))
    groups = merge(alike, scenes(album.thumbnails, album.kinds))
    whole = merge(groups, large)
    for finer in (alike, by_name, fixed):
        groups = np.where(_in_one_scene(groups, train.targets), groups.max() + 1 + finer, groups)
    return Groups(merge(groups), np.bincount(groups)[groups] < np.bincount(whole)[whole])


def judge_validation(
    train: Split, own: Split, rule: str, is_named: bool
) -> tuple[np.ndarray, bool]:
    """Which images of the data's `own` validation split to leave out, and whether the rest is of
    the same scene as `train`. If too few are new, all go, so that others are held out instead.
    """
    copies = exact_copies(np.concatenate([x.summaries("checksum") for x in (train, own)]))
    is_copy = np.isin(copies[len(train) :], copies[: len(train)])
    if is_named:
        return is_copy, False
    album = album_of(own) if not rule else replace(album_of(own), stems=[""] * len(own))
    unfit = is_copy | related(album_of(train), album)
    if unfit.mean() > SAME_SCENE and find_groups(train, rule, is_named).divided.any():
        return is_copy, True  # Holding images out would be no better.
    return unfit | (unfit.mean() > NEARLY_ALL), False


def related(train: Album, other: Album) -> np.ndarray:
    """Whether each picture of `other` is a look-alike or a relative of one in `train`."""
    both, count = train + other, len(train.kinds)
    groups = merge(look_alikes(both.thumbnails, both.kinds), scenes(both.thumbnails, both.kinds))
    if any(train.stems) and any(other.stems):
        groups = merge(groups, *families(both, first_new=count))
    return np.isin(groups[count:], groups[:count])


def album_of(split: Split) -> Album:
    mean, mean_square = split.summaries("mean"), split.summaries("mean_square")
    colours = np.hstack([mean, np.sqrt((mean_square - mean**2).clip(min=0))])
    has_names = not isinstance(split.pixels.listing.names, Numbered)
    stems = stems_of(split.names, split.targets.classes) if has_names else [""] * len(split)
    classes, members = np.zeros(len(split), int), list(split.targets.members().values())
    for label in np.argsort(list(map(len, members)), kind="stable"):
        classes[members[label]] = 1 + label
    return Album(stems, split.targets.kinds(), classes, split.summaries("thumbnail"), colours)


def _in_one_scene(groups: np.ndarray, targets: Targets) -> np.ndarray:
    """Whether each image's group has nearly all of a class, and too little else can be scored.

    A minor class that is one group is no reason to give up an honest score of the others.
    """
    too_large, free_classes = [], 0
    for rows in list(filter(len, targets.members().values())) or [np.arange(len(targets))]:
        numbers, sizes = np.unique(groups[rows], return_counts=True)
        if sizes.max() > NEARLY_ALL * len(rows):
            too_large.append(numbers[sizes.argmax()])
        else:
            free_classes += 1
    in_scene = np.isin(groups, too_large)
    needed_classes = min(2, len(np.unique(targets.kinds())))
    return in_scene & (in_scene.mean() > 0.5 or free_classes < needed_classes)


def _by_rule(train: Split, rule: str) -> np.ndarray:
    keys: list[object]
    if rule == "folder":
        paths = (stem.partition("/") for stem in stems_of(train.names, train.targets.classes))
        keys = [folder if slash else None for folder, slash, _ in paths]
    else:
        files = ((name.rpartition("/")[2], name) for name in train.names)
        matches = (re.search(rule, file) or re.search(rule, name) for file, name in files)
        keys = [match and (match.groups() or match[0]) for match in matches]
    if alone := keys.count(None):
        fault = "in no subfolder of their class" if rule == "folder" else "not matched by it"
        if alone == len(keys):
            raise DarkpyError(
                f"group={rule} groups nothing: the images, such as {train.names[0]}, are {fault}\n"
                "help: `group` is `folder`, or a pattern for the file's name, such as ^([^_]+)_"
            )
        log.warning(f"group={rule} does not group {counted(alone, 'image')}: {fault}")
    first: dict[object, int] = {}
    return np.array([i if key is None else first.setdefault(key, i) for i, key in enumerate(keys)])


def stems_of(names: Iterable[str], classes: Collection[str]) -> list[str]:
    """Each path without its extension, its class's folder, and the folders that all paths share.

    One patient may have pictures in two classes, and in two splits.
    """
    classes, paths = set(classes), [name.rpartition("/") for name in names]
    folders = {
        folder: [part for part in folder.split("/") if part not in classes]
        for folder in {folder for folder, _, _ in paths}
    }
    shared = len(os.path.commonprefix(list(folders.values())))
    starts = {folder: "/".join([*parts[shared:], ""]) for folder, parts in folders.items()}
    return [starts[folder] + (file.rpartition(".")[0] or file) for folder, _, file in paths]


def families(album: Album, first_new: int = 0) -> tuple[np.ndarray, np.ndarray]:
    """Two group numbers for each picture: of its family, and of a family too large to hold out.

    With `first_new`, the album joins two sets, each of which may have a clip1 of its own. Then only
    likeness between the sets confirms a name.
    """
    alone = np.arange(len(album.stems))
    asks = alone >= first_new
    answers = ~asks if first_new else asks
    words = [WORD.findall(stem) for stem in album.stems]
    by_start, by_end = _Alphabet(words), _Alphabet([x[::-1] for x in words])
    small = large = alone
    for proposed in chain(by_start.proposals(), by_end.proposals()):
        sizes, shares = np.bincount(proposed)[proposed], _shares(proposed, album.classes)
        is_small = shares <= LARGEST_FAMILY
        if is_small.any():  # A rare class may have only two families, of the usual size.
            is_small |= sizes <= np.median(sizes[is_small])
        wider = merge(small, np.where(is_small, proposed, -1 - alone))
        if _agreement(album, wider, small, asks, answers):
            small = wider
        wider = merge(small, np.where(~is_small & (shares <= NEARLY_ALL), proposed, -1 - alone))
        if _agreement(album, wider, small, asks, answers) > NEARLY_ALL:
            large = merge(large, wider)
    return merge(small, _films(album, by_start.order, asks, answers)), large


class _Alphabet:
    """Names, as lists of words, in an order that has frame9 before frame10."""

    def __init__(self, names: list[list[str]]) -> None:
        keys = ["".join([chr(len(word)) + word for word in name]) for name in names]
        order = sorted(range(len(keys)), key=keys.__getitem__)
        shared = [len(os.path.commonprefix([names[a], names[b]])) for a, b in pairwise(order)]
        self.order, self.shared_words = np.array(order), np.array([0, *shared])

    def proposals(self) -> Iterator[np.ndarray]:
        """Group numbers by ever fewer first words. The finest families come first, so that a
        coarser one gets no credit for their likeness.
        """
        for count in np.unique(self.shared_words[self.shared_words > 0])[::-1]:
            yield np.cumsum(self.shared_words < count)[np.argsort(self.order)]


def _shares(proposed: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """For each picture, how much of a class its family has, on average over the family."""
    pairs = proposed * (classes.max() + 1) + classes
    _, pair, pair_sizes = np.unique(pairs, return_inverse=True, return_counts=True)
    shares = pair_sizes[pair] / np.bincount(classes)[classes]
    return np.bincount(proposed, shares)[proposed] / np.bincount(proposed)[proposed]


def _agreement(
    album: Album, proposed: np.ndarray, groups: np.ndarray, asks: np.ndarray, answers: np.ndarray
) -> float:
    """How often a picture's nearest neighbour is in its proposed family; or 0, unless that is far
    more often than by chance.

    The neighbour is sought among the `answers` of its kind, outside the group that it has already.
    """
    if np.array_equal(proposed, groups):
        return 0

    def answers_with(keys: np.ndarray | int) -> np.ndarray:
        """For each picture, how many `answers` are of its kind and share its key."""
        number = np.unique(keys * (album.kinds.max() + 1) + album.kinds, return_inverse=True)[1]
        return np.bincount(number, answers)[number]

    known = answers_with(groups)
    relatives = answers_with(proposed) - known
    queries = np.flatnonzero(asks & (relatives > 0))
    if not len(queries):
        return 0
    queries = np.random.default_rng(0).permutation(queries)[:QUERIES]
    expected = (relatives[queries] / (answers_with(0) - known)[queries]).sum()
    nearest = _nearest(album, queries, np.flatnonzero(answers), groups)
    hits = (proposed[nearest] == proposed[queries]).sum(axis=1).max()
    misses, expected_misses = len(queries) - hits, len(queries) - expected
    is_no_luck = hits >= max(3, expected + 3 * np.sqrt(expected))
    is_far_better = hits * expected_misses >= BETTER_ODDS * expected * misses
    return hits / len(queries) if is_no_luck and is_far_better else 0


def _nearest(
    album: Album, queries: np.ndarray, others: np.ndarray, groups: np.ndarray
) -> np.ndarray:
    """(2, queries): the nearest of `others` in shape, and in colour, of a query's kind and not
    of its group. Patches of one slide, say, share only their colours.
    """

    def features(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return standardise(album.thumbnails[rows]), album.colours[rows].astype(np.float64)

    asked = features(queries)
    nearest, least = np.zeros((2, len(queries)), int), np.full((2, len(queries)), np.inf)
    # Of equally near pictures the first wins, so their order must not follow the names.
    others = np.random.default_rng(0).permutation(others)
    for rows in np.array_split(others, 1 + len(others) // PIECE):
        barred = album.kinds[queries, None] != album.kinds[rows]
        barred |= groups[queries, None] == groups[rows]
        for measure, (x, y) in enumerate(zip(asked, features(rows))):
            distances = (y * y).sum(axis=1) - 2 * x @ y.T  # squared, less a constant for each query
            distances[barred] = np.inf
            is_nearer = distances.min(axis=1) < least[measure]
            nearest[measure, is_nearer] = rows[distances[is_nearer].argmin(axis=1)]
            least[measure, is_nearer] = distances[is_nearer].min(axis=1)
    return nearest


def _films(album: Album, order: np.ndarray, asks: np.ndarray, answers: np.ndarray) -> np.ndarray:
    """A group number for each picture, shared by the frames of a film from one cut to the next.

    A kind is made of films if most pictures are far nearer to the next than to a random one.
    """
    random, firsts, seconds = np.random.default_rng(0), [order[:0]], [order[:0]]
    for places in rows_by_value(album.kinds[order]):
        rows = order[places]
        a, b = rows[:-1], rows[1:]
        steps = np.flatnonzero(asks[a] & answers[b] | asks[b] & answers[a])
        if len(steps) < FEWEST_STEPS:
            continue
        steps = random.permutation(steps)[:SAMPLED_STEPS]
        usual = distances_between(album.thumbnails, *random.choice(rows, (2, SAMPLED_STEPS))).mean()
        if np.median(distances_between(album.thumbnails, a[steps], b[steps])) < FILM_STEP * usual:
            follows = distances_between(album.thumbnails, a, b) < CUT * usual
            firsts.append(a[follows])
            seconds.append(b[follows])
    return connect(len(order), np.concatenate(firsts), np.concatenate(seconds))
