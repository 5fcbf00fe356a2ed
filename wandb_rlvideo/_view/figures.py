"""`grid()`, `filmstrip()` and the reel: several clips, for a talk or a paper."""

from __future__ import annotations

import io
import itertools
import math
import os
import re
from collections.abc import Callable, Collection, Iterable, Sequence
from contextlib import closing
from functools import partial
from numbers import Integral
from pathlib import Path
from typing import Any

from .._base import shared_files
from .._base.lazy_numpy import np
from .._base.messages import count, format_number, one_line, progress_bar, say
from .._store import listing
from .._store.clip import Clip, run_of
from .._video import ffmpeg, text
from .._video.frames import Frame
from . import configs, selection
from .pages import full_and_short
from .reel import FORMATS, Cell, Footage, Label, Reel

FilePath = str | os.PathLike[str]
_MOST_CELLS = 64  # each has an ffmpeg running
_MOST_ROWS, _MOST_FRAMES = 50, 32
_LONGEST_TITLE = 160
_STRIP_INCHES, _STRIP_POINTS = 6.75, 8  # the width of a two-column page, and its smaller type
_STRIP_PIXELS = 2025, 4050  # 300 and 600 to the inch
STILL_FORMATS: dict[str, dict[str, Any]] = {".png": {}, ".pdf": {"quality": 95, "subsampling": 0}}
_INK, _PAPER, _EDGE = (0, 0, 0), (255, 255, 255), (170, 170, 170)


def grid(
    clips: Iterable[Clip],
    path: FilePath,
    *,
    rows: str | None = None,
    columns: str | None = None,
    step: float | None = None,
) -> Path:
    """Write one video of several runs side by side, and return its path.

    Each cell shows its clip's own step and return. All begin together and play at their own speed,
    and a shorter one holds its last frame. A cell that has no clip is hatched.

    Args:
        clips: Those to choose from, such as `clips("study")`, or a data frame of them.
        path: An .mp4 or .gif file.
        rows: The config entry or label that has a row for each of its values.
        columns: Likewise. With only one of the two, runs fill the other direction. With neither,
            each run gets a cell.
        step: Show each cell's clip that is nearest this global step. By default, its last.

    Example:
        >>> import numpy as np, wandb, wandb_rlvideo
        >>> for lr in (0.1, 0.01):
        ...     with wandb.init(mode="offline", config={"lr": lr}):
        ...         wandb_rlvideo.Recorder().episode(np.random.rand(3, 64, 64, 3), [1, 2, 3])
        >>> wandb_rlvideo.grid(wandb_rlvideo.clips(), "grid.mp4", columns="lr").name
        'grid.mp4'
    """
    target = writable(path, FORMATS)
    film, _ = plan_grid(listing.given_clips(clips), target, rows, columns, step, math.inf, None)
    write_film(film, target)
    return target


def plan_grid(
    clips: Sequence[Clip],
    target: Path,
    rows: str | None,
    columns: str | None,
    step: float | None,
    length: float,
    width: int | None,
) -> tuple[Reel, list[Clip]]:
    if step is not None and (isinstance(step, bool | str) or not 0 <= step < math.inf):
        raise ValueError(f"step must be a global step, got {step!r}")
    if not clips:
        raise ValueError("there are no clips to show.")
    places, across = _arrange(selection.main_key(clips), rows, columns)
    if len(places) > _MOST_CELLS:
        raise ValueError(f"a grid has at most {_MOST_CELLS} cells, and this has {len(places):,}.")
    if step is not None and any(
        own and all(c.global_step is None for c in own) for _, own in places
    ):
        say("some cells have no clip with a step, and show their last.")
    cells, shown = list[Cell](), list[Clip]()
    for number, (title, own) in enumerate(places, 1):
        found = _read(own, lambda some: [selection.nearest(some, step)], length)
        cells += [Cell(f, _label(c, number), _brief(title)) for c, f in found.items()]
        cells += [Cell(None, [("no clip", "")], _brief(title))] * (not found)
        shown += found
    if not shown:
        raise ValueError("none of the clips can be read.")
    suffix = target.suffix.lower()
    return Reel(cells, suffix, side_by_side=True, length=length, width=width, columns=across), shown


