"""Noticing that an MPI launcher started this process, and joining the others."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

from darkpy.errors import DarkpyError
from darkpy.training.team import working_as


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
    with joined(ranks) as cluster, working_as(cluster):
        yield


def launched_ranks() -> int:
    """By the variables of MPICH and its kin, of Open MPI, and of `srun --mpi=pmix`."""
    names = ["PMI_SIZE", "OMPI_COMM_WORLD_SIZE"]
    names += ["SLURM_STEP_NUM_TASKS"] if "PMIX_RANK" in os.environ else []
    return next((int(os.environ[name]) for name in names if os.environ.get(name)), 1)
