"""What a diverged run leaves for inspection: the batch, and each layer's output statistics."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from darkpy.data.batches import Batches
from darkpy.errors import DarkpyError, log
from darkpy.files import numbered, write_atomically
from darkpy.network.divergence import Diverged, OutputStatistics, output_statistics
from darkpy.shell import command
from darkpy.training.session import Session


@contextmanager
def autopsy_if_diverged(session: Session) -> Iterator[None]:
    try:
        yield
    except Diverged as error:
        try:
            save_evidence(session, error)
        except DarkpyError as failure:  # it must not hide the news
            log.warning("the batch is not saved: %s", failure)
        rate = f"learning_rate={session.net.config.net.schedule.learning_rate / 10:.2g}"
        resume = command("train", "--resume", session.run.path, "--set", rate)
        log.info("the last good checkpoint is kept; `%s` goes on from it", resume)
        raise


def save_evidence(session: Session, error: Diverged) -> None:
    """A loss that is not finite stops its iteration before the update; all else shows after it."""
    net, run = session.net, session.run
    iteration = net.trainer.iteration + 1 if error.statistics else net.trainer.iteration
    whole = Batches(session.dataset.train, net.config.net, net.outputs, net.seed)  # of all ranks
    images, rows, labels = whole.get(iteration)
    statistics = error.statistics
    if not statistics:
        some = images[rows[: net.trainer.share.mini_batch]]
        if some.shape[1:] != whole.split.view.shape:  # `random` varies the size in training only
            some = whole.split.images(slice(len(some)))
        net.forward_images(some)
        statistics = [output_statistics(layer) for layer in net.layers]
        if bad := next((row for row in statistics if row.not_finite), None):
            log.warning("layer %d, [%s], is the first whose output went bad", bad.layer, bad.kind)

    name = next(
        path.name
        for path in numbered(run.path, f"diverged-{iteration}")
        if not any(path.with_suffix(suffix).exists() for suffix in (".npz", ".csv"))
    )
    with write_atomically(run.path / f"{name}.npz") as file:
        np.savez(file, images=images[rows], labels=labels, names=whole.names(iteration))
    run.write_table(f"{name}.csv", OutputStatistics._fields, statistics)
    message = "the batch is saved in %s.npz, and each layer's output statistics in %s.csv"
    log.info(message, run.path / name, name)
