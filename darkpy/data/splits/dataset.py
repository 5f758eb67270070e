"""From a data set's listings to the splits that training uses."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from darkpy.config import NetOptions
from darkpy.data.augment import stored_view
from darkpy.data.listing import Listing, leave_out
from darkpy.data.pictures.cache import Cache
from darkpy.data.pictures.images import View
from darkpy.data.pictures.pixels import Appearance, measure_appearance
from darkpy.data.splits.groups import Groups, find_groups, judge_validation
from darkpy.data.splits.holdout import Division, choose_folds, choose_held_out, is_among
from darkpy.data.splits.look_alikes import rows_by_value
from darkpy.data.splits.split import Split, in_windows, readable_images
from darkpy.errors import DarkpyError, Progress, counted, listed, log, silent

Fingerprint = dict[str, dict[str, list[int]]]  # split: class: [images, checksum]


@dataclass(frozen=True)
class Dataset:
    classes: list[str]
    train: Split
    validation: Split | None
    test: Split | None
    division: Division
    # For a new run that needs them: the fold that scores each training image, or -1 if none can.
    folds: np.ndarray | None = None
    windows: Split | None = None  # on the training images, if the net has a tile

    @property
    def examples(self) -> Split:
        """What the batches are drawn from."""
        return self.windows or self.train

    @property
    def task(self) -> str:
        return self.train.pixels.listing.task

    def normalisation(self, net: NetOptions) -> tuple[tuple[float, ...], tuple[float, ...]]:
        """The cfg's mean and std, with the training split's in place of `auto`."""
        mean, std = (tuple(float(f"{v:.5g}") for v in part) for part in self.train.mean_and_std())
        return (
            mean if "mean" in net.auto else net.input.mean,
            std if "std" in net.auto else net.input.std,
        )

    def appearance(self) -> Appearance:
        """What training images look like, for `unlike_training`."""
        pixels, rows = self.train.pixels, self.train.rows
        sample = rows[:: -(-len(rows) // (2000 if pixels.complete else 100))]
        return measure_appearance(map(pixels.take, np.array_split(sample, 1 + len(sample) // 32)))

    def fingerprint(self) -> Fingerprint:
        """Checksums of the training and validation images, and of their labels in order."""
        result: Fingerprint = {}
        for split in filter(None, (self.train, self.validation)):
            result[split.name] = split.class_checksums()
            result[f"{split.name} order"] = {"": [0, split.targets.checksum()]}
            if len(backgrounds := split.targets.backgrounds()):
                result[f"{split.name} backgrounds"] = {"": split.checksum(backgrounds)}
        return result

    def changes_since(self, earlier: Fingerprint) -> list[str]:
        """In words, how the data differs from when `earlier` was taken."""
        now, changes = self.fingerprint(), []
        for part in ("train", "train backgrounds", "validation", "validation backgrounds"):
            old, new = earlier.get(part, {}), now.get(part, {})
            for name in {**old, **new}:
                before, after = old.get(name, [0, 0]), new.get(name, [0, 0])
                what = f"{name} ({part})" if name else f"the {part}"
                if before[0] != after[0]:
                    changes.append(f"{what} had {counted(before[0], 'image')}, now {after[0]:,}")
                elif before != after:
                    changes.append(f"images of {what} were edited, replaced or renamed")
        if not changes and any(now[part] != earlier[part] for part in now.keys() & earlier):
            return ["the labels were edited, or the images or classes are in another order"]
        for split in () if changes else ("train", "validation"):
            if earlier.get(f"{split} boxes as once read") not in (None, now.get(f"{split} order")):
                log.warning(
                    f"the {split} boxes are not those that the run began with: they were edited, "
                    "or an earlier darkpy read them otherwise; it goes on with today's"
                )
        return changes


class EarlierRun(NamedTuple):
    """The run that made the starting weights. Its training images cannot validate."""

    trained_on: Callable[[Split], np.ndarray]  # whether it was, for each image
    held_out: list[str]


def open_dataset(
    listings: Mapping[str, Listing],
    net: NetOptions,
    threads: int = 1,
    progress: Progress = silent,
    division: Division | None = None,
    earlier: EarlierRun | None = None,
    folds: int = 0,
    is_named: bool = False,
) -> Dataset:
    """Decode the images, and divide them: anew and into `folds`, or as a run's `division` says."""
    if "train" not in listings:
        origin = next(iter(listings.values())).origin
        raise DarkpyError(f"{origin} has no training images, only {' and '.join(listings)} ones")
    cache = Cache(View.of(net), threads, progress)
    splits = _decode(listings, net, cache)
    train, own, fold_numbers = splits["train"], splits.get("validation"), None
    if division is None:
        division, fold_numbers = _divide(train, own, net, earlier, folds, is_named)

    validation = None
    if own and division.own_validation:
        validation = own.select(~is_among(own.names, division.left_out))
    elif division.held_out and (held := is_among(train.names, division.held_out)).any():
        train, validation = train.select(~held), _validation_part(train.select(held), cache)
        train.targets.check_learnable(listings["train"].origin)
    if validation:
        validation = replace(validation, same_scene=division.same_scene, validated_the_run=True)
    _remark_on(train, net)
    classes, test = train.targets.classes, splits.get("test")
    windows = in_windows(train, net, cache) if net.input.tile else None
    return Dataset(classes, train, validation, test, division, fold_numbers, windows)


