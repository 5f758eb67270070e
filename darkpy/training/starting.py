"""Setting up the Session of a new run."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from darkpy.config import Config
from darkpy.config.darknet_notes import darknet_notes
from darkpy.config.parser import COMMENT
from darkpy.data.batches import Batches
from darkpy.data.names import moves_a_class
from darkpy.data.progress import Progress
from darkpy.data.sources.darknet import is_data_file
from darkpy.data.sources.readers import Source
from darkpy.data.splits.dataset import Dataset, open_dataset
from darkpy.errors import DarkpyError, log
from darkpy.files import read_text
from darkpy.inference.hub import is_on_hub
from darkpy.inference.loading import (
    ASSUMED_CLASSES,
    PathLike,
    data_source,
    find_weights,
    pretrained_of,
    with_normalisation,
)
from darkpy.inference.model import Model, check_classifier
from darkpy.layers.layer import head_of
from darkpy.network.footprint import check_training_fits
from darkpy.network.share import Place, share_of
from darkpy.network.weights import start_from_weights
from darkpy.runs.claiming import check_free, new_run
from darkpy.runs.record import Record
from darkpy.training.backup import Backup
from darkpy.training.session import Session
from darkpy.training.team import current_team


class NothingToTrain(DarkpyError):
    """The weights have already seen as many images as the cfg asks for."""


@dataclass(frozen=True)
class Start:
    """What `darkpy train` was asked for."""

    config: Config
    data: Source | None = None
    weights: PathLike | None = None
    out: Path | None = None
    seed: int = 0
    threads: int | None = None
    plain: bool = False
    keep_seen: bool = False  # as Darknet: take up the schedule where the weights file left it
    backup: Path | None = None  # as Darknet: also write this path with _last.weights and _final


@contextmanager
def new_session(start: Start, progress: Progress) -> Iterator[Session]:
    """Everything that can be wrong with the request is found before a folder is made."""
    team = current_team()
    config, threads = start.config, start.threads or team.default_threads()
    cfg_text = read_text(config.path)
    check_network(config, start.seed, start.threads)
    if start.out:
        check_free(start.out)
    backup = Backup(start.backup) if start.backup else None
    source = data_source(config, start.data)
    if source is None:
        message = "this cfg names no data to train on"
        raise config.net_section.error(message, help="add --data FOLDER, or a line `data=FOLDER`")
    origin = start.weights or pretrained_of(config)
    weights, weights_run = find_weights(origin) if origin else (None, None)
    if is_for_darknet(config, source):
        for note in darknet_notes(config):
            log.info(note)
    config = config.with_net(pretrained=None, names=None)  # a run has its own weights and names

    dataset = open_dataset(source, config.net, threads, progress)
    config = with_normalisation(config, *dataset.normalisation(config.net))
    net, batches = prepare(config, dataset, start.seed, threads, start.plain, team.place)
    if all(layer.frozen for layer in net.layers if layer.params):
        advice = "a layer with weights must come after the last `stopbackward`"
        raise head_of(net.layers).section.error("no layer can learn", help=advice)
    if config.net.schedule.patience and not dataset.validation:
        config.net_section.warn("`patience` has no effect without a validation split", "patience")
    if net.share.mini_batch == 1 and any("scales" in layer.params for layer in net.layers):
        message = (
            "batchnorm sees one image at a time, which trains badly; "
            "make batch / subdivisions 8 or more"
        )
        config.net_section.warn(message, "batch")
    if weights:
        old = weights_run.labels if weights_run else None
        other_classes = bool(old and not same_classes(old, dataset.classes))
        seen = start_from_weights(net, weights, len(old) if old else None, other_classes)
        if start.keep_seen and start.weights:
            net.iteration, net.seen = seen // config.net.optimiser.batch, seen
    if 0 < net.config.net.schedule.max_batches <= net.iteration:
        raise NothingToTrain(f"{weights} is already at iteration {net.iteration}, the cfg's end")
    if net.iteration:
        log.info("going on from iteration %d; -clear starts the schedule again", net.iteration)
    if not weights and any(layer.frozen and layer.params for layer in net.layers):
        log.warning("no weights are given, so the frozen layers keep their random ones")

    data = source if isinstance(source, str) else None
    spellable = data and data.isprintable() and not COMMENT.search(data)
    record = Record(
        cfg_path=str(config.path.resolve()),
        cfg_text=cfg_text,
        model_cfg=config.with_net(data=data if spellable else None).render(net.outputs),
        auto_keys=[
            key for key in ("mean", "std") if getattr(start.config.net.input, key) == "auto"
        ],
        labels=dataset.classes,
        data=data,
        fingerprint=dataset.fingerprint(),
        appearance=dataset.appearance(),
        held_out=dataset.held_out,
        train_images=len(dataset.train),
        validation_images=len(dataset.validation or ()),
        seed=net.seed,
        threads=threads,
        asked_threads=start.threads,
        ranks=team.place.ranks,
        plain=start.plain,
        start_weights=str(origin if is_on_hub(origin) else weights.absolute()) if weights else None,
        start_iteration=net.iteration,
        iteration=net.iteration,
        last_iteration=net.config.net.schedule.max_batches,
        backup=str(start.backup.absolute()) if start.backup else None,
    )
    with new_run(config.name, start.out) as run:
        run.record = record
        session = Session(run, net, dataset, batches)
        session.save_checkpoint()  # from here on, the run can be resumed
        session.backup = backup
        yield session


def is_for_darknet(config: Config, source: Source) -> bool:
    """Whether Darknet could train this: on its own lists, or by a cfg without darkpy's keys."""
    counts_batches = config.net.schedule.max_batches and not config.net_section.is_overridden(
        "max_batches"
    )
    return is_data_file(source) or bool(counts_batches and not config.net.dataset.data)


def same_classes(old: list[str], new: list[str]) -> bool:
    """Whether a head still serves: some may have been renamed, but not all, and none has moved."""
    return len(old) == len(new) and bool(set(old) & set(new)) and not moves_a_class(old, new)


def check_network(config: Config, seed: int, threads: int | None) -> None:
    """Find mistakes in the cfg and the arguments now, and not after the data has been decoded."""
    classes = ASSUMED_CLASSES if config.has_open_classes else None
    net = Model(with_normalisation(config, 0, 1), classes, seed, threads)
    check_classifier(config)
    check_training_fits(config, net.layers, current_team().place)


def prepare(
    config: Config, dataset: Dataset, seed: int, threads: int, plain: bool, place: Place
) -> tuple[Model, Batches]:
    classes, share = len(dataset.classes), share_of(config.net, place)
    batches = Batches(dataset.train, config.net, classes, seed, threads, share.part)
    if config.net.schedule.epochs:
        config = config.with_net(max_batches=config.net.schedule.epochs * batches.per_epoch)
    net = Model(config, classes, seed, threads, plain)
    net.labels, net.share = dataset.classes, share
    check_training_fits(config, net.layers, place)  # now that the classes are known
    return net, batches
