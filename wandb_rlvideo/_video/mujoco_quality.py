"""What `draft=True` means for a MuJoCo model."""

from __future__ import annotations

from typing import Any


def lower_quality(model: Any) -> None:
    """A GL context reads these settings when it is made.

    Reflections stay: Hopper's light casts no shadow, so they alone show its height over the floor.
    """
    quality = model.vis.quality
    quality.offsamples = 0
    quality.shadowsize = min(quality.shadowsize, 1024)
    quality.numslices, quality.numstacks = min(quality.numslices, 16), min(quality.numstacks, 8)
