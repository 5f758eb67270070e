"""Which run an argument means."""

from os import PathLike
from pathlib import Path

from darkpy.errors import DarkpyError, log
from darkpy.files import read_text
from darkpy.runs.folder import FILES, MODEL_CFG, STATE, Run

HOME = Path("weights")


def list_runs(folder: Path = HOME) -> list[Run]:
    """The runs under a folder, the one trained last at the end."""
    runs = []
    for state in folder.glob(f"**/{STATE}"):
        run = Run(state.parent)
        try:
            runs.append((run.record.saved_at, run))
        except DarkpyError as error:
            log.warning("leaving out a run: %s", error)
    return [run for _, run in sorted(runs, key=lambda pair: pair[0])]


def latest_run() -> Run:
    runs = list_runs()
    if not runs:
        raise DarkpyError(
            f"there is no run under {HOME}/\n"
            "help: name a run folder, or make one with `darkpy train mnist`"
        )
    return runs[-1]


def latest_run_of(cfg: Path) -> Run | None:
    """The last run trained from this file, or from an unchanged copy, as in a moved project."""
    if cfg.name == MODEL_CFG and (run := run_at(cfg.parent)):
        return run
    for run in reversed(list_runs()):
        trained = Path(run.record.cfg_path)
        if trained == cfg.resolve() or (trained.name == cfg.name and not differs(run, cfg)):
            return run
    return None


def run_at(path: str | PathLike[str]) -> Run | None:
    run = Run(Path(path).expanduser())
    return run if run.has_state or run.has_model else None


def refuse_to_lose_weights(out: Path, source: Path | None) -> None:
    """Before writing `out`: it must be neither its own source, nor one of a run's files."""
    if (source and source.resolve() == out.resolve()) or (out.name in FILES and run_at(out.parent)):
        raise DarkpyError(f"writing {out} would lose trained weights\nhelp: choose another name")


def find_run(name: str | PathLike[str] | None) -> Run:
    """The run in this folder, or under weights/ by this name; by default the latest."""
    if name is None:
        return latest_run()
    if run := run_at(name) or run_at(HOME / name):
        return run
    raise DarkpyError(f"there is no run in {Path(name)}\nhelp: `darkpy runs` lists them")


def differs(run: Run, cfg: Path) -> bool:
    """Whether a cfg file is now other than the one that this run was trained from."""
    return cfg.is_file() and read_text(cfg) != run.record.cfg_text
