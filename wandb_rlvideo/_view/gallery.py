"""A static page of clips, with its videos and signals in a folder beside it."""

from __future__ import annotations

import base64
import json
import math
import os
import re
import shutil
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote

from .._base import shared_files, signal_file
from .._base.lazy_numpy import Array, np
from .._base.messages import say
from .._store import successes
from .._store.clip import Clip, has_succeeded, run_of
from .._store.format import digest_of
from .._video import frame_times
from . import configs
from .pages import full_and_short, render, run_label

# The last is how earlier releases named a second link to each video.
_OURS = re.compile(r".*-[0-9a-f]{22,}\.(mp4|js|part|mp4\.)")


class GalleryFolder:
    def __init__(self, page: Path) -> None:
        # Only .html is dropped, so that no two pages share a folder.
        self.path = page.with_name(f"{page.name.removesuffix('.html')}_files")
        self.path.mkdir(parents=True, exist_ok=True)
        self._in_use: set[Path] = set()

    def add(self, clip: Clip) -> Files:
        video, script = self.path / file_name(clip), self.path / f"clip-{clip.id}.js"
        try:
            if not _link(clip.path, video):
                shutil.copyfile(clip.path, draft := video.with_suffix(".part"))
                draft.replace(video)
        except FileNotFoundError:
            say(f"the video {clip.path} is missing, so the gallery can't play that clip")
        has_signals = self._write_signals(clip, script)
        self._in_use.update([video, script] if has_signals else [video])
        signals = self._address(script) if has_signals else None
        return Files(self._address(video), signals, frame_times.read(video))

    def _write_signals(self, clip: Clip, script: Path) -> bool:
        try:
            recorded = signal_file.path_beside(clip.path).stat().st_mtime_ns
        except FileNotFoundError:
            return False
        if not script.exists() or script.stat().st_mtime_ns < recorded:
            if (text := signals_script(clip)) is None:
                return False
            (draft := script.with_suffix(".part")).write_bytes(text.encode())
            draft.replace(script)
        return True

    def _address(self, file: Path) -> str:
        """Relative to the page."""
        return quote(os.fsencode(f"{self.path.name}/{file.name}"))

    def remove_unused(self) -> None:
        for file in {*self.path.iterdir(), *self.path.glob("downloads/*")} - self._in_use:
            if _OURS.fullmatch(file.name):
                file.unlink()


class Files(NamedTuple):
    """How the page gets at one clip."""

    video: str
    signals: str | None
    frame_times: frame_times.FrameTimes | None


def file_name(clip: Clip) -> str:
    """With its run's name, which a download then has too."""
    run = re.sub(r"[^\w.=+-]+", "_", run_label(clip)).encode()[:100].decode(errors="ignore")
    return f"{run.strip('.')}-{clip.path.stem.removesuffix(f'-{clip.id}')}-{clip.id}.mp4"


def _link(source: Path, target: Path) -> bool:
    """Whether `target` is there now."""
    try:
        os.link(source, target)
    except OSError:
        return target.exists()
    return True


def signals_script(clip: Clip) -> str | None:
    """A script is the one kind of data that a page on the disk may load."""
    if (signals := signal_file.read(clip.path)) is None:
        return None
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
    if page.exists() and page.stat().st_size and not _is_gallery(page):
        raise ValueError(f"{page} is not a gallery. Remove it, or give the page another name.")
    folder = GalleryFolder(page)
    text = render("gallery.html", data=page_data(clips, folder.add), is_served=False)
    shared_files.write_atomically(page, text)
    folder.remove_unused()
    return folder.path


def _is_gallery(page: Path) -> bool:
    with page.open("rb") as file:
        return b"<title>Clip gallery</title>" in file.read(1000)


def page_data(clips: Sequence[Clip], files_of: Callable[[Clip], Files]) -> dict[str, object]:
    names, differing = full_and_short(clips), configs.differences(clips)
    runs = {run_of(clip): clip for clip in clips}
    places = {run: place for place, run in enumerate(runs)}
    unique = {clip.id: clip for clip in clips}.values()
    return {
        "runs": [
            {
                "name": names[run][0],
                "shortName": names[run][1],
                "id": clip.run_id,
                "digest": digest_of(run),
                "config": [(name, configs.spell(value)) for name, value in differing[run].items()],
                "episodes": _episodes(clip),
            }
            for run, clip in runs.items()
        ],
        "clips": [_row(clip, places[run_of(clip)], files_of(clip)) for clip in unique],
    }


def _episodes(clip: Clip) -> list[object]:
    """How all the episodes of its run went, by key and task, and not only the filmed ones."""
    table = successes.read([successes.file_in(clip.path.parent, run_of(clip))])
    return [
        {"key": key, "task": task, "successes": won, "episodes": episodes}
        for key, tasks in table.items()
        for task, (won, episodes) in tasks.items()
    ]


def _row(clip: Clip, run: int, files: Files) -> dict[str, object]:
    return {
        "id": clip.id,
        "place": run,
        "key": clip.key,
        "step": clip.global_step,
        "score": _for_javascript(clip.episode_return),
        "length": _for_javascript(clip.episode_length),
        "partial": clip.partial,
        "outcome": {True: "success", False: "failure", None: "unknown"}[has_succeeded(clip)],
        "labels": list(clip.labels.items()),  # not an object, which would have a "constructor"
        "caption": clip.caption,
        "frameTimes": files.frame_times,
        "source": files.video,
        "signalsSource": files.signals,
    }


def _for_javascript(number: float | None) -> float | str | None:
    """JSON has no NaN or infinity, so they go as the text that `Number()` reads."""
    if number is None or math.isfinite(number):
        return number
    return "NaN" if math.isnan(number) else "Infinity" if number > 0 else "-Infinity"
