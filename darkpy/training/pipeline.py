"""`darkpy train`, from top to bottom: request, plan, data, model, train, report."""

import math
import os
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

import numpy as np

from darkpy.config import Config, load_config, parse_config
from darkpy.config.parser import COMMENT, format_value
from darkpy.config.schedule import Place, share_of
from darkpy.data import formats
from darkpy.data.discover import Data, Source, find_plan, open_source
from darkpy.data.listing import Listing
from darkpy.data.pictures.digits import are_like_mnist
from darkpy.data.plan import Keys, Plan
from darkpy.data.splits.checksums import TrainingChecksums
from darkpy.data.splits.dataset import Dataset, EarlierRun, open_dataset
from darkpy.data.splits.split import list_windows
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
from darkpy.network import check_arguments
from darkpy.network.weights import load_weights
from darkpy.shell import command
from darkpy.tasks import for_task, task_named, task_of, tasks_for
from darkpy.tasks.evaluation import Epoch
from darkpy.tasks.sizing import sized, with_tile
from darkpy.tasks.task import Task
from darkpy.training import checks
from darkpy.training.checkpoints import prepare_backup
from darkpy.training.folds import Folds
from darkpy.training.results import report
from darkpy.training.session import Session, Trainer, Watcher, current_team, leader_weights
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


@dataclass
class Job:
    """What a new run's request has come to, once the data has been looked at."""

    request: Request
    source: Source
    plan: Plan
    config: Config  # `read_data` fills in its sizes.
    start: FoundWeights | None
    seen: TrainingChecksums | None  # the images that those weights were trained on
    threads: int


def train(request: Request, watcher: Watcher) -> Run:
    """Nothing is decoded before the request has been checked, and no folder made before the net."""
    watcher.preparing()
    named, source = open_request(request)  # 1. The request: the cfg, if one is named, and the files
    job = plan_job(request, named, source)  # 2. The plan, whose task decides the cfg and weights
    dataset = read_data(job, watcher.progress)  # 3. The data
    config, net = new_model(job, dataset)  # 4. The model
    with new_run(config.name, request.out) as run:
        members = begin_record(run, job, config, dataset, net)
        session = Session(run, net, dataset, trainer_of(config), members, watcher, request.on_epoch)
        session.train()  # 5. Training
        report(session)  # 6. The report
    return Run(run.path)


def resume(folder: Path, request: Request, watcher: Watcher) -> Run:
    """The same, with the cfg, the plan, the split and the weights taken from the run."""
    watcher.preparing()
    with reopened_run(folder) as run:
        config, source = reopen_request(run, request)
        threads = request.threads or run.record.asked_threads or current_team().default_threads()
        dataset = unchanged_dataset(run, source, config.net, threads, watcher.progress)
        net, members, leader_scores = resumed_model(run, config, dataset, threads)
        continue_record(run, request, config, source, dataset, net, members)
        session = Session(run, net, dataset, trainer_of(config), members, watcher, request.on_epoch)
        session.leader_scores = leader_scores
        session.train()
        report(session)
    return Run(run.path)


def trainer_of(config: Config) -> Trainer:
    return RidgeTrainer() if config.net.start.solve else SgdTrainer()


def open_request(request: Request) -> tuple[Config | None, Source]:
    if request.out:
        check_free(request.out)
    if request.backup:
        prepare_backup(request.backup.parent)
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


def plan_job(request: Request, config: Config | None, source: Source) -> Job:
    """The cfg gets the head and loss of the plan's task, and the starting weights' size."""
    plan = None
    if config is None:
        given = {str(key).lower(): format_value(value) for key, value in request.overrides.items()}
        keys = {x: given.get(x, "") for x in vars(Keys())}
        plan = find_plan(source, Keys(**keys))
        config = load_config(task_named(plan.task).default_cfg, request.overrides)
        if any(getattr(config.net.dataset, key) != value for key, value in keys.items()):
            plan = None  # The user's own copy of that cfg says more about the data.
    plan = plan or find_plan(source, config.net.dataset, tasks=tasks_for(config))
    config = noted(*for_task(config, plan.task))

    origin, seen = request.weights or pretrained_of(config), None
    try:
        start = find_weights(origin) if origin else None
    except DarkpyError as error:
        if request.weights or not is_on_hub(origin) or not task_of(config).scratch_cfg:
            raise
        other = command("train", task_of(config).scratch_cfg, "--data", source.name or "DATA")
        raise DarkpyError(f"{error}\nhelp: or run `{other}`, which needs no download") from None
    if start and (described := start.description):
        config = described.size_applied_to(config)
        seen = TrainingChecksums.from_bytes(described.seen) if described.seen else None
    threads = request.threads or current_team().default_threads()
    return Job(request, source, plan, config, start, seen, threads)


def read_data(job: Job, progress: Progress) -> Dataset:
    """Read the labels, check the cfg against them, and only then decode the pictures."""
    listings, earlier = formats.read(job.source, job.plan, progress), None
    job.config = config = sized_for(listings.get("train"), job.config)
    trainer = trainer_of(config)
    checks.check_cfg(config, job.plan, listings, trainer, job.request.plain, is_new=not job.start)
    if job.start and job.seen:
        trained_on = partial(job.seen.contains, progress=progress, by_label=False)
        earlier = EarlierRun(trained_on, job.start.held_out)
    return open_dataset(
        listings, config.net, job.threads, progress,
        earlier=earlier, folds=trainer.folds(config), is_named=job.source.is_named,
    )  # fmt: skip


