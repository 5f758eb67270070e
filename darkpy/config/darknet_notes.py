"""Where Darknet would train a cfg differently, and the lines that make darkpy do as it does."""

import math

from darkpy.config.parser import Config
from darkpy.config.yolo import head_notes, head_sections


def darknet_notes(config: Config) -> list[str]:
    net, heads, notes = config.net, head_sections(config.layers), []
    augmentation, largest_zoom = net.augmentation, 2 * net.input.width
    if "flip" not in config.net_section and not heads:
        notes.append("Darknet mirrors half the images unasked; for that, add `flip=1` to [net]")
    if not augmentation.max_crop and augmentation.min_crop < largest_zoom and not heads:
        notes.append(f"Darknet zooms in unasked; for that, add `max_crop={largest_zoom}` to [net]")
    if augmentation.mixup and (augmentation.cutmix or augmentation.mosaic):
        notes.append("Darknet drops mixup when cutmix or mosaic is on; for that, set `mixup=0`")
    notes += head_notes(heads, net.optimiser.label_smooth_eps)
    causes = {}  # of a larger gradient, each with its factor
    if [layer.kind for layer in config.layers[-2:]] == ["softmax", "cost"]:
        causes["[cost] follows [softmax]"] = 2.0
    for layer in config.layers:
        if layer.kind == "softmax" and (temperature := layer.number("temperature", 1)) != 1:
            causes["[softmax] has a temperature"] = temperature
    if causes and not net.optimiser.adam:
        # A larger gradient acts as a higher rate. Dividing the decay keeps rate * decay as it was.
        factor = math.prod(causes.values())
        notes.append(
            f"Darknet's gradient is {factor:g} times as large when {' and '.join(causes)}; "
            f"for that, set `learning_rate={factor * net.schedule.learning_rate:g}` "
            f"and `decay={net.optimiser.decay / factor:g}`"
        )
    if net.optimiser.adamw:
        notes.append("Darknet has no AdamW, and runs SGD; for that, set `adamw=0`")
    elif net.optimiser.adam:
        notes.append("Darknet runs SGD on a CPU even with adam=1; for that, set `adam=0`")
    return notes
