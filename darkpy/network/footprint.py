"""The memory that a net needs, worked out from its shapes, against what the machine has."""

import math
from contextlib import suppress
from pathlib import Path

from darkpy.config import Config, NetOptions
from darkpy.config.schedule import ALONE, Place, divisors, largest_size, share_of
from darkpy.engine.runtime.target import whole_vectors
from darkpy.layers import Layer
from darkpy.network.parameters import padded_shape

ALWAYS_FITS = 1 << 28  # bytes; the interpreter and the compiler take about as much
OFFERED = 0.8  # of the room. Advice must still hold once the data is loaded
# Beside the values: gradients, momentum, the kernels' own layouts, and a checkpoint's copies.
TRAINING_COPIES = 8
INFERENCE_COPIES = 3  # the values, the file that they came from, and the kernels' own layout
INFERENCE_MAPS = 12  # about three maps are alive at a time, for at least four images


def inference_bytes(layers: list[Layer]) -> int:
    largest = max(layers[0].input_shape.size, *(_padded(x) for x in layers))
    return 4 * (INFERENCE_COPIES * _parameters(layers) + INFERENCE_MAPS * largest)


def training_bytes(
    layers: list[Layer], net: NetOptions, place: Place = ALONE, plain: bool = False
) -> int:
    """The maps are kept for the backward pass; of their gradients, only about two at a time."""
    maps = _eager_floats(layers) if plain else _engine_floats(layers)
    maps.append(layers[0].input_shape.size)
    share = share_of(net, place)
    copies = TRAINING_COPIES + 2 * net.optimiser.adam + (share.subdivisions > 1)
    fed = layers[0].input_shape.size + layers[-1].shape.size  # augmented bytes, and targets
    floats = share.mini_batch * (sum(maps) + 2 * max(maps)) + share.images * fed
    floats = floats * math.prod(largest_size(net)) // (net.input.width * net.input.height)
    return 4 * (copies * _parameters(layers) + floats)


def _parameters(layers: list[Layer]) -> int:
    return sum(math.prod(padded_shape(p)) for layer in layers for p in layer.params.values())


def _padded(layer: Layer) -> int:
    return layer.shape.height * layer.shape.width * whole_vectors(layer.shape.channels)


def _engine_floats(layers: list[Layer]) -> list[int]:
    """Each layer's output for one image. Maps that are joined again lie within the larger ones."""
    joins = {x.index: x.sources for x in layers if x.kind == "route" and len(x.sources) > 1}
    nested = {source for sources in joins.values() for source in sources if source in joins}
    return [_padded(layer) for layer in layers if layer.index not in nested]


def _eager_floats(layers: list[Layer]) -> list[int]:
    """With --plain a layer also keeps its sums before batchnorm and activation, and its `cols`."""
    sums = [x.shape.size * (x.batch_normalize + (x.activation != "linear")) for x in layers]
    cols = [x.flops // (2 * x.shape.channels) * getattr(x, "groups", 1) for x in layers]
    return [layer.shape.size for layer in layers] + sums + cols


def check_inference_fits(config: Config, layers: list[Layer]) -> None:
    need = inference_bytes(layers)
    if need > ALWAYS_FITS and need > (room := usable_bytes()):
        largest = max(layers, key=lambda layer: inference_bytes([layer]))
        message = f"this net needs {_against(need, room)}, and layer {largest.index} the most"
        raise largest.section.error(message, help="make it smaller, or lower `width` and `height`")


def check_training_fits(
    config: Config, layers: list[Layer], place: Place = ALONE, plain: bool = False
) -> None:
    net, need = config.net, training_bytes(layers, config.net, place, plain)
    if need <= ALWAYS_FITS or need <= (room := usable_bytes(place.on_host)):
        return
    help = "no `subdivisions` would fit: lower `batch`, `width` and `height`, or use a smaller net"
    for count in divisors(net.optimiser.batch):
        less = training_bytes(layers, net.with_batch(net.optimiser.batch, count), place, plain)
        if less <= OFFERED * room:
            help = f"`subdivisions={count}` would fit, in about {format_bytes(less)}"
            break
    key = "subdivisions" if "subdivisions" in config.net_section else "batch"
    raise config.net_section.error(f"training needs {_against(need, room)}", key, help)


def _against(need: int, room: int) -> str:
    return f"about {format_bytes(need)} of memory, but there is room for {format_bytes(room)}"


def format_bytes(count: int) -> str:
    return f"{count / 1e9:,.1f} GB" if count >= 1e9 else f"{count / 1e6:,.1f} MB"


def usable_bytes(processes: int = 1) -> int:
    """For one of so many processes: the machine's memory, unless a job or `ulimit -v` has less."""
    import psutil

    room = min([psutil.virtual_memory().total, *_container_limits()]) // processes
    process = psutil.Process()
    held = process.memory_info()
    room -= min(held.rss, ALWAYS_FITS)  # the rest may be mapped images, which the system can drop
    if hasattr(process, "rlimit") and (cap := process.rlimit(psutil.RLIMIT_AS)[0]) > 0:
        room = min(room, cap - held.vms)
    return max(room, 0)


def _container_limits(
    membership: Path = Path("/proc/self/cgroup"), root: Path = Path("/sys/fs/cgroup")
) -> list[int]:
    """Those of this process's control groups and of their parents, as Docker and Slurm set them."""
    limits = []
    for line in membership.read_text().splitlines() if membership.exists() else []:
        _, controller, path = line.split(":", 2)
        if name := {"": "memory.max", "memory": "memory.limit_in_bytes"}.get(controller):
            group = Path(path.lstrip("/"))
            for folder in (group, *group.parents):
                with suppress(OSError, ValueError):  # none here, or `max`
                    limits.append(int((root / controller / folder / name).read_text()))
    return limits
