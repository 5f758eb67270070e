"""The processes that train a run together: usually one, but several under `mpiexec`."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from darkpy.data.splits.split import Split
from darkpy.engine.runtime.threads import default_threads
from darkpy.inference.evaluation import evaluate
from darkpy.inference.model import Model
from darkpy.network import Network
from darkpy.network.share import ALONE
from darkpy.runs.record import Record
from darkpy.tasks.task import Evaluation


class Team:
    """One process on its own. cluster.py has the team of MPI ranks."""

    place = ALONE

    def default_threads(self) -> int:
        return default_threads()

    def assemble(self, net: Model, record: Record) -> None:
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
def working_as(team: Team) -> Iterator[None]:
    token = _team.set(team)
    try:
        yield
    finally:
        _team.reset(token)
