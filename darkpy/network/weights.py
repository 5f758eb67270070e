"""Darknet's .weights files: a header, then every layer's float32 arrays, without names or shapes.

Only the file's size can tell whether it belongs to a cfg, so the size is always checked. The
functions that load one also take a .safetensors file, which they leave to tensors.py.
"""

import io
import itertools
import os
import struct
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import BinaryIO

import numpy as np

from darkpy.config import Config
from darkpy.errors import DarkpyError, counted, log
from darkpy.files import trying_to
from darkpy.layers import Layer, build_layers
from darkpy.layers.layer import heads_of
from darkpy.network import Network
from darkpy.network.tensors import (
    Arrays,
    is_impossible,
    is_safetensors,
    read_tensors,
    tensor_classes,
)

VERSION = (0, 2, 5)  # major, minor, revision: 64-bit `seen`, and biases in [batchnorm]
STATISTICS = ("scales", "rolling_mean", "rolling_variance")  # what dontloadscales leaves out
IMPOSTORS = {
    b"<": "it is a web page; download the file itself",
    b"version https://git-lfs": "it is a Git LFS pointer; run `git lfs pull`",
}

Layout = list[tuple[Layer, str]]  # the arrays of a file in their order: whose, and which


def encode(arrays: Iterable[np.ndarray], seen: int) -> bytes:
    header = struct.pack("<iiiQ", *VERSION, seen)
    return b"".join([header, *(np.ascontiguousarray(array, "<f4").data for array in arrays)])


def as_stored(layer: Layer, name: str, values: np.ndarray) -> np.ndarray:
    return values.reshape(len(values), -1).T if is_flipped(layer, name) else values


def is_flipped(layer: Layer, name: str) -> bool:
    """Whether a file holds this array transposed. Darknet honours `flipped` on loading only."""
    return name == "weights" and getattr(layer, "flipped", False)


def weights_bytes(net: Network) -> bytes:
    layout = layout_of(net.layers)
    arrays = (as_stored(layer, name, layer.params[name].values) for layer, name in layout)
    return encode(arrays, net.seen)


def load_weights(net: Network, path: str | Path, content: bytes | None = None) -> None:
    """Load a finished model. A complete file is read whole, whatever `dontload` says."""
    if is_safetensors(path):
        assign(net, read_tensors(Path(path), net.layers))
        return
    file = WeightsFile(path, content)
    layout = file.fit(net.layers, lengths=[len(net.layers)])
    if layout is None:
        raise file.mismatch(net.config, net.layers)
    if layout not in file.layouts(net.layers)[:2]:
        log.warning("%s lacks what `dontload` or `dontloadscales` skips: that is untrained", path)
    assign(net, file.read(layout))
    net.seen = file.seen


def start_from_weights(
    net: Network, path: str | Path, classes: int | None = None, other_classes: bool = False
) -> tuple[int, set[int]]:
    """Load a starting point for training. Returns its count of images, and the layers loaded.

    The file may end between layers, or come from a model of other classes. `classes` is their
    number, if it is known; `other_classes` says that they differ, even if their number does not.
    """
    if is_safetensors(path):
        arrays, seen = read_tensors(Path(path), net.layers, to_train=True), 0
    else:
        arrays, seen = read_start(net, WeightsFile(path), classes, other_classes)
    wanted = {
        (i, name): array for (i, name), array in arrays.items() if loads((net.layers[i], name))
    }
    # Unless they are kept, a hub model's statistics soon give way to those of the new pictures.
    assign(net, wanted, settled=net.config.net.start.keep_statistics or not is_safetensors(path))
    return seen, {index for index, _ in wanted}


