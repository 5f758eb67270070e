"""From the MODEL and WEIGHTS arguments to a Model.

Weights that darkpy wrote run as their description says, and any others as the cfg says. A cfg that
is named with described weights gives the layers, and the input keys changed in it since training.
"""

import os
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from darkpy.config import Config, find_cfg, load_config, parse_config
from darkpy.data.discover import Data, Source, find_plan, open_source
from darkpy.data.names import imagenet_names
from darkpy.data.plan import Plan
from darkpy.engine.runtime.threads import default_threads
from darkpy.errors import DarkpyError, check_paths, check_type, counted, log
from darkpy.layers import build_layers
from darkpy.model.description import description_path
from darkpy.model.model import Model
from darkpy.model.novelty import NoveltyCheck
from darkpy.model.run import BEST, FAMILIAR, HOME, MODEL_CFG, Run, find_run, latest_run_of, run_at
from darkpy.model.weights import (
    FoundWeights,
    described_by,
    find_weights,
    is_on_hub,
    is_weights_file,
    pretrained_of,
)
from darkpy.network.tensors import is_safetensors
from darkpy.network.weights import count_classes, load_weights, start_from_weights
from darkpy.shell import command
from darkpy.tasks import for_task, tasks_for

PathLike = str | os.PathLike[str]

ASSUMED_CLASSES = 10
FREE_KEYS = (
    "width", "height", "tile", "resize", "crop_fraction", "interpolation", "antialias", "test_flip",
)  # fmt: skip


def load(
    model: PathLike,
    weights: PathLike | None = None,
    seed: int = 0,
    threads: int | None = None,
    plain: bool = False,
    *,
    overrides: Mapping[str, object] = {},
) -> Model:
    """A run folder's best model, or a cfg with `weights`.

    A cfg alone has its `pretrained` weights, and is newly initialised where those do not reach.

    overrides  other keys for the input, as with `predict --set`: {"tile": 640}
    """
    return load_model(
        model, weights, trained=False, overrides=overrides, seed=seed, threads=threads, plain=plain
    )


def load_model(
    model: PathLike | None, weights: PathLike | None = None, *, trained: bool = True, **how: Any
) -> Model:
    """The model that a command's arguments mean; by default that of the latest run.

    trained  whether a cfg alone means its latest run, or else a net that is yet to be trained
    how      as for `model_of`
    """
    check_paths(model=model, weights=weights)
    if model and not weights and (is_weights_file(model) or is_on_hub(model)):
        model, weights = None, model
    found = find_weights(weights) if weights else None
    if found and not model:
        return model_of(_own_config(found), found, **how)

    named = find_cfg_or_run(model) if model else find_run(None)
    if isinstance(named, Path) and trained and not found:
        named = latest_run_of(named) or named
    if isinstance(named, Run):
        found = found or find_weights(named)
        found = found if found.description else described_by(named, found.path)
        return model_of(_own_config(found), found, **how)

    config, is_start = load_config(named), not (trained or found)
    if not found and (pretrained := pretrained_of(config)):
        log.info("using the pretrained weights %s", pretrained)
        found = find_weights(pretrained)
    if trained and not found:
        raise untrained(config.path)
    return model_of(as_described(config, found, is_start), found, is_start, **how)


def _own_config(found: FoundWeights) -> Config:
    path, description, run = found
    if description is None:
        raise DarkpyError(f"{path} holds only numbers\nhelp: name its cfg, with --weights")
    if run is None:
        return parse_config(description.cfg, description_path(path))
    log.info("using the run %s", run.path)
    if run.has_state and not run.record.finished:
        log.warning("that run is unfinished: it is at iteration %d", run.record.iteration)
    if run.has_state and run.record.differs_from(Path(run.record.cfg_path)):
        log.warning("%s has been edited since; the run keeps its own copy", run.record.cfg_path)
    return run.config()


def as_described(config: Config, found: FoundWeights | None, is_start: bool = False) -> Config:
    """A named cfg, with the input that these weights need."""
    described, input = found and found.description, config.net.input
    if described and (described.calibration or not is_start):
        config = for_task(described.applied_to(config))[0]
        described.compare_layers(config)
    elif described:  # Training would keep the cfg's input, but for its size.
        input = described.trained.net.input
        config = described.size_applied_to(config).with_measured(mean=input.mean, std=input.std)
    elif found and is_safetensors(found.path) and input.crop_fraction < 1:  # as their makers do
        config = config.with_net(resize=config.net_section.text("resize", "crop"))
    return config


def untrained(cfg: Path) -> DarkpyError:
    return DarkpyError(
        f"{cfg.name} has no run under {HOME}/, and so no trained weights\n"
        f"help: train it with `{command('train', cfg)}`, name a run folder, or give --weights"
    )


def model_of(
    config: Config, found: FoundWeights | None, is_start: bool = False, *,
    names: list[str] | None = None, data: Data | None = None, overrides: Mapping[str, object] = {},
    seed: int = 0, threads: int | None = None, plain: bool = False,
) -> Model:  # fmt: skip
    """The cfg's net, with these weights.

    is_start  the weights are a start for training, and need not hold the whole net
    names     for the classes, in the place of any that come with the weights
    data      names the classes if nothing else does, in the place of the cfg's own data
    """
    path, described, run = found or (None, None, None)
    config = _without_auto(config, path, is_start, threads)
    names = _class_names(config, found, data) if names is None else names
    classes = _class_count(config, names, path)
    net = Model(with_other_input(config, overrides, classes), classes, seed, threads, plain)
    net.weights_path, net.run = path, run
    if path:
        (start_from_weights if is_start else load_weights)(net, path)
        # The outputs of weights with a calibration mean nothing without it, even as a start.
        if not is_start or (described and described.calibration):
            net.description = described
            net.task.load_calibration(described.calibration if described else {}, path.name)
        if not is_start and len(names or ()) != net.outputs:
            names = net.task.names_near(path, config.path) or names
    if names and len(names) == net.outputs:
        net.labels = names
    elif names and path:
        count = counted(len(names), "class name")
        log.warning("%s cannot fit %s; using numbers", count, counted(net.outputs, "output"))
    if run and run.has_state and config.render() == run.config().render() and not overrides:
        net.is_best_of_run, stored = path == run.path / BEST, run.read_member(FAMILIAR)
        net.novelty = NoveltyCheck.from_bytes(stored) if stored else None
    return net


