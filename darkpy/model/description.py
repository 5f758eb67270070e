"""What a model is: its layers, its input and its classes. A .weights file holds none of them.

So darkpy saves a description beside all weights that it writes, as NAME.weights.json. The
description has the checksum of those weights, and is believed for no others. The pair is made to
be passed on, so it holds no picture, no picture's name and no path of the machine that wrote it.
"""

from __future__ import annotations

import base64
import dataclasses
import hashlib
import io
import json
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path, PurePosixPath, PureWindowsPath
from typing import Any

import numpy as np

from darkpy.config import Config, parse_config
from darkpy.config.parser import format_value, override, read_sections
from darkpy.data.names import name_checksum
from darkpy.data.plan import Plan
from darkpy.data.splits.holdout import Division
from darkpy.errors import DarkpyError, log
from darkpy.files import read_bytes, read_text
from darkpy.model.migration import DESCRIPTION_FORMAT, DESCRIPTION_KEY, upgraded_description

SUFFIX = ".json"
INPUT_KEYS = (
    "width", "height", "channels", "resize", "crop_fraction", "interpolation", "antialias",
    "mean", "std", "tile",
)  # fmt: skip


@dataclass(frozen=True)
class TrainingData:
    """How a model's data was read, and what its training images are like."""

    plan: Plan  # with the classes in output order, as the data named them
    fingerprint: dict[str, Any]  # see Dataset.fingerprint
    appearance: dict[str, Any]  # by which `predict` notices pictures unlike these

    @classmethod
    def from_dict(cls, fields: dict[str, Any]) -> TrainingData:
        return cls(Plan.from_dict(fields["plan"]), fields["fingerprint"], fields["appearance"])


@dataclass(frozen=True)
class Description:
    cfg: str  # the layers and the input, with numbers for `classes` and `auto`
    classes: list[str] | None  # in output order; None if they have no names
    written_input: dict[str, str]  # the input keys as the cfg file had them, before any --set
    calibration: dict[str, Any] = field(default_factory=dict)  # see Task.calibration
    trained_on: TrainingData | None = None
    seen: bytes | None = None  # the training images' checksums, see TrainingChecksums
    division: Division | None = None  # with a checksum in the place of each name

    @classmethod
    def of(cls, config: Config, outputs: int | None, earlier: Description | None) -> Description:
        """A net's layers and input. The rest is as for the weights that the net was loaded from."""
        data = earlier and earlier.trained.net.dataset.data
        cfg = config.with_net(data=data or None, pretrained=None, names=None).render(outputs)
        return replace(earlier, cfg=cfg) if earlier else cls(cfg, None, input_keys_in(cfg))

    @property
    def namings(self) -> list[list[str]]:
        """What the classes are called today, and what they were called in training."""
        both = self.classes, self.trained_on and self.trained_on.plan.classes
        return [names for names in both if names]

    @cached_property
    def trained(self) -> Config:
        return parse_config(self.cfg)

    def applied_to(self, config: Config) -> Config:
        """`config` with the described task and input, but for keys changed since training."""
        net = self.trained.net
        config = self._keys_applied_to(config, INPUT_KEYS, warns=True)
        config = config.with_net(task=net.dataset.task or None, prepare=net.input.prepare or None)
        return self.anchors_applied_to(config)

    def size_applied_to(self, config: Config) -> Config:
        """For a new run from these weights, which takes only their width and height."""
        return self._keys_applied_to(config, ("width", "height"), warns=False)

    def _keys_applied_to(self, config: Config, keys: tuple[str, ...], warns: bool) -> Config:
        trained, section = self.trained.net.input, config.net_section
        written, described = self.written_input, dict[str, Any]()
        for key in keys:
            value, asked = getattr(trained, key), getattr(config.net.input, key)
            remark = f"these weights were trained with `{key}={format_value(value)}`"
            if asked == value or section.text(key, "auto") == "auto":
                described[key] = value
            elif not section.is_overridden(key) and section.text(key) == written.get(key):
                described |= {key: value, "inputs": None}
                log.info("%s, so that is used", remark)
            elif warns:
                section.warn(remark, key)
        return config.with_net(**described)

    def anchors_applied_to(self, config: Config) -> Config:
        """`config` with the described numbers in the place of each `anchors=auto`."""
        layers = list(config.layers)
        for number, (layer, trained) in enumerate(zip(layers, self.trained.layers)):
            if layer.values().get("anchors") == "auto" and "anchors" in trained:
                layers[number] = override(layer, {"anchors": trained.text("anchors")})
        return replace(config, layers=layers)

    def compare_layers(self, config: Config) -> None:
        """Point out the first value in the layers of `config` that differs from training's."""
        for layer, trained in zip(config.layers, self.trained.layers):
            if layer.kind != trained.kind:
                return  # From here on, the two lists are out of step.
            now, then = layer.values(), trained.values()
            for key in sorted(now.keys() & then.keys()):
                if now[key] not in (then[key], "classes", "auto"):
                    layer.warn(f"these weights were trained with `{key}={then[key]}`", key)
                    return

    def files(self, name: str, weights: bytes) -> dict[str, bytes]:
        """The weights and their description, by the names that they are to be saved under."""
        stored = {
            DESCRIPTION_KEY: DESCRIPTION_FORMAT,
            "sha256": hashlib.sha256(weights).hexdigest(),
            **{x.name: getattr(self, x.name) for x in dataclasses.fields(self)},
            "cfg": _without_paths(self.cfg),
            "trained_on": self.trained_on and _without_files(self.trained_on),
            "seen": self.seen and base64.b64encode(_without_thumbnails(self.seen)).decode(),
        }
        return {name: weights, name + SUFFIX: json.dumps(stored, default=vars).encode()}


