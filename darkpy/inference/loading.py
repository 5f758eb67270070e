"""From the MODEL and WEIGHTS arguments to a Model."""

import os
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from darkpy.config import Config, find_cfg, load_config
from darkpy.config.parser import read_sections, spell
from darkpy.data.names import imagenet_names
from darkpy.data.sources.readers import Source, locate
from darkpy.engine.runtime.threads import default_threads
from darkpy.errors import DarkpyError, check_paths, log
from darkpy.inference.hub import fetch, is_on_hub
from darkpy.inference.model import Model
from darkpy.layers import build_layers
from darkpy.network.tensors import is_safetensors
from darkpy.network.weights import count_classes, load_weights, start_from_weights
from darkpy.runs import finding
from darkpy.runs.folder import MODEL_CFG, Run
from darkpy.shell import command

PathLike = str | os.PathLike[str]
ASSUMED_CLASSES = 10
INPUT_KEYS = (
    "width", "height", "channels", "resize", "crop_fraction", "interpolation", "antialias",
    "mean", "std",
)  # fmt: skip


@dataclass(frozen=True)
class Choice:
    """What the arguments turned out to mean."""

    config: Config
    weights: Path | None  # None for a newly initialised network
    run: Run | None  # the run that knows most about those weights
    is_best_of_run: bool = False  # its own cfg and best.weights, which its report is about
    is_start: bool = False  # the weights need not hold the whole net, as for `darkpy train`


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
        model, weights = find_weights(model)[1], model  # the run that the file comes from
        if model is None:
            raise DarkpyError(f"{weights} holds only numbers\nhelp: name its cfg, with --weights")
    file, owner = find_weights(weights) if weights else (None, None)
    found = find_model(model) if model else owner or finding.latest_run()
    if isinstance(found, Path):
        run = None if file or not trained else run_of(found)
        if run is None:
            return choose_for_cfg(load_config(found), file, owner, trained)
        found = run
    announce(found)
    return Choice(found.config(), file or found.best_weights, owner or found, not file)


def choose_for_cfg(config: Config, file: Path | None, owner: Run | None, trained: bool) -> Choice:
    pretrained = None if file else pretrained_of(config)
    if pretrained:
        log.info("using the pretrained weights %s", pretrained)
        file, owner = find_weights(pretrained)
    elif trained and not file:
        raise untrained(config.path)
    if file and (trained or not pretrained):
        config = with_input_as_trained(config, file)
    if file and is_safetensors(file) and config.net.input.crop_fraction < 1:  # as they were trained
        config = config.with_net(resize=config.net_section.text("resize", "crop"))
    return Choice(config, file, owner, is_start=bool(pretrained) and not trained)


def with_input_as_trained(config: Config, weights: Path) -> Config:
    """A run may have prepared its pictures otherwise than its cfg says, as with --set. Its values
    replace those that `config` lacks, and those that its own cfg file has kept since."""
    run = finding.run_that_wrote(weights)
    if run is None:
        return config
    trained, section, changes = run.config().net.input, config.net_section, {}
    is_its_cfg = str(config.path.resolve()) == run.record.cfg_path
    then = read_sections(run.record.cfg_text, "")[0].values() if is_its_cfg else {}
    for key in INPUT_KEYS:
        value = getattr(trained, key)
        if key not in section:
            changes[key] = value
        elif getattr(config.net.input, key) not in (value, "auto"):
            remark = f"these weights were trained with `{key}={spell(value)}`"
            if section.text(key) == then.get(key) and not section.is_overridden(key):
                changes[key] = value
                log.info("%s, so that is used", remark)
            else:
                section.warn(remark, key)
    return config.with_net(**changes)


def pretrained_of(config: Config) -> PathLike | None:
    """What the `pretrained` key names."""
    given = config.net.start.pretrained
    if not given or is_on_hub(given):
        return given or None
    path = config.folder_for("pretrained") / Path(given.replace("\\", "/")).expanduser()
    if not os.path.exists(path):
        help = "give a path, which in a cfg is relative to it, or hf:OWNER/NAME"
        raise config.net_section.error(f"there are no weights at {path}", "pretrained", help)
    return path


