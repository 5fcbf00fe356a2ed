"""A static page of clips, with its videos and signals in a folder beside it."""

from __future__ import annotations

import base64
import json
import math
import os
import re
import shutil
import sys
from collections.abc import Sequence
from pathlib import Path
from urllib.parse import quote

from .._base import shared_files, signal_file
from .._base.lazy_numpy import Array, np
from .._base.messages import say
from .._store import successes
from .._store.clip import Clip, has_succeeded
from .._video import frame_times
from . import configs
from .pages import full_and_short, render

_DOWNLOADS = "downloads"
_OURS = re.compile(r"clip-[0-9a-f]{22,}\.(mp4|js|part)|.*-[0-9a-f]{22,}\.mp4\.")


class GalleryFolder:
    def __init__(self, page: Path) -> None:
        # Only .html is dropped, so that no two pages share a folder.
        self.path = page.with_name(f"{page.name.removesuffix('.html')}_files")
        self._downloads = self.path / _DOWNLOADS
        self._downloads.mkdir(parents=True, exist_ok=True)
        self._in_use: set[Path] = set()

    def add_video(self, clip: Clip) -> Path:
        video = self.path / f"clip-{clip.id}.mp4"
        try:
            if not _link(clip.path, video):
                shutil.copyfile(clip.path, draft := video.with_suffix(".part"))
                draft.replace(video)
        except FileNotFoundError:
            say(f"the video {clip.path} is missing, so the gallery can't play that clip")
        self._in_use.add(video)
        return video

    def add_download(self, clip: Clip, video: Path) -> Path | None:
        """A second name for `video`, which ends with a dot. Windows allows no such name.

        A page on the disk may not read a file, and Chromium plays an .mp4 even where a link says
        `download`. It does save this file, whose type it doesn't know, and drops the dot.
        """
        download = self._downloads / f"{clip.path.name}."
        if sys.platform == "win32" or not _link(video, download):
            return None
        self._in_use.add(download)
        return download

    def add_signals(self, clip: Clip) -> Path | None:
        """As a script, which is the one kind of data that a page on the disk may load."""
        script = self.path / f"clip-{clip.id}.js"
        try:
            recorded = signal_file.path_beside(clip.path).stat().st_mtime_ns
        except FileNotFoundError:
            return None
        if not script.exists() or script.stat().st_mtime_ns < recorded:
            signals = signal_file.read(clip.path)
            if signals is None or not len(signals.frame_steps):  # none is tied to a frame
                return None
            (draft := script.with_suffix(".part")).write_bytes(_as_script(signals).encode())
            draft.replace(script)
        self._in_use.add(script)
        return script

    def address(self, file: Path | None) -> str | None:
        """Relative to the page."""
        if file is None:
            return None
        parts = file.parts[len(self.path.parts) - 1 :]
        return quote(os.fsencode("/".join(parts)))

    def remove_unused(self) -> None:
        for file in {*self.path.iterdir(), *self._downloads.iterdir()} - self._in_use:
            if _OURS.fullmatch(file.name):
                file.unlink()


def _link(source: Path, target: Path) -> bool:
    """Whether `target` is there now."""
    try:
        os.link(source, target)
    except OSError:
        return target.exists()
    return True


def _as_script(signals: signal_file.Signals) -> str:
    data = {
        "byName": [(name, _pack(values)) for name, values in signals.by_name.items()],
        "framePositions": _pack(signals.frame_positions),
        "frameSteps": _pack(signals.frame_steps),
        "firstFrames": signals.first_frames.tolist(),
        "terms": list(signals.terms),
    }
    return f"document.currentScript.signals = {json.dumps(data)};\n"


def _pack(values: Array) -> dict[str, object]:
    """In 32 bits where that changes no value, as with most that come from a network."""
    with np.errstate(over="ignore"):
        packed = values.astype("<f4")
    if not np.array_equal(packed, values, equal_nan=True):
        packed = values.astype("<f8")
    data = base64.b64encode(packed.tobytes()).decode()
    return {"shape": values.shape, "bits": 8 * packed.itemsize, "data": data}


def write_gallery(clips: Sequence[Clip], page: Path) -> Path:
    """Returns the folder that has to travel with `page`."""
    folder, labels = GalleryFolder(page), full_and_short(clips)
    by_id = {clip.id: clip for clip in clips}
    rows = [_row(clip, *labels[clip.run_id], folder) for clip in by_id.values()]
    differing = [
        (labels[id_][0], [(name, configs.spell(value)) for name, value in entries.items()])
        for id_, entries in configs.differences(clips).items()
    ]
    text = render("gallery.html", clips=rows, episodes=_episodes(clips, labels), configs=differing)
    shared_files.write_atomically(page, text)
    folder.remove_unused()
    return folder.path


def _episodes(clips: Sequence[Clip], names: dict[str | None, tuple[str, str]]) -> list[object]:
    """How all the episodes of each run, key and task went, and not only those that were filmed."""
    folders = {clip.path.parent: names[clip.run_id][0] for clip in clips}
    return [
        {"run": run, "key": key, "task": task, "successes": won, "episodes": episodes}
        for folder, run in folders.items()
        for key, tasks in successes.read_folder(folder).items()
        for task, (won, episodes) in tasks.items()
    ]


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
        "outcome": {True: "success", False: "failure", None: "unknown"}[has_succeeded(clip)],
        "labels": list(clip.labels.items()),  # not an object, which would have a "constructor"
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
