"""`show()`: a row of players in a notebook. The videos are embedded, so they play anywhere."""

from __future__ import annotations

import base64
import sys
from collections.abc import Iterable, Sequence

from .._base.checks import is_off
from .._base.messages import count
from .._store import listing
from .._store.clip import Clip, run_of, step_order
from .._wandb.lifecycle import flush
from .pages import full_and_short, render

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
    names = full_and_short(shown)
    several_keys = len({clip.key for clip in shown}) > 1
    entries = []
    for clip in shown:
        titles = [names[run_of(clip)][0]] * (len(names) > 1) + [clip.key] * several_keys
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


# Set from here, since the store knows nothing of HTML.
Clip._repr_html_ = lambda clip: players([clip])  # type: ignore[attr-defined]


def show(clips: Clip | Iterable[Clip] | None = None) -> None:
    """Wait for the clips that are being encoded, and show a row of players.

    The videos are embedded in the notebook: at most 12 of them, and 8 MB. Outside a notebook,
    their captions and paths are printed.

    Args:
        clips: What to show, in that order: clips, or a data frame of them. By default, those of
            the run that recorded last, by step.

    Example:
        >>> import numpy as np, wandb_rlvideo
        >>> wandb_rlvideo.Recorder().episode(np.random.rand(3, 64, 64, 3), [1, 2, 3], step=500)
        >>> wandb_rlvideo.show()  # doctest: +ELLIPSIS
        step 500 · episode 0 · return 6 · length 3  ...mp4
    """
    if is_off():
        return
    flush()
    note = ""
    if clips is None:
        chosen, others = listing.latest_run()
        chosen.sort(key=step_order)
        if others:
            note = f"The store has {count(others, 'more clip')}: show(wandb_rlvideo.clips())."
        if not chosen:
            note = f"There are no clips in {listing.stores(None)[-1].root}."
    else:
        chosen = listing.given_clips(clips)
        note = "" if chosen else "There are no clips to show."
    chosen = list({clip.id: clip for clip in chosen}.values())

    lines = [f"{clip.caption}  {clip.path}" for clip in chosen] + ([note] if note else [])
    ipython = sys.modules.get("IPython")
    if ipython and ipython.get_ipython():
        bundle = {"text/html": players(chosen, note), "text/plain": "\n".join(lines)}
        ipython.display.display(bundle, raw=True)
    else:
        print(*lines, sep="\n")
