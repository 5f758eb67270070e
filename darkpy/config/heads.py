"""The keys of [yolo] that decide how many filters the convolution before it needs."""

from darkpy.config.section import Section

BOX_AND_OBJECTNESS = 5  # the numbers that a slot has before those of its classes
MAX_ANCHORS = 1000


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
