"""The keys of [net], in groups; see docs/cfg.md.

Each field has the name of its key, and says how it is read: `key(integer, 1, 0, 9)` is a whole
number that is 1 by default, and from 0 to 9. A group's `read_` function has the fields that depend
on other keys.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass, field, fields, replace
from typing import Any, Literal

from darkpy.config.section import Section, fraction, positive, ratio, read_mixes
from darkpy.config.yolo import FramingOptions, HeadOptions, read_head_options

PerChannel = tuple[float, ...] | Literal["auto"]

MAX_SIDE, MAX_CHANNELS, MAX_BATCH = 65_536, 65_536, 1_048_576
SOLVING_FOLDS = 50  # they cost a solved head nothing, and each lacks only 2% of the images
MAX_FOLDS = 100
LEAST_TILE = 32
ASSUMED_SIDE, ASSUMED_EPOCHS = 512, 24  # what `auto` stands for until there is data to size it by

# Each learning-rate policy, with the keys that only some policies read.
POLICIES = {
    "constant": (),
    "step": ("step", "scale"),
    "steps": ("steps", "scales"),
    "exp": ("gamma",),
    "poly": (),
    "sigmoid": ("gamma", "step"),
    "random": (),
    "sgdr": ("learning_rate_min", "sgdr_cycle", "sgdr_mult"),
    "cosine": (),
}


integer, number, flag = Section.integer, Section.number, Section.flag
text, choice = Section.text, Section.choice


def optional_choice(net: Section, name: str, *options: str) -> str:
    return net.choice(name, None, options) if name in net else ""


def key(read: Callable[..., Any], *rule: Any) -> Any:
    return field(metadata={"read": lambda net, name: read(net, name, *rule)})


def read_keys(group: Any, net: Section, /, **others: Any) -> Any:
    declared = (x for x in fields(group) if x.name not in others)
    return group(**{x.name: x.metadata["read"](net, x.name) for x in declared}, **others)


@dataclass(frozen=True)
class InputOptions:
    """How a picture becomes the net's input."""

    width: int
    height: int
    channels: int
    resize: str
    mean: PerChannel
    std: PerChannel
    tile: int  # the side of a window, in the picture's own pixels; 0 for the whole picture
    rounds_down: bool  # a letterbox's sides, as Darknet's detectors do. It is not a key
    crop_fraction: float = key(number, 1, 0.1, 1)
    interpolation: str = key(choice, "bilinear", ["bilinear", "bicubic"])
    antialias: bool = key(flag, True)
    prepare: str = key(optional_choice, "mnist")
    test_flip: bool = key(flag)  # inference averages over the image and its mirror image


def read_side(net: Section, key: str) -> int:
    return ASSUMED_SIDE if net.text(key, "") == "auto" else net.integer(key, None, 1, MAX_SIDE)


def read_tile(net: Section) -> int:
    tile = 0 if net.text("tile", "") == "auto" else net.integer("tile", 0, 0, MAX_SIDE)
    if 0 < tile < LEAST_TILE:
        message = f"`tile` is a window's side in pixels, and at least {LEAST_TILE}"
        raise net.error(message, "tile", "write a side such as 640, or 0 for whole pictures")
    return tile


def read_input(net: Section, head: HeadOptions) -> InputOptions:
    width, height = read_side(net, "width"), read_side(net, "height")
    channels = net.integer("channels", None, 1, MAX_CHANNELS)
    inputs = width * height * channels
    if "inputs" in net and net.integer("inputs") != inputs:
        raise net.error(f"`inputs` must be width x height x channels, which is {inputs}", "inputs")
    std = per_channel(net, "std", 1, channels)
    if std != "auto" and min(std) <= 0:
        raise net.error("`std` must be above 0", "std")
    antialias = net.flag("antialias", True)
    if not antialias and net.text("interpolation", "bilinear") == "bicubic":
        net.ignore("interpolation", "with antialias=0")
    return read_keys(
        InputOptions, net, width=width, height=height, channels=channels, resize=read_resize(net),
        mean=per_channel(net, "mean", 0, channels), std=std,
        tile=read_tile(net), rounds_down=head.rounds_down and not antialias,
    )  # fmt: skip


def read_resize(net: Section) -> str:
    """The rule that fits pictures to the input. `letter_box` is Darknet's spelling of one."""
    if net.flag("letter_box") and net.text("resize", "letterbox") != "letterbox":
        net.ignore("letter_box", "beside `resize`")
    if net.flag("letter_box"):
        return "letterbox"
    return net.choice("resize", "stretch", ["stretch", "letterbox", "crop"])


def per_channel(net: Section, key: str, default: float, channels: int) -> PerChannel:
    if key in net and net.text(key) == "auto":
        return "auto"
    values = net.numbers(key, (default,))
    if len(values) not in (1, channels):
        message = f"`{key}` has {len(values)} values for channels={channels}"
        raise net.error(message, key, "give one value, one per channel, or `auto`")
    return values if len(values) == channels else values * channels


