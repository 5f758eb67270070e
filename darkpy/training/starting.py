"""Setting up the Session of a new run."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from darkpy.config import Config, load_config
from darkpy.config.darknet_notes import darknet_notes
from darkpy.config.parser import COMMENT
from darkpy.data.augmentation.variations import stored_view
from darkpy.data.batches import Batches
from darkpy.data.names import moves_a_class
from darkpy.data.pictures.digits import are_like_mnist
from darkpy.data.progress import Progress
from darkpy.data.sources.darknet import is_data_file
from darkpy.data.sources.readers import Source
from darkpy.data.splits.dataset import Dataset, EarlierRun, open_dataset
from darkpy.data.splits.seen import Seen
from darkpy.errors import DarkpyError, check_type, log
from darkpy.files import read_text
from darkpy.inference.completing import data_source, known_targets, with_normalisation
from darkpy.inference.hub import is_on_hub
from darkpy.inference.loading import PathLike
from darkpy.inference.model import Model
from darkpy.inference.weights_source import FoundWeights, find_weights, pretrained_of
from darkpy.layers.layer import LossLayer, head_of
from darkpy.network.footprint import check_training_fits
from darkpy.network.resizing import check_resizable
from darkpy.network.share import Place, share_of
from darkpy.network.weights import start_from_weights
from darkpy.runs.claiming import check_free, new_run
from darkpy.runs.description import Description, TrainingData
from darkpy.runs.folder import FOLDS, SEEN
from darkpy.runs.record import Record
from darkpy.shell import command
from darkpy.tasks import TASKS, for_task, task_of
from darkpy.tasks.task import Task
from darkpy.training.backup import Backup
from darkpy.training.checks import (
    check_batchnorm,
    check_burn_in,
    check_network,
    check_new_head,
    check_solving_and_folds,
)
from darkpy.training.folds import Folds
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


def default_cfg(data: Source | None, overrides: Mapping[str, object]) -> str:
    """The bundled cfg for the task that the data poses."""
    check_type("overrides", overrides, Mapping, 'a dict such as {"epochs": 3}')
    keys = {key: overrides[key] for key in ("data", "label", "images", "task") if key in overrides}
    was_disabled, log.disabled = log.disabled, True  # training will make the same remarks
    try:
        config = load_config(Task.default_cfg, keys)
        task = config.net.dataset.task or known_targets(config, data)[1]
    finally:
        log.disabled = was_disabled
    return TASKS.get(task, Task).default_cfg


@contextmanager
def new_session(start: Start, progress: Progress) -> Iterator[Session]:
    """Everything that can be wrong with the request is found before a folder is made."""
    team = current_team()
    config, threads = start.config, start.threads or team.default_threads()
    cfg_text = read_text(config.path)
    unloaded = check_network(config, start.seed, start.threads, team.place)
    origin = start.weights or pretrained_of(config)
    if not origin:  # otherwise these depend on what the weights hold, and come later
        check_new_head(unloaded)
        check_batchnorm(unloaded, team.place.ranks)
    del unloaded
    if start.out:
        check_free(start.out)
    backup = Backup(start.backup) if start.backup else None
    source = data_source(config, start.data)
    if source is None:
        message = "this cfg names no data to train on"
        raise config.net_section.error(message, help="add --data FOLDER, or a line `data=FOLDER`")
    try:
        found = find_weights(origin) if origin else None
    except DarkpyError as error:
        if start.weights or not is_on_hub(origin) or config.net.head:  # `small` finds no boxes
            raise
        small = command("train", "small", "--data", source if isinstance(source, str) else "DATA")
        raise DarkpyError(f"{error}\nhelp: or run `{small}`, which needs no download") from None
    weights = found.path if found else None
    trained = found.description.trained_on if found and found.description else None
    if found and found.description:
        config = found.description.size_applied_to(config)
    if is_for_darknet(config, source):
        for note in darknet_notes(config):
            log.info(note)
    config = config.with_net(pretrained=None, names=None)  # a run has its own weights and names

    config, dataset = with_data(config, source, threads, progress, trained)
    config = with_normalisation(config, *dataset.normalisation(config.net))
    config = fitted(config, dataset, found.description if found else None)
    net, batches = prepare(config, dataset, start.seed, threads, start.plain, team.place)
    net.task.calibrate(dataset.train.labels)
    if config.net.schedule.patience and not dataset.validation:
        config.net_section.warn("`patience` has no effect without a validation split", "patience")
    if found:
        seen = load_start(net, found, dataset)
        if start.keep_seen and start.weights:
            net.seen = seen
    if 0 < net.config.net.schedule.max_batches <= net.trainer.iteration:
        raise NothingToTrain(
            f"{weights} is already at iteration {net.trainer.iteration}, the cfg's end"
        )
    check_batchnorm(net, team.place.ranks)
    check_solving_and_folds(net, team.place.ranks)
    check_burn_in(net.config)
    if net.trainer.iteration:
        log.info(
            "going on from iteration %d; -clear starts the schedule again", net.trainer.iteration
        )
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
        start_iteration=net.trainer.iteration,
        iteration=net.trainer.iteration,
        last_iteration=net.config.net.schedule.max_batches,
        backup=str(start.backup.absolute()) if start.backup else None,
        calibration=net.task.calibration,
    )
    with new_run(config.name, start.out) as run:
        run.record = record
        stored = {SEEN: trained.seen} if trained and trained.seen else {}
        if dataset.folds is not None:
            stored[FOLDS] = Folds.new(dataset.folds, dataset.train.labels, net.outputs).to_bytes()
        session = Session(run, net, dataset, batches, stored)
        session.save_checkpoint()  # from here on, the run can be resumed
        session.checkpoints.backup = backup
        yield session


def with_data(
    config: Config, source: Source, threads: int, progress: Progress, trained: TrainingData | None
) -> tuple[Config, Dataset]:
    """Open the data, and fit the cfg to the task that its labels pose."""
    earlier = None
    if trained and trained.seen:
        contains = Seen.from_bytes(trained.seen).contains
        earlier = EarlierRun(partial(contains, progress=progress, by_label=False), trained.held_out)
    dataset = open_dataset(source, for_task(config)[0].net, threads, progress, earlier=earlier)
    config, notes = for_task(config, dataset.task)
    if stored_view(config.net, dataset.train.pixels.listing) != dataset.train.pixels.view:
        # Without the augmentation that the task has turned off, the images are stored smaller.
        dataset = open_dataset(source, config.net, threads, progress, earlier=earlier)
    train = dataset.train
    if config.net.input.prepare and not are_like_mnist(
        train.images(slice(0, None, len(train) // 100 + 1))
    ):
        config = config.with_net(prepare=None)
        notes.append("these images are not like MNIST's, so `prepare` is left out")
    for note in notes:
        log.info("%s", note)
    return config, dataset


def fitted(config: Config, dataset: Dataset, start: Description | None) -> Config:
    """Give the layers what they take from the data. Heads that are loaded keep their anchors."""
    if start and same_classes(names_known_to(start, dataset), dataset.classes):
        config = start.anchors_applied_to(config)
    train, classes = dataset.train, len(dataset.classes)
    config, notes = task_of(config).fit(config, classes, train.labels, train.summaries("size"))
    for note in notes:
        log.info("%s", note)
    return config


def is_for_darknet(config: Config, source: Source) -> bool:
    """Whether Darknet could train this: on its own lists, or by a cfg without darkpy's keys."""
    counts_batches = config.net.schedule.max_batches and not config.net_section.is_overridden(
        "max_batches"
    )
    is_darknets = is_data_file(source) or bool(counts_batches and not config.net.dataset.data)
    return is_darknets and not config.net.start.solve


