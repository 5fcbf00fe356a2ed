"""Tiny grey copies of pictures, by which a frame is known again after it was encoded or resized."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from .. import _background
from . import ffmpeg
from .frames import Frame

Thumbnail = NDArray[np.uint8]  # flat

_SAMPLES = 64  # along a side; each cell of a thumbnail is the mean of 2 x 2 of them
_NOISE = 12  # of 255: what a codec may change a cell by
_FEWEST_CELLS = 3
_SLOWEST_FRAMES_PER_SECOND = 5


def thumbnail(frame: Frame) -> Thumbnail:
    """The channels count alike, so that it doesn't matter if a script swaps them for OpenCV."""
    rows, columns = _samples(frame.shape[0]), _samples(frame.shape[1])
    samples = frame[rows].take(columns, axis=1).astype(np.float32)
    pairs = samples[::2] + samples[1::2]
    cells: Thumbnail = (pairs.reshape(-1, 6) @ np.full(6, 1 / 12, np.float32)).astype(np.uint8)
    return cells


@functools.lru_cache(maxsize=16)
def _samples(side: int) -> NDArray[np.intp]:
    return ((np.arange(_SAMPLES) + 0.5) * side / _SAMPLES).astype(np.intp)


def read(path: Path, indices: Sequence[int]) -> list[Thumbnail]:
    """Those of the video's frames at `indices`, which are in order."""
    chosen = "+".join(f"eq(n\\,{index})" for index in indices)
    filters = f"select={chosen},format=rgb24,scale={_SAMPLES}:{_SAMPLES}:flags=neighbor"
    source = ["-i", ffmpeg.file_argument(path), "-map", "0:v:0", "-vf", filters]
    output = [*ffmpeg.keeping_timestamps(), "-frames:v", str(len(indices)), "-f", "rawvideo", "-"]
    seconds = _background.patience() + indices[-1] / _SLOWEST_FRAMES_PER_SECOND
    data, _ = ffmpeg.run([*source, *output], seconds)
    return list(map(thumbnail, np.frombuffer(data, np.uint8).reshape(-1, _SAMPLES, _SAMPLES, 3)))


def nearest(wanted: Thumbnail, among: Sequence[Thumbnail]) -> Thumbnail:
    differences = np.stack(among).astype(np.float32) - wanted
    return among[int(np.square(differences).sum(axis=1).argmin())]


def differ(a: Thumbnail, b: Thumbnail) -> bool:
    return bool(_differing(a, b).sum() >= _FEWEST_CELLS)


def look_alike(a: Thumbnail, b: Thumbnail) -> bool:
    """Whether they are one picture, but for a little that may be drawn over it."""
    return bool(_differing(a, b).mean() < 0.1)


def is_rather(seen: Thumbnail, this: Thumbnail, than: Thumbnail) -> bool:
    """Whether `seen` clearly sides with `this`, in the cells where the two differ."""
    cells = _differing(this, than)
    errors = [
        np.square(seen[cells].astype(np.float32) - each[cells]).sum() for each in (this, than)
    ]
    return differ(this, than) and bool(8 * errors[0] < errors[1])


def _differing(a: Thumbnail, b: Thumbnail) -> NDArray[np.bool_]:
    cells: NDArray[np.bool_] = np.abs(a.astype(np.int16) - b) > _NOISE
    return cells
