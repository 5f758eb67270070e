"""The right answers for a list of images, with a type for each kind of label.

The code that reads, splits and augments data works through this interface, and never asks which
kind it has. This file needs nothing of the nets, so that reading data need not import them.
"""

from __future__ import annotations

import zlib
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar, TypeVar

import numpy as np

from darkpy import boxes
from darkpy.errors import DarkpyError, listed
from darkpy.tasks.evaluation import Mark
from darkpy.tasks.sizing import side
from darkpy.tasks.windows import is_too_small, place_of

if TYPE_CHECKING:
    from darkpy.config import NetOptions
    from darkpy.data.batches import Samples

T = TypeVar("T", bound="Targets")

RANGES = 10  # Numbers are stratified by this many ranges, if each can have ten images on average.
LARGEST = 1e60  # Within this and its inverse, the square of a ratio of Numbers is finite.


@dataclass(frozen=True, eq=False)
class Targets:
    """A subclass says which classes each image has, and the rest follows from that."""

    task: ClassVar[str]  # the one that learns this kind, unless the cfg names another
    have_places: ClassVar[bool] = False  # whether the labels say where in the picture things are
    need_whole_objects: ClassVar[bool] = False  # whether a window must show all of what it finds
    lists_its_classes: ClassVar[bool] = False  # The data numbers its classes in a list of its own.
    picture_side: ClassVar[int] = 96  # of the pictures in the report
    format: ClassVar[str] = ""  # as a Plan calls the one in which `file` writes a label,
    endings: ClassVar[tuple[str, ...]] = ()  # and what may follow the picture's stem in its name

    classes: list[str]
    labels: np.ndarray  # one entry for each image, in the form that the subclass describes

    def __len__(self) -> int:
        return len(self.labels)

    def select(self: T, rows: np.ndarray) -> T:
        return replace(self, labels=self.labels[rows])

    def occurrences(self) -> tuple[np.ndarray, np.ndarray]:
        """Two arrays: for each time that an image has a class, the image's row and the class."""
        raise NotImplementedError

    def counts(self) -> np.ndarray:
        """(classes,): how many images, or shapes, have each class."""
        return np.bincount(self.occurrences()[1], minlength=len(self.classes))

    def used_classes(self) -> list[str]:
        return [name for name, count in zip(self.classes, self.counts()) if count]

    def members(self) -> dict[str, np.ndarray]:
        """For each class, the rows of the images that have it, in rising order."""
        rows, classes = self.occurrences()
        by_class = np.split(rows[np.argsort(classes, kind="stable")], np.cumsum(self.counts()))
        return {name: np.unique(its_rows) for name, its_rows in zip(self.classes, by_class)}

    def backgrounds(self) -> np.ndarray:
        """The rows of the images that show nothing."""
        return np.empty(0, int)

    def strata(self) -> np.ndarray:
        """(n,) integers from 0, which a split keeps in proportion: each image's rarest class."""
        rows, classes = self.occurrences()
        rarity = np.argsort(np.argsort(self.counts(), kind="stable"))
        strata = np.full(len(self), len(rarity))  # The images without a class come last.
        np.minimum.at(strata, rows, rarity[classes])
        return np.unique(strata, return_inverse=True)[1]

    def kinds(self) -> np.ndarray:
        """(n,) integers. Images of different kinds cannot give each other's answers away."""
        return np.zeros(len(self), int)

    def renumbered(self: T, classes: list[str], origin: str, owner: str) -> T:
        """These targets of `origin`, with labels that follow `owner`'s `classes`."""
        numbers = {name: number for number, name in enumerate(classes)}
        if unknown := [name for name in self.used_classes() if name not in numbers]:
            raise DarkpyError(
                f"{origin} has classes that {owner} lacks:{listed(unknown)}\n"
                f"help: rename or remove them; the classes are {', '.join(classes[:20])}"
            )
        table = np.array([numbers.get(name, -1) for name in self.classes], np.int64)
        return replace(self, classes=classes, labels=self._renumbered(table, len(classes)))

    def _renumbered(self, table: np.ndarray, count: int) -> np.ndarray:
        """The labels for `count` classes. table[old] is the new number, or -1 if it is unused."""
        return self.labels

    def checksum(self) -> int:
        """Runs store this, so it must never change for the same labels."""
        return zlib.crc32(self.labels.astype("<i8").tobytes())

    def moved(self, samples: Samples) -> np.ndarray:
        """What the net is to answer for augmented samples of these images.

        A label for a whole picture stays as it is, and those of mixed pictures are mixed by area.
        """
        if not samples.can_mix:
            return self.labels[samples.indices]
        return self._mixed(self.labels[samples.tiles["index"]], samples.shares())

    def _mixed(self, labels: np.ndarray, shares: np.ndarray) -> np.ndarray:
        """(n, classes) floats, from `labels` and `shares` that begin with the axes (n, tiles)."""
        return (labels * shares[..., None]).sum(axis=1, dtype=np.result_type(labels, np.float32))

    def cut(self: T, sizes: np.ndarray, windows: list[np.ndarray], net: NetOptions) -> T:
        """The targets of each picture's windows in turn, for labels that have places."""
        raise NotImplementedError

    def check_learnable(self, origin: str) -> None:
        """Refuse training images from which these targets cannot be learnt."""
        if not self.classes:
            raise DarkpyError(f"no image of {origin} has a label")
        if empty := [name for name, count in zip(self.classes, self.counts()) if not count]:
            raise DarkpyError(
                f"{origin} has classes with no readable images:{listed(empty)}\n"
                "help: add images to them, or remove them"
            )

    def summary(self) -> dict[str, Any]:
        """What `darkpy data` says of a split, in the types of JSON."""
        return {"counts": dict(zip(self.classes, self.counts().tolist()))}

    def detail(self, sizes: np.ndarray) -> float | None:
        """How small the things are that the net must see, if the labels tell; see sizing.py."""
        return None

    def caption(self, label: Any) -> str:
        """One image's label in words, as it is in `labels` or as `moved` gives it."""
        return ", ".join(self.classes[k] for k in np.flatnonzero(label)) or "no label"

    def marks(self, label: Any) -> Iterator[Mark]:
        """What to draw on an image that has this label."""
        yield Mark(self.caption(label))

    def file(self, row: int) -> bytes:
        """This image's label as a file of its own, if this kind has a `format`."""
        raise NotImplementedError


