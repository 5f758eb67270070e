"""What a model is: its layers, its input and its classes. A .weights file holds none of them.

So darkpy saves a description beside all weights that it writes, as NAME.weights.json. The
description has the checksum of those weights, and is believed for no others.
"""

from __future__ import annotations

import base64
import hashlib
import io
import json
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from darkpy.config import Config, parse_config
from darkpy.config.parser import override, read_sections, spell
from darkpy.errors import DarkpyError, log
from darkpy.files import read_text, unreadable, write_atomically

SUFFIX = ".json"
FORMAT_KEY, FORMAT = "darkpy_description", 1
INPUT_KEYS = (
    "width", "height", "channels", "resize", "crop_fraction", "interpolation", "antialias",
    "mean", "std",
)  # fmt: skip


@dataclass(frozen=True)
class TrainingData:
    """What a model's training images look like, and how to tell them from others."""

    source: str | None  # a name or an absolute path; None for arrays
    classes: list[str]  # as the data named them
    held_out: list[str]  # see Dataset.held_out
    fingerprint: dict[str, Any]
    appearance: dict[str, Any]  # by which `predict` notices pictures unlike these
    seen: bytes | None  # the training images' checksums, as data/splits/seen.py stores them


@dataclass(frozen=True)
class Description:
    cfg: str  # the layers and the input, with numbers for `classes` and `auto`
    classes: list[str] | None  # in output order; None if they have no names
    written_input: dict[str, str]  # the input keys as the cfg file had them, before any --set
    trained_on: TrainingData | None = None
    is_partial: bool = False  # the first layers of a model, as `darkpy partial` writes them
    calibration: dict[str, Any] = field(default_factory=dict)  # see Task.calibration

    @classmethod
    def of(cls, config: Config, outputs: int | None, earlier: Description | None) -> Description:
        """A net's layers and input. The rest is as for the weights that the net was loaded from."""
        cfg = config.with_net(data=None, pretrained=None, names=None).render(outputs)
        if earlier:
            return replace(earlier, cfg=cfg, is_partial=False)
        return cls(cfg, None, input_keys_in(cfg))

    def config(self, weights: Path) -> Config:
        return parse_config(self.cfg, description_path(weights))

    def applied_to(self, config: Config) -> Config:
        """`config` with the described input, except for keys that were changed since training.

        The task is always the described one, and so are the keys by which its data was read.
        """
        net, section = parse_config(self.cfg).net, config.net_section
        trained, read_by = net.input, {"label": net.dataset.label, "images": net.dataset.images}
        described: dict[str, Any] = {k: v for k, v in read_by.items() if v and k not in section}
        described["task"] = net.dataset.task or None
        described["prepare"] = trained.prepare or None  # which holds only for certain training data
        for key in INPUT_KEYS:
            value, asked = getattr(trained, key), getattr(config.net.input, key)
            remark = f"these weights were trained with `{key}={spell(value)}`"
            if key not in section or asked in (value, "auto"):
                described[key] = value
            elif self._was_changed(key, config):
                section.warn(remark, key)
            else:
                described[key] = value
                log.info("%s, so that is used", remark)
        return self.anchors_applied_to(config.with_net(**described))

    def anchors_applied_to(self, config: Config) -> Config:
        """`config` with the described numbers in the place of each `anchors=auto`."""
        layers = list(config.layers)
        for number, (layer, trained) in enumerate(zip(layers, parse_config(self.cfg).layers)):
            if layer.values().get("anchors") == "auto" and "anchors" in trained:
                layers[number] = override(layer, {"anchors": trained.text("anchors")})
        return replace(config, layers=layers)

    def size_applied_to(self, config: Config) -> Config:
        """`config` with the described width and height, unless they were changed since training."""
        trained, asked = parse_config(self.cfg).net.input, config.net.input
        for key in ("width", "height"):
            value = getattr(trained, key)
            if value != getattr(asked, key) and not self._was_changed(key, config):
                log.info("these weights were trained with `%s=%d`, so that is used", key, value)
                config = config.with_net(**{key: value, "inputs": None})
        return config

    def _was_changed(self, key: str, config: Config) -> bool:
        section = config.net_section
        return section.is_overridden(key) or section.text(key) != self.written_input.get(key)

    def has_layers_of(self, other: Description) -> bool:
        return self.cfg.partition("\n\n")[2] == other.cfg.partition("\n\n")[2]  # after [net]

    def compare_layers(self, config: Config) -> None:
        """Point out the first value in the layers of `config` that differs from training's."""
        for layer, trained in zip(config.layers, parse_config(self.cfg).layers):
            if layer.kind != trained.kind:
                return  # from here on, the two lists are out of step
            now, then = layer.values(), trained.values()
            for key in sorted(now.keys() & then.keys()):
                if now[key] not in (then[key], "classes", "auto"):
                    layer.warn(f"these weights were trained with `{key}={then[key]}`", key)
                    return

    def save_beside(self, weights: Path, content: bytes) -> None:
        """`content` is what the weights file holds."""
        fields = {FORMAT_KEY: FORMAT, "sha256": hashlib.sha256(content).hexdigest(), **vars(self)}
        text = json.dumps(fields, default=_as_json)
        with write_atomically(description_path(weights)) as file:
            file.write(text.encode())


