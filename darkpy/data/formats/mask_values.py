"""From a mask's file to its values, and from the values of all masks to classes.

A value is a number: a grey level, or a place in a palette. Or it is a colour, as `colour` packs it.
"""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from itertools import chain
from typing import Any, TypedDict

import numpy as np
from PIL import ExifTags, Image

from darkpy.data.files import File, open_file, open_image
from darkpy.data.formats.shapes import header_of
from darkpy.data.listing import leave_out
from darkpy.data.pictures.colour import TURNS, upright
from darkpy.data.pictures.images import FileContent, in_full
from darkpy.data.source import Source
from darkpy.errors import DarkpyError, counted, listed, log
from darkpy.tasks.masks import BACKGROUND, IGNORED, Mask, Masks, spooled

COLOURED = 1 << 24  # Values from this on are colours.
SMALL = 32  # Values below this are class numbers, even if few of them are used.
FEW_VALUES = 16  # A mask with more may have its picture showing through.
NEAR = 8  # levels, by which two decoders of one picture may differ
DISTINCT = 48  # levels, by which the colours of two classes differ at least, in a blurred mask


class Legend(TypedDict):
    classes: list[str]
    values: list[list[int]]  # pairs of a value and its class's number, or IGNORED
    by_colour: bool  # whether a palette's colours count, and not its places


def colour(red: Any, green: Any, blue: Any) -> Any:
    """The value of a colour. That of a grey is its level, however the file stores it."""
    is_grey = (red == green) & (green == blue)
    return np.where(is_grey, red, COLOURED | red << 16 | green << 8 | blue)[()]


def _rgb(values: np.ndarray) -> np.ndarray:
    channels = np.stack([values >> 16 & 255, values >> 8 & 255, values & 255], axis=-1)
    return np.where(values[..., None] >= COLOURED, channels, values[..., None])


# One file


def _decode(file: File, picture: File) -> tuple[Mask, bool]:
    """The mask, upright by its own EXIF tag; and whether it has one."""
    with open_file(file) as stream, open_image(stream) as stored:
        is_tagged, is_jpeg = ExifTags.Base.Orientation in stored.getexif(), stored.format == "JPEG"
        image = upright(stored).copy()
    if image.mode == "P":
        mask, palette = Mask.of(np.asarray(image)), np.reshape(image.getpalette() or [], (-1, 3))
        colours = colour(*np.pad(palette, ((0, 256), (0, 0)))[mask.values].astype(int).T)
        if len(colours) <= FEW_VALUES or colours.max() >= COLOURED:  # Many greys may be a blur.
            return replace(mask, colours=colours), is_tagged
    if image.mode.startswith(("I", "F")):
        mask = Mask.of(np.asarray(image))
        if not 0 <= mask.values[0] <= mask.values[-1] <= 65535 or (mask.values % 1).any():
            raise ValueError("its values are not whole numbers from 0 to 65535")
        return replace(mask, values=mask.values.astype(int)), is_tagged
    mask = Mask.of(np.asarray(image)) if image.mode == "L" else _by_colour(image)
    if len(mask.values) > FEW_VALUES:
        mask = _without_picture(mask, picture)
    return _sharpened(mask, is_jpeg), is_tagged


def _with_values(mask: Mask, values: np.ndarray) -> Mask:
    return Mask.of(replace(mask, values=values.astype(np.int32)).array())


