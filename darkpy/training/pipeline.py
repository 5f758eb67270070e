"""`darkpy train`, from top to bottom: request, plan, data, model, train, report."""

import os
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from darkpy.config import Config, load_config, parse_config
from darkpy.config.parser import COMMENT, format_value
from darkpy.config.schedule import Place, share_of
from darkpy.data import formats
from darkpy.data.batches import Batches
from darkpy.data.discover import Data, Source, find_plan, open_source
from darkpy.data.listing import Listing
from darkpy.data.pictures.digits import are_like_mnist
from darkpy.data.plan import Keys, Plan
from darkpy.data.splits.checksums import TrainingChecksums
from darkpy.data.splits.dataset import Dataset, EarlierRun, open_dataset
from darkpy.data.splits.windows import list_windows
from darkpy.errors import DarkpyError, Progress, check_type, log
from darkpy.files import read_text
from darkpy.model.description import INPUT_KEYS, TrainingData
from darkpy.model.loading import data_source
from darkpy.model.model import Model
from darkpy.model.run import FOLDS, MODEL_CFG, SEEN, Record, Run
from darkpy.model.testing import evaluate, unchanged_dataset
from darkpy.model.weights import (
    FoundWeights,
    find_weights,
    is_on_hub,
    keeps_head,
    load_start,
    pretrained_of,
)
from darkpy.model.writer import RunWriter, check_free, new_run, reopened_run
from darkpy.network import check_arguments, restore
from darkpy.network.weights import load_weights
from darkpy.shell import command
from darkpy.tasks import TASKS, for_task, task_of, tasks_for
from darkpy.tasks.evaluation import Epoch
from darkpy.tasks.sizing import sized, with_tile
from darkpy.tasks.task import Task
from darkpy.training import checks
from darkpy.training.checkpoints import Backup, Checkpoints, advice_to_resume
from darkpy.training.folds import Folds
from darkpy.training.results import report
from darkpy.training.session import Session, Trainer, Watcher, current_team
from darkpy.training.sgd import SgdTrainer
from darkpy.training.solving import RidgeTrainer


@dataclass(frozen=True)
class Request:
    """What `darkpy train` was asked for."""

    cfg: Config | Path | None = None  # None for the bundled one of the data's task
    data: Data | None = None
    weights: str | os.PathLike[str] | None = None
    out: Path | None = None
    overrides: Mapping[str, object] = field(default_factory=dict)
    seed: int = 0
    threads: int | None = None
    plain: bool = False
    on_epoch: Callable[[Epoch], object] | None = None
    keep_seen: bool = False  # as Darknet: take up the schedule where the weights file left it
    backup: Path | None = None  # as Darknet: also write this path with _last.weights and so on

    def __post_init__(self) -> None:
        check_type("overrides", self.overrides, Mapping, 'a dict such as {"epochs": 3}')
        check_type("on_epoch", self.on_epoch, Callable | None, "a function")
        check_arguments(self.seed, self.threads)


def train(request: Request, watcher: Watcher) -> Run:
    """Nothing is decoded before the request has been checked, and no folder made before the net."""
    watcher.preparing()

    # 1. The request: the cfg, if one is named, and the data's files.
    named, source = open_request(request)
    backup = Backup(request.backup) if request.backup else None

    # 2. The plan: how those files are to be read. Its task decides the cfg, and so the weights.
    config, plan = choose_plan(request, named, source)
    config, start = choose_start(request, config, source)

    # 3. The data: read the labels, check the cfg against them, and only then decode the pictures.
    listings = formats.read(source, plan, watcher.progress)
    config = sized_for(listings.get("train"), config)
    trainer, team = trainer_of(config), current_team()
    threads = request.threads or team.default_threads()
    checks.check_cfg(config, plan, listings, trainer, request.plain, is_new=start is None)
    dataset = open_dataset(
        listings, config.net, threads, watcher.progress, is_named=source.is_named,
        earlier=earlier_run(start, watcher.progress), folds=trainer.folds(config),
    )  # fmt: skip

    # 4. The model: the cfg with what it takes from the data, and then the starting weights.
    fitted = fitted_to(dataset, config, start)
    net, batches = build_model(fitted, dataset, request.seed, threads, request.plain, team.place)
    start_model(request, net, dataset, start)

    with new_run(config.name, request.out) as run:
        # 5. Train. From the first checkpoint on, the run can be resumed.
        begin_record(run, request, config, fitted, source, plan, dataset, net, start)
        checkpoints = Checkpoints(run, net, first_members(net, dataset, start), backup)
        session = Session(
            run, net, dataset, batches, trainer, checkpoints, watcher, request.on_epoch
        )
        watcher.started(session)
        checkpoints.save()
        trainer.fit(session)

        # 6. The report.
        report(session)
    return Run(run.path)


