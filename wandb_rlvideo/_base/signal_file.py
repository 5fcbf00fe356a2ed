"""A clip's numbers step by step, and their file beside its video. docs/store.md describes it."""

from __future__ import annotations

import io
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from . import shared_files
from .lazy_numpy import Floats, Integers, np
from .messages import describe, say_once

REWARD = "reward"
TERM_PREFIX = f"{REWARD}/"
Values = Floats


class Signals(NamedTuple):
    """An annotation belongs to the start of its step, and a reward to the end."""

    by_name: dict[str, Values]  # a number or a vector for each step; NaN in a gap
    # For each frame: how many steps lie before it, with a fraction if it is within one,
    frame_positions: Values
    # and the step whose annotations it shows, or -1 if it is the last frame of an episode.
    frame_steps: Integers
    first_frames: Integers  # the clip's first, and that of each later episode
    terms: Sequence[str] = ()  # the names of those signals that are parts of the reward

    def of_frames(self, chosen: Sequence[int]) -> Signals:
        """For a video that has only some of the frames."""
        indices = np.array(chosen, np.int64)
        firsts = np.flatnonzero(np.isin(indices, self.first_frames))
        positions, steps = self.frame_positions[indices], self.frame_steps[indices]
        return Signals(self.by_name, positions, steps, firsts, self.terms)


_OF_FRAMES = Signals._fields[1:4]


def path_beside(video: Path) -> Path:
    return video.with_suffix(".npz")


def dumps(signals: Signals) -> bytes:
    """The signals are numbered, since a name may be any text."""
    file = io.BytesIO()
    arrays = {field: getattr(signals, field) for field in _OF_FRAMES}
    if signals.terms:
        arrays["terms"] = np.array(signals.terms, str)
    names = np.array(list(signals.by_name), str)
    np.savez_compressed(file, *signals.by_name.values(), names=names, **arrays)
    return file.getvalue()


def read_bytes(video: Path) -> bytes | None:
    """The file beside `video`, if there is one."""
    try:
        return shared_files.read(path_beside(video))
    except FileNotFoundError:
        return None


def loads(data: bytes) -> Signals:
    with np.load(io.BytesIO(data)) as file:
        by_name = {str(name): file[f"arr_{n}"] for n, name in enumerate(file["names"])}
        positions, steps, firsts = (file[field] for field in _OF_FRAMES)
        terms = file["terms"].tolist() if "terms" in file else ()
        return Signals(by_name, positions, steps, firsts, terms)


def read(video: Path) -> Signals | None:
    """None if the clip has none. A damaged file is named and skipped."""
    try:
        return None if (data := read_bytes(video)) is None else loads(data)
    except Exception as error:  # zipfile, zlib and numpy have no error in common
        path = path_beside(video)
        say_once(path, f"skipped the signals in {path}, which can't be read ({describe(error)})")
        return None
