"""The processes that train a run together: usually one, but several under `mpiexec`."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from darkpy.config import Section
from darkpy.data.splits.split import Split
from darkpy.engine.runtime.threads import default_threads
from darkpy.errors import DarkpyError
from darkpy.model.model import Model
from darkpy.model.run import Run
from darkpy.model.testing import evaluate
from darkpy.network import Network
from darkpy.network.share import ALONE
from darkpy.tasks.task import Evaluation


class Team:
    """One process on its own. cluster.py has the team of MPI ranks."""

    place = ALONE

    def default_threads(self) -> int:
        return default_threads()

    def refuse_unless_alone(self, section: Section, key: str) -> None:
        if self.place.ranks > 1:
            message = f"`{key}` works in one process only"
            raise section.error(message, key, "leave out the MPI launcher")

    def assemble(self, net: Model, run: Run) -> None:
        """Before the first step: have the others build the same net, on the same data."""

    def call_step(self) -> None:
        """Before each step: have the others take it too."""

    def add_up(self, net: Network, loss: float) -> float:
        """Sum all members' gradients, and return the sum of their losses, unless it diverged."""
        net.trainer.check_loss(loss)
        return loss

    def validate(self, net: Model, split: Split) -> Evaluation:
        return evaluate(net, split)


_team: ContextVar[Team] = ContextVar("team")


def current_team() -> Team:
    return _team.get(Team())


@contextmanager
def as_one_team() -> Iterator[None]:
    """Under an MPI launcher, only rank 0 runs the block. The others help it train, then exit."""
    ranks = launched_ranks()
    if ranks == 1:
        yield
        return
    try:
        from darkpy.training.cluster import joined
    except (ImportError, RuntimeError) as error:  # the second, if mpi4py finds no MPI library
        raise DarkpyError(
            f"started as one of {ranks} MPI ranks, but MPI cannot be used: {error}\n"
            "help: install darkpy's `mpi` extra, or run `pip install mpi4py mpich`"
        ) from None
    with joined(ranks) as cluster:
        token = _team.set(cluster)
        try:
            yield
        finally:
            _team.reset(token)


def launched_ranks() -> int:
    """By the variables of MPICH and its kin, of Open MPI, and of `srun --mpi=pmix`."""
    names = ["PMI_SIZE", "OMPI_COMM_WORLD_SIZE"]
    names += ["SLURM_STEP_NUM_TASKS"] if "PMIX_RANK" in os.environ else []
    return next((int(os.environ[name]) for name in names if os.environ.get(name)), 1)