class Classes(Targets):
    """Each image is of one class. `labels` is (n,) integers, which index `classes`."""

    task = "classify"

    def occurrences(self) -> tuple[np.ndarray, np.ndarray]:
        return np.arange(len(self)), self.labels

    def strata(self) -> np.ndarray:
        return self.labels

    def kinds(self) -> np.ndarray:
        return self.labels

    def _renumbered(self, table: np.ndarray, count: int) -> np.ndarray:
        return table[self.labels]

    def _mixed(self, labels: np.ndarray, shares: np.ndarray) -> np.ndarray:
        return super()._mixed(labels[..., None] == np.arange(len(self.classes)), shares)

    def caption(self, label: Any) -> str:
        """A mixed sample has a row of shares in the place of a class number."""
        return super().caption(label) if label.ndim else self.classes[label]

    def check_learnable(self, origin: str) -> None:
        if len(self.classes) == 1:
            raise DarkpyError(
                f"{origin} has only one class, {self.classes[0]}\n"
                "help: a classifier needs examples of at least two"
            )
        super().check_learnable(origin)


class Tags(Targets):
    """Each image has any number of the classes. `labels` is (n, classes) booleans."""

    task = "multilabel"

    def occurrences(self) -> tuple[np.ndarray, np.ndarray]:
        rows, classes = np.nonzero(self.labels)
        return rows, classes

    def _renumbered(self, table: np.ndarray, count: int) -> np.ndarray:
        flags = np.zeros((len(self), count), bool)
        flags[:, table[table >= 0]] = self.labels[:, table >= 0]
        return flags


