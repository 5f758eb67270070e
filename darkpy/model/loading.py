"""From the MODEL and WEIGHTS arguments to a Model.

Weights that darkpy wrote run as their description says, and any others as the cfg says. A cfg that
is named with described weights gives the layers, and the input keys changed in it since training.
"""

import os
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from darkpy.config import Config, find_cfg, load_config
from darkpy.data.names import imagenet_names
from darkpy.data.sources.options import ReadOptions
from darkpy.data.sources.readers import Source, locate
from darkpy.engine.runtime.threads import default_threads
from darkpy.errors import DarkpyError, check_paths, log
from darkpy.layers import build_layers
from darkpy.model.description import Description, TrainingData
from darkpy.model.model import Model
from darkpy.model.novelty import NoveltyCheck
from darkpy.model.run import (
    FAMILIAR,
    HOME,
    Run,
    differs,
    find_run,
    latest_run,
    latest_run_of,
    run_at,
)
from darkpy.model.weights import (
    FoundWeights,
    find_weights,
    is_on_hub,
    is_weights_file,
    pretrained_of,
)
from darkpy.network.tensors import is_safetensors
from darkpy.network.weights import count_classes, load_weights, start_from_weights
from darkpy.shell import command
from darkpy.tasks import for_task

PathLike = str | os.PathLike[str]


@dataclass(frozen=True)
class FoundModel:
    """What the arguments turned out to mean."""

    config: Config
    weights: Path | None = None  # None for a newly initialised network
    classes: list[str] | None = None  # the names that come with the weights
    description: Description | None = None
    run: Run | None = None  # the folder that describes the weights, if one does
    is_best_of_run: bool = False  # the run's cfg and best.weights, which its report is about
    is_start: bool = False  # the weights need not hold the whole net, as for `darkpy train`

    @property
    def trained_on(self) -> TrainingData | None:
        return self.description.trained_on if self.description else None


def load(
    model: PathLike,
    weights: PathLike | None = None,
    seed: int = 0,
    threads: int | None = None,
    plain: bool = False,
) -> Model:
    """A run folder's best model, or a cfg with `weights`.

    A cfg alone has its `pretrained` weights, and is newly initialised where those do not reach.
    """
    return build_model(find_model(model, weights, trained=False), None, seed, threads, plain)


def find_model(
    model: PathLike | None, weights: PathLike | None, trained: bool = True
) -> FoundModel:
    """With `trained`, a cfg alone means its latest run; without, it means a net to be trained."""
    check_paths(model=model, weights=weights)
    if model and not weights and (is_weights_file(model) or is_on_hub(model)):
        model, weights = None, model
    found = find_weights(weights) if weights else None
    if found and not model:
        return choose_described(found)
    named = find_cfg_or_run(model) if model else latest_run()
    if isinstance(named, Path) and trained and not found:
        named = latest_run_of(named) or named
    if isinstance(named, Run):
        if found and not found.description:
            found = FoundWeights(found.path, named.description(), named)
        return choose_described(found or find_weights(named), is_best_of_run=not found)
    config = load_config(named)
    if found:
        return choose_with_cfg(config, found)
    if pretrained := pretrained_of(config):
        log.info("using the pretrained weights %s", pretrained)
        return choose_with_cfg(config, find_weights(pretrained), is_start=not trained)
    if trained:
        raise untrained(config.path)
    return FoundModel(config)


def choose_described(found: FoundWeights, is_best_of_run: bool = False) -> FoundModel:
    path, description, run = found
    if description is None:
        raise DarkpyError(f"{path} holds only numbers\nhelp: name its cfg, with --weights")
    if run:
        announce(run)
    config = run.config() if run else description.config(path)
    return FoundModel(config, path, description.classes, description, run, is_best_of_run)


def choose_with_cfg(config: Config, found: FoundWeights, is_start: bool = False) -> FoundModel:
    path, description, run = found
    # The outputs of weights with a calibration mean nothing without it, even as a start.
    applies = description if description and (description.calibration or not is_start) else None
    if applies:
        config = for_task(applies.applied_to(config))[0]
        applies.compare_layers(config)
    elif description:  # training would keep the cfg's input, but for its size
        trained = description.config(path).net.input
        config = with_normalisation(description.size_applied_to(config), trained.mean, trained.std)
    if is_safetensors(path) and config.net.input.crop_fraction < 1:  # their makers crop the centre
        config = config.with_net(resize=config.net_section.text("resize", "crop"))
    classes = (description.classes if description else None) or cfg_names(config, path)
    return FoundModel(config, path, classes, applies, run, is_start=is_start)


def find_cfg_or_run(model: PathLike) -> Run | Path:
    """A run folder, else a cfg, else a run's name under weights/."""
    if run := run_at(model):
        return run
    try:
        return find_cfg(Path(model))
    except DarkpyError:
        if Path(model).suffix == ".cfg":
            raise
        return find_run(model)


def untrained(cfg: Path) -> DarkpyError:
    return DarkpyError(
        f"{cfg.name} has no run under {HOME}/, and so no trained weights\n"
        f"help: train it with `{command('train', cfg)}`, name a run folder, or give --weights"
    )


def announce(run: Run) -> None:
    log.info("using the run %s", run.path)
    if run.has_state and not run.record.finished:
        log.warning("that run is unfinished: it is at iteration %d", run.record.iteration)
    if run.has_state and differs(run, Path(run.record.cfg_path)):
        log.warning("%s has been edited since; the run keeps its own copy", run.record.cfg_path)


def build_model(
    choice: FoundModel,
    data: Source | None = None,
    seed: int = 0,
    threads: int | None = None,
    plain: bool = False,
) -> Model:
    """Where the weights bring no class names, those of `data` or of the cfg's own data serve."""
    config = resolve_normalisation(choice.config, choice.weights, choice.is_start, threads)
    labels = choice.classes or known_targets(config, data)[0]
    model = Model(config, class_count(config, labels, choice.weights), seed, threads, plain)
    if choice.weights:
        (start_from_weights if choice.is_start else load_weights)(model, choice.weights)
    model.description = described = choice.description
    if choice.weights and (described or not choice.is_start):
        calibration = described.calibration if described else {}
        model.task.load_calibration(calibration, choice.weights.name)
    run = choice.run
    if (
        run
        and run.has_state
        and config.net.start.solve
        and config.render() == run.config().render()
    ):
        stored = run.read_member(FAMILIAR)
        model.familiar = NoveltyCheck.from_bytes(stored) if stored else None
    if len(labels or ()) != model.outputs and choice.weights and not choice.is_start:
        labels = model.task.names_near(choice.weights, config.path) or labels
    if labels and len(labels) == model.outputs:
        model.labels, model.run = labels, choice.run
    elif labels and choice.weights:
        log.warning(
            "%d class names do not fit %d outputs; using numbers", len(labels), model.outputs
        )
    return model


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
