"""Filling in what a cfg leaves open, where no description does: data, classes, `mean` and `std`."""

from contextlib import suppress
from pathlib import Path

from darkpy.config import Config
from darkpy.data.names import imagenet_names
from darkpy.data.sources.options import ReadOptions
from darkpy.data.sources.readers import Source, locate
from darkpy.engine.runtime.threads import default_threads
from darkpy.errors import DarkpyError, log
from darkpy.layers import build_layers
from darkpy.network.weights import count_classes

ASSUMED_CLASSES = 10


def data_source(config: Config, data: Source | None) -> Source | None:
    """DATA as given, or else the cfg's `data` key."""
    if isinstance(data, str | Path):
        return locate(data)
    if data is None and config.net.dataset.data:
        try:
            return locate(config.net.dataset.data, config.folder_for("data"))
        except DarkpyError as error:
            message, _, advice = str(error).partition("\nhelp: ")
            raise config.net_section.error(message, "data", advice) from None
    return data


def own_source(config: Config) -> Source | None:
    """The data that the cfg names, if it is there: a cfg may well be used far from it."""
    with suppress(DarkpyError):
        return data_source(config, None)
    return None


def cfg_names(config: Config, weights: Path) -> list[str] | None:
    """What the cfg's `names` key stands for, unless the weights have another number of classes."""
    if not config.net.start.names:
        return None
    names = imagenet_names()
    classes = count_classes(config, weights) or build_layers(config)[-1].shape.size
    return names if classes == len(names) else None


def known_targets(config: Config, data: Source | None) -> tuple[list[str] | None, str]:
    """The class names and the task of `data`, or of the cfg's own data, if there is any."""
    from darkpy.data.splits.dataset import classes_and_task  # slow, and a run knows its own

    source = own_source(config) if data is None else data_source(config, data)
    options = ReadOptions.for_new_model(config.net.dataset)
    return (None, "") if source is None else classes_and_task(source, options)


def class_count(
    config: Config, labels: list[str] | None, weights: Path | None = None
) -> int | None:
    """What `output=classes` stands for; None if the cfg does not say that."""
    if not config.has_open_classes:
        return None
    if labels:
        return len(labels)
    if weights and (count := count_classes(config, weights)):
        return count
    log.info("with no data to count them in, assuming %d classes", ASSUMED_CLASSES)
    return ASSUMED_CLASSES


def resolve_normalisation(
    config: Config, weights: Path | None, is_start: bool, threads: int | None
) -> Config:
    """Measure `mean=auto` and `std=auto` on the cfg's data, if the net is yet to be trained."""
    net = config.net
    if "auto" not in (net.input.mean, net.input.std):
        return config
    source = own_source(config)
    if weights and not (is_start and source):
        raise config.net_section.error(
            f"{weights} has no description, so nothing tells what `auto` came to",
            "mean" if net.input.mean == "auto" else "std",
            "name the run folder as the model, or write the numbers from its model.cfg here",
        )
    if source is None:
        return with_normalisation(config, 0, 1)
    from darkpy.data.splits.dataset import open_dataset

    dataset = open_dataset(source, net, threads or default_threads())
    return with_normalisation(config, *dataset.normalisation(net))


def with_normalisation(config: Config, mean: object, std: object) -> Config:
    """Replace each `auto`, and leave given numbers as they are."""
    found = {"mean": mean, "std": std}
    return config.with_net(
        **{key: found[key] for key in found if getattr(config.net.input, key) == "auto"}
    )
