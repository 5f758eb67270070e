"""The values of [net], in groups. Each field has the name of its key; see docs/cfg.md."""

from dataclasses import dataclass, replace
from typing import Any, Literal

PerChannel = tuple[float, ...] | Literal["auto"]


@dataclass(frozen=True)
class InputOptions:
    """How a picture becomes the net's input."""

    width: int
    height: int
    channels: int
    resize: str
    crop_fraction: float
    interpolation: str
    antialias: bool
    prepare: str  # "mnist", or "" if not given
    mean: PerChannel
    std: PerChannel
    test_flip: bool  # inference averages over the image and its mirror image
    rounds_down: bool  # a letterbox's sides, as Darknet's detectors do. It is not a key


@dataclass(frozen=True)
class StartOptions:
    """The weights that training starts from."""

    pretrained: str  # "" if not given, and likewise names
    names: str
    freeze: bool
    solve: bool  # the head on a frozen body is solved for, and not trained in steps
    keep_statistics: bool
    init_scale: float
    identity_init: bool


@dataclass(frozen=True)
class OptimiserOptions:
    """How gradients are gathered, and how they move the weights."""

    batch: int  # images per update, a multiple of subdivisions
    subdivisions: int
    momentum: float
    nesterov: bool
    muon: float  # its step, as a share of the learning rate; 0 = SGD for all
    bias_rate: float
    decay: float
    adam: bool  # in either form
    adamw: bool
    b1: float
    b2: float
    eps: float
    label_smooth_eps: float
    rolling_rate: float


@dataclass(frozen=True)
class ScheduleOptions:
    """How long training lasts, and its learning rate on the way."""

    max_batches: int  # 0 if not given, and likewise epochs; never both
    epochs: int
    patience: int  # stop after this many epochs without a better validation score; 0 = never
    learning_rate: float
    policy: str
    burn_in: int
    power: float
    step: int
    scale: float
    steps: tuple[int, ...]
    scales: tuple[float, ...]
    gamma: float
    learning_rate_min: float
    sgdr_cycle: int  # 0 = max_batches
    sgdr_mult: int


@dataclass(frozen=True)
class DatasetOptions:
    """Which images are used, what is to be learnt of them, and how they are divided."""

    data: str  # "" if not given, and likewise label, images, unlabelled and task
    label: str
    images: str
    unlabelled: str
    task: str
    validation: float | None  # None if not given
    folds: int  # of cross-validation; 0 for none
    group: str  # "folder", "none" or a regular expression; "" if not given
    balance: bool


@dataclass(frozen=True)
class AugmentationOptions:
    """How training images are varied."""

    min_crop: int  # 0 if not given, and likewise max_crop
    max_crop: int
    aspect: float
    angle: float
    flip: bool
    flip_vertical: bool
    shift: int
    hue: float
    saturation: float
    exposure: float
    blur: int
    cutout: int
    mixup: bool
    cutmix: bool
    mosaic: bool
    mix_chance: float  # the share of samples that the three above act on
    mix_until: float  # the share of the run after which they stop
    min_visible: float  # a box is dropped if less of its area stays in the sample


@dataclass(frozen=True)
class FramingOptions:
    """How training pictures are framed. As in Darknet, these keys stand in the net's last head."""

    jitter: float = 0
    resize: float = 1
    random: float = 0  # the factor by which the input's size varies; 0 if it does not
    max_boxes: int = 0  # the key is `max`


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

    @property
    def head(self) -> FramingOptions | None:  # FORWARDER
        return self.framing if self.framing.max_boxes else None

    def by_key(self) -> dict[str, Any]:
        """Every value of [net], under the name of its key."""
        groups = [group for name, group in vars(self).items() if name != "framing"]
        values = {key: value for group in groups for key, value in vars(group).items()}
        del values["rounds_down"]
        return values

    def with_batch(self, batch: int, subdivisions: int = 1) -> "NetOptions":
        optimiser = replace(self.optimiser, batch=batch, subdivisions=subdivisions)
        return replace(self, optimiser=optimiser)