def sized_for(train: Listing | None, config: Config) -> Config:
    """The cfg with numbers for an `auto` size or length. Missing pictures are reported later."""
    if not (train and config.auto_sizes and len(train.some_sizes[0])):
        return config
    task, (rows, sizes) = task_of(config), train.some_sizes
    sample, count = train.select(rows, train.origin), len(train)
    detail = sample.targets.detail(sizes)
    config = with_tile(config, sizes, detail)
    if config.net.input.tile:
        count = count * len(list_windows(sample, sizes, config.net)) // len(rows)
    return sized(config, count, sizes, detail, task.budget)


def new_model(job: Job, dataset: Dataset) -> tuple[Config, Model]:
    """The cfg with numbers for each remaining `auto`, and its net with the starting weights."""
    request, start, train, examples = job.request, job.start, dataset.train, dataset.examples
    mean, std = dataset.normalisation(job.config.net)
    config = job.config.with_net(pretrained=None, names=None)  # A run has its own of both.
    config = config.with_measured(mean=mean, std=std)
    sample = slice(0, None, len(train) // 100 + 1)
    if config.net.input.prepare and not are_like_mnist(train.images(sample)):
        config = config.with_net(prepare=None)
        log.info("these images are not like MNIST's, so `prepare` is left out")
    if start and start.description and keeps_head(start.description, dataset):
        config = start.description.anchors_applied_to(config)
    config = noted(
        *task_of(config).fit(config, len(dataset.classes), examples.labels, examples.sizes)
    )

    net = build_model(
        config, dataset, request.seed, job.threads, request.plain, current_team().place
    )
    net.task.calibrate(train.labels)
    if start:
        seen, has_head = load_start(net, start, dataset)
        if not has_head:
            checks.check_new_head(net.layers)
        if request.keep_seen and request.weights:
            net.seen = seen
    checks.check_start(net, dataset, start)
    return config, net


def build_model(
    config: Config, dataset: Dataset, seed: int, threads: int, plain: bool, place: Place
) -> Model:
    if epochs := config.net.schedule.epochs:
        per_epoch = math.ceil(len(dataset.examples) / config.net.optimiser.batch)
        config = config.with_net(max_batches=epochs * per_epoch)
    net = Model(config, len(dataset.classes), seed, threads, plain)
    net.labels, net.trainer.share = dataset.classes, share_of(config.net, place)
    return net


def noted(config: Config, notes: list[str]) -> Config:
    for note in notes:
        log.info("%s", note)
    return config


def begin_record(
    run: RunWriter, job: Job, config: Config, dataset: Dataset, net: Model
) -> dict[str, bytes]:
    """Returns what else state.zip holds from the start."""
    request, source, asked, start = job.request, job.source, job.config, job.start
    origin = request.weights or asked.net.start.pretrained
    can_be_written = source.name.isprintable() and not COMMENT.search(source.name)
    config = config.with_net(data=source.name if source.name and can_be_written else None)
    config = replace(config.with_classes(net.outputs), path=run.path / MODEL_CFG)
    plan = replace(job.plan, classes=dataset.classes)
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
    members = {SEEN: TrainingChecksums.in_training(dataset).including(job.seen).to_bytes()}
    if dataset.folds is not None:
        members[FOLDS] = Folds.new(dataset.folds, dataset.train.labels, net.outputs).to_bytes()
    return members


# Resuming


def reopen_request(run: Run, request: Request) -> tuple[Config, Source]:
    config = run.config()
    if request.overrides:
        config = parse_config(run.record.model_cfg, config.path, request.overrides)
        checks.check_amendments(run, config)
    source = data_source(config, run.record.data if request.data is None else request.data)
    if source is None:
        help = "pass them to darkpy.resume(run, data=...)"
        raise DarkpyError(f"{run.path} was trained on arrays\nhelp: {help}")
    return config, source


def resumed_model(
    run: Run, config: Config, dataset: Dataset, threads: int
) -> tuple[Model, dict[str, bytes], np.ndarray | None]:
    """The net as it was saved, the other members of state.zip, and Session.leader_scores."""
    record, scores = run.record, None
    net = build_model(config, dataset, record.seed, threads, record.plain, current_team().place)
    net.labels, net.task.calibration = run.labels, record.calibration
    trainer_of(config).check(config, net.layers, len(dataset.train), record.plain)
    state, members = run.read_state()
    if dataset.validation and (leader := leader_weights(members)):
        load_weights(net, run.path, leader)
        scores = evaluate(net, dataset.validation).image_scores()
    net.trainer.restore(state)
    return net, members, scores


def continue_record(
    run: RunWriter, request: Request, config: Config, source: Source, dataset: Dataset,
    net: Model, members: dict[str, bytes],
) -> None:  # fmt: skip
    """Take any new settings into the record. The schedule is then that of the new length."""
    record, before, last = run.record, run.config(), net.config.net.schedule.max_batches
    run.keep_edited_cfg()
    # An old run's fingerprint can only warn of edited boxes. Today's refuses them.
    record.trained_on = replace(record.trained_on, fingerprint=dataset.fingerprint())
    record.data, is_past_end = source.name or record.data, 0 < last <= record.iteration
    if config.net != before.net and not (is_past_end and record.finished):
        if is_past_end:
            raise DarkpyError(
                f"the run is at iteration {record.iteration}; it cannot end at {last}"
            )
        settings = ", ".join(f"{key}={value}" for key, value in request.overrides.items())
        record.amendments.append(f"{settings} from iteration {record.iteration}")
        record.model_cfg, record.last_iteration, record.finished = config.render(), last, False
        run.begin(record, config)
        if folds := members.pop(FOLDS, None):  # Only the first weights can train them anew.
            record.cross_validation, record.suspects = {}, []
            if record.iteration == record.start_iteration:
                members[FOLDS] = replace(Folds.from_bytes(folds), done=0).to_bytes()
            else:
                log.info("the cross-validation was of the earlier settings, so it is dropped")
    if not record.finished:
        checks.check_resumed(run, before, net)