def _by_colour(image: Image.Image) -> Mask:
    """What is transparent is 0, and a black or white stencil is its opacity."""
    mask = Mask.of(np.asarray(image.convert("RGBA")).view(np.uint32)[..., 0])
    *channels, opacity = mask.values.view(np.uint8).reshape(-1, 4).T.astype(np.int32)
    values = colour(*channels)
    if opacity.min() < 255 and set(values[opacity > 0]) in ({0}, {255}):
        values[:] = 255
    return _with_values(mask, np.where(opacity > opacity.max() // 2, values, 0))


def _without_picture(mask: Mask, picture: File) -> Mask:
    """If most of a mask's values are its picture's, it is paint on that, and the rest becomes 0."""
    with open_file(picture) as file:
        own = np.asarray(in_full(FileContent(str(picture), file.read())))
    if own.shape[1::-1] != mask.size:
        return mask
    pixels = mask.array().astype(np.int32)
    is_bare = np.abs(_rgb(pixels) - own).max(axis=2) <= NEAR
    is_painted = len(np.unique(pixels[is_bare])) > len(np.unique(pixels[~is_bare]))
    return Mask.of(np.where(is_bare, 0, pixels)) if is_painted else mask


def _sharpened(mask: Mask, is_jpeg: bool) -> Mask:
    """Resizing or JPEG leaves values between those of the classes. Each takes the nearest of those.

    Such values fill no area. Nor do thin lines, but those have the same value on both sides.
    """
    if len(mask.values) < 5 and not is_jpeg:
        return mask
    values, pixels = mask.values.astype(np.int32), mask.array()
    inner, is_flat, is_between = pixels[1:-1, 1:-1], True, False
    for before, after in (
        (pixels[:-2, 1:-1], pixels[2:, 1:-1]),
        (pixels[1:-1, :-2], pixels[1:-1, 2:]),
    ):
        is_flat &= (inner == before) & (inner == after)
        is_between |= (inner != before) & (inner != after) & (before != after)
    flat, between = (
        np.bincount(values.searchsorted(inner[x]), minlength=len(values))
        for x in (is_flat, is_between)
    )
    is_blend = (between > mask.areas / 2) & (values >= SMALL)
    if not is_jpeg and is_blend.sum() < max(3, len(values) // 3):
        return mask
    levels, kept = _rgb(values), np.empty((0, 3), np.int32)
    if np.ptp(levels, axis=1).max() < DISTINCT:  # A thin white line may have no solid pixel.
        kept = np.array([[0] * 3, [255] * 3], np.int32)
    for place in np.argsort(-flat, kind="stable"):
        is_solid = flat[place] > mask.areas[place] / 10
        if is_solid and (np.abs(kept - levels[place]).max(axis=1) > DISTINCT).all():
            kept = np.vstack([kept, levels[place]])
    if not 0 < len(kept) <= SMALL:
        raise ValueError("it looks like a photo, with no areas of a few even colours")
    nearest = np.argmin([np.square(levels - each).sum(axis=1) for each in kept], axis=0)
    return _with_values(mask, colour(*kept[nearest].T))


# The files of a data set


def decode_masks(source: Source, pairs: Mapping[str, str]) -> dict[str, Mask]:
    """Each picture's Mask of values, from the path of its mask. Faulty ones are left out."""
    known = source.remembered.setdefault((decode_masks,), {})
    new, faults = [pair for pair in pairs.items() if pair not in known], []
    good: list[tuple[str, str]] = []
    untagged: dict[tuple[str, str], Mask] = {}  # those of pictures that a tag turns

    def decode(pair: tuple[str, str]) -> tuple[Mask, bool] | str:
        try:
            mask, is_tagged = _decode(source.file(pair[1]), source.file(pair[0]))
        except Exception as error:  # On damaged files, Pillow's decoders raise many kinds.
            return f"{pair[1]} cannot be read: {error}"
        stored, size, turn = header_of(source, pair[0]) or (mask.size, mask.size, 1)
        if mask.size != size and (is_tagged or mask.size != stored):
            return "{} is {}x{}, but its picture is {}x{}".format(pair[1], *mask.size, *size)
        return mask, turn in TURNS and not is_tagged

    def sound(results: Iterable[tuple[Mask, bool] | str]) -> Iterator[Mask]:
        for pair, result in zip(new, results):
            if isinstance(result, str):
                faults.append(result)
            elif result[1]:
                untagged[pair] = result[0]
            else:
                good.append(pair)
                yield result[0]
        good.extend(untagged)
        yield from _turned(source, untagged)

    with ThreadPoolExecutor(1 if source.is_archive else 4) as pool:
        masks = spooled(sound(pool.map(decode, new)))
    if len(faults) > len(pairs) / 2:
        help = "a mask has the size of its picture; resize it only by nearest neighbour"
        raise DarkpyError(f"most masks cannot be used:{listed(faults)}\nhelp: {help}")
    if faults:
        leave_out(counted(len(faults), "image"), f"their masks do not fit:{listed(faults, None)}")
    known |= dict.fromkeys(new) | dict(zip(good, masks))
    return {pair[0]: known[pair] for pair in pairs.items() if known[pair]}


def _turned(source: Source, untagged: dict[tuple[str, str], Mask]) -> Iterator[Mask]:
    """A mask without its picture's tag is turned with the picture, unless it was drawn upright.

    Its size tells which, if the turn swaps the sides. The others go by those.
    """
    headers: dict[Any, Any] = {pair: header_of(source, pair[0]) for pair in untagged}
    told = {
        x: untagged[x].size == size for x, (stored, size, _) in headers.items() if stored != size
    }
    for pair, mask in untagged.items():
        is_upright = told.get(pair, 2 * sum(told.values()) > len(told))
        turn = TURNS[headers[pair][2]]
        image = Image.fromarray(mask.array().astype(np.int32))
        turned = Mask.of(np.asarray(image if is_upright else image.transpose(turn)))
        yield replace(turned, colours=mask.colours)
    if untagged and not told:
        names = listed([path for _, path in untagged], 3)
        log.warning(f"these masks lack their pictures' EXIF tags, and are turned as those:{names}")


# From values to classes


def find_legend(
    masks: Mapping[str, Mask],
    names: Sequence[str] | Mapping[int, str],
    ignore: Sequence[int],
    like: Legend | None = None,
) -> Legend:
    """What the values of all splits' masks mean. `names` is a names file's, and may be empty.

    `like` is a trained model's legend. It holds if it knows every value, and nothing names others.
    """
    by_value = names if isinstance(names, Mapping) else dict(enumerate(names))
    if like and [*by_value.values()] in ([], like["classes"]):
        known = {value for value, _ in like["values"]}
        if all(known.issuperset(_values(mask, like["by_colour"])) for mask in masks.values()):
            pairs = [[x, IGNORED if x in ignore else number] for x, number in like["values"]]
            return like | {"values": pairs}

    by_colour = max(by_value, default=0) >= COLOURED or _goes_by_colour(masks.values(), bool(names))
    found = {picture: set(_values(x, by_colour)) - set(ignore) for picture, x in masks.items()}
    if not names:
        _refuse_object_numbers(found)
    named = {255: "", **names} if isinstance(names, Mapping) else _named(found.values(), names)
    _refuse_strays(found, named)
    classes = list(dict.fromkeys(filter(None, named.values())))
    used = {name for value, name in named.items() if value not in ignore}
    while classes and classes[-1] not in used:  # An ignored class before others keeps its number.
        classes.pop()
    named |= dict.fromkeys(ignore, "")
    pairs = [[int(x), classes.index(name) if name else IGNORED] for x, name in named.items()]
    return Legend(classes=classes, values=pairs, by_colour=by_colour)


def _named(found: Collection[set[int]], names: Sequence[str]) -> dict[int, str]:
    """The class of each value, or "" if it is not counted. `found` has each mask's values."""
    values = sorted(set(chain(*found)))
    marks, highest = [x for x in values if x], max(set(values) - {255}, default=0)
    # White may be saved as 1 here, and as 255 there.
    are_white = marks == [1, 255] and not any({1, 255} <= own for own in found)
    if (len(marks) < 2 or are_white) and len(names) <= 2:
        background, thing = [BACKGROUND, *(names or ["object"])][-2:]
        return {0: background} | dict.fromkeys(marks or [1], thing)
    if highest < min(max(SMALL, len(names), 3 * len(values)), IGNORED):  # class numbers
        return dict(enumerate(names or map(str, range(highest + 1)))) | {255: ""}
    spelt = [_spell(x, values[-1] >= COLOURED) if x else BACKGROUND for x in values]
    if len(names) > len(values):
        raise DarkpyError(
            f"there are {len(names)} names, but the masks have {counted(len(values), 'value')}:"
            f"{listed(spelt)}\nhelp: give a name for each of these, in this order"
        )
    return dict(zip(values, names or spelt))


def to_targets(masks: Mapping[str, Mask], legend: Legend) -> Masks:
    numbers = {pair[0]: pair[1] for pair in legend["values"]}
    found = {picture: _values(mask, legend["by_colour"]) for picture, mask in masks.items()}
    _refuse_strays(found, numbers)
    classes = (np.array([numbers[x] for x in own], np.uint8) for own in found.values())
    mapped = (replace(x, values=own, colours=None) for x, own in zip(masks.values(), classes))
    return Masks.of(legend["classes"], mapped)


def _values(mask: Mask, by_colour: bool) -> list[int]:
    return (mask.colours if by_colour and mask.colours is not None else mask.values).tolist()


def _spell(value: int, as_colour: bool = False) -> str:
    is_colour = as_colour or value >= COLOURED
    return "#{:02x}{:02x}{:02x}".format(*_rgb(np.array(value))) if is_colour else str(value)


def _goes_by_colour(masks: Collection[Mask], has_names: bool) -> bool:
    """Places in palettes are class numbers, unless those are grey or a program has packed each."""
    pairs = {(a, b) for x in masks if x.colours is not None for a, b in zip(x.values, x.colours)}
    has_colours = any(x.colours is None and x.values.max() >= COLOURED for x in masks)
    places, colours = ({pair[k] for pair in pairs} for k in (0, 1))
    is_packed = len(colours) < len(pairs) or (len(places) < len(pairs) and not has_names)
    return has_colours or is_packed or max(colours, default=0) < COLOURED


def _refuse_strays(found: Mapping[str, Collection[int]], known: Collection[int]) -> None:
    if not (strays := sorted(set(chain(*found.values())) - set(known))):
        return
    lines = [
        f"{_spell(x)}, as in the mask of {next(name for name in found if x in found[name])}"
        for x in strays[:11]
    ]
    raise DarkpyError(
        f"the masks have values with no class:{listed(lines)}\n"
        "help: a names file has a line for each class, with the background first; "
        f"or, to neither learn nor score such pixels, add --set ignore={strays[0]}"
    )


def _refuse_object_numbers(found: Mapping[str, set[int]]) -> None:
    """Objects are counted from 1 to however many a picture has, or each has its own value."""
    objects = {picture: own - {0, 255} for picture, own in found.items()}
    counts, uses = set(map(len, objects.values())), Counter(chain(*objects.values()))
    are_counted = all(max(own, default=0) == len(own) for own in objects.values())
    is_open = max(counts, default=0) > 20 or len(counts - {0}) > 2 and max(counts) > 4
    are_unique = len(found) > 2 and len(uses) > 20 and np.median([*uses.values()]) == 1
    if are_counted and is_open or are_unique or len(uses) >= IGNORED:
        picture = max(objects, key=lambda name: len(objects[name]))
        raise DarkpyError(
            f"the masks seem to number objects, and not classes: that of {picture} has "
            f"{len(objects[picture]):,} values\nhelp: give all objects of a class one value; "
            "or, if these are classes, name them in a classes.txt, one on a line"
        )
