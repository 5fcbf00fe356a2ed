"""The switch that turns every entry point into a no-op."""

from __future__ import annotations

import os

VARIABLE = "WANDB_RLVIDEO_DISABLED"


def is_off() -> bool:
    return os.environ.get(VARIABLE, "").strip().lower() in ("1", "true", "yes", "on")
