"""Setting up a Session for the rest of an old run."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from darkpy.config import Config, parse_config
from darkpy.data.progress import Progress
from darkpy.data.sources.readers import Source
from darkpy.data.splits.dataset import open_dataset
from darkpy.errors import DarkpyError, log
from darkpy.inference.loading import data_source
from darkpy.runs.claiming import locked
from darkpy.runs.folder import Run
from darkpy.runs.record import Record
from darkpy.training.backup import Backup
from darkpy.training.session import Session, advice_to_resume, publish
from darkpy.training.starting import check_network, prepare
from darkpy.training.team import current_team

# A run's weights, optimiser state, split and history hang on these, so resuming cannot change them.
FIXED_KEYS = (
    "width height channels resize crop_fraction interpolation antialias mean std "
    "freeze batch adam data validation group"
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
        for leftover in folder.glob(".*.partial"):
            leftover.unlink()
        config = amended_config(run, overrides)
        check_network(config, record.seed, threads)
        threads = threads or record.asked_threads or team.default_threads()
        source = data_source(config, record.data if data is None else data)
        if source is None:
            raise DarkpyError(
                f"{folder} was trained on arrays\nhelp: pass them to darkpy.resume(run, data=...)"
            )
        dataset = open_dataset(source, config.net, threads, progress, record.held_out)
        if changes := dataset.changes_since(record.fingerprint):
            raise DarkpyError(
                f"the data has changed since {folder} began: {'; '.join(changes)}\n"
                f"help: put it back, or start a new run from this one with --weights {folder}"
            )
        net, batches = prepare(config, dataset, record.seed, threads, record.plain, team.place)
        state, best = run.read_state()
        net.restore(state)

        if config.net != run.config().net:
            amend(record, config, net.config.net.schedule.max_batches, overrides)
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
        session = Session(run, net, dataset, batches, best)
        session.backup = Backup.resumed(run)
        with advice_to_resume(run):
            publish(run, net, best)
        yield session


def amended_config(run: Run, overrides: Mapping[str, object]) -> Config:
    before = run.config()
    after = parse_config(run.record.model_cfg, before.path, overrides)
    for key in FIXED_KEYS.split():
        if after.net.by_key()[key] != before.net.by_key()[key]:
            raise DarkpyError(
                f"`{key}` cannot change in the middle of a run\n"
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