def is_weights_file(path: PathLike) -> bool:
    return Path(path).suffix == ".weights" or is_safetensors(Path(path))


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


def find_weights(weights: PathLike) -> tuple[Path, Run | None]:
    """The file, and the run that it comes from, if any."""
    if is_on_hub(weights):
        return fetch(str(weights)), None
    path = Path(weights).expanduser()
    if path.is_file():
        run = finding.run_that_wrote(path) or finding.run_at(path.parent)
        return path, None if is_safetensors(path) else run
    if is_weights_file(path):
        raise DarkpyError(f"there is no weights file {path}")
    run = finding.find_run(weights)
    return run.best_weights, run


def run_of(cfg: Path) -> Run | None:
    return finding.run_at(cfg.parent) if cfg.name == MODEL_CFG else finding.latest_run_of(cfg)


def trained_run_of(cfg: Path) -> Run:
    if run := run_of(cfg):
        return run
    raise untrained(cfg)


def untrained(cfg: Path) -> DarkpyError:
    return DarkpyError(
        f"{cfg.name} has no run under {finding.HOME}/, and so no trained weights\n"
        f"help: train it with `{command('train', cfg)}`, or give --weights"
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
    """`data`, or else the cfg's own, stands in for what no run tells: class names and `auto`."""
    config = resolve_normalisation(choice, data, threads)
    own_labels = choice.run.labels if choice.run else cfg_names(config, choice.weights)
    labels = own_labels or known_labels(config, data)
    model = Model(config, class_count(config, labels, choice.weights), seed, threads, plain)
    if choice.weights:
        (start_from_weights if choice.is_start else load_weights)(model, choice.weights)
    if labels and len(labels) == model.outputs:
        model.labels, model.knows_labels, model.run = labels, bool(own_labels), choice.run
    elif labels and choice.weights:
        log.warning(
            "%d class names do not fit %d outputs; using numbers", len(labels), model.outputs
        )
    return model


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


def cfg_names(config: Config, weights: Path | None) -> list[str] | None:
    """What the cfg's `names` key stands for, unless the weights have another number of classes."""
    if not (config.net.start.names and weights):
        return None
    names = imagenet_names()
    classes = count_classes(config, weights) or build_layers(config)[-1].shape.size
    return names if classes == len(names) else None


def known_labels(config: Config, data: Source | None) -> list[str] | None:
    from darkpy.data.splits.dataset import class_names  # slow, and a run knows its own

    source = own_source(config) if data is None else data_source(config, data)
    return None if source is None else class_names(source)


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


def resolve_normalisation(choice: Choice, data: Source | None, threads: int | None) -> Config:
    """Put numbers in the place of mean=auto and std=auto."""
    config, net = choice.config, choice.config.net
    if "auto" not in (net.input.mean, net.input.std):
        return config
    if choice.run:
        trained = choice.run.config().net.input
        return with_normalisation(config, trained.mean, trained.std)
    source = own_source(config) or (None if data is None else data_source(config, data))
    if source is not None:
        from darkpy.data.splits.dataset import open_dataset

        if choice.weights:
            log.info("no run tells these weights' mean and std, so `auto` measures the data")
        dataset = open_dataset(source, net, threads or default_threads())
        return with_normalisation(config, *dataset.normalisation(net))
    if choice.weights:
        raise config.net_section.error(
            "`auto` needs the data that these weights were trained on",
            "mean" if net.input.mean == "auto" else "std",
            "use the run folder as the model: its model.cfg has the numbers",
        )
    return with_normalisation(config, 0, 1)


def with_normalisation(config: Config, mean: object, std: object) -> Config:
    """Replace each `auto`, and leave given numbers as they are."""
    found = {"mean": mean, "std": std}
    return config.with_net(
        **{key: found[key] for key in found if getattr(config.net.input, key) == "auto"}
    )
