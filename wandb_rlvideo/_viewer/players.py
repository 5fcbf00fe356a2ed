"""A row of players for a notebook. The videos are embedded, so they play in the saved file too."""

from __future__ import annotations

import base64
from collections.abc import Sequence
from typing import TYPE_CHECKING

from .._messages import count
from .html import render
from .run_labels import run_label

if TYPE_CHECKING:
    from .._store.clip import Clip

MOST_PLAYERS = 12
MOST_BYTES = 8_000_000


def players(clips: Sequence[Clip], note: str = "") -> str:
    sizes = {clip.id: clip.path.stat().st_size for clip in clips if clip.path.is_file()}
    shown = _spread([clip for clip in clips if sizes.get(clip.id, MOST_BYTES) < MOST_BYTES], sizes)
    if gone := len(clips) - len(sizes):
        note = f"{count(gone, 'clip')} no longer on disk. {note}"
    if left_out := len(sizes) - len(shown):
        note = (
            f"{count(left_out, 'clip')} left out, to keep the notebook small. "
            f"`wandb-rlvideo gallery` shows them all. {note}"
        )
    several_runs = len({clip.run_id for clip in shown}) > 1
    several_keys = len({clip.key for clip in shown}) > 1
    entries = []
    for clip in shown:
        titles = [run_label(clip)] * several_runs + [clip.key] * several_keys
        data = base64.b64encode(clip.path.read_bytes()).decode()
        source = f"data:video/mp4;base64,{data}"
        entries.append({"source": source, "title": " · ".join(titles), "caption": clip.caption})
    return render("players.html", entries=entries, note=note.strip())


def _spread(clips: list[Clip], sizes: dict[str, int]) -> list[Clip]:
    """As many clips as fit, evenly spaced, and ending with the last."""
    for number in range(min(len(clips), MOST_PLAYERS), 1, -1):
        chosen = [clips[round(n * (len(clips) - 1) / (number - 1))] for n in range(number)]
        if sum(sizes[clip.id] for clip in chosen) <= MOST_BYTES:
            return chosen
    return clips[-1:]