def open_own_splits(
    listings: Mapping[str, Listing],
    net: NetOptions,
    threads: int = 1,
    progress: Progress = silent,
    is_named: bool = False,
) -> dict[str, Split]:
    """The splits that the data itself has, as training would find them before it holds any out."""
    images = next(iter(listings.values())).images
    if isinstance(images, np.ndarray) and images.ndim == 4:  # At their own size they need no cache.
        _, height, width, channels = images.shape
        net = replace(net, input=replace(net.input, width=width, height=height, channels=channels))
    splits = _decode(listings, net, Cache(View.of(net), threads, progress))
    if "train" in splits and (own := splits.get("validation")):
        division = _own_validation(splits["train"], own, net.dataset.group, None, is_named)
        splits["validation"] = own.select(~is_among(own.names, division.left_out))
        if not division.own_validation:
            del splits["validation"]
    return splits


def _decode(listings: Mapping[str, Listing], net: NetOptions, cache: Cache) -> dict[str, Split]:
    """Faults in the labels are found before the slow work of decoding."""
    first = "train" if "train" in listings else next(iter(listings))
    listing = listings[first]
    listing.targets.check_learnable(listing.origin)
    others = {
        name: other.numbered_as(listing.classes, "the training split")
        for name, other in listings.items()
        if name != first and len(other)
    }
    train = readable_images(first, cache.load(listing, stored_view(net, listing)), cache.view)
    train.targets.check_learnable(listing.origin)
    return {first: train} | {
        name: readable_images(name, cache.load(other), cache.view) for name, other in others.items()
    }


def _validation_part(held: Split, cache: Cache) -> Split:
    if held.pixels.view == held.view:
        return replace(held, name="validation", unreadable=[])
    listing = held.pixels.listing  # It is stored larger, for augmentation.
    part = listing.select(held.rows, f"{listing.origin} (validation)")
    return readable_images("validation", cache.load(part), held.view)


def _divide(
    train: Split,
    own: Split | None,
    net: NetOptions,
    earlier: EarlierRun | None,
    folds: int,
    is_named: bool,
) -> tuple[Division, np.ndarray | None]:
    """A new run's validation split, and the folds of the images that remain for training."""
    fraction, rule = net.dataset.validation, net.dataset.group
    division = _own_validation(train, own, rule, earlier, is_named) if own else Division()
    is_wanted = not net.dataset.folds if fraction is None else fraction > 0
    holds_out = is_wanted and not division.own_validation
    if not holds_out and (fraction or (rule not in ("", "none") and not folds)):
        keys = "`validation` has" if folds else "`validation` and `group` have"
        log.warning(f"{keys} no effect: no images are being held out")
    if not (holds_out or folds):
        return division, None

    groups = find_groups(train, rule, is_named)
    learnt = groups.around(earlier.trained_on(train) if earlier else np.zeros(len(train), bool))
    held = np.zeros(len(train), bool)
    if holds_out:
        held = _hold_out(train, groups, fraction, learnt, earlier.held_out if earlier else [])
        same_scene = bool(groups.divided[held].any())
        division = Division(train.select(held).names, same_scene=same_scene)
    if not folds:
        return division, None
    numbers = _folds(train.select(~held), groups.numbers[~held], folds, learnt[~held])
    if not (division.held_out or division.own_validation):
        division = Division(same_scene=bool(groups.divided[numbers >= 0].any()))
    return division, numbers


