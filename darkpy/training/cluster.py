"""Data-parallel training over MPI.

Rank 0 runs the command as a lone process would, and gives the other ranks orders. Each has a copy
of the net, and takes its share of every batch. One all-reduce sums their gradients, so all make
the same update, and the copies stay equal.
"""

import math
import os
import signal
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import TypeVar

import numpy as np
from mpi4py import MPI
from mpi4py.run import set_abort_status
from mpi4py.util import pkl5

from darkpy import __version__
from darkpy.config.schedule import Place
from darkpy.data.batches import Batches
from darkpy.data.discover import open_source
from darkpy.data.splits.split import Split
from darkpy.engine.runtime import tape, target
from darkpy.engine.runtime.threads import default_threads
from darkpy.errors import DarkpyError, log
from darkpy.model.model import Model
from darkpy.model.run import Run
from darkpy.model.testing import evaluate, reopen_dataset
from darkpy.network import Diverged, Network
from darkpy.tasks.task import Evaluation
from darkpy.training.pipeline import build_model
from darkpy.training.session import TEAM, Team, batches_for
from darkpy.training.sgd import take_step

T = TypeVar("T")
STOP, ASSEMBLE, STEP, VALIDATE = range(4)  # rank 0's orders
LOSS, TERMINATED = -2, -1  # two spare floats after the gradients, summed along with them


