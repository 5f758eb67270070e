"""What [yolo] decides in the rest of a cfg: some of [net], and the filters before it."""

from collections.abc import Iterator
from dataclasses import dataclass

from darkpy.config.section import Section, ratio, read_mixes

BOX_AND_OBJECTNESS = 5  # the numbers that a slot has before those of its classes
MAX_ANCHORS = 1000
MAX_BOXES = 100_000  # in one training sample


@dataclass(frozen=True)
class FramingOptions:
    """How training pictures are framed. As in Darknet, these keys stand in the net's last head."""

    jitter: float = 0
    resize: float = 1
    random: float = 0  # the factor by which the input's size varies; 0 if it does not
    max_boxes: int = 0  # the key is `max`


def head_sections(layers: list[Section]) -> list[Section]:
    return [layer for layer in layers if layer.kind == "yolo"]


def read_framing(head: Section) -> FramingOptions:
    random = head.number("random", 0, 0, 4)
    if 0 < random < 1:
        raise head.error("`random` must be 0, 1, or a factor above 1", "random")
    return FramingOptions(
        jitter=head.number("jitter", 0.2, 0, 1),
        resize=ratio(head, "resize"),
        random=1.4 if random == 1 else random,
        max_boxes=head.integer("max", 200, 1, MAX_BOXES),
    )


def check_keys_for_places(net: Section, whose: str) -> None:
    """Refuse the keys that would part boxes or masks from their pixels."""
    mixes = read_mixes(net)
    faults = [
        (net.text("resize", "stretch") == "crop", "resize", "cuts objects off"),
        ("prepare" in net, "prepare", "moves the picture"),
        (net.flag("test_flip"), "test_flip", "averages unrelated places"),
        (net.integer("cutout", 0), "cutout", "hides objects"),
        ("cutmix" in mixes, "cutmix" if net.flag("cutmix") else "mixup", "hides objects"),
        ("mixup" in mixes, "mixup", "blends labels"),
    ]
    for is_on, key, fault in faults:
        if is_on:
            message = f"`{net.entries[key].text}` {fault}, so {whose} cannot have it"
            raise net.error(message, key, "remove it")


def read_mask(head: Section) -> tuple[int, ...]:
    """The numbers of the anchors that this head answers for."""
    count = head.integer("num", 1, 1, MAX_ANCHORS)
    mask = head.integers("mask", tuple(range(count)))
    if len(set(mask)) < len(mask) or not all(0 <= anchor < count for anchor in mask):
        message = f"with num={count}, `mask` must name different anchors from 0 to {count - 1}"
        raise head.error(message, "mask")
    return mask


def has_open_classes(section: Section) -> bool:
    values = section.values()
    return "classes" in values.values() or values.get("classes") == "auto"


def read_classes(head: Section, known: int | None) -> int:
    """`known` is the number of classes in the data or the weights, if there are any."""
    if head.text("classes", "20") not in ("auto", "classes"):
        return head.integer("classes", 20, minimum=1)  # Darknet's default
    if known is None:
        message = "`classes=auto` needs a data set or weights to count the classes in"
        raise head.error(message, "classes", "name the data with --data, or write a number here")
    return known


def filters_before(head: Section, known: int | None) -> int:
    """What `filters=auto` stands for."""
    return len(read_mask(head)) * (BOX_AND_OBJECTNESS + read_classes(head, known))


def automatic_filters(section: Section, following: list[Section], known: int | None) -> int:
    """The number for a section's `filters=auto`, by the sections that follow it."""
    if not head_sections(following[:1]):
        raise section.error("`filters=auto` needs a [yolo] as the next layer", "filters")
    return filters_before(following[0], known)


def head_notes(heads: list[Section], smoothing: float) -> Iterator[str]:
    """On keys that are passed over because Darknet does so. `smoothing` is that of [net]."""
    darknets = [head for head in heads if head.text("loss", "darknet") == "darknet"]
    if any(head.number("cls_normalizer", 1) != 1 for head in darknets):
        yield "as in Darknet, `cls_normalizer` has no effect"
    if heads and smoothing:
        yield "as in Darknet, heads ignore [net]'s `label_smooth_eps`; write it in [yolo]"
