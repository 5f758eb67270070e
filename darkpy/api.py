"""Training and testing from Python. The commands call the same functions."""

import os
from collections.abc import Callable, Mapping
from pathlib import Path

from darkpy.config import load_config
from darkpy.data.sources.readers import Source
from darkpy.errors import DarkpyError, check_paths, check_type, log
from darkpy.inference.evaluation import evaluate
from darkpy.inference.loading import PathLike, build_model, choose
from darkpy.inference.testing import images_to_test
from darkpy.report.page import write_report
from darkpy.report.results import describe, read_results
from darkpy.runs.finding import find_run
from darkpy.runs.folder import Run
from darkpy.runs.record import Epoch
from darkpy.tasks.task import Evaluation
from darkpy.terminal.progress import watching
from darkpy.training.finishing import is_complete
from darkpy.training.loop import train_network
from darkpy.training.resuming import resumed_session
from darkpy.training.starting import Start, new_session


def train(
    cfg: PathLike,
    data: Source | None = None,
    *,
    weights: PathLike | None = None,
    out: PathLike | None = None,
    overrides: Mapping[str, object] = {},
    seed: int = 0,
    threads: int | None = None,
    plain: bool = False,
    on_epoch: Callable[[Epoch], object] | None = None,
    quiet: bool = False,
) -> Run:
    """Train a cfg, as `darkpy train` does, and return its run folder.

    data       a name, a path, or (images, labels) with uint8 images of (n, H, W) or (n, H, W, C)
    overrides  [net] keys, as with --set: {"epochs": 3}
    on_epoch   called with each Epoch, once its checkpoint is saved
    quiet      show nothing but warnings
    """
    check_type("cfg", cfg, str | os.PathLike, "a path")
    check_paths(weights=weights, out=out)
    check_type("on_epoch", on_epoch, Callable | None, "a function")
    with watching(quiet) as watcher:
        config, folder = load_config(Path(cfg), overrides), Path(out).expanduser() if out else None
        start = Start(config, data, weights, folder, seed, threads, plain)
        with new_session(start, watcher.progress) as session:
            return train_network(session, watcher, on_epoch)


def resume(
    run: PathLike | None = None,
    data: Source | None = None,
    *,
    overrides: Mapping[str, object] = {},
    threads: int | None = None,
    on_epoch: Callable[[Epoch], object] | None = None,
    quiet: bool = False,
) -> Run:
    """Go on with a run, by default the latest. `data` is needed if it has moved, or was arrays."""
    check_paths(run=run)
    check_type("on_epoch", on_epoch, Callable | None, "a function")
    with watching(quiet) as watcher:
        found = find_run(run)
        last = found.record.iteration if found.record.finished else None
        if overrides or not is_complete(found):
            with resumed_session(found.path, data, overrides, threads, watcher.progress) as session:
                found = train_network(session, watcher, on_epoch)
        if found.record.iteration == last:
            message = "%s has already finished, in epoch %d; a larger `--set epochs=N` extends it"
            log.info(message, found.path, found.history[-1].epoch)
        return found


def test(
    model: PathLike | None = None,
    data: Source | None = None,
    *,
    weights: PathLike | None = None,
    split: str | None = None,
    threads: int | None = None,
    plain: bool = False,
    quiet: bool = False,
) -> Evaluation:
    """Measure a model, as `darkpy test` does, and add the result to its run's report."""
    with watching(quiet) as watcher:
        choice = choose(model, weights)
        net = build_model(choice, data, threads=threads, plain=plain)
        images, own_data = images_to_test(choice, net, data, split, watcher.progress)
        result = evaluate(net, images, progress=watcher.progress)
        if net.run and net.run.has_state and choice.is_best_of_run:
            name = data if isinstance(data, str | Path) else "arrays"
            results = read_results(net.run)
            title = images.name if own_data else f"{name} ({images.name})"
            results["evaluations"][title] = describe(result, images)
            try:
                write_report(net.run, results)
            except DarkpyError as error:  # a read-only run can still be tested
                log.warning("the report is left as it was: %s", error)
        return result


test.__test__ = False  # type: ignore[attr-defined]  # or pytest would run it in users' test files