@dataclass(frozen=True, eq=False)
class Numbers(Targets):
    """`labels` is (n, columns) float64, in the user's units, and `classes` names the columns."""

    task = "regress"

    def __post_init__(self) -> None:
        largest = np.abs(self.labels).max(axis=0, initial=0)
        for name, size in zip(self.classes, largest.tolist()):
            if size > LARGEST or 0 < size < 1 / LARGEST:
                raise DarkpyError(
                    f"the numbers of `{name}` reach {size:.3g}, but darkpy can compute only with "
                    f"sizes from {1 / LARGEST:g} to {LARGEST:g}\n"
                    "help: give them in another unit, or give their logarithms"
                )

    def occurrences(self) -> tuple[np.ndarray, np.ndarray]:
        rows, columns = np.indices(self.labels.shape).reshape(2, -1)
        return rows, columns

    def strata(self) -> np.ndarray:
        """The range in which each image's first number lies."""
        first, ranges = self.labels[:, 0], min(RANGES, max(1, len(self) // 10))
        strata = np.digitize(first, np.linspace(first.min(), first.max(), ranges + 1)[1:-1])
        return np.unique(strata, return_inverse=True)[1]

    def renumbered(self, classes: list[str], origin: str, owner: str) -> Numbers:
        """Columns are matched by name. A single one may have any name."""
        if len(classes) == len(self.classes) == 1:
            return Numbers(classes, self.labels)
        if lacking := [name for name in classes if name not in self.classes]:
            raise DarkpyError(f"{origin} lacks columns that {owner} has:{listed(lacking)}")
        return Numbers(classes, self.labels[:, [self.classes.index(name) for name in classes]])

    def checksum(self) -> int:
        return zlib.crc32(self.labels.astype("<f8").tobytes())

    def check_learnable(self, origin: str) -> None:
        if constant := [name for name, (low, high) in self._ranges().items() if low == high]:
            raise DarkpyError(f"{origin} has numbers that never vary:{listed(constant)}")

    def summary(self) -> dict[str, Any]:
        return super().summary() | {"ranges": self._ranges()}

    def caption(self, label: Any) -> str:
        return ", ".join(f"{name} {x:g}" for name, x in zip(self.classes, label))

    def _ranges(self) -> dict[str, tuple[float, float]]:
        ranges = zip(self.labels.min(axis=0).tolist(), self.labels.max(axis=0).tolist())
        return dict(zip(self.classes, ranges))


class Shapes(Targets):
    """`labels` is (n,) objects, each float32 (boxes, 6): `class, x, y, w, h, flag`.

    The centre and size are fractions of the upright picture, and the flags are those of boxes.py.
    """

    task, format, endings = "detect", "yolo", (".txt",)
    have_places = need_whole_objects = lists_its_classes = True
    picture_side = 320

    def occurrences(self) -> tuple[np.ndarray, np.ndarray]:
        return np.repeat(np.arange(len(self)), self._lengths()), self._boxes()[:, 0].astype(int)

    def backgrounds(self) -> np.ndarray:
        return np.flatnonzero(self._lengths() == 0)

    def _renumbered(self, table: np.ndarray, count: int) -> np.ndarray:
        rows = self._boxes()
        rows[:, 0] = table[rows[:, 0].astype(int)]
        return np.fromiter(np.split(rows, np.cumsum(self._lengths())), object, len(self))

    def without(self, name: str) -> Shapes:
        """These boxes, but for one class."""
        number = self.classes.index(name)
        kept = np.fromiter((rows[rows[:, 0] != number] for rows in self.labels), object, len(self))
        return Shapes(self.classes, kept).renumbered([x for x in self.classes if x != name], "", "")

    def checksum(self) -> int:
        of_lengths = zlib.crc32(self._lengths().astype("<i8").tobytes())
        return zlib.crc32(self._boxes().astype("<f4").tobytes(), of_lengths)

    def moved(self, samples: Samples) -> np.ndarray:
        """float32 (n, max_boxes, 5): rows of `class, x, y, w, h` in the sample, and then zeros."""
        owners, rows = self._visible_boxes(samples)
        most = samples.net.framing.max_boxes
        labels = np.zeros((len(samples.tiles), most, 5), np.float32)
        for sample, room in enumerate(labels):
            # As in Darknet, the order is random, so chance decides which boxes a full sample lacks.
            its_rows = samples.generator(sample).permutation(rows[owners == sample])
            room[: len(its_rows)] = its_rows[:most]
            if len(its_rows) > most:
                samples.warn_once(
                    f"some samples have more boxes than max={most}, and the others are learnt as "
                    "background; raise `max` in the last [yolo] to "
                    f"{max(len(its_rows), self._most_boxes):,} or more"
                )
        return labels

    def _visible_boxes(self, samples: Samples) -> tuple[np.ndarray, np.ndarray]:
        """For each box that stays in sight, its sample, and its class and box cut to its tile."""
        used = np.nonzero(samples.tiles["area"].any(axis=2))
        shown = self.select(samples.tiles["index"][used])
        owners, numbers = np.repeat(used, shown._lengths(), axis=1)  # each (boxes,)
        rows, frame = shown._boxes(), samples.images.shape[2:0:-1]
        whole = boxes.to_input(rows[:, 1:5].astype(float), samples.tiles["place"][owners, numbers])
        whole[:, 2:] = np.abs(whole[:, 2:])  # A flip makes them negative.
        area = samples.tiles["area"][owners, numbers] / (frame + frame)
        low, high = np.tile(area[:, :2], 2), np.tile(area[:, 2:], 2)
        cut = boxes.from_corners(boxes.to_corners(whole).clip(low, high))
        is_kept = is_in_sight(cut, whole, frame, samples.net) & (rows[:, 5] != boxes.CROWD)
        return owners[is_kept], np.c_[rows[:, 0], cut][is_kept]

    def cut(self, sizes: np.ndarray, windows: list[np.ndarray], net: NetOptions) -> Shapes:
        """A box is cut by a window's edge as it is by a sample's."""

        def within(rows: np.ndarray, size: np.ndarray, window: np.ndarray) -> np.ndarray:
            whole = boxes.to_original(rows[:, 1:5], place_of(window, size))
            cut = boxes.from_corners(boxes.to_corners(whole).clip(0, 1))
            is_kept = is_in_sight(cut, whole, window[2:] - window[:2], net)
            is_kept &= ~is_too_small(cut, window, net.input.tile)
            return np.c_[rows[:, 0], cut, rows[:, 5]][is_kept].astype(np.float32)

        pictures = zip(self.labels, sizes, windows)
        labels = (within(rows, size, each) for rows, size, its_own in pictures for each in its_own)
        return replace(self, labels=np.fromiter(labels, object))

    @cached_property
    def _most_boxes(self) -> int:
        return int(self._lengths().max())

    def check_learnable(self, origin: str) -> None:
        """A list of names may have more classes than the data uses."""
        if not self.counts().any():
            raise DarkpyError(f"no readable image of {origin} has a box")

    def summary(self) -> dict[str, Any]:
        return super().summary() | {"backgrounds": len(self.backgrounds())}

    def detail(self, sizes: np.ndarray) -> float | None:
        """The lowest of the classes' median widths, since mAP counts each class alike."""
        rows, own = self._boxes(), np.repeat(sizes, self._lengths(), axis=0)
        widths = (rows[:, 3:5] * own).min(axis=1) / side(own)
        medians = (float(np.median(widths[rows[:, 0] == k])) for k in set(rows[:, 0]))
        return min(medians, default=None)

    def caption(self, label: Any) -> str:
        counts = Counter(mark.text for mark in self.marks(label))
        return ", ".join(f"{count} {name}" for name, count in counts.most_common()) or "no boxes"

    def marks(self, label: Any) -> Iterator[Mark]:
        rows = label[label[:, 3] > 0]
        for number, box in zip(rows[:, 0].astype(int), boxes.to_corners(rows[:, 1:5]).tolist()):
            yield Mark(self.classes[number], box, int(number))

    def file(self, row: int) -> bytes:
        """YOLO's lines. They cannot say that a box is a crowd, so those are left out."""
        rows = (x for x in self.labels[row].tolist() if x[5] != boxes.CROWD)
        return "".join("{:.0f} {:.6f} {:.6f} {:.6f} {:.6f}\n".format(*x) for x in rows).encode()

    def _lengths(self) -> np.ndarray:
        return np.fromiter(map(len, self.labels), int, len(self))

    def _boxes(self) -> np.ndarray:
        """(boxes, 6): a copy of those of all images."""
        return np.concatenate([np.empty((0, 6), np.float32), *self.labels])


def is_in_sight(cut: np.ndarray, whole: np.ndarray, frame: Any, net: NetOptions) -> np.ndarray:
    """Whether enough is left of each box. Both arrays are in fractions of `frame`."""
    slack = 1 - 1e-6  # for rounding
    least_area = slack * net.augmentation.min_visible * boxes.area(whole)
    return (cut[:, 2:] * frame >= slack).all(axis=1) & (boxes.area(cut) >= least_area)


class NoTargets(Targets):
    """For a task that learns from the pictures alone. `labels` is (n, 0), with no `classes`."""

    task = ""

    @classmethod
    def for_images(cls, count: int) -> NoTargets:
        return cls([], np.empty((count, 0), np.float32))

    def occurrences(self) -> tuple[np.ndarray, np.ndarray]:
        return np.empty(0, int), np.empty(0, int)

    def check_learnable(self, origin: str) -> None:
        pass

    def caption(self, label: Any) -> str:
        return ""
