"""The keys of [net], in groups; see docs/cfg.md.

Each field has the name of its key, and says how it is read: `key(integer, 1, 0, 9)` is a whole
number that is 1 by default, and from 0 to 9. The rules between keys are at the end of the file.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass, field, fields, replace
from typing import Any

from darkpy.config.section import Section, fraction, positive, ratio, read_mixes
from darkpy.config.yolo import FramingOptions, check_keys_for_places, head_sections, read_framing

MAX_SIDE, MAX_CHANNELS, MAX_BATCH = 65_536, 65_536, 1_048_576
SOLVING_FOLDS = 50  # they cost a solved head nothing, and each lacks only 2% of the images
MAX_FOLDS = 100
LEAST_TILE = 32

# The keys that may be `auto`, each with what it stands for until there is data to measure.
STAND_INS = {"width": 512, "height": 512, "tile": 0, "epochs": 24, "mean": 0, "std": 1}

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


def key(read: Callable[..., Any], *rule: Any) -> Any:
    return field(metadata={"read": lambda net, name: read(net, name, *rule)})


def read_keys(group: Any, net: Section, /, **others: Any) -> Any:
    declared = (x for x in fields(group) if x.name not in others)
    return group(**{x.name: x.metadata["read"](net, x.name) for x in declared}, **others)


def is_auto(net: Section, name: str) -> bool:
    return name in net and net.text(name) == "auto"


def integer_or_auto(net: Section, name: str, *rule: Any) -> int:
    return STAND_INS[name] if is_auto(net, name) else net.integer(name, *rule)


def optional_choice(net: Section, name: str, *options: str) -> str:
    return net.choice(name, None, options) if name in net else ""


def per_channel(net: Section, name: str) -> tuple[float, ...]:
    channels, default = net.integer("channels"), (STAND_INS[name],)
    values = default if is_auto(net, name) else net.numbers(name, default)
    if len(values) not in (1, channels):
        message = f"`{name}` has {len(values)} values for channels={channels}"
        raise net.error(message, name, "give one value, one per channel, or `auto`")
    return values if len(values) == channels else values * channels


def resizing(net: Section, name: str) -> str:
    """`letter_box=1` is Darknet's spelling of `resize=letterbox`."""
    rule = net.choice(name, "stretch", ["stretch", "letterbox", "crop"])
    return "letterbox" if net.flag("letter_box") else rule


def grouping(net: Section, name: str) -> str:
    group = net.text(name, "")
    try:
        re.compile(group)
    except (re.error, OverflowError, RecursionError) as error:
        message = f"`group` must be `folder`, `none` or a regular expression: {error}"
        raise net.error(message, name) from None
    return group.lower() if group.lower() in ("folder", "none") else group


def crop_limit(net: Section, name: str) -> int:
    """One end of the crop range in pixels. A ratio to the width overrides it, as in Darknet."""
    pixels, as_ratio = net.integer(name, 0, 0, MAX_SIDE), name.replace("crop", "ratio")
    if as_ratio in net:
        return round(ratio(net, as_ratio) * integer_or_auto(net, "width"))
    return pixels


def mix(net: Section, name: str) -> bool:
    return name in read_mixes(net)


@dataclass(frozen=True)
class InputOptions:
    """How a picture becomes the net's input."""

    rounds_down: bool  # a letterbox's sides, as Darknet's detectors do. It is not a key
    width: int = key(integer_or_auto, None, 1, MAX_SIDE)
    height: int = key(integer_or_auto, None, 1, MAX_SIDE)
    channels: int = key(integer, None, 1, MAX_CHANNELS)
    tile: int = key(integer_or_auto, 0, 0, MAX_SIDE)  # a window's side; 0 for the whole picture
    resize: str = key(resizing)
    mean: tuple[float, ...] = key(per_channel)
    std: tuple[float, ...] = key(per_channel)
    crop_fraction: float = key(number, 1, 0.1, 1)
    interpolation: str = key(choice, "bilinear", ["bilinear", "bicubic"])
    antialias: bool = key(flag, True)
    prepare: str = key(optional_choice, "mnist")
    test_flip: bool = key(flag)  # inference averages over the image and its mirror image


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

    adam: bool  # in either form
    rolling_rate: float
    batch: int = key(integer, 1, 1, MAX_BATCH)  # images per update, a multiple of subdivisions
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


