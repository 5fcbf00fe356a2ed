"""A static page of clips, with its videos and signals in a folder beside it."""

from __future__ import annotations

import math
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from .. import _files
from . import frame_times
from .gallery_folder import GalleryFolder
from .html import render
from .run_labels import full_and_short

if TYPE_CHECKING:
    from .._store.clip import Clip


def write_gallery(clips: Sequence[Clip], page: Path) -> Path:
    """Returns the folder that has to travel with `page`."""
    folder, labels = GalleryFolder(page), full_and_short(clips)
    by_id = {clip.id: clip for clip in clips}
    rows = [_row(clip, *labels[clip.run_id], folder) for clip in by_id.values()]
    _files.write_atomically(page, render("gallery.html", clips=rows))
    folder.remove_unused()
    return folder.path


def is_gallery(page: Path) -> bool:
    with page.open("rb") as file:
        return b"<title>Clip gallery</title>" in file.read(1000)


def _row(clip: Clip, run: str, short_run: str, folder: GalleryFolder) -> dict[str, object]:
    video = folder.add_video(clip)
    return {
        "id": clip.id,
        "run": run,
        "shortRun": short_run,
        "runId": clip.run_id,
        "key": clip.key,
        "step": clip.global_step,
        "score": _for_javascript(clip.episode_return),
        "length": _for_javascript(clip.episode_length),
        "partial": clip.partial,
        "outcome": {True: "success", False: "failure", None: "unknown"}[clip.is_success],
        "caption": clip.caption,
        "frameTimes": frame_times.read(video),
        "fileName": clip.path.name,
        "source": folder.address(video),
        "download": folder.address(folder.add_download(clip, video)),
        "signalsSource": folder.address(folder.add_signals(clip)),
    }


def _for_javascript(number: float | None) -> float | str | None:
    """JSON has no NaN or infinity, so they go as the text that `Number()` reads."""
    if number is None or math.isfinite(number):
        return number
    return "NaN" if math.isnan(number) else "Infinity" if number > 0 else "-Infinity"
