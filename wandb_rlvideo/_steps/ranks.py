"""How many processes share this training, as under DDP."""

from __future__ import annotations

import os
import sys

# Of torchrun and the launchers like it, of Open MPI, and of MPICH. Slurm's number of tasks is left
# out, since those are often separate trainings.
_VARIABLES = ("WORLD_SIZE", "OMPI_COMM_WORLD_SIZE", "PMI_SIZE")


def number_of_ranks() -> int:
    distributed = sys.modules.get("torch.distributed")
    if distributed and distributed.is_available() and distributed.is_initialized():
        return int(distributed.get_world_size())
    values = (os.environ.get(name, "") for name in _VARIABLES)
    return max((int(value) for value in values if value.isdecimal()), default=1)