def load_start(net: Model, found: FoundWeights, dataset: Dataset) -> int:
    """Load the starting weights, and return how many images they have seen."""
    old = names_known_to(found.description, dataset)
    same_task = not found.description or task_of(found.description.config(found.path)) is type(
        net.task
    )
    is_reordered = old != dataset.classes and sorted(old) == sorted(dataset.classes)
    reorders = same_task and is_reordered and has_a_row_per_class(net)
    other_classes = bool(
        old and not reorders and not (same_task and same_classes(old, dataset.classes))
    )
    seen, loaded = start_from_weights(net, found.path, len(old) or None, other_classes)
    head = head_of(net.layers)
    if head.index not in loaded:
        check_new_head(net)
    elif reorders:
        row_of = {name: row for row, name in enumerate(old)}
        for param in head.params.values():
            param.values = param.values[[row_of[name] for name in dataset.classes]]
    return seen


def names_known_to(description: Description | None, dataset: Dataset) -> list[str]:
    """The weights' classes: as renamed in labels.txt, unless the data keeps the old names."""
    new = (description.classes if description else None) or []
    if not (description and description.trained_on):
        return new
    trained, names = description.trained_on, set(dataset.classes)
    if dataset.fingerprint()["train"] == trained.fingerprint["train"]:
        return trained.classes
    return max(new, trained.classes, key=lambda known: len(names.intersection(known)))


def has_a_row_per_class(net: Model) -> bool:
    """Whether the head alone decides which output a class has."""
    head = head_of(net.layers)
    later = net.layers[head.index + 1 :]
    is_alone = all(isinstance(x, LossLayer) or x.kind in ("avgpool", "dropout") for x in later)
    return is_alone and head.shape.channels == net.outputs and getattr(head, "groups", 1) == 1


def same_classes(old: list[str], new: list[str]) -> bool:
    """Whether a head still serves: some classes keep their names, and none has moved."""
    return len(old) == len(new) and bool(set(old) & set(new)) and not moves_a_class(old, new)


def prepare(
    config: Config, dataset: Dataset, seed: int, threads: int, plain: bool, place: Place
) -> tuple[Model, Batches]:
    classes, share = len(dataset.classes), share_of(config.net, place)
    batches = Batches(dataset.train, config.net, classes, seed, threads, share.part)
    if config.net.schedule.epochs:
        config = config.with_net(max_batches=config.net.schedule.epochs * batches.per_epoch)
    net = Model(config, classes, seed, threads, plain)
    net.labels, net.trainer.share = dataset.classes, share
    check_resizable(config, net.layers)
    check_training_fits(config, net.layers, place, plain)  # now that the classes are known
    return net, batches