@dataclass(frozen=True)
class StartOptions:
    """The weights that training starts from."""

    solve: bool  # the head on a frozen body is solved for, and not trained in steps
    pretrained: str = key(text, "")
    names: str = key(optional_choice, "imagenet")
    freeze: bool = key(flag)
    keep_statistics: bool = key(flag)
    init_scale: float = key(number, 1, 0)
    identity_init: bool = key(flag)


@dataclass(frozen=True)
class OptimiserOptions:
    """How gradients are gathered, and how they move the weights."""

    batch: int  # images per update, a multiple of subdivisions
    adam: bool  # in either form
    rolling_rate: float
    subdivisions: int = key(integer, 1, 1)
    momentum: float = key(fraction, 0.9)
    nesterov: bool = key(flag)
    muon: float = key(number, 0, 0)  # its step, as a share of the learning rate; 0 = SGD for all
    bias_rate: float = key(number, 1, 0)
    decay: float = key(number, 0.0001, 0)
    adamw: bool = key(flag)
    b1: float = key(fraction, 0.9)
    b2: float = key(fraction, 0.999)
    eps: float = key(positive, 1e-7)
    label_smooth_eps: float = key(fraction, 0)


def read_optimiser(net: Section, head: HeadOptions) -> OptimiserOptions:
    batch, subdivisions = net.integer("batch", 1, 1, MAX_BATCH), net.integer("subdivisions", 1, 1)
    if subdivisions > batch:
        raise net.error(f"a batch of {batch} cannot be cut in {subdivisions}", "subdivisions")
    if batch % subdivisions:
        batch -= batch % subdivisions
        net.warn(f"`batch` is rounded down to {batch}, a multiple of `subdivisions`", "batch")
        net.correct("batch", batch)
    adam, adamw = net.flag("adam", False), net.flag("adamw", False)
    if adamw and not adam:
        net.ignore("adam", "with adamw=1")
    if adam or adamw:
        net.ignore("nesterov", "with adamw=1" if adamw else "with adam=1")
    else:
        for name in ("b1", "b2", "eps"):
            net.ignore(name, "without adam=1")
    rate = net.number("rolling_rate", head.rolling_rate, 0.01, 1)
    return read_keys(OptimiserOptions, net, batch=batch, adam=adam or adamw, rolling_rate=rate)


@dataclass(frozen=True)
class ScheduleOptions:
    """How long training lasts, and its learning rate on the way."""

    steps: tuple[int, ...]
    scales: tuple[float, ...]
    gamma: float
    epochs: int
    max_batches: int = key(integer, 0, 0)  # 0 if not given, and likewise epochs; never both
    patience: int = key(integer, 0, 0)  # epochs without a better validation score; 0 = no limit
    learning_rate: float = key(number, 0.001, 0)
    policy: str = key(choice, "constant", POLICIES)
    burn_in: int = key(integer, 0, 0)
    power: float = key(number, 4, 0)
    step: int = key(integer, 1, 1)
    scale: float = key(number, 1, 0)
    learning_rate_min: float = key(number, 1e-5, 0)
    sgdr_cycle: int = key(integer, 0, 0)  # 0 = max_batches
    sgdr_mult: int = key(integer, 2, 1)


def read_schedule(net: Section) -> ScheduleOptions:
    max_batches = net.integer("max_batches", 0, 0)
    epochs = ASSUMED_EPOCHS if net.text("epochs", "") == "auto" else net.integer("epochs", 0, 0)
    if max_batches and epochs:
        message = "`epochs` and `max_batches` both say how long to train"
        raise net.error(message, "epochs", "remove one of them")
    policy = net.choice("policy", "constant", POLICIES)
    for name in (x for names in POLICIES.values() for x in names if x not in POLICIES[policy]):
        net.ignore(name, f"with policy={policy}")
    if policy in ("poly", "cosine") and not max_batches and not epochs:
        net.warn(
            f"without `epochs` or `max_batches`, policy={policy} never lowers the rate", "policy"
        )
    steps = net.integers("steps", None if policy == "steps" else ())
    scales = net.numbers("scales", None if policy == "steps" else ())
    if len(scales) < len(steps) or any(scale <= 0 for scale in scales):
        raise net.error(f"each of the {len(steps)} steps needs a scale above 0", "scales")
    if len(scales) > len(steps):
        net.warn(f"only the first {len(steps)} of `scales` have a step", "scales")
        scales = scales[: len(steps)]
        net.correct("scales", ",".join(map(str, scales)))
    gamma = positive(net, "gamma", 1) if policy == "exp" else net.number("gamma", 1)
    return read_keys(ScheduleOptions, net, epochs=epochs, steps=steps, scales=scales, gamma=gamma)


@dataclass(frozen=True)
class DatasetOptions:
    """Which images are used, what is to be learnt of them, and how they are divided."""

    validation: float | None  # None if not given
    folds: int  # of cross-validation; 0 for none
    group: str  # "folder", "none" or a regular expression; "" if not given
    data: str = key(text, "")
    label: str = key(text, "")
    images: str = key(text, "")
    unlabelled: str = key(optional_choice, "skip", "background")
    ignore: str = key(lambda net, name: ",".join(map(str, net.integers(name, ()))))
    task: str = key(text, "")
    balance: bool = key(flag)


