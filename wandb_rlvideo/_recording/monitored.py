"""How `monitor()` reaches the drop-in RecordVideo, which lies beneath it and can't import it."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path

from .._wandb.destination import Destination

# Set while a monitor is on. It returns None for a file that include= or exclude= filters out.
destination_for: Callable[[Path], Destination | None] | None = None
