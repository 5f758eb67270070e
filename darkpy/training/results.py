"""What a finished run's report shows: the best weights' scores, the findings, and samples."""

import numpy as np

from darkpy.data.splits.dataset import Dataset
from darkpy.model.run import BEST, DESCRIPTIONS, FILES, FOLDS, Run
from darkpy.model.testing import evaluate
from darkpy.network.weights import load_weights
from darkpy.report.drawing import first_filters, thumbnail
from darkpy.report.page import describe, figure, pictures_on_a_sheet, write_report
from darkpy.tasks.findings import Evidence, diagnose
from darkpy.training.checkpoints import advice_to_resume, once_free
from darkpy.training.folds import SUSPECTS, Folds
from darkpy.training.session import Session

FEW_PHOTOS, PHOTO_SIDE = 5000, 32  # smaller pictures, such as MNIST's, are taken for no photos
SAMPLE_FLOPS = 2e10  # to spend on judging training images: a fraction of a second
FEWEST_PASSES = 2  # In a shorter run, to check the training labels would take too large a share.
PIECE = 2000  # images whose answers are held at a time


def is_complete(run: Run) -> bool:
    """Whether the run has ended, and every file that follows from that is there."""
    written = all((run.path / name).exists() for name in FILES if name not in DESCRIPTIONS)
    written = written and not run.history_is_behind
    return run.record.finished and written and "findings" in run.read_results()


def report(session: Session) -> None:
    run, net, dataset = session.run, session.net, session.dataset
    results, validation, side = run.read_results(), None, net.task.picture_side
    if run.record.best_iteration not in (None, run.record.iteration):
        load_weights(net, run.path / BEST, session.members[BEST])
    net.task.calibration = run.record.calibration
    if dataset.validation:
        validation = session.best_evaluation or evaluate(net, dataset.validation)
        results["evaluations"]["validation"] = describe(validation, dataset.validation, side)

    if run.record.cross_validation:
        folds = Folds.from_bytes(session.members[FOLDS])
        crossed = folds.evaluation(net.task, run.record)
        results["evaluations"][crossed.split] = describe(
            crossed, dataset.train.select(folds.scored), side
        )
        validation = validation or crossed

    count = int(np.clip(SAMPLE_FLOPS / (1 + sum(layer.flops for layer in net.layers)), 32, 2000))
    count = max(count * len(dataset.train) // len(dataset.examples), 2)  # Each has many windows.
    sample = np.sort(np.random.default_rng(0).permutation(len(dataset.train))[:count])
    train = None if session.trainer.can_overfit else validation
    evidence = Evidence(
        net=net.config.net,
        history=run.history,
        train=train or evaluate(net, dataset.train, sample),
        validation=validation,
        lacks_pretraining=not run.record.start_weights and is_a_few_photos(dataset),
        has_own_validation=dataset.division.own_validation,
    )
    if dataset.train.targets.have_places:
        results["suspects"] = find_suspects(session, evidence)
    results["findings"] = list(diagnose(evidence, net.task))
    results["samples"] = training_samples(session)
    results["filters"] = first_filters(net.layers)
    with advice_to_resume(run):
        once_free(lambda: write_report(run, results))


def find_suspects(session: Session, evidence: Evidence) -> list[dict[str, str]]:
    """Note in the record which labels the net disputes. Returns the first few, for the report."""
    run, net, dataset = session.run, session.net, session.dataset
    found, validation = [], evidence.validation
    if dataset.validation and validation:
        found += [(doubt, dataset.validation, i, why) for doubt, i, why in validation.doubts()]
    if run.record.step_images >= FEWEST_PASSES * len(dataset.train):
        for rows in np.array_split(np.arange(len(dataset.train)), len(dataset.train) // PIECE + 1):
            doubts = evaluate(net, dataset.train, rows, session.watcher.progress).doubts()
            found += [(doubt, dataset.train, rows[i], why) for doubt, i, why in doubts]
    found = sorted(found, key=lambda suspect: -suspect[0])[:SUSPECTS]
    run.record.suspects = [{"path": split.path(i), "reason": why} for _, split, i, why in found]
    with advice_to_resume(run):  # The net now has the best weights, and the state the last.
        once_free(lambda: run.write_state(*run.read_state()))
    side = net.task.picture_side
    return [
        figure(split, i, side, evaluate(net, split, np.array([i])).marks(0)) | {"reason": why}
        for _, split, i, why in found[: pictures_on_a_sheet(side)]
    ]


def is_a_few_photos(dataset: Dataset) -> bool:
    train = dataset.train
    return len(train) <= FEW_PHOTOS and bool(np.median(train.summaries("size")) >= PHOTO_SIDE)


def training_samples(session: Session) -> list[tuple[str, str]]:
    """The first images that the net was given, each with its label in words."""
    samples: list[tuple[str, str]] = []
    task = session.net.task
    count = pictures_on_a_sheet(task.picture_side)
    for iteration in range(1, -(-count // session.net.trainer.share.images) + 1):
        images, rows, labels = session.batches.get(iteration)
        for row, label in zip(rows[: count - len(samples)], labels):
            picture = thumbnail(images[row], task.picture_side, task.marks(label))
            samples.append((picture, task.caption(label)))
    return samples
