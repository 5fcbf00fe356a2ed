"""What the reel, the grid and the filmstrip share: reading clips, naming them, and the output."""

from __future__ import annotations

import os
from collections.abc import Callable, Collection, Sequence
from functools import partial
from pathlib import Path

from .._base.messages import count, format_number, one_line, progress_bar, say
from .._store import listing
from .._store.clip import Clip, run_of
from .._video import ffmpeg
from . import selection
from .pages import full_and_short
from .reel import Cell, Footage, Label, Reel

FilePath = str | os.PathLike[str]
_LONGEST_TITLE = 160


def choose(runs: Sequence[list[Clip]], wanted: int, seconds: float) -> dict[Clip, Footage]:
    """A spread of each run's clips."""
    chosen: dict[Clip, Footage] = {}
    for clips in runs:
        chosen |= read_footage(clips, partial(selection.spread, wanted=wanted), seconds)
    if not chosen:
        raise ValueError("none of the clips can be read.")
    if len(chosen) < (asked := wanted * len(runs)):
        say(f"took {count(len(chosen), 'clip')}, not {asked}: there are no more.")
    return chosen


def cells_of(chosen: dict[Clip, Footage]) -> list[Cell]:
    """Each is titled with its run, its key and its labels, where those differ."""
    names, labels = full_and_short(list(chosen)), differing_labels(chosen)
    has_keys, cells = len({clip.key for clip in chosen}) > 1, []
    for number, clip in enumerate(chosen, 1):
        run = names[run_of(clip)][1] * (len(names) > 1)
        title = title_of(run, clip.key * has_keys, *labels[clip])
        cells.append(Cell(chosen[clip], label_of(clip, number), title))
    return cells


def differing_labels(
    clips: Collection[Clip], but: Collection[object] = ()
) -> dict[Clip, list[str]]:
    """Each clip's texts. Those of a file's name always differ, and say little."""
    names = dict.fromkeys(
        name for clip in clips for name in clip.labels if name not in (*but, "file")
    )
    differing = [name for name in names if len({clip.labels.get(name) for clip in clips}) > 1]
    return {clip: [clip.labels.get(name, "") for name in differing] for clip in clips}


def read_footage(
    clips: Sequence[Clip], pick: Callable[[Sequence[Clip]], list[Clip]], seconds: float
) -> dict[Clip, Footage]:
    """What `pick` takes of `clips`, among which a damaged one gives its place to another."""
    ffmpeg.executable()  # or its fault would be blamed on the clips
    footage: dict[Clip, Footage] = {}
    while clips and (clip := next((each for each in pick(clips) if each not in footage), None)):
        try:
            footage[clip] = Footage.read(clip.path, seconds)
        except ffmpeg.EncoderError as error:
            say(f"skipped a clip: {clip.path} can't be read ({error})")
            clips = [other for other in clips if other is not clip]
    return {clip: footage[clip] for clip in pick(clips)} if clips else {}


def label_of(clip: Clip, number: int) -> Label:
    places = {"step": clip.global_step, "episode": clip.episode, "clip": number}
    place = next((name, f"{value:,}") for name, value in places.items() if value is not None)
    if clip.episode_return is not None:
        return [place, ("return", format_number(clip.episode_return))]
    return [place, ("partial", "")] if clip.partial else [place]


def title_of(*parts: str) -> str:
    title = " · ".join(filter(None, parts))
    return one_line(title if len(title) <= _LONGEST_TITLE else f"{title[:_LONGEST_TITLE]}…")


def writable(path: FilePath, suffixes: Collection[str]) -> Path:
    """The file that `path` leads to, if it may be written."""
    if not isinstance(path, str | os.PathLike):
        raise TypeError(f"path must be that of a file, got {path!r}")
    target = Path(os.path.realpath(os.path.expanduser(path)))
    if target.suffix.lower() not in suffixes:
        raise ValueError(f"the output must end in {' or '.join(suffixes)}, got {path}")
    if listing.is_stored_video(target):
        raise ValueError(f"{path} is a clip in a store. Give the output another name.")
    folder = next(parent for parent in target.parents if parent.exists())
    if not (folder.is_dir() and os.access(folder, os.W_OK)):
        raise ValueError(f"{path} can't be written: {folder} is not a writable folder.")
    return target


def write_film(film: Reel, target: Path) -> None:
    with progress_bar("making the film", film.frames_to_encode, "frame") as bar:
        film.write(target, bar.update)