@dataclass(frozen=True)
class ScheduleOptions:
    """How long training lasts, and its learning rate on the way."""

    epochs: int = key(integer_or_auto, 0, 0)
    max_batches: int = key(integer, 0, 0)  # 0 if not given, and likewise epochs; never both
    patience: int = key(integer, 0, 0)  # epochs without a better validation score; 0 = no limit
    learning_rate: float = key(number, 0.001, 0)
    policy: str = key(choice, "constant", POLICIES)
    burn_in: int = key(integer, 0, 0)
    power: float = key(number, 4, 0)
    step: int = key(integer, 1, 1)
    scale: float = key(number, 1, 0)
    steps: tuple[int, ...] = key(Section.integers, ())
    scales: tuple[float, ...] = key(Section.numbers, ())
    gamma: float = key(number, 1)
    learning_rate_min: float = key(number, 1e-5, 0)
    sgdr_cycle: int = key(integer, 0, 0)  # 0 = max_batches
    sgdr_mult: int = key(integer, 2, 1)


@dataclass(frozen=True)
class DatasetOptions:
    """Which images are used, what is to be learnt of them, and how they are divided."""

    folds: int  # of cross-validation; 0 for none
    validation: float | None = key(lambda net, x: fraction(net, x, 0.1) if x in net else None)
    group: str = key(grouping)  # "folder", "none" or a regular expression; "" if not given
    data: str = key(text, "")
    label: str = key(text, "")
    images: str = key(text, "")
    unlabelled: str = key(optional_choice, "skip", "background")
    ignore: str = key(lambda net, name: ",".join(map(str, net.integers(name, ()))))
    task: str = key(text, "")
    balance: bool = key(flag)


@dataclass(frozen=True)
class AugmentationOptions:
    """How training images are varied."""

    flip: bool
    min_crop: int = key(crop_limit)  # 0 if not given, and likewise max_crop
    max_crop: int = key(crop_limit)
    mixup: bool = key(mix)
    cutmix: bool = key(mix)
    mosaic: bool = key(mix)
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
    framing: FramingOptions
    auto: tuple[str, ...]  # the keys whose values are only STAND_INS so far

    def by_key(self) -> dict[str, Any]:
        """Every value of [net], under the name of its key."""
        groups = [group for name, group in vars(self).items() if name not in ("framing", "auto")]
        values = {key: value for group in groups for key, value in vars(group).items()}
        del values["rounds_down"]
        return values | dict.fromkeys(self.auto, "auto")

    def with_batch(self, batch: int, subdivisions: int = 1) -> "NetOptions":
        optimiser = replace(self.optimiser, batch=batch, subdivisions=subdivisions)
        return replace(self, optimiser=optimiser)


def read_net_options(net: Section, layers: list[Section]) -> NetOptions:
    """As in Darknet, a detector has other defaults for three of the values."""
    framings = [read_framing(head) for head in head_sections(layers)]
    detects, solves = bool(framings), net.flag("solve") and net.flag("freeze")
    if detects:
        check_keys_for_places(net, "a detector")
    drop_idle_keys(net, detects, solves)
    round_down_batch(net)
    pair_steps_and_scales(net)

    adam = net.flag("adam") or net.flag("adamw")
    rolling_rate = net.number("rolling_rate", 0.1 if detects else 0.01, 0.01, 1)
    folds = net.integer("folds", SOLVING_FOLDS if solves else 0, 0, MAX_FOLDS)
    options = NetOptions(
        read_keys(InputOptions, net, rounds_down=detects and not net.flag("antialias", True)),
        read_keys(StartOptions, net, solve=solves),
        read_keys(OptimiserOptions, net, adam=adam, rolling_rate=rolling_rate),
        read_keys(ScheduleOptions, net, **({"max_batches": 1} if solves else {})),
        read_keys(DatasetOptions, net, folds=folds),
        read_keys(AugmentationOptions, net, flip=net.flag("flip", detects)),
        EngineOptions(precision=int(net.choice("precision", "32", ["32", "16"]))),
        framings[-1] if detects else FramingOptions(),
        tuple(name for name in STAND_INS if is_auto(net, name)),
    )
    check_values(net, options)
    net.check_keys()
    return options