def resume(folder: Path, request: Request, watcher: Watcher) -> Run:
    """The same six steps, with the cfg, the plan, the split and the weights taken from the run."""
    watcher.preparing()
    with reopened_run(folder) as run:
        # 1. The request.
        record, team = run.record, current_team()
        config = run.config()
        if request.overrides:
            config = parse_config(record.model_cfg, config.path, request.overrides)
            checks.check_amendments(run, config)
        threads = request.threads or record.asked_threads or team.default_threads()
        source = data_source(config, record.data if request.data is None else request.data)
        if source is None:
            help = "pass them to darkpy.resume(run, data=...)"
            raise DarkpyError(f"{folder} was trained on arrays\nhelp: {help}")

        # 2 and 3. The stored plan, and the data, which must be as it was.
        trainer = trainer_of(config)
        dataset = unchanged_dataset(run, source, config.net, threads, watcher.progress)

        # 4. The model.
        net, batches = build_model(config, dataset, record.seed, threads, record.plain, team.place)
        net.labels, net.task.calibration = run.labels, record.calibration
        trainer.check(config, net.layers, len(dataset.train), record.plain)
        state, members = run.read_state()
        checkpoints = Checkpoints(run, net, members, Backup.resumed(run))
        session = Session(
            run, net, dataset, batches, trainer, checkpoints, watcher, request.on_epoch
        )
        if dataset.validation and (leader := session.leader_weights):
            load_weights(net, run.path, leader)  # later epochs are compared with it, image by image
            session.leader_scores = evaluate(net, dataset.validation).image_scores()
        restore(net, state)

        # 5. Train.
        run.keep_edited_cfg()
        record.data, before = source.name or record.data, run.config()
        if config.net != before.net:
            amend(session, config, request.overrides)
        if not record.finished:
            checks.check_resumed(run, before, net)
        watcher.started(session)
        with advice_to_resume(run):
            checkpoints.publish()
        if not record.finished:
            trainer.fit(session)

        # 6. The report.
        report(session)
    return Run(run.path)


def trainer_of(config: Config) -> Trainer:
    return RidgeTrainer() if config.net.start.solve else SgdTrainer()


def open_request(request: Request) -> tuple[Config | None, Source]:
    if request.out:
        check_free(request.out)
    data = request.data if request.data is not None else request.overrides.get("data")
    if request.cfg is None and data is not None:
        return None, open_source(data)  # type: ignore[arg-type]  # open_source checks the type
    config = request.cfg
    if not isinstance(config, Config):
        config = load_config(config or Task.default_cfg, request.overrides)
    if (source := data_source(config, request.data)) is None:
        message = "this cfg names no data to train on"
        raise config.net_section.error(message, help="add --data FOLDER, or a line `data=FOLDER`")
    return config, source


def choose_plan(request: Request, config: Config | None, source: Source) -> tuple[Config, Plan]:
    """The plan, and the cfg with the head and the loss of the plan's task."""
    if config is None:
        given = {str(key).lower(): format_value(value) for key, value in request.overrides.items()}
        keys = {x: given.get(x, "") for x in vars(Keys())}
        plan = find_plan(source, Keys(**keys))
        config = load_config(TASKS[plan.task].default_cfg, request.overrides)
        # The user's own copy of that cfg may say more about the data.
        if any(getattr(config.net.dataset, key) != value for key, value in keys.items()):
            plan = find_plan(source, config.net.dataset, tasks=tasks_for(config))
    else:
        plan = find_plan(source, config.net.dataset, tasks=tasks_for(config))
    config, notes = for_task(config, plan.task)
    for note in notes:
        log.info("%s", note)
    return config, plan


def choose_start(
    request: Request, config: Config, source: Source
) -> tuple[Config, FoundWeights | None]:
    """The weights to start from, and the cfg at the size that they were trained for."""
    origin = request.weights or pretrained_of(config)
    try:
        start = find_weights(origin) if origin else None
    except DarkpyError as error:
        if request.weights or not is_on_hub(origin) or not task_of(config).scratch_cfg:
            raise
        other = command("train", task_of(config).scratch_cfg, "--data", source.name or "DATA")
        raise DarkpyError(f"{error}\nhelp: or run `{other}`, which needs no download") from None
    if start and start.description:
        config = start.description.size_applied_to(config)
    return config, start


def sized_for(train: Listing | None, config: Config) -> Config:
    """The cfg with numbers for an `auto` size or length. Missing pictures are reported later."""
    if not (train and config.auto_sizes and len(train.some_sizes[0])):
        return config
    task, (rows, sizes) = task_of(config), train.some_sizes
    sample, count = train.select(rows, train.origin), len(train)
    detail = task.detail(sample.targets, sizes)
    config = with_tile(config, sizes, detail)
    if config.net.input.tile:
        count = count * len(list_windows(sample, sizes, config.net)) // len(rows)
    return sized(config, count, sizes, detail, task.budget)


def earlier_run(start: FoundWeights | None, progress: Progress) -> EarlierRun | None:
    """What the starting weights were trained on, since those images cannot validate."""
    if not (start and start.description and start.description.seen):
        return None
    contains = TrainingChecksums.from_bytes(start.description.seen).contains
    return EarlierRun(partial(contains, progress=progress, by_label=False), start.held_out)