def _own_validation(
    train: Split, own: Split, rule: str, earlier: EarlierRun | None, is_named: bool
) -> Division:
    """The data's own validation split serves, without what training would give away."""
    unfit, same_scene = judge_validation(train, own, rule, is_named)
    if earlier:
        unfit |= earlier.trained_on(own)
    if names := own.select(unfit).names:
        count = f"{len(names):,} of the {counted(len(own), 'validation image')}"
        learnt = ", or of those that the starting weights have seen" if earlier else ""
        leave_out(
            count, f"they are copies or relatives of training images{learnt}:{listed(names, 3)}"
        )
    if unfit.all():
        return Division()
    return Division(left_out=names, own_validation=True, same_scene=same_scene)


def _hold_out(
    train: Split, groups: Groups, fraction: float | None, learnt: np.ndarray, held_before: list[str]
) -> np.ndarray:
    """Whether each image validates. The starting weights have `learnt` some of them."""
    targets = train.targets
    held = choose_held_out(train.names, targets, groups.numbers, fraction)
    if lost := int((held & learnt).sum()):
        held |= groups.around(is_among(train.names, held_before))
        held |= (~learnt).sum() == len(held_before)  # They are the same, under other names.
        held &= ~learnt
        for rows in targets.members().values():
            if len(rows) and held[rows].all():  # A class is needed in training most of all.
                held[groups.numbers == groups.numbers[rows[0]]] = False
        count = counted(lost, "image")
        log.info(f"{count} cannot validate, as the starting weights were trained on them")
    validated = set(targets.select(held).used_classes())
    if lacking := [name for name in targets.used_classes() if name not in validated]:
        log.warning(f"these cannot be validated, as {_why_not(learnt)}:{listed(lacking)}")
    return held


def _folds(train: Split, groups: np.ndarray, count: int, learnt: np.ndarray) -> np.ndarray:
    """See Dataset.folds. A kind that lies in one fold cannot be learnt from the others."""
    folds, unscored = choose_folds(train.names, train.strata, groups, count), learnt.copy()
    for rows in rows_by_value(train.targets.kinds()):
        unscored[rows] |= np.ptp(folds[rows]) == 0
    unscored = np.isin(groups, groups[unscored])
    if names := train.select(unscored).names:
        images = counted(len(names), "image")
        log.warning(f"{images} cannot be cross-validated, as {_why_not(learnt)}:{listed(names, 3)}")
    return np.where(unscored, -1, folds)


def _why_not(learnt: np.ndarray) -> str:
    reason = "it takes two unrelated pictures"
    return f"{reason} that the starting weights have not seen" if learnt.any() else reason


def _remark_on(train: Split, net: NetOptions) -> None:
    used = set(train.targets.used_classes())
    if unused := [name for name in train.targets.classes if name not in used]:
        log.warning(f"these classes have no examples to learn from:{listed(unused)}")
    originals = train.sizes.astype(np.int64)
    width, height = originals[np.argsort(originals.prod(axis=1))[len(originals) // 2]]
    ratios = width / net.input.width, height / net.input.height
    shrink = min(ratios) if net.input.resize == "crop" else max(ratios)
    if shrink >= 1.5 and not net.input.tile:
        log.info(
            f"pictures shrink {shrink:.3g} times, from a typical {width}x{height} to "
            f"{net.input.width}x{net.input.height}; raise width and height if fine detail matters"
        )