# The rules between keys. They change the section, so that a run's model.cfg has what was used.


def drop_idle_keys(net: Section, detects: bool, solves: bool) -> None:
    """Warn of the keys that have no effect beside the others."""
    if solves:  # That takes no steps. A cfg may keep the keys of steps, for use with `freeze=0`.
        groups = OptimiserOptions, ScheduleOptions, AugmentationOptions
        of_steps = [x.name for group in groups for x in fields(group) if x.name != "batch"]
        for name in (*of_steps, "min_ratio", "max_ratio", "test_flip"):
            if net.is_overridden(name):
                net.ignore(name, "on a solved head; add --set freeze=0, or --set solve=0")
            net.entries.pop(name, None)

    if net.flag("letter_box") and not detects:
        net.ignore("letter_box", "without [yolo]; see `resize`")
    if net.flag("letter_box") and net.text("resize", "letterbox") != "letterbox":
        net.ignore("letter_box", "beside `resize`")
    if not detects:
        net.ignore("min_visible", "without [yolo]")
    elif net.number("angle", 0):
        net.ignore("angle", "for a detector, as in Darknet")
    if net.text("interpolation", "") == "bicubic" and not net.flag("antialias", True):
        net.ignore("interpolation", "with antialias=0")
    adam, adamw = net.flag("adam"), net.flag("adamw")
    if adamw and not adam:
        net.ignore("adam", "with adamw=1")
    for name in ["nesterov"] if adam or adamw else ["b1", "b2", "eps"]:
        net.ignore(name, "with adamw=1" if adamw else "with adam=1" if adam else "without adam=1")
    policy = net.choice("policy", "constant", POLICIES)
    for name in (x for names in POLICIES.values() for x in names if x not in POLICIES[policy]):
        net.ignore(name, f"with policy={policy}")


def round_down_batch(net: Section) -> None:
    batch, subdivisions = net.integer("batch", 1, 1, MAX_BATCH), net.integer("subdivisions", 1, 1)
    if subdivisions > batch:
        raise net.error(f"a batch of {batch} cannot be cut in {subdivisions}", "subdivisions")
    if batch % subdivisions:
        batch -= batch % subdivisions
        net.warn(f"`batch` is rounded down to {batch}, a multiple of `subdivisions`", "batch")
        net.correct("batch", batch)


def pair_steps_and_scales(net: Section) -> None:
    if net.text("policy", "") != "steps":
        return
    count, scales = len(net.integers("steps")), net.numbers("scales")
    if len(scales) < count or min(scales) <= 0:
        raise net.error(f"each of the {count} steps needs a scale above 0", "scales")
    if len(scales) > count:
        net.warn(f"only the first {count} of `scales` have a step", "scales")
        net.correct("scales", ",".join(map(str, scales[:count])))


def check_values(net: Section, options: NetOptions) -> None:
    input, schedule, zoom = options.input, options.schedule, options.augmentation
    inputs = input.width * input.height * input.channels
    if "inputs" in net and net.integer("inputs") != inputs:
        raise net.error(f"`inputs` must be width x height x channels, which is {inputs}", "inputs")
    if 0 < input.tile < LEAST_TILE:
        message = f"`tile` is a window's side in pixels, and at least {LEAST_TILE}"
        raise net.error(message, "tile", "write a side such as 640, or 0 for whole pictures")
    if min(input.std) <= 0:
        raise net.error("`std` must be above 0", "std")
    if schedule.max_batches and schedule.epochs:
        message = "`epochs` and `max_batches` both say how long to train"
        raise net.error(message, "epochs", "remove one of them")
    if schedule.policy in ("poly", "cosine") and not (schedule.max_batches or schedule.epochs):
        remark = f"without `epochs` or `max_batches`, policy={schedule.policy}"
        net.warn(f"{remark} never lowers the rate", "policy")
    if schedule.policy == "exp" and schedule.gamma <= 0:
        raise net.error("`gamma` must be above 0", "gamma")
    if options.dataset.folds == 1:
        raise net.error("one fold leaves nothing to train on", "folds", "write 2 or more, or 0")
    if 0 < zoom.max_crop < zoom.min_crop:
        message = f"the crop range runs backwards, from {zoom.min_crop} to {zoom.max_crop}"
        raise net.error(message, "max_crop")