def fitted_to(dataset: Dataset, config: Config, start: FoundWeights | None) -> Config:
    """The cfg with numbers for each `auto`. Heads that are loaded keep their anchors."""
    train = dataset.train
    config = config.with_net(pretrained=None, names=None)  # a run has its own weights and names
    mean, std = dataset.normalisation(config.net)
    config = config.with_measured(mean=mean, std=std)
    sample = slice(0, None, len(train) // 100 + 1)
    if config.net.input.prepare and not are_like_mnist(train.images(sample)):
        config = config.with_net(prepare=None)
        log.info("these images are not like MNIST's, so `prepare` is left out")
    if start and start.description and keeps_head(start.description, dataset):
        config = start.description.anchors_applied_to(config)
    labels, sizes = dataset.examples.labels, dataset.examples.sizes
    config, notes = task_of(config).fit(config, len(dataset.classes), labels, sizes)
    for note in notes:
        log.info("%s", note)
    return config


def build_model(
    config: Config, dataset: Dataset, seed: int, threads: int, plain: bool, place: Place
) -> tuple[Model, Batches]:
    classes, share = len(dataset.classes), share_of(config.net, place)
    batches = Batches(dataset.examples, config.net, seed, threads, share.part)
    if config.net.schedule.epochs:
        config = config.with_net(max_batches=config.net.schedule.epochs * batches.per_epoch)
    net = Model(config, classes, seed, threads, plain)
    net.labels, net.trainer.share = dataset.classes, share
    return net, batches


def start_model(request: Request, net: Model, dataset: Dataset, start: FoundWeights | None) -> None:
    net.task.calibrate(dataset.train.labels)
    if start:
        seen, has_head = load_start(net, start, dataset)
        if not has_head:
            checks.check_new_head(net.layers)
        if request.keep_seen and request.weights:
            net.seen = seen
    checks.check_start(net, dataset, start)


def begin_record(
    run: RunWriter, request: Request, asked: Config, fitted: Config, source: Source, plan: Plan,
    dataset: Dataset, net: Model, start: FoundWeights | None,
) -> None:  # fmt: skip
    """`asked` is the cfg as it was asked for, and `fitted` has the data's numbers."""
    origin = request.weights or asked.net.start.pretrained
    can_be_written = source.name.isprintable() and not COMMENT.search(source.name)
    config = fitted.with_net(data=source.name if source.name and can_be_written else None)
    config = replace(config.with_classes(net.outputs), path=run.path / MODEL_CFG)
    plan = replace(plan, classes=dataset.classes)
    record = Record(
        cfg_path=str(asked.path.resolve()),
        cfg_text=read_text(asked.path),
        model_cfg=config.render(),
        auto_keys=[key for key in ("mean", "std") if key in asked.net.auto],
        data=source.name or None,
        trained_on=TrainingData(plan, dataset.fingerprint(), dataset.appearance()),
        division=dataset.division,
        train_images=len(dataset.train),
        validation_images=len(dataset.validation or ()),
        seed=net.seed,
        threads=net.threads,
        asked_threads=request.threads,
        ranks=current_team().place.ranks,
        plain=request.plain,
        start_weights=start and str(origin if is_on_hub(origin) else start.path.absolute()),
        start_iteration=net.trainer.iteration,
        iteration=net.trainer.iteration,
        last_iteration=net.config.net.schedule.max_batches,
        began_at=time.time(),
        backup=str(request.backup.absolute()) if request.backup else None,
        calibration=net.task.calibration,
    )
    run.begin(record, config)
    run.written_input = {key: asked.written[key] for key in INPUT_KEYS if key in asked.written}


def first_members(net: Model, dataset: Dataset, start: FoundWeights | None) -> dict[str, bytes]:
    """What state.zip holds from the start: the training images' checksums, and their folds."""
    seen = TrainingChecksums.in_training(dataset)
    if start and start.description and start.description.seen:
        seen = seen.including(TrainingChecksums.from_bytes(start.description.seen))
    members = {SEEN: seen.to_bytes()}
    if dataset.folds is not None:
        members[FOLDS] = Folds.new(dataset.folds, dataset.train.labels, net.outputs).to_bytes()
    return members


def amend(session: Session, config: Config, overrides: Mapping[str, object]) -> None:
    """Take new settings into the record. The schedule is then that of the new length."""
    record, last = session.record, session.net.config.net.schedule.max_batches
    if 0 < last <= record.iteration:
        if record.finished:
            return
        raise DarkpyError(f"the run is at iteration {record.iteration}; it cannot end at {last}")
    settings = ", ".join(f"{key}={value}" for key, value in overrides.items())
    record.amendments.append(f"{settings} from iteration {record.iteration}")
    record.model_cfg, record.last_iteration, record.finished = config.render(), last, False
    session.run.begin(record, config)
    if FOLDS in session.members:  # only the first weights can train them with the new settings
        folds = Folds.from_bytes(session.members.pop(FOLDS))
        record.cross_validation, record.suspects = {}, []
        if record.iteration == record.start_iteration:
            session.members[FOLDS] = replace(folds, done=0).to_bytes()
        else:
            log.info("the cross-validation was of the earlier settings, so it is dropped")
