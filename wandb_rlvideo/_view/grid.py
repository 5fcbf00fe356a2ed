"""`grid()`: several runs side by side, by their config or their labels."""

from __future__ import annotations

import itertools
import math
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from .._base.messages import say
from .._store import listing
from .._store.clip import Clip, run_of
from . import configs, selection
from .figures import (
    FilePath,
    differing_labels,
    label_of,
    read_footage,
    title_of,
    writable,
    write_film,
)
from .pages import full_and_short
from .reel import FORMATS, Cell, Reel

_MOST_CELLS = 64  # each has an ffmpeg running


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
    if not (given := listing.given_clips(clips)):
        raise ValueError("there are no clips to show.")
    film, _ = plan_grid(
        selection.under_key(given, None), target, rows, columns, step, math.inf, None
    )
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
    places, across = _arrange(clips, rows, columns)
    if len(places) > _MOST_CELLS:
        raise ValueError(f"a grid has at most {_MOST_CELLS} cells, and this has {len(places):,}.")
    if step is not None and any(
        own and all(c.global_step is None for c in own) for _, own in places
    ):
        say("some cells have no clip with a step, and show their last.")
    found = [read_footage(own, lambda c: [selection.nearest(c, step)], length) for _, own in places]
    if not (shown := [clip for each in found for clip in each]):
        raise ValueError("none of the clips can be read.")
    labels, cells = differing_labels(shown, but=(rows, columns)), list[Cell]()
    for number, ((title, _), own) in enumerate(zip(places, found, strict=True), 1):
        cells += [Cell(own[c], label_of(c, number), title_of(title, *labels[c])) for c in own]
        cells += [Cell(None, [("no clip", "")], title_of(title))] * (not own)
    suffix = target.suffix.lower()
    return Reel(cells, suffix, side_by_side=True, length=length, width=width, columns=across), shown


def _arrange(
    clips: Sequence[Clip], rows: str | None, columns: str | None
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
