"""`table()`: clips as a table that W&B can sort and filter."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from .._store import listing
from .._store.clip import Clip, run_of
from .._wandb import runs
from .._wandb.lifecycle import flush
from .._wandb.open_row import metadata
from . import configs
from .pages import full_and_short

if TYPE_CHECKING:
    from wandb import Table

_FIRST = ("video", "run", "key", "global_step", "episode", "episode_return", "episode_length")
_LAST = ("partial", "terminated", "truncated", "start_step", "frames", "clip_id")


def table(clips: Clip | Iterable[Clip] | None = None) -> Table:
    """Return a `wandb.Table` with a row for each clip: its video, its numbers and its labels.

    Columns have the names of the logged keys, such as "episode_return" and "label/task". Config
    entries in which the clips' runs differ are "config/NAME". Logging it uploads the videos again.

    Args:
        clips: The rows, in order. By default, the live run's clips once they are encoded, or
            else those of the run that recorded last.

    Example:
        >>> import numpy as np, wandb, wandb_rlvideo
        >>> with wandb.init(mode="offline") as run:
        ...     wandb_rlvideo.Recorder().episode(np.random.rand(3, 64, 64, 3), [1, 2, 3], step=500)
        ...     run.summary["clips"] = table = wandb_rlvideo.table()  # which adds no row
        >>> table.get_column("episode_return")
        [6.0]
    """
    import wandb

    chosen = _own_clips() if clips is None else listing.given_clips(clips)
    differing, names = configs.differences(chosen), full_and_short(chosen)
    rows = [_row(clip, names[run_of(clip)][0], differing[run_of(clip)]) for clip in chosen]
    others = dict.fromkeys(name for row in rows for name in row if name not in (*_FIRST, *_LAST))
    columns = {name: [row.get(name) for row in rows] for name in (*_FIRST, *others, *_LAST)}
    for name, cells in columns.items():
        kinds = {float if type(cell) is int else type(cell) for cell in cells if cell is not None}
        if name.startswith("config/") and (kinds - {float, bool, str} or len(kinds) > 1):
            cells[:] = [None if cell is None else configs.spell(cell) for cell in cells]  # one type
    return wandb.Table(list(columns), [list(row) for row in zip(*columns.values(), strict=True)])


def _own_clips() -> list[Clip]:
    flush()
    if (run := runs.live_run()) and not runs.is_disabled(run):
        return listing.clips(run=runs.reference(run).path)
    return listing.latest_run()[0]


def _row(clip: Clip, run: str, config: dict[str, Any]) -> dict[str, object]:
    import wandb

    video = None
    if clip.path.is_file():  # `max_disk_mb` may have removed it since it was listed
        runs.mark_as_ours(video := wandb.Video(str(clip.path), clip.caption or None, format="mp4"))
    return {
        **metadata(clip),
        **{f"config/{name}": value for name, value in config.items()},
        **{name: getattr(clip, name) for name in _LAST if name != "clip_id"},
        "video": video,
        "run": run,
        "key": clip.key,
    }
