"""The memory that a net needs, worked out from its shapes, against what the machine has."""

import math
from contextlib import suppress
from pathlib import Path
from typing import Any

from darkpy.config import Config, NetOptions
from darkpy.config.schedule import ALONE, Place, divisors, largest_size, share_of
from darkpy.engine.checked import is_checked
from darkpy.engine.runtime.target import whole_vectors
from darkpy.engine.trace import NeedsNumbers, Node, Symbol, Trace
from darkpy.layers import Layer
from darkpy.network.parameters import padded_shape

ALWAYS_FITS = 1 << 28  # bytes; the interpreter and the compiler take about as much
OFFERED = 0.8  # of the room. Advice must still hold once the data is loaded
# Beside the values: gradients, momentum, the kernels' own layouts, and a checkpoint's copies.
TRAINING_COPIES = 8
INFERENCE_COPIES = 3  # the values, the file that they came from, and the kernels' own layout
INFERENCE_MAPS = 12  # about three maps are alive at a time, for at least four images
IMAGES = 2  # in the trace that shows what layers keep; batchnorm needs as many
# Of what a layer keeps, the engine stores these. The rest it works out from the layers' outputs.
NOT_RECOMPUTED = ("dropout_mask", "returned")


def inference_bytes(layers: list[Layer]) -> int:
    largest = max(layers[0].input_shape.size, *(_padded(x.shape.for_batch(1)) for x in layers))
    return 4 * (INFERENCE_COPIES * _parameters(layers) + INFERENCE_MAPS * largest)


def training_bytes(
    layers: list[Layer], net: NetOptions, place: Place = ALONE, plain: bool = False
) -> int:
    return _training_bytes(layers, _kept_floats(layers, plain), net, place)


def _training_bytes(layers: list[Layer], maps: list[int], net: NetOptions, place: Place) -> int:
    """The maps are kept for the backward pass; of their gradients, only about two at a time."""
    share = share_of(net, place)
    copies = TRAINING_COPIES + 2 * net.optimiser.adam + (share.subdivisions > 1)
    fed = layers[0].input_shape.size + layers[-1].shape.size  # augmented bytes, and targets
    floats = share.mini_batch * (sum(maps) + 2 * max(maps)) + share.images * fed
    floats = floats * math.prod(largest_size(net)) // (net.input.width * net.input.height)
    return 4 * (copies * _parameters(layers) + floats)


def _parameters(layers: list[Layer]) -> int:
    return sum(math.prod(padded_shape(p)) for layer in layers for p in layer.params.values())


def _padded(shape: tuple[int, ...]) -> int:
    return math.prod(shape[:-1]) * whole_vectors(shape[-1])


def _kept_floats(layers: list[Layer], plain: bool) -> list[int]:
    """For one image, the size of each array that lasts until the backward pass."""
    trace = Trace()
    outputs = {layers[0].index - 1: trace.images(layers[0].input_shape.for_batch(IMAGES))}
    kept: set[Node] = set()
    for layer in layers:
        inputs = [outputs[source] for source in layer.sources]
        outputs[layer.index], left = _forward_on_symbols(layer, inputs, trace)
        kept |= {node for node in left if plain or node.op in NOT_RECOMPUTED}
    nodes = [symbol.node for symbol in outputs.values()]
    if plain:
        return [math.prod(node.shape) // IMAGES for node in {*nodes, *kept}]
    # The engine lays maps that are joined, and then joined again, within the larger ones.
    joins = {i for i, y in outputs.items() if y.node.op == "concatenate" and len(y.node.args) > 1}
    nested = {i for layer in layers if layer.index in joins for i in layer.sources if i in joins}
    image, *stored = (y.node for i, y in outputs.items() if i not in nested)
    return [math.prod(image.shape[1:]), *(_padded(x.shape) // IMAGES for x in {*stored, *kept})]


def _forward_on_symbols(layer: Layer, inputs: list[Any], trace: Trace) -> tuple[Any, list[Node]]:
    """A layer's output, and what it leaves for `backward_`. Of an eager one, only the first."""
    twin, shapes = layer.copy(), {name: x.array_shape for name, x in layer.params.items()}
    shapes |= {"seed": (2,), "rolling_rate": (1,)}
    shapes |= {"targets": (IMAGES, 1, 1, 0), "losses": (IMAGES,)}
    twin.arrays = {name: trace.add("array", (), shape) for name, shape in shapes.items()}
    if is_checked(layer.functions.forward):
        with suppress(NeedsNumbers):
            y = twin.forward(*inputs, training=True)
            values = (x for v in vars(twin).values() for x in (v if type(v) is tuple else [v]))
            return y, [x.node for x in values if isinstance(x, Symbol)]
    return trace.images(layer.shape.for_batch(IMAGES)), []


def check_inference_fits(config: Config, layers: list[Layer]) -> None:
    need = inference_bytes(layers)
    if need > ALWAYS_FITS and need > (room := usable_bytes()):
        largest = max(layers, key=lambda layer: inference_bytes([layer]))
        message = f"this net needs {_against(need, room)}, and layer {largest.index} the most"
        raise largest.section.error(message, help="make it smaller, or lower `width` and `height`")


def check_training_fits(
    config: Config, layers: list[Layer], place: Place = ALONE, plain: bool = False
) -> None:
    net, maps = config.net, _kept_floats(layers, plain)
    need = _training_bytes(layers, maps, net, place)
    if need <= ALWAYS_FITS or need <= (room := usable_bytes(place.on_host)):
        return
    help = "no `subdivisions` would fit: lower `batch`, `width` and `height`, or use a smaller net"
    for count in divisors(net.optimiser.batch):
        less = _training_bytes(layers, maps, net.with_batch(net.optimiser.batch, count), place)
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
