"""`show()`: clips in a notebook."""

from __future__ import annotations

import sys
from collections.abc import Iterable

from ._messages import count
from ._off import is_off
from ._store import listing
from ._store.clip import Clip, step_order
from ._viewer.players import players
from ._wandb.lifecycle import flush


def show(clips: Clip | Iterable[Clip] | None = None) -> None:
    """Wait for the clips that are being encoded, and show a row of players in step order.

    The videos are embedded in the notebook: at most 12 of them, and 8 MB. Outside a notebook,
    their captions and paths are printed.

    Args:
        clips: What to show. By default, the clips of the run that recorded last.
    """
    if is_off():
        return
    flush()
    note = ""
    if clips is None:
        chosen, others = listing.latest_run()
        if others:
            note = f"The store has {count(others, 'more clip')}: show(wandb_rlvideo.clips())."
        if not chosen:
            note = f"There are no clips in {listing.stores(None)[-1].root}."
    else:
        chosen = list(clips) if isinstance(clips, Iterable) else [clips]
        if not all(isinstance(clip, Clip) for clip in chosen):
            raise TypeError(f"clips must be what wandb_rlvideo.clips() returns, got {clips!r}")
        note = "" if chosen else "There are no clips to show."
    chosen = sorted({clip.id: clip for clip in chosen}.values(), key=step_order)

    lines = [f"{clip.caption}  {clip.path}" for clip in chosen] + ([note] if note else [])
    ipython = sys.modules.get("IPython")
    if ipython and ipython.get_ipython():
        bundle = {"text/html": players(chosen, note), "text/plain": "\n".join(lines)}
        ipython.display.display(bundle, raw=True)
    else:
        print(*lines, sep="\n")
