"""`filmstrip()`: a row of frames for each clip, as a figure for a paper."""

from __future__ import annotations

import io
import math
from collections.abc import Iterable, Sequence
from contextlib import closing
from numbers import Integral
from pathlib import Path
from typing import Any

from .._base import shared_files
from .._base.lazy_numpy import np
from .._store import listing
from .._store.clip import Clip
from .._video import text
from .._video.frames import Frame
from .figures import FilePath, cells_of, read_footage, writable
from .reel import Cell, Footage

_MOST_ROWS, _MOST_FRAMES = 50, 32
_STRIP_INCHES, _STRIP_POINTS = 6.75, 8  # the width of a two-column page, and its smaller type
_STRIP_PIXELS = 2025, 4050  # 300 and 600 to the inch
STILL_FORMATS: dict[str, dict[str, Any]] = {".png": {}, ".pdf": {"quality": 95, "subsampling": 0}}
_INK, _PAPER, _EDGE = (0, 0, 0), (255, 255, 255), (170, 170, 170)


def filmstrip(clips: Clip | Iterable[Clip], path: FilePath, *, frames: int = 6) -> Path:
    """Write a figure with a row of evenly spaced frames for each clip, and return its path.

    It is as wide as a two-column page. Each row runs from its clip's first frame to its last,
    beneath that clip's step and return.

    Args:
        clips: The rows, in order, or a data frame of them. There may be up to 50.
        path: A .png or .pdf file.
        frames: How many each row has, up to 32.

    Example:
        >>> import numpy as np, wandb_rlvideo
        >>> with wandb_rlvideo.Recorder() as recorder:
        ...     recorder.episode(np.random.rand(3, 64, 64, 3), [1, 2, 3])
        >>> wandb_rlvideo.filmstrip(wandb_rlvideo.clips(), "strip.pdf", frames=3).name
        'strip.pdf'
    """
    target, rows = writable(path, STILL_FORMATS), listing.given_clips(clips)
    check_strip(len(rows), frames)
    if not (chosen := read_footage(rows, list, math.inf)):
        raise ValueError(
            "none of the clips can be read." if rows else "there are no clips to show."
        )
    write_strip(cells_of(chosen), target, frames)
    return target


def check_strip(rows: int, frames: int) -> None:
    if (
        isinstance(frames, bool)
        or not isinstance(frames, Integral)
        or not 0 < frames <= _MOST_FRAMES
    ):
        raise ValueError(f"frames must be a whole number from 1 to {_MOST_FRAMES}, got {frames!r}")
    if rows > _MOST_ROWS:
        raise ValueError(f"a filmstrip has at most {_MOST_ROWS} rows, and this has {rows:,}.")


def write_strip(cells: Sequence[Cell], target: Path, frames: int) -> None:
    from PIL import Image

    own = frames * max(cell.footage.width for cell in cells if cell.footage)
    page = min(max(own, _STRIP_PIXELS[0]), _STRIP_PIXELS[1])
    per_inch, gap = page / _STRIP_INCHES, page // 250
    em, side = round(_STRIP_POINTS / 72 * per_inch), (page + gap) // frames - gap
    page = frames * (side + gap) - gap
    bands = []
    for footage, label, title in cells:
        assert footage
        line = " · ".join(filter(None, [title, *(" ".join(fact).strip() for fact in label)]))
        bands.append(text.paragraphs([line], em, page, _INK, _PAPER))
        bands.append(_row_of(footage, frames, side, gap))
        bands.append(np.full((em // 2, page, 3), _PAPER, np.uint8))
    suffix, file = target.suffix.lower(), io.BytesIO()
    image = Image.fromarray(np.concatenate(bands[:-1]))
    image.save(file, suffix[1:], dpi=(per_inch, per_inch), **STILL_FORMATS[suffix])
    shared_files.write_atomically(target, file.getvalue())


def _row_of(footage: Footage, frames: int, side: int, gap: int) -> Frame:
    """Each has an edge, since many pictures are as white as the page. A short clip leaves gaps."""
    scale = (side - 2) / max(footage.width, footage.height / 2)
    height, width = (max(1, round(each * scale)) for each in (footage.height, footage.width))
    last, shown = len(footage.times) - 1, min(frames, len(footage.times))
    wanted = [round(last * n / (shown - 1)) for n in range(shown)] if shown > 1 else [last]
    row = np.full((height + 2, frames * (side + gap) - gap, 3), _PAPER, np.uint8)
    with closing(footage.decode(height, width, wanted)) as pictures:
        for left, picture in zip(
            range(0, shown * (side + gap), side + gap), pictures, strict=False
        ):
            row[:, left : left + width + 2] = _EDGE
            row[1:-1, left + 1 : left + width + 1] = picture
    return row