def read_start(
    net: Network, file: "WeightsFile", classes: int | None, other_classes: bool
) -> tuple[Arrays, int]:
    layers = net.layers
    layout = file.fit(layers, lengths=range(len(layers), 0, -1))
    if layout and (last := layout[-1][0].index) < layout_of(layers)[-1][0].index:
        log.info("%s holds layers 0 to %d; the later layers are new", file.path, last)
    elif layout is None or other_classes:
        found = file.fit_body(layers)
        if found is None or classes not in (None, found[1]):
            raise file.mismatch(net.config, layers)
        outcome = "its body is loaded, the head is new, and the schedule restarts"
        log.info("%s has %d other classes: %s", file.path, found[1], outcome)
        return file.read(found[0], skipped=found[2]), 0
    return file.read(layout), file.seen


def count_classes(config: Config, path: str | Path) -> int | None:
    """What `classes` stands for, judged by the size of a file. None if the cfg does not ask."""
    if not config.has_open_classes:
        return None
    if is_safetensors(path):
        return tensor_classes(Path(path), build_layers(config, classes=2))
    file = WeightsFile(path)
    if classes := file.classes(config):
        return classes
    remark = "with 2 classes, and no other number of classes fits"
    raise file.mismatch(config, build_layers(config, classes=2), remark)


def partial_weights(config: Config, source: str | Path, count: int) -> bytes:
    """The first `count` layers of `source`, as `darknet partial` writes them."""
    if not 1 <= count <= len(config.layers):
        raise DarkpyError(f"{config.path} has {len(config.layers)} layers; cannot take {count}")
    if is_safetensors(source):
        layers = build_layers(config, count_classes(config, source))
        arrays = read_tensors(Path(source), layers)
    else:
        file = WeightsFile(source)
        classes = (file.classes(config) or 2) if config.has_open_classes else None
        layers = build_layers(config, classes)
        layout = file.fit(layers, lengths=range(len(layers), count - 1, -1))
        if layout is None:
            raise file.mismatch(config, layers)
        arrays = file.read([(layer, name) for layer, name in layout if layer.index < count])
    stored = (as_stored(layers[i], name, array) for (i, name), array in arrays.items() if i < count)
    return encode(stored, seen=0)


def assign(net: Network, arrays: Arrays, settled: bool = True) -> None:
    for (index, name), array in arrays.items():
        layer = net.layers[index]
        layer.params[name].values = array
        if settled and name == "rolling_mean":
            net.trainer.mark_statistics(layer, is_new=layer.dontloadscales)


def layout_of(layers: list[Layer]) -> Layout:
    return [(layer, name) for layer in layers for name in layer.params]


def floats_in(layout: Layout) -> int:
    return sum(layer.params[name].size for layer, name in layout)


def loads(entry: tuple[Layer, str]) -> bool:
    layer, name = entry
    return not layer.dontload and not (layer.dontloadscales and name in STATISTICS)


