""".safetensors files: arrays under PyTorch's names, which each layer's `tensors` key points to."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from darkpy.errors import DarkpyError, log
from darkpy.layers.layer import Layer, head_of

Arrays = dict[tuple[int, str], np.ndarray]  # by layer index and name

# A layer's last module, which is its batchnorm if it has one, holds these. Its first has `weights`.
PER_CHANNEL = {
    "biases": "bias",
    "scales": "weight",
    "rolling_mean": "running_mean",
    "rolling_variance": "running_var",
}
FLOATS = ("F16", "F32", "F64")


def is_safetensors(path: str | Path) -> bool:
    return Path(path).suffix.lower() == ".safetensors"


def read_tensors(path: Path, layers: list[Layer], to_train: bool = False) -> Arrays:
    """Every parameter of the layers. Each tensor must be there, must fit, and must be used.

    To train on, a layer is left out if it names no tensors or says `dontload`, and so is a head
    with another number of classes. A net whose head names none takes only the file's body.
    """
    arrays: Arrays = {}
    new = []
    with opened(path) as file:
        unused = {name for name in file.keys() if not name.endswith("num_batches_tracked")}  # noqa: SIM118
        for layer in layers:
            if to_train and layer.params and not layer.tensors and any(x.tensors for x in layers):
                new += [layer] * ("weights" in layer.params)
                continue
            names = tensor_names(layer)
            unused -= set(names.values())
            if not (to_train and (layer.dontload or _is_replaced(file, path, layer, layers))):
                for param, name in names.items():
                    arrays[layer.index, param] = _read(file, path, name, layer, param)
    if new:
        numbers = ", ".join(str(layer.index) for layer in new)
        log.info("the layers that name no `tensors` are new: %s", numbers)
    if unused and head_of(layers) not in new:
        others = f", nor {len(unused) - 1} more" * (len(unused) > 1)
        raise DarkpyError(
            f"no layer takes the tensor `{min(unused)}` of {path}{others}\n"
            "help: the file belongs to another cfg, or a layer lacks `tensors`"
        )
    return arrays


def tensor_classes(path: Path, layers: list[Layer]) -> int:
    """How many outputs the file has for the last layer with weights."""
    head = head_of(layers)
    with opened(path) as file:
        return (_shape(file, path, tensor_names(head)["weights"], head) or (1,))[0]


def tensor_names(layer: Layer) -> dict[str, str]:
    """The tensor that holds each of a layer's parameters."""
    if unknown := layer.params.keys() - {"weights", *PER_CHANNEL}:
        raise layer.section.error(f"a .safetensors file has no tensor for `{min(unknown)}`")
    if layer.kind == "layer_scale":  # PyTorch keeps its one tensor in no module of its own
        if len(layer.tensors) != 1:
            message = "to load a .safetensors file, `tensors` must name this layer's one tensor"
            raise layer.section.error(message, "tensors", "as in `tensors=blocks.0.gamma`")
        return {"scales": layer.tensors[0]}
    modules = ("weights" in layer.params) + (layer.batch_normalize or layer.kind == "layernorm")
    if len(layer.tensors) != modules:
        example = ["no `tensors` line", "`tensors=fc`", "`tensors=conv1,bn1`"][modules]
        raise layer.section.error(
            "to load a .safetensors file, `tensors` must name this layer's PyTorch modules",
            "tensors",
            f"one for its weights and one for its batchnorm, as in {example}",
        )
    return {
        param: f"{layer.tensors[-1]}.{PER_CHANNEL[param]}"
        if param in PER_CHANNEL
        else f"{layer.tensors[0]}.weight"
        for param in layer.params
    }


@contextmanager
def opened(path: Path) -> Iterator[Any]:
    from safetensors import SafetensorError, safe_open

    try:
        with safe_open(path, "numpy") as file:
            yield file
    except (SafetensorError, OSError) as error:
        raise DarkpyError(
            f"cannot read {path}: {error}\nhelp: it may be cut off, or of another format"
        ) from None


def _is_replaced(file: Any, path: Path, layer: Layer, layers: list[Layer]) -> bool:
    """Whether this is the head, and the file's differs from it only in the number of classes."""
    if layer is not head_of(layers) or "weights" not in layer.params:
        return False
    names, wanted = tensor_names(layer), layer.params["weights"].shape
    shapes = {param: _shape(file, path, name, layer) for param, name in names.items()}
    found = shapes.pop("weights")
    if found[1:] != wanted[1:]:
        raise _wrong_shape(path, names["weights"], found, wanted, layer)
    if found == wanted or set(shapes.values()) != {found[:1]}:
        return False
    log.info("the weights have %d classes: their body is loaded, and the head is new", found[0])
    return True


def _shape(file: Any, path: Path, name: str, layer: Layer) -> tuple[int, ...]:
    if name not in file.keys():  # noqa: SIM118
        message = f"{path} has no tensor `{name}`"
        raise layer.section.error(message, "tensors", "the file may belong to another cfg")
    return tuple(file.get_slice(name).get_shape())


def _read(file: Any, path: Path, name: str, layer: Layer, param: str) -> np.ndarray:
    found, wanted = _shape(file, path, name, layer), layer.params[param].shape
    if wanted not in (found, (*found, 1, 1)):  # a 1 x 1 convolution may be stored as a Linear
        raise _wrong_shape(path, name, found, wanted, layer)
    if (kind := file.get_slice(name).get_dtype()) not in FLOATS:
        raise DarkpyError(f"the tensor `{name}` of {path} is {kind}\nhelp: save it as float32")
    array = file.get_tensor(name).astype(np.float32, copy=False).reshape(wanted)
    if is_impossible(param, array):
        raise DarkpyError(f"the tensor `{name}` of {path} has impossible values")
    return array


def _wrong_shape(path: Path, name: str, found: object, wanted: object, layer: Layer) -> DarkpyError:
    message = f"the tensor `{name}` of {path} has shape {found}, but this layer needs {wanted}"
    return layer.section.error(message, "tensors")


def is_impossible(param: str, array: np.ndarray) -> bool:
    """Published weights have variances as low as -7e-44 in dead channels, which do no harm."""
    return not np.isfinite(array).all() or (param == "rolling_variance" and array.min() < -1e-12)
