"""Watch your RL agent next to its training curves in Weights & Biases.

`monitor()` logs the videos that your script already writes. `record(env)` films an env itself,
and a `Recorder` films from the states and rewards of any loop.
"""

import importlib
from typing import TYPE_CHECKING

from ._film.record import record
from ._film.script_calls import annotate, film, label, request_clip
from ._monitor.start import monitor
from ._recorder.recorder import Recorder
from ._store.clip import Clip
from ._store.listing import clips
from ._view.filmstrip import filmstrip
from ._view.grid import grid
from ._view.players import show
from ._view.table import table
from ._wandb import listening as _listening
from ._wandb.lifecycle import flush

__version__ = "0.1.0"
__all__ = [
    "Clip",
    "RecordVideo",
    "Recorder",
    "annotate",
    "clips",
    "film",
    "filmstrip",
    "flush",
    "grid",
    "label",
    "monitor",
    "record",
    "request_clip",
    "show",
    "table",
]

_listening.hear_definitions()

if TYPE_CHECKING:
    from . import mujoco as mujoco
    from . import rllib as rllib
    from . import sb3 as sb3
    from ._film.drop_in import RecordVideo
else:  # a type checker that saw this function would accept any name

    def __getattr__(name: str) -> object:
        """Load on first use what needs Gymnasium, MuJoCo, SB3 or Ray."""
        if name == "RecordVideo":
            return importlib.import_module("._film.drop_in", __name__).RecordVideo
        if name in ("mujoco", "rllib", "sb3"):
            return importlib.import_module(f".{name}", __name__)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