def input_keys_in(cfg: str) -> dict[str, str]:
    values = read_sections(cfg, "")[0].values()
    return {key: values[key] for key in INPUT_KEYS if key in values}


def description_path(weights: Path) -> Path:
    return Path(f"{weights}{SUFFIX}")


def has_description(weights: Path) -> bool:
    """Whether one lies beside the weights, though it may be that of an earlier file."""
    try:
        with description_path(weights).open("rb") as file:
            return f'"{DESCRIPTION_KEY}"'.encode() in file.read(64)
    except OSError:
        return False


def read_description(weights: Path, content_of: Path | None = None) -> Description | None:
    """The description beside `weights`, if it is of their content, or of that of `content_of`."""
    if not has_description(weights):
        return None
    path = description_path(weights)
    try:
        fields = json.loads(read_text(path))
        if fields[DESCRIPTION_KEY] > DESCRIPTION_FORMAT:
            raise DarkpyError(f"{path} needs a newer darkpy")
        if fields.pop("sha256") != hashlib.sha256(read_bytes(content_of or weights)).hexdigest():
            return None
        fields = upgraded_description(fields)
        data, seen, division = map(fields.pop, ("trained_on", "seen", "division"))
        return Description(
            **fields,
            trained_on=data and TrainingData.from_dict(data),
            seen=seen and base64.b64decode(seen),
            division=division and Division(**division),
        )
    except (KeyError, TypeError, ValueError) as error:
        help = "delete it, and name the cfg of these weights"
        raise DarkpyError(f"{path} is damaged: {error}\nhelp: {help}") from None


def without_names(division: Division) -> Division:
    held_out = [name_checksum(name) for name in division.held_out]
    left_out = [name_checksum(name) for name in division.left_out]
    return replace(division, held_out=held_out, left_out=left_out)


def _is_absolute(value: object) -> bool:
    """On any system, since a run may have come from another."""
    return any(kind(str(value)).is_absolute() for kind in (PurePosixPath, PureWindowsPath))


def _without_paths(cfg: str) -> str:
    return "".join(x for x in cfg.splitlines(True) if not _is_absolute(x.partition("=")[2]))


def _without_files(data: TrainingData) -> TrainingData:
    """The plan keeps what holds for other data too, and loses what tells of this data's files."""
    keys = "task", "label", "images", "unlabelled", "ignore", "columns", "classes", "legend"
    kept = {key: getattr(data.plan, key) for key in keys}
    return replace(data, plan=Plan(**{key: x for key, x in kept.items() if not _is_absolute(x)}))


def _without_thumbnails(seen: bytes) -> bytes:
    with np.load(io.BytesIO(seen)) as arrays:
        np.savez(file := io.BytesIO(), checksums=arrays["checksums"], facts=arrays["facts"])
    return file.getvalue()