def with_other_input(
    config: Config, overrides: Mapping[str, object], classes: int | None
) -> Config:
    """The cfg with these keys, none of which may change what weights it needs."""
    check_type("overrides", overrides, Mapping, 'a dict such as {"tile": 640}')
    if not overrides:
        return config
    for key, value in overrides.items():
        if key not in FREE_KEYS:
            help = f"these can: {', '.join(FREE_KEYS)}"
            raise DarkpyError(f"`{key}` cannot be set on a loaded model\nhelp: {help}")
        if value == "auto":
            raise DarkpyError(f"`{key}=auto` needs training data\nhelp: give a number")
    other = config.with_net(inputs=None, **overrides)
    try:
        layers = build_layers(other, classes)
    except DarkpyError as error:
        raise DarkpyError(f"{error}\nhelp: most nets need sides that are multiples of 32") from None
    for before, after in zip(build_layers(config, classes), layers):
        if any(x.shape != after.params[name].shape for name, x in before.params.items()):
            size = f"{config.net.input.width}x{config.net.input.height}"
            raise DarkpyError(
                f"layer {after.index}, [{after.kind}], has weights for an input of {size} only\n"
                "help: leave `width` and `height` as they are, or train at the new size"
            )
    return other


def find_cfg_or_run(model: PathLike) -> Run | Path:
    """A run folder, else a cfg, else a run's name under weights/."""
    if run := run_at(model):
        return run
    try:
        return find_cfg(Path(model))
    except DarkpyError:
        if Path(model).suffix == ".cfg" or Path(model).is_file():
            raise
        return find_run(model)


def read_network(
    cfg: str, overrides: Mapping[str, object], data: str | None = None
) -> tuple[Config, int | None]:
    """CFG without weights, and the number of classes if the data or `classes` gives one."""
    named = find_cfg_or_run(cfg)
    config = load_config(named if isinstance(named, Path) else named.path / MODEL_CFG, overrides)
    plan = _data_plan(config, data) if data or config.has_open_classes else None
    config = for_task(config, plan.task if plan else "")[0]
    return config, len(plan.classes) if plan and plan.classes else _class_count(config, None, None)


def data_source(config: Config, data: Data | None) -> Source | None:
    """DATA as given, or else the cfg's `data` key."""
    if data is not None:
        return open_source(data)
    if not config.net.dataset.data:
        return None
    try:
        return open_source(config.net.dataset.data, config.folder_for("data"))
    except DarkpyError as error:
        message, _, advice = str(error).partition("\nhelp: ")
        raise config.net_section.error(message, "data", advice) from None


def own_source(config: Config) -> Source | None:
    """The data that the cfg names, if it is there: a cfg may well be used far from it."""
    with suppress(DarkpyError):
        return data_source(config, None)
    return None


def _data_plan(config: Config, data: Data | None) -> Plan | None:
    """How `data` would be read for this cfg, or else the cfg's own data, if there is any."""
    source = own_source(config) if data is None else open_source(data)
    return find_plan(source, config.net.dataset, tasks=tasks_for(config)) if source else None


def _class_names(config: Config, found: FoundWeights | None, data: Data | None) -> list[str] | None:
    """Those that come with the weights, else those of the cfg's `names` key, else the data's."""
    if found and found.description and found.description.classes is not None:
        return found.description.classes
    if found and config.net.start.names:
        names, count = imagenet_names(), count_classes(config, found.path)
        if len(names) == (count or build_layers(config)[-1].shape.size):
            return names
    plan = _data_plan(config, data)
    return plan.classes if plan else None


def _class_count(config: Config, names: list[str] | None, weights: Path | None) -> int | None:
    """What `output=classes` stands for; None if the cfg does not say that."""
    if not config.has_open_classes:
        return None
    if count := len(names or ()) or (weights and count_classes(config, weights)):
        return count
    log.info("with no data to count them in, assuming %d classes", ASSUMED_CLASSES)
    return ASSUMED_CLASSES


def _without_auto(
    config: Config, weights: Path | None, is_start: bool, threads: int | None
) -> Config:
    """A net that is yet to be trained has `mean` and `std` measured on the cfg's data, if any."""
    net, needed = config.net, ("mean", "std") if is_start else ("mean", "std", "width", "height")
    if not (unknown := [key for key in needed if key in net.auto]):
        return config
    if is_start and (source := own_source(config)):
        from darkpy.data.formats import read
        from darkpy.data.splits.dataset import open_dataset

        listings = read(source, find_plan(source, net.dataset))
        data = open_dataset(listings, net, threads or default_threads(), is_named=source.is_named)
        mean, std = data.normalisation(net)
        return config.with_measured(mean=mean, std=std)
    if weights:
        raise config.net_section.error(
            f"{weights} has no description, so nothing tells what `auto` came to",
            unknown[0],
            "name the run folder as the model, or write the numbers from its model.cfg here",
        )
    return config.with_measured(mean=0, std=1)