class Cluster(Team):
    def __init__(self) -> None:
        self.world = MPI.COMM_WORLD
        self.busy = False  # whether an order is being carried out, so that ranks wait on each other
        self.terminated = False  # whether this rank, other than 0, has been sent SIGTERM
        self._order = np.zeros(1, np.int32)
        host = MPI.Get_processor_name()
        cores = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else None
        neighbours = [its for where, its in self.world.allgather((host, cores)) if where == host]
        self.place = Place(self.world.rank, self.world.size, len(neighbours))
        self._on_my_cores = neighbours.count(cores)  # a launcher may have given each its own
        if cores and "OMPI_COMM_WORLD_SIZE" in os.environ and self.place.rank == 0:
            warn_of_idle_cores(set().union(*neighbours))

    def default_threads(self) -> int:
        return max(1, default_threads() // self._on_my_cores)

    # Rank 0

    def assemble(self, net: Model, run: Run) -> None:
        message = net.config, run.record, net.trainer.state()
        self.order(ASSEMBLE)
        pkl5.Intracomm(self.world).bcast(message)  # pkl5 can send over 2 GB
        self.gather(lambda: None)  # a rank may have failed to follow

    def call_step(self) -> None:
        self.order(STEP)

    def validate(self, net: Model, split: Split) -> Evaluation:
        self.order(VALIDATE)
        return Evaluation.joined([part for part in self.validate_share(net, split) if part])

    # The other ranks

    def follow(self) -> None:
        log.disabled = True
        signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C reaches rank 0 as well
        signal.signal(signal.SIGTERM, lambda *_: setattr(self, "terminated", True))
        while (order := self.order()) != STOP:
            if order == ASSEMBLE:
                self.gather(self.copy_rank_0)
            elif order == STEP:
                with suppress(Diverged):  # rank 0 tells of it
                    take_step(self.net, self.batches, self)
            elif order == VALIDATE and self.validation:
                self.validate_share(self.net, self.validation)

    def copy_rank_0(self) -> None:
        config, record, state = pkl5.Intracomm(self.world).bcast(None)
        threads = record.asked_threads or self.default_threads()
        try:
            dataset = reopen_dataset(record, open_source(record.data), config.net, threads)
            if changes := dataset.changes_since(record.trained_on.fingerprint):
                raise DarkpyError(f"its data is not that of rank 0: {'; '.join(changes)}")
            net = build_model(config, dataset, record.seed, threads, record.plain, self.place)
            net.trainer.restore(state)
            net.task.calibration = record.calibration
            net.trainer.prepare()
        except DarkpyError as error:
            raise DarkpyError(f"{self.name()}: {error}") from None
        self.net: Model = net
        self.batches: Batches = batches_for(net, dataset.examples)
        self.validation = dataset.validation

    # All ranks

    def name(self) -> str:
        return f"rank {self.place.rank} on {MPI.Get_processor_name()}"

    def order(self, order: int = STOP) -> int:
        """Rank 0 gives an order, and the others wait for it."""
        self.busy, self._order[0] = True, order
        self.world.Bcast(self._order)
        return self._order[0]

    def add_up(self, net: Network, loss: float) -> float:
        """Each rank has divided by the whole batch already, so the sums are the batch's means."""
        gradients = net.parameters.allocate_for_training()
        gradients[LOSS], gradients[TERMINATED] = loss, self.terminated
        self.world.Allreduce(MPI.IN_PLACE, gradients)
        total = float(gradients[LOSS])
        if not math.isfinite(total):  # only a rank that met the bad images can explain it
            self.gather(partial(net.trainer.check_loss, loss))
        if gradients[TERMINATED] and self.place.rank == 0:
            signal.raise_signal(signal.SIGTERM)
        self.busy = False
        return super().add_up(net, total)

    def validate_share(self, net: Model, split: Split) -> list[Evaluation | None]:
        self.world.Bcast(net.parameters.values)  # rank 0's rolling statistics are the saved ones
        net.parameters.note_change()
        mine = np.array(tape.share(range(len(split)), self.place.rank, self.place.ranks))
        return self.gather(lambda: evaluate(net, split, mine) if len(mine) else None)

    def gather(self, work: Callable[[], T]) -> list[T]:
        """Every rank does `work`. Rank 0 gets all the results, or raises the first error."""
        outcome: T | DarkpyError
        try:
            outcome = work()
        except DarkpyError as error:
            outcome = error
        outcomes = self.world.gather(outcome) or []
        self.busy = False
        for each in outcomes:
            if isinstance(each, DarkpyError):
                raise each
        return outcomes

    def check_alike(self) -> None:
        """Parameters are padded to whole vectors, so their layout depends on the CPU."""
        mine = f"darkpy {__version__} with vectors of {target.LANES} floats"
        first, *others = self.world.allgather((self.name(), mine))
        for name, kind in others:
            if kind != first[1] and self.place.rank == 0:
                raise DarkpyError(
                    f"{first[0]} has {first[1]}, but {name} has {kind}\n"
                    "help: use one version, on machines of one kind"
                )


def warn_of_idle_cores(used: set[int]) -> None:
    """Unless told not to, Open MPI binds each rank to one core, or to one socket."""
    allowed = os.sched_getaffinity(os.getppid())  # the launcher's, which is the job's share
    if len(used) < len(allowed):
        log.warning(
            "the ranks on this host are bound to %d of its %d CPUs\n"
            "help: start them with `mpiexec --bind-to none`",
            len(used),
            len(allowed),
        )


@contextmanager
def joined(launched: int) -> Iterator[None]:
    """A rank that simply left would have the others wait for ever, so one that fails aborts all."""
    if MPI.COMM_WORLD.size != launched:
        raise DarkpyError(
            f"{launched} ranks were started, but the MPI library sees {MPI.COMM_WORLD.size}\n"
            "help: use the mpiexec of the MPI that mpi4py loads; `python -m mpi4py --mpi-library`"
        )
    cluster = Cluster()
    if cluster.place.rank > 0:
        try:
            cluster.check_alike()
            cluster.follow()
        except BaseException:
            set_abort_status(1)  # at exit, once the error has been printed
            raise
        sys.exit()
    token = TEAM.set(cluster)
    try:
        cluster.check_alike()
        yield
    finally:
        TEAM.reset(token)
        if cluster.busy:
            set_abort_status(1)
        else:
            cluster.order(STOP)