def read_dataset(net: Section, solve: bool) -> DatasetOptions:
    folds = net.integer("folds", SOLVING_FOLDS if solve else 0, 0, MAX_FOLDS)
    if folds == 1:
        raise net.error("one fold leaves nothing to train on", "folds", "write 2 or more, or 0")
    group = net.text("group", "")
    try:
        re.compile(group)
    except (re.error, OverflowError, RecursionError) as error:
        message = f"`group` must be `folder`, `none` or a regular expression: {error}"
        raise net.error(message, "group") from None
    group = group.lower() if group.lower() in ("folder", "none") else group
    validation = fraction(net, "validation", 0.1) if "validation" in net else None
    return read_keys(DatasetOptions, net, validation=validation, folds=folds, group=group)


@dataclass(frozen=True)
class AugmentationOptions:
    """How training images are varied."""

    min_crop: int  # 0 if not given, and likewise max_crop
    max_crop: int
    flip: bool
    mixup: bool
    cutmix: bool
    mosaic: bool
    mix_chance: float = key(number, 0.5, 0, 1)  # the share of samples that those three act on
    mix_until: float = key(number, 1, 0, 1)  # the share of the run after which they stop
    aspect: float = key(ratio)
    angle: float = key(number, 0, 0, 360)
    flip_vertical: bool = key(flag)
    shift: int = key(integer, 0, 0, MAX_SIDE)
    hue: float = key(number, 0, 0, 360)
    saturation: float = key(ratio)
    exposure: float = key(ratio)
    blur: int = key(integer, 0, 0)
    cutout: int = key(integer, 0, 0, MAX_SIDE)
    min_visible: float = key(number, 0, 0, 1)  # a box is dropped if less of it stays in the sample


def read_augmentation(net: Section, head: HeadOptions) -> AugmentationOptions:
    min_crop, max_crop = crop_limit(net, "min"), crop_limit(net, "max")
    if 0 < max_crop < min_crop:
        raise net.error(f"the crop range runs backwards, from {min_crop} to {max_crop}", "max_crop")
    flags = {name: name in read_mixes(net) for name in ("mixup", "cutmix", "mosaic")}
    flags["flip"] = net.flag("flip", head.flip)
    return read_keys(AugmentationOptions, net, min_crop=min_crop, max_crop=max_crop, **flags)


def crop_limit(net: Section, end: str) -> int:
    """One end of the crop range in pixels. A ratio to the width overrides it, as in Darknet."""
    pixels = net.integer(f"{end}_crop", 0, 0, MAX_SIDE)
    if f"{end}_ratio" in net:
        return round(ratio(net, f"{end}_ratio") * read_side(net, "width"))
    return pixels


@dataclass(frozen=True)
class EngineOptions:
    """What the fast mode may do for speed."""

    precision: int  # the bits in the operands of matrix products


@dataclass(frozen=True)
class NetOptions:
    input: InputOptions
    start: StartOptions
    optimiser: OptimiserOptions
    schedule: ScheduleOptions
    dataset: DatasetOptions
    augmentation: AugmentationOptions
    engine: EngineOptions
    framing: FramingOptions = FramingOptions()

    def by_key(self) -> dict[str, Any]:
        """Every value of [net], under the name of its key."""
        groups = [group for name, group in vars(self).items() if name != "framing"]
        values = {key: value for group in groups for key, value in vars(group).items()}
        del values["rounds_down"]
        return values

    def with_batch(self, batch: int, subdivisions: int = 1) -> "NetOptions":
        optimiser = replace(self.optimiser, batch=batch, subdivisions=subdivisions)
        return replace(self, optimiser=optimiser)


def read_net_options(net: Section, layers: list[Section]) -> NetOptions:
    start = read_keys(StartOptions, net, solve=net.flag("solve") and net.flag("freeze"))
    head = read_head_options(net, layers)
    if start.solve:
        drop_keys_of_steps(net)
    options = NetOptions(
        read_input(net, head),
        start,
        read_optimiser(net, head),
        replace(read_schedule(net), max_batches=1) if start.solve else read_schedule(net),
        read_dataset(net, start.solve),
        read_augmentation(net, head),
        EngineOptions(precision=int(net.choice("precision", "32", ["32", "16"]))),
        head.framing,
    )
    net.check_keys()
    return options


def drop_keys_of_steps(net: Section) -> None:
    """A solved head takes no steps. A cfg may keep the keys of steps, for use with `freeze=0`."""
    groups = OptimiserOptions, ScheduleOptions, AugmentationOptions
    keys = [x.name for group in groups for x in fields(group) if x.name != "batch"]
    for name in (*keys, "min_ratio", "max_ratio", "test_flip"):
        if net.is_overridden(name):
            net.ignore(name, "on a solved head; add --set freeze=0, or --set solve=0")
        net.entries.pop(name, None)
