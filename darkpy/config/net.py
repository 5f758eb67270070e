"""Reading and checking the keys of [net]. options.py has the types that they fill."""

import re
from dataclasses import fields, replace

from darkpy.config.heads import HeadOptions, read_head_options
from darkpy.config.options import (
    AugmentationOptions,
    DatasetOptions,
    EngineOptions,
    InputOptions,
    NetOptions,
    OptimiserOptions,
    PerChannel,
    ScheduleOptions,
    StartOptions,
)
from darkpy.config.section import Section, fraction, positive, ratio, read_mixes

MAX_SIDE, MAX_CHANNELS, MAX_BATCH = 65_536, 65_536, 1_048_576
UNLABELLED = ("skip", "background")
SOLVING_FOLDS = 50  # they cost a solved head nothing, and each lacks only 2% of the images
MAX_FOLDS = 100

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


def read_net_options(net: Section, layers: list[Section]) -> NetOptions:
    start = read_start(net)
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
    for key in (*keys, "min_ratio", "max_ratio", "test_flip"):
        if net.is_overridden(key):
            net.ignore(key, "on a solved head; add --set freeze=0, or --set solve=0")
        net.entries.pop(key, None)


def read_resize(net: Section) -> str:
    """The rule that fits pictures to the input. `letter_box` is Darknet's spelling of one."""
    if net.flag("letter_box") and net.text("resize", "letterbox") != "letterbox":
        net.ignore("letter_box", "beside `resize`")
    if net.flag("letter_box"):
        return "letterbox"
    return net.choice("resize", "stretch", ["stretch", "letterbox", "crop"])


def read_input(net: Section, head: HeadOptions) -> InputOptions:
    width, height = (net.integer(key, None, 1, MAX_SIDE) for key in ("width", "height"))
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
    return InputOptions(
        width=width,
        height=height,
        channels=channels,
        resize=read_resize(net),
        crop_fraction=net.number("crop_fraction", 1, 0.1, 1),
        interpolation=net.choice("interpolation", "bilinear", ["bilinear", "bicubic"]),
        antialias=antialias,
        prepare=net.choice("prepare", None, ["mnist"]) if "prepare" in net else "",
        mean=per_channel(net, "mean", 0, channels),
        std=std,
        test_flip=net.flag("test_flip", False),
        rounds_down=head.rounds_down and not antialias,
    )


def read_start(net: Section) -> StartOptions:
    return StartOptions(
        pretrained=net.text("pretrained", ""),
        names=net.choice("names", None, ["imagenet"]) if "names" in net else "",
        freeze=net.flag("freeze", False),
        solve=net.flag("solve", False) and net.flag("freeze", False),
        keep_statistics=net.flag("keep_statistics", False),
        init_scale=net.number("init_scale", 1, 0),
        identity_init=net.flag("identity_init", False),
    )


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
        for key in ("b1", "b2", "eps"):
            net.ignore(key, "without adam=1")
    return OptimiserOptions(
        batch=batch,
        subdivisions=subdivisions,
        momentum=fraction(net, "momentum", 0.9),
        nesterov=net.flag("nesterov", False),
        muon=net.number("muon", 0, 0),
        bias_rate=net.number("bias_rate", 1, 0),
        decay=net.number("decay", 0.0001, 0),
        adam=adam or adamw,
        adamw=adamw,
        b1=fraction(net, "b1", 0.9),
        b2=fraction(net, "b2", 0.999),
        eps=positive(net, "eps", 1e-7),
        label_smooth_eps=fraction(net, "label_smooth_eps", 0),
        rolling_rate=net.number("rolling_rate", head.rolling_rate, 0.01, 1),
    )


def read_schedule(net: Section) -> ScheduleOptions:
    max_batches, epochs = net.integer("max_batches", 0, 0), net.integer("epochs", 0, 0)
    if max_batches and epochs:
        message = "`epochs` and `max_batches` both say how long to train"
        raise net.error(message, "epochs", "remove one of them")
    policy = net.choice("policy", "constant", POLICIES)
    for keys in POLICIES.values():
        for key in keys:
            if key not in POLICIES[policy]:
                net.ignore(key, f"with policy={policy}")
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
    return ScheduleOptions(
        max_batches=max_batches,
        epochs=epochs,
        patience=net.integer("patience", 0, 0),
        learning_rate=net.number("learning_rate", 0.001, 0),
        policy=policy,
        burn_in=net.integer("burn_in", 0, 0),
        power=net.number("power", 4, 0),
        step=net.integer("step", 1, 1),
        scale=net.number("scale", 1, 0),
        steps=steps,
        scales=scales,
        gamma=positive(net, "gamma", 1) if policy == "exp" else net.number("gamma", 1),
        learning_rate_min=net.number("learning_rate_min", 1e-5, 0),
        sgdr_cycle=net.integer("sgdr_cycle", 0, 0),
        sgdr_mult=net.integer("sgdr_mult", 2, 1),
    )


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
    return DatasetOptions(
        data=net.text("data", ""),
        label=net.text("label", ""),
        images=net.text("images", ""),
        unlabelled=net.choice("unlabelled", None, UNLABELLED) if "unlabelled" in net else "",
        task=net.text("task", "").lower(),
        validation=fraction(net, "validation", 0.1) if "validation" in net else None,
        folds=folds,
        group=group.lower() if group.lower() in ("folder", "none") else group,
        balance=net.flag("balance", False),
    )


def read_augmentation(net: Section, head: HeadOptions) -> AugmentationOptions:
    mixes = read_mixes(net)
    min_crop, max_crop = crop_limit(net, "min"), crop_limit(net, "max")
    if 0 < max_crop < min_crop:
        raise net.error(f"the crop range runs backwards, from {min_crop} to {max_crop}", "max_crop")
    return AugmentationOptions(
        min_crop=min_crop,
        max_crop=max_crop,
        aspect=ratio(net, "aspect"),
        angle=net.number("angle", 0, 0, 360),
        flip=net.flag("flip", head.flip),
        flip_vertical=net.flag("flip_vertical", False),
        shift=net.integer("shift", 0, 0, MAX_SIDE),
        hue=net.number("hue", 0, 0, 360),
        saturation=ratio(net, "saturation"),
        exposure=ratio(net, "exposure"),
        blur=net.integer("blur", 0, 0),
        cutout=net.integer("cutout", 0, 0, MAX_SIDE),
        mixup="mixup" in mixes,
        cutmix="cutmix" in mixes,
        mosaic="mosaic" in mixes,
        mix_chance=net.number("mix_chance", 0.5, 0, 1),
        mix_until=net.number("mix_until", 1, 0, 1),
        min_visible=net.number("min_visible", 0, 0, 1),
    )


def crop_limit(net: Section, end: str) -> int:
    """One end of the crop range in pixels. A ratio to the width overrides it, as in Darknet."""
    pixels = net.integer(f"{end}_crop", 0, 0, MAX_SIDE)
    if f"{end}_ratio" in net:
        return round(ratio(net, f"{end}_ratio") * net.integer("width"))
    return pixels


def per_channel(net: Section, key: str, default: float, channels: int) -> PerChannel:
    if key in net and net.text(key) == "auto":
        return "auto"
    values = net.numbers(key, (default,))
    if len(values) not in (1, channels):
        message = f"`{key}` has {len(values)} values for channels={channels}"
        raise net.error(message, key, "give one value, one per channel, or `auto`")
    return values if len(values) == channels else values * channels
