"""Where Darknet would train a cfg differently, and the lines that make darkpy do as it does."""

from darkpy.config.parser import Config


def darknet_notes(config: Config) -> list[str]:
    net, notes = config.net, []
    if "flip" not in config.net_section:
        notes.append("Darknet mirrors half the images unasked; for that, add `flip=1` to [net]")
    if not net.max_crop and net.min_crop < 2 * net.width:
        notes.append(f"Darknet zooms in unasked; for that, add `max_crop={2 * net.width}` to [net]")
    if [layer.kind for layer in config.layers[-2:]] == ["softmax", "cost"] and not net.adam:
        # Twice the gradient is twice the rate, with the decay's share kept as it was.
        notes.append(
            "Darknet doubles the gradient when [cost] follows [softmax]; for that, set "
            f"`learning_rate={2 * net.learning_rate:g}` and `decay={net.decay / 2:g}`"
        )
    if net.adam:
        notes.append("Darknet runs SGD on a CPU even with adam=1; for that, set `adam=0`")
    return notes