def input_keys_in(cfg: str) -> dict[str, str]:
    values = read_sections(cfg, "")[0].values()
    return {key: values[key] for key in INPUT_KEYS if key in values}


def description_path(weights: Path) -> Path:
    return Path(f"{weights}{SUFFIX}")


def write_described(weights: Path, content: bytes, description: Description) -> None:
    check_room_beside(weights)
    with write_atomically(weights) as file:
        file.write(content)
    description.save_beside(weights, content)


def check_room_beside(weights: Path) -> None:
    path = description_path(weights)
    try:
        is_in_the_way = path.is_dir() or (path.exists() and not _is_description(path))
    except OSError as error:
        raise unreadable(path, error) from None
    if is_in_the_way:
        raise DarkpyError(
            f"the description of {weights.name} belongs in {path}, which darkpy did not write\n"
            "help: move that file, or give the weights another name"
        )


def has_description(weights: Path) -> bool:
    """Whether one lies beside the weights, though it may be that of an earlier file."""
    try:
        return _is_description(description_path(weights))
    except OSError:
        return False


def read_description(weights: Path, content_of: Path | None = None) -> Description | None:
    """The description beside `weights`, if it is of their content, or of that of `content_of`."""
    if not has_description(weights):
        return None
    path = description_path(weights)
    try:
        fields = json.loads(read_text(path))
        if fields.pop(FORMAT_KEY) > FORMAT:
            raise DarkpyError(f"{path} needs a newer darkpy")
        if fields.pop("sha256") != hashlib.sha256((content_of or weights).read_bytes()).hexdigest():
            return None
        if data := fields["trained_on"]:
            seen = data["seen"] and base64.b64decode(data["seen"])
            fields["trained_on"] = TrainingData(**data | {"seen": seen})
        return Description(**fields)
    except OSError as error:
        raise DarkpyError(f"cannot read {error.filename}: {error.strerror}") from None
    except (KeyError, TypeError, ValueError) as error:
        help = "delete it, and name the cfg of these weights"
        raise DarkpyError(f"{path} is damaged: {error}\nhelp: {help}") from None


def _is_description(path: Path) -> bool:
    with path.open("rb") as file:
        return f'"{FORMAT_KEY}"'.encode() in file.read(64)


def _as_json(data: TrainingData) -> dict[str, Any]:
    """Weights get passed on, so their description leaves out the training images' thumbnails."""
    if data.seen is None:
        return vars(data)
    with np.load(io.BytesIO(data.seen)) as arrays:
        np.savez(file := io.BytesIO(), checksums=arrays["checksums"], facts=arrays["facts"])
    return vars(data) | {"seen": base64.b64encode(file.getvalue()).decode()}