def _arrange(
    clips: list[Clip], rows: str | None, columns: str | None
) -> tuple[list[tuple[str, list[Clip]]], int | None]:
    """Each cell's title and clips, row by row, and the number of columns."""
    names = {run: short for run, (_, short) in full_and_short(clips).items()}
    axes = [name for name in (rows, columns) if name is not None]
    values = [_values(clips, name) for name in axes]
    groups: dict[tuple[str, ...], list[Clip]] = {}
    for clip in clips:
        groups.setdefault(tuple(each[clip.id] for each in values), []).append(clip)
    titles = {
        place: " · ".join(f"{n}={v}" if v else f"no {n}" for n, v in zip(axes, place, strict=True))
        for place in _product(values)
    }
    runs = {place: listing.by_run(groups.get(place, [])) for place in titles}
    if len(axes) == 2:
        if crowded := [titles[place] for place in titles if len(runs[place]) > 1]:
            say(f"took the latest of several runs for {selection.shortlist(crowded)}.")
        cells = [(titles[place], [[], *runs[place].values()][-1]) for place in titles]
        return cells, len(set(values[1].values()))
    lines = []
    for place, title in titles.items():
        own = sorted(runs[place], key=lambda run: _natural(names[run]))
        parts = ([title, *names[run].split(" · ") * (len(names) > 1)] for run in own)
        texts = (" · ".join(filter(None, dict.fromkeys(each))) for each in parts)
        lines.append([(t, runs[place][run]) for t, run in zip(texts, own, strict=True)])
    longest = max(map(len, lines))
    for line, title in zip(lines, titles.values(), strict=True):
        line += [(title, [])] * (longest - len(line))
    if columns is not None:
        return [cell for row in zip(*lines, strict=True) for cell in row], len(lines)
    return [cell for line in lines for cell in line], longest if axes else None


def _values(clips: Sequence[Clip], name: str) -> dict[str, str]:
    """By clip id: the label of that name, or else the config entry, or else ""."""
    if not isinstance(name, str):
        raise TypeError(f"rows and columns must name a config entry or a label, got {name!r}")
    by_run = {run_of(clip): clip.config for clip in clips}
    entries = {run: dict(configs.flattened(config)) for run, config in by_run.items()}
    labels = {label for clip in clips for label in clip.labels}
    if name in labels:
        return {clip.id: clip.labels.get(name, "") for clip in clips}
    known = {run: configs.spell(own[name]) for run, own in entries.items() if name in own}
    if not known:
        useful = labels.union(*configs.differences(clips).values())
        hint = f" These tell the clips apart: {selection.shortlist(sorted(useful))}." * bool(useful)
        raise ValueError(f"no clip has a config entry or a label {name!r}.{hint}")
    return {clip.id: known.get(run_of(clip), "") for clip in clips}


def _product(values: Sequence[dict[str, str]]) -> Iterable[tuple[str, ...]]:
    axes = [sorted(set(each.values()), key=_natural) for each in values]
    if (cells := math.prod(map(len, axes))) > _MOST_CELLS:
        raise ValueError(f"a grid has at most {_MOST_CELLS} cells, and this has {cells:,}.")
    return itertools.product(*axes)


def _natural(words: str) -> tuple[bool, list[Any]]:
    """Numbers go by their value, and what is missing goes last."""
    parts: list[Any] = re.split(r"((?:(?<![\w.])-)?\d+(?:\.\d+)?(?:e[-+]?\d+)?)", words)
    parts[1::2] = map(float, parts[1::2])
    return not words, parts


def choose(runs: Sequence[list[Clip]], wanted: int, seconds: float) -> dict[Clip, Footage]:
    """A spread of each run's clips."""
    chosen: dict[Clip, Footage] = {}
    for clips in runs:
        chosen |= _read(clips, partial(selection.spread, wanted=wanted), seconds)
    if not chosen:
        raise ValueError("none of the clips can be read.")
    if len(chosen) < (asked := wanted * len(runs)):
        say(f"took {count(len(chosen), 'clip')}, not {asked}: there are no more.")
    return chosen


def cells_of(chosen: dict[Clip, Footage]) -> list[Cell]:
    """Each is titled with its run, its key and its labels, where those differ."""
    names = full_and_short(list(chosen))
    labels = dict.fromkeys(name for clip in chosen for name in clip.labels if name != "file")
    facts = [
        [names[run_of(c)][1], c.key, *(c.labels.get(name, "") for name in labels)] for c in chosen
    ]
    differs = [len(set(column)) > 1 for column in zip(*facts, strict=True)]
    titles = (" · ".join(filter(None, itertools.compress(own, differs))) for own in facts)
    return [
        Cell(chosen[clip], _label(clip, number), _brief(title))
        for number, (clip, title) in enumerate(zip(chosen, titles, strict=True), 1)
    ]


def _read(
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


def _label(clip: Clip, number: int) -> Label:
    places = {"step": clip.global_step, "episode": clip.episode, "clip": number}
    place = next((name, f"{value:,}") for name, value in places.items() if value is not None)
    if clip.episode_return is not None:
        return [place, ("return", format_number(clip.episode_return))]
    return [place, ("partial", "")] if clip.partial else [place]


def _brief(title: str) -> str:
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
    if not (chosen := _read(rows, list, math.inf)):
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
