"""From the MODEL and WEIGHTS arguments to a Model.

Weights that darkpy wrote run as their description says, and any others as the cfg says. A cfg that
is named with described weights gives the layers, and the input keys changed in it since training.
"""

import os
from dataclasses import dataclass
from pathlib import Path

from darkpy.config import Config, find_cfg, load_config
from darkpy.data.sources.readers import Source
from darkpy.errors import DarkpyError, check_paths, log
from darkpy.inference.completing import (
    cfg_names,
    class_count,
    known_targets,
    resolve_normalisation,
    with_normalisation,
)
from darkpy.inference.familiar import Familiar
from darkpy.inference.hub import is_on_hub
from darkpy.inference.model import Model
from darkpy.inference.weights_source import (
    FoundWeights,
    find_weights,
    is_weights_file,
    pretrained_of,
)
from darkpy.network.tensors import is_safetensors
from darkpy.network.weights import load_weights, start_from_weights
from darkpy.runs import finding
from darkpy.runs.description import Description, TrainingData
from darkpy.runs.folder import FAMILIAR, Run
from darkpy.shell import command
from darkpy.tasks import for_task

PathLike = str | os.PathLike[str]


@dataclass(frozen=True)
class Choice:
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
    return build_model(choose(model, weights, trained=False), None, seed, threads, plain)


def choose(model: PathLike | None, weights: PathLike | None, trained: bool = True) -> Choice:
    """With `trained`, a cfg alone means its latest run; without, it means a net to be trained."""
    check_paths(model=model, weights=weights)
    if model and not weights and (is_weights_file(model) or is_on_hub(model)):
        model, weights = None, model
    found = find_weights(weights) if weights else None
    if found and not model:
        return choose_described(found)
    named = find_model(model) if model else finding.latest_run()
    if isinstance(named, Path) and trained and not found:
        named = finding.latest_run_of(named) or named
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
    return Choice(config)


def choose_described(found: FoundWeights, is_best_of_run: bool = False) -> Choice:
    path, description, run = found
    if description is None:
        raise DarkpyError(f"{path} holds only numbers\nhelp: name its cfg, with --weights")
    if run:
        announce(run)
    config = run.config() if run else description.config(path)
    return Choice(config, path, description.classes, description, run, is_best_of_run)


def choose_with_cfg(config: Config, found: FoundWeights, is_start: bool = False) -> Choice:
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
    return Choice(config, path, classes, applies, run, is_start=is_start)


def find_model(model: PathLike) -> Run | Path:
    """A run folder, else a cfg, else a run's name under weights/."""
    if run := finding.run_at(model):
        return run
    try:
        return find_cfg(Path(model))
    except DarkpyError:
        if Path(model).suffix == ".cfg":
            raise
        return finding.find_run(model)


def untrained(cfg: Path) -> DarkpyError:
    return DarkpyError(
        f"{cfg.name} has no run under {finding.HOME}/, and so no trained weights\n"
        f"help: train it with `{command('train', cfg)}`, name a run folder, or give --weights"
    )


def announce(run: Run) -> None:
    log.info("using the run %s", run.path)
    if run.has_state and not run.record.finished:
        log.warning("that run is unfinished: it is at iteration %d", run.record.iteration)
    if run.has_state and finding.differs(run, Path(run.record.cfg_path)):
        log.warning("%s has been edited since; the run keeps its own copy", run.record.cfg_path)


def build_model(
    choice: Choice,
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
        model.familiar = Familiar.from_bytes(stored) if stored else None
    if len(labels or ()) != model.outputs and choice.weights and not choice.is_start:
        labels = model.task.names_near(choice.weights, config.path) or labels
    if labels and len(labels) == model.outputs:
        model.labels, model.run = labels, choice.run
    elif labels and choice.weights:
        log.warning(
            "%d class names do not fit %d outputs; using numbers", len(labels), model.outputs
        )
    return model