class WeightsFile:
    """`content` is what the file holds, where that is at hand. The file is then not opened."""

    def __init__(self, path: str | Path, content: bytes | None = None) -> None:
        self.path, self.content = Path(path), content
        with trying_to("read", self.path), self.opened() as file:
            self.start, self.size = file.read(64), file.seek(0, os.SEEK_END)  # bytes
        header = self.start.ljust(20, b"\0")
        major, minor, self.revision = struct.unpack_from("<iii", header)
        wide = major * 10 + minor >= 2 and major < 1000 and minor < 1000
        (self.seen,) = struct.unpack_from("<Q" if wide else "<I", header, 12)
        self.transposed = major > 1000 or minor > 1000  # Connected weights are (inputs, outputs).
        self.header = 20 if wide or not self.size else 16
        self.floats = (self.size - self.header) / 4

    def opened(self) -> BinaryIO:
        return io.BytesIO(self.content) if self.content else self.path.open("rb")

    def impostor(self) -> str | None:
        start = self.start.removeprefix(b"\xef\xbb\xbf").lstrip()
        if start.isascii() and b"\0" not in start:
            return next((why for sign, why in IMPOSTORS.items() if start.startswith(sign)), None)
        return None

    def layouts(self, layers: list[Layer]) -> list[Layout]:
        """The ways in which these layers may be stored, the likeliest first.

        Two are complete, one for each fork's [batchnorm]; two more are without what is not loaded.
        """
        new = layout_of(layers)
        old = [
            (layer, name) for layer, name in new if (layer.kind, name) != ("batchnorm", "biases")
        ]
        complete = [new, old] if self.revision >= 5 else [old, new]
        return [] if self.impostor() else complete + [list(filter(loads, c)) for c in complete]

    def fit(self, layers: list[Layer], lengths: Iterable[int]) -> Layout | None:
        """The layout that fills the file exactly, trying each number of first layers in turn."""
        for length, layout in itertools.product(lengths, self.layouts(layers)):
            part = [(layer, name) for layer, name in layout if layer.index < length]
            if part and floats_in(part) == self.floats:
                return part
        return None

    def fit_body(self, layers: list[Layer]) -> tuple[Layout, int, dict[int, int]] | None:
        """The layout with heads for another number of classes; that number; and, by layer, the
        floats that each of the heads' layers then takes."""
        heads = heads_of(layers)
        if not heads.scoring:
            return None
        (varying, rows), extra = heads.class_dependent(), heads.extra_scores
        for layout in self.layouts(layers)[:2]:
            own = {
                x.index: floats_in([entry for entry in layout if entry[0] is x]) for x in varying
            }
            body = floats_in(layout) - sum(own.values())
            found, rest = divmod(self.floats - body, sum(own.values()) // rows)
            if found > extra and not rest:
                sizes = {i: n * int(found) // rows for i, n in own.items()}
                return layout, int(found) - extra, sizes
        return None

    def classes(self, config: Config) -> int | None:
        found = self.fit_body(build_layers(config, classes=2))
        return found[1] if found else None

    def read(self, layout: Layout, skipped: Mapping[int, int] = {}) -> Arrays:
        """`skipped` has the layers that are left out, each with the floats that it takes."""
        arrays: Arrays = {}
        ahead = dict(skipped)
        with trying_to("read", self.path), self.opened() as file:
            file.seek(self.header)
            for layer, name in layout:
                if layer.index in skipped:
                    file.seek(4 * ahead.pop(layer.index, 0), os.SEEK_CUR)
                    continue
                param = layer.params[name]
                array = np.frombuffer(file.read(4 * param.size), "<f4")
                if is_impossible(name, array):
                    raise DarkpyError(
                        f"{self.path} has impossible values in the {name} of layer {layer.index}\n"
                        "help: it comes from a run that diverged, or belongs to another cfg"
                    )
                connected = (layer.kind, name) == ("connected", "weights")
                if self.transposed and connected or is_flipped(layer, name):
                    array = array.reshape(-1, param.shape[0]).T
                if layer.kind == "batchnorm":  # the original Darknet stores no biases for it
                    arrays.setdefault((layer.index, "biases"), np.zeros_like(array))
                arrays[layer.index, name] = array.reshape(param.shape)
        return arrays

    def mismatch(self, config: Config, layers: list[Layer], remark: str = "") -> DarkpyError:
        expected = self.header + 4 * floats_in(layout_of(layers))
        sizes = f"{self.path} has {self.size} bytes, but {config.path} needs {expected} {remark}"
        return DarkpyError(f"{sizes.rstrip()}\nhelp: {self.diagnose(layers, expected)}")

    def diagnose(self, layers: list[Layer], expected: int) -> str:
        if not self.size:
            return "the file is empty"
        if part := self.fit(layers, lengths=range(len(layers))):
            return f"it ends after layer {part[-1][0].index}, so it can only start `darkpy train`"
        if found := self.fit_body(layers):
            classes, where = counted(found[1], "class"), heads_of(layers).scoring_name
            return f"it would fit with {classes} in {where}"
        cause = "was cut off, or belongs" if self.size < expected else "belongs"
        return self.impostor() or f"it {cause} to another cfg"
