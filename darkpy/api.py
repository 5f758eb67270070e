"""Training, testing and exporting from Python. The commands call the same functions."""

import os
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from importlib.util import find_spec
from pathlib import Path

from darkpy import exports
from darkpy.data.discover import Data
from darkpy.data.pictures.cache import Cache
from darkpy.data.splits.split import in_windows
from darkpy.errors import DarkpyError, Progress, check_paths, check_type, log
from darkpy.model.loading import PathLike, load_model
from darkpy.model.model import Model
from darkpy.model.run import FOLDS, Run, find_run, refuse_to_lose_weights
from darkpy.model.testing import NoSuchSplit, evaluate, images_to_test
from darkpy.report.page import describe, write_report
from darkpy.tasks.evaluation import Epoch
from darkpy.tasks.task import Evaluation
from darkpy.terminal.progress import watching
from darkpy.training import pipeline
from darkpy.training.folds import Folds
from darkpy.training.pipeline import Request
from darkpy.training.results import is_complete


def train(
    cfg: PathLike | None = None,
    data: Data | None = None,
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

    cfg        by default the bundled one for the data: `photos`, `detect` or `segment`
    data       a name, a path, or (images, labels) with uint8 images of (n, H, W) or (n, H, W, C)
    overrides  keys, as with --set: {"epochs": 3, "0.filters": 8}
    on_epoch   called with each Epoch, once its checkpoint is saved
    quiet      show nothing but warnings
    """
    check_paths(cfg=cfg, weights=weights, out=out)
    folder = Path(out).expanduser() if out else None
    named = None if cfg is None else Path(cfg)
    request = Request(named, data, weights, folder, overrides, seed, threads, plain, on_epoch)
    with watching(quiet) as watcher:
        return pipeline.train(request, watcher)


def resume(
    run: PathLike | None = None,
    data: Data | None = None,
    *,
    overrides: Mapping[str, object] = {},
    threads: int | None = None,
    on_epoch: Callable[[Epoch], object] | None = None,
    quiet: bool = False,
) -> Run:
    """Go on with a run, by default the latest. `data` is needed if it has moved, or was arrays."""
    check_paths(run=run)
    request = Request(data=data, overrides=overrides, threads=threads, on_epoch=on_epoch)
    with watching(quiet) as watcher:
        found = find_run(run)
        ended_at = found.record.iteration if found.record.finished else None
        if overrides or not is_complete(found):
            found = pipeline.resume(found.path, request, watcher)
        if found.record.iteration == ended_at:
            advice = "; a larger `--set epochs=N` extends it" if found.record.iteration > 1 else ""
            log.info("%s has already finished%s", found.path, advice)
        return found


def test(
    model: PathLike | None = None,
    data: Data | None = None,
    *,
    weights: PathLike | None = None,
    split: str | None = None,
    threads: int | None = None,
    plain: bool = False,
    quiet: bool = False,
) -> Evaluation:
    """Measure a model, as `darkpy test` does, and add the result to its run's report."""
    with watching(quiet) as watcher:
        net = load_model(model, weights, data=data, threads=threads, plain=plain)
        try:
            images, own_data = images_to_test(net, data, split, watcher.progress)
        except NoSuchSplit:
            run = net.run if net.is_best_of_run and data is None and split != "test" else None
            if not (run and run.record.cross_validation):
                raise
            log.info("no images were held out, so this is the run's cross-validation")
            return Folds.from_bytes(run.read_member(FOLDS) or b"").evaluation(net.task, run.record)
        result = evaluate(net, images, progress=watcher.progress)
        if net.run and net.is_best_of_run:
            name = data if isinstance(data, str | Path) else "arrays"
            results = net.run.read_results()
            title = images.name if own_data else f"{name} ({images.name})"
            results["evaluations"].pop(title, None)  # so that the latest comes last
            results["evaluations"][title] = describe(result, images)
            try:
                write_report(net.run, results)
            except DarkpyError as error:  # a read-only run can still be tested
                log.warning("the report is left as it was: %s", error)
        return result


test.__test__ = False  # type: ignore[attr-defined]  # or pytest would run it in users' test files


def export(
    model: PathLike | Model | None,
    out: PathLike,
    *,
    weights: PathLike | None = None,
    program: str | None = None,
    force: bool = False,
    int8: bool = False,
    data: Data | None = None,
    quiet: bool = False,
) -> list[Path]:
    """Write a model for other programs, as `darkpy export` does, and return the files written.

    program  "darknet" or "opencv", as with --for
    data     for `int8`, in the place of the run's own
    """
    check_type("out", out, str | os.PathLike, "a path")
    if program not in (None, "darknet", "opencv"):
        raise DarkpyError(f'`program` must be "darknet" or "opencv", not {program!r}')
    file = Path(out).expanduser()
    if int8 and file.suffix.lower() != ".onnx":
        raise DarkpyError("--int8 is for an ONNX export\nhelp: end the name in .onnx")
    if data is not None and not int8:
        raise DarkpyError("an export needs data only with --int8")
    with watching(quiet) as watcher:
        if isinstance(model, Model) and weights:
            raise DarkpyError("a loaded model has its own weights\nhelp: leave `weights` out")
        net = model if isinstance(model, Model) else load_model(model, weights, data=data)
        refuse_to_lose_weights(file, net.weights_path)
        if file.suffix.lower() == ".weights":  # even --force spares the cfg that the weights need
            refuse_to_lose_weights(file.with_suffix(".cfg"), net.config.path)
        convert = quantiser(net, data, watcher.progress) if int8 else None
        return exports.export(net, net.labels, file, program, force, convert)


def quantiser(net: Model, data: Data | None, progress: Progress) -> Callable[[bytes], bytes]:
    if not (find_spec("onnx") and find_spec("onnxruntime")):
        raise DarkpyError("--int8 needs two more packages\nhelp: pip install onnx onnxruntime")
    from darkpy.exports.int8 import quantise

    train, judged = images_to_test(net, data, "train", progress)[0], None
    for split in ("validation", "test"):
        with suppress(NoSuchSplit):
            judged = judged or images_to_test(net, data, split, progress)[0]
    if (options := net.config.net).input.tile:
        log.info("the exported net sees one window, so it is measured and scored on windows")
        cache = Cache(train.view, net.threads, progress)
        train, judged = (
            in_windows(train, options, cache),
            judged and in_windows(judged, options, cache),
        )
    return partial(quantise, task=net.task, train=train, judged=judged)
