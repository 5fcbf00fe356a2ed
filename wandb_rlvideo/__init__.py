"""Watch your RL agent next to its training curves in Weights & Biases.

`monitor()` logs the videos that your script already writes. `record(env)` films an env itself.
"""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

from ._env_recording.record import record
from ._monitor.start import monitor
from ._show import show
from ._store.clip import Clip
from ._store.listing import clips
from ._wandb.lifecycle import flush

if TYPE_CHECKING:
    from ._env_recording.drop_in import RecordVideo

__all__ = ["Clip", "RecordVideo", "clips", "flush", "monitor", "record", "show"]


def __getattr__(name: str) -> Any:
    """Load on first use what needs Gymnasium, SB3 or Ray."""
    if name == "RecordVideo":
        return importlib.import_module("._env_recording.drop_in", __name__).RecordVideo
    if name in ("sb3", "rllib"):
        return importlib.import_module(f".{name}", __name__)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
