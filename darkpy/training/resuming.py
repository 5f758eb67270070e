"""Setting up a Session for the rest of an old run."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np

from darkpy.config import Config, NetOptions, parse_config
from darkpy.data.progress import Progress, silent
from darkpy.data.sources.readers import Source
from darkpy.data.splits.dataset import Dataset, open_dataset
from darkpy.data.splits.split import Split
from darkpy.errors import DarkpyError, log
from darkpy.inference.completing import data_source
from darkpy.inference.evaluation import evaluate
from darkpy.inference.model import Model
from darkpy.inference.renaming import namings_of, renamed_images, under_old_names
from darkpy.network.checkpoint import restore
from darkpy.network.weights import load_weights
from darkpy.runs.claiming import locked
from darkpy.runs.folder import FOLDS, Run
from darkpy.runs.record import Record
from darkpy.training.backup import Backup
from darkpy.training.checkpoints import advice_to_resume
from darkpy.training.checks import check_batchnorm, check_network, fewest_images_at_once
from darkpy.training.folds import Folds
from darkpy.training.session import Session
from darkpy.training.starting import prepare
from darkpy.training.team import current_team

# A run's weights, optimiser state, split and history depend on these, so they stay as they are.
FIXED_KEYS = (
    "width height channels resize crop_fraction interpolation antialias prepare mean std "
    "freeze solve folds batch adam adamw data validation group task label images"
)


@contextmanager
def resumed_session(
    folder: Path,
    data: Source | None,
    overrides: Mapping[str, object],
    threads: int | None,
    progress: Progress,
) -> Iterator[Session]:
    with locked(folder):
        run = Run(folder)  # read under the lock, as its last owner left it
        record, team = run.record, current_team()
        config = amended_config(run, overrides)
        check_network(config, record.seed, threads, team.place)
        threads = threads or record.asked_threads or team.default_threads()
        source = data_source(config, record.data if data is None else data)
        if source is None:
            raise DarkpyError(
                f"{folder} was trained on arrays\nhelp: pass them to darkpy.resume(run, data=...)"
            )
        dataset = reopen_dataset(source, config.net, record, run.labels, threads, progress)
        if changes := dataset.changes_since(record.fingerprint):
            raise DarkpyError(
                f"the data has changed since {folder} began: {'; '.join(changes)}\n"
                f"help: put it back, or start a new run from this one with --weights {folder}"
            )
        net, batches = prepare(config, dataset, record.seed, threads, record.plain, team.place)
        state, stored = run.read_state()
        restore(net, state)
        net.labels, net.task.calibration = run.labels, record.calibration
        if fewest_images_at_once(run.config().net, record.ranks) > 1:  # else it began that way
            check_batchnorm(net, team.place.ranks)

        run.keep_edited_cfg()
        if config.net != run.config().net:
            amend(record, config, net.config.net.schedule.max_batches, overrides)
            if FOLDS in stored and not record.finished:
                forget_folds(record, stored)
        if isinstance(source, str):
            record.data = source
        if not record.finished:
            log.info("resuming %s from iteration %d", folder, record.iteration)
            if team.place.ranks != record.ranks:
                log.info(
                    "it began with %d MPI ranks, so results will differ a little", record.ranks
                )
            elif threads != record.threads:
                log.info("it began with %d threads, so rounding will differ", record.threads)
        session = Session(run, net, dataset, batches, stored)
        session.checkpoints.backup = Backup.resumed(run)
        with advice_to_resume(run):
            session.checkpoints.publish()
        if record.best and session.best.leader_merits is None:
            session.best.leader_merits = merits_of_best(session)
        yield session


def reopen_dataset(
    source: Source,
    net: NetOptions,
    record: Record,
    labels: list[str],
    threads: int,
    progress: Progress = silent,
) -> Dataset:
    """A run's data, split as it was. Its classes may since have taken the names in `labels`."""
    if record.validation_images and not record.held_out:  # it validates on the data's own split
        net = replace(net, dataset=replace(net.dataset, validation=None))
    for naming in namings_of(source, net, record.labels, labels):
        held_out = renamed_images(source, net, record.held_out, record.labels, naming)
        dataset = open_dataset(source, net, threads, progress, held_out)
        if naming != record.labels and set(naming) == set(dataset.classes):
            dataset = as_before_renaming(dataset, record, naming)
        if not dataset.changes_since(record.fingerprint):
            break
    return dataset


def as_before_renaming(dataset: Dataset, record: Record, labels: list[str]) -> Dataset:
    """The data under its old class names, and with its images in their old order."""

    def restored(split: Split, by_class: bool) -> Split:
        split = under_old_names(split, record.labels, labels)
        order = np.argsort(split.strata, kind="stable") if by_class else slice(None)
        return replace(split, rows=split.rows[order])

    for by_class in (False, True):  # a list keeps its order, but folders are read by their names
        candidate = replace(
            dataset,
            classes=record.labels,
            train=restored(dataset.train, by_class),
            validation=dataset.validation and restored(dataset.validation, by_class),
            test=dataset.test and restored(dataset.test, by_class),
        )
        if not candidate.changes_since(record.fingerprint):
            break
    return candidate


def merits_of_best(session: Session) -> np.ndarray:
    """How best.weights does on each validation image. Formats 1 and 2 did not store that."""
    assert session.validation
    net = Model(session.net.config, session.net.outputs, threads=session.net.threads)
    load_weights(net, session.run.best_weights)
    return evaluate(net, session.validation).merits()


def amended_config(run: Run, overrides: Mapping[str, object]) -> Config:
    before = run.config()
    after = parse_config(run.record.model_cfg, before.path, overrides)
    old, new = (config.net.by_key() for config in (before, after))
    changed = [f"`{key}`" for key in FIXED_KEYS.split() if old[key] != new[key]]
    layers = enumerate(zip(before.layers, after.layers))
    changed += [f"layer {number}" for number, (a, b) in layers if a.values() != b.values()]
    if changed:
        raise DarkpyError(
            f"{changed[0]} cannot change in the middle of a run\n"
            f"help: start a new run from this one with --weights {run.path}"
        )
    return after


def amend(record: Record, config: Config, last: int, overrides: Mapping[str, object]) -> None:
    """Take new settings into the record. The schedule is then that of the new length."""
    if 0 < last <= record.iteration:
        if not record.finished:
            raise DarkpyError(
                f"the run is at iteration {record.iteration}; it cannot end at {last}"
            )
        return
    settings = ", ".join(f"{key}={value}" for key, value in overrides.items())
    record.amendments.append(f"{settings} from iteration {record.iteration}")
    record.model_cfg, record.last_iteration, record.finished = config.render(), last, False


def forget_folds(record: Record, stored: dict[str, bytes]) -> None:
    """They were trained with other settings. Only the first weights can train them again."""
    folds = Folds.from_bytes(stored.pop(FOLDS))
    record.cross_validation, record.suspects = {}, []
    if record.iteration == record.start_iteration:
        stored[FOLDS] = replace(folds, done=0).to_bytes()
    else:
        log.info("the cross-validation was of the earlier settings, so it is dropped")
