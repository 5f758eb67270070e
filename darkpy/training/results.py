"""What a finished run's report shows: the best weights' scores, the findings, and samples."""

import numpy as np

from darkpy.data.splits.dataset import Dataset
from darkpy.model.run import BEST, DESCRIPTIONS, FILES, FOLDS, Run
from darkpy.model.testing import evaluate
from darkpy.network.weights import load_weights
from darkpy.report.drawing import first_filters, thumbnail
from darkpy.report.page import describe, figure, pictures_on_a_sheet, write_report
from darkpy.tasks.findings import Evidence, diagnose
from darkpy.training.folds import Folds
from darkpy.training.session import Session

FEW_PHOTOS, PHOTO_SIDE = 5000, 32  # smaller pictures, such as MNIST's, are taken for no photos
SAMPLE_FLOPS = 2e10  # to spend on judging training images: a fraction of a second


def is_complete(run: Run) -> bool:
    """Whether the run has ended, and every file that follows from that is there."""
    written = all((run.path / name).exists() for name in FILES if name not in DESCRIPTIONS)
    written = written and not run.history_is_behind
    return run.record.finished and written and "findings" in run.read_results()


def report(session: Session) -> None:
    run, net, dataset = session.run, session.net, session.dataset
    results, validation = run.read_results(), None
    if run.record.best_iteration not in (None, run.record.iteration):
        load_weights(net, run.path / BEST, session.members[BEST])
    net.task.calibration = run.record.calibration
    if dataset.validation:
        validation = session.best_evaluation or evaluate(net, dataset.validation)
        results["evaluations"]["validation"] = describe(validation, dataset.validation)

    if run.record.cross_validation:
        folds = Folds.from_bytes(session.members[FOLDS])
        crossed = folds.evaluation(net.task, run.record)
        results["evaluations"][crossed.split] = describe(
            crossed, dataset.train.select(folds.scored)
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
    results["suspects"] = suspects_shown(session)
    results["findings"] = list(diagnose(evidence, net.task))
    results["samples"] = training_samples(session)
    results["filters"] = first_filters(net.layers)
    session.checkpoints.attempt(lambda: write_report(run, results), wait=True)


def suspects_shown(session: Session) -> list[dict[str, str]]:
    """The first suspects that have a reason, with what the best weights make of them."""
    net, dataset = session.net, session.dataset
    first = session.record.suspects[: pictures_on_a_sheet(dataset.train)]
    shown = {x["path"]: {"reason": x["reason"]} for x in first if "reason" in x}
    for split in filter(None, (dataset.train, dataset.validation) if shown else ()):
        for i in range(len(split)):
            if facts := shown.get(split.path(i)):
                facts |= figure(split, i, evaluate(net, split, np.array([i])).marks(0))
    return [facts for facts in shown.values() if "picture" in facts]  # The data may have moved.


def is_a_few_photos(dataset: Dataset) -> bool:
    train = dataset.train
    return len(train) <= FEW_PHOTOS and bool(np.median(train.summaries("size")) >= PHOTO_SIDE)


def training_samples(session: Session) -> list[tuple[str, str]]:
    """The first images that the net was given, each with its label in words."""
    samples: list[tuple[str, str]] = []
    targets = session.dataset.train.targets
    count = pictures_on_a_sheet(session.dataset.train)
    for iteration in range(1, -(-count // session.net.trainer.share.images) + 1):
        images, rows, labels = session.batches.get(iteration)
        for row, label in zip(rows[: count - len(samples)], labels):
            picture = thumbnail(images[row], targets.picture_side, targets.marks(label))
            samples.append((picture, targets.caption(label)))
    return samples
