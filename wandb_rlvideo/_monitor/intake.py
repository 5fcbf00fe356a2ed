"""From a file that someone else's encoder closed to a clip in the store."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from multiprocessing import parent_process
from pathlib import Path
from typing import Any

from .._clips.clip import Clip, new_clip_id
from .._clips.destination import Destination
from .._clips.store import Store
from .._envs.clock import Moment
from .._messages import say_once
from .._video import ffmpeg, repair
from .scope import Scope

# Given the file's frame count, the Clip fields that are known; None if no episode is.
Facts = Callable[[int], dict[str, Any] | None]

_MOST_WARNINGS = 10
_refused: set[Path] = set()


@dataclass(frozen=True)
class ClosedFile:
    path: Path
    failure: str | None = None


def take_in(scope: Scope, file: ClosedFile, moment: Moment, facts: Facts) -> None:
    """Copy the file now, since it may soon be overwritten, and do the rest in the background."""
    session, destination = moment.session, scope.destination
    if not scope.wants(file.path):
        session.why_no_clip = "include= and exclude= filtered out every video"
        return
    if file.failure or not file.path.is_file() or not file.path.stat().st_size:
        _refuse(file.path, file.failure or "it is empty", moment)
        return
    if not destination.has_room(session):
        return
    clip_id, store = new_clip_id(), destination.store(session)
    try:
        store.copy_in(file.path, clip_id)
    except OSError as error:
        store.drop_unfinished(clip_id)
        session.lose(clip_id, "storing a clip", error)
        return
    session.underway.add(clip_id)
    task = partial(_store, destination, file.path, store, clip_id, moment, facts)
    if parent_process() is None:
        scope.line.submit(task)
    else:
        task()  # a pool may terminate its worker the moment that this call returns


def _store(
    destination: Destination,
    original: Path,
    store: Store,
    clip_id: str,
    moment: Moment,
    facts: Facts,
) -> None:
    session, copy = moment.session, store.unfinished(clip_id)
    try:
        frames, failure = 0, "it has no frames"
        try:
            frames = repair.make_playable(copy)
        except ffmpeg.EncoderError as error:
            failure = f"it has no frames that can be read ({error})"
        is_still = frames == 1 and original.suffix.lower() == ".gif"
        if not frames:
            _refuse(original, failure, moment)
        elif not is_still:
            fields = facts(frames)
            if fields is None:
                say_once(
                    "no episode",
                    f"logging {original} with no return or length, since no one episode is known "
                    "to fit it. To leave such files out, pass exclude= a path glob.",
                )
            fields = {"global_step": moment.step, "step_source": moment.source, **(fields or {})}
            clip = Clip(id=clip_id, path=copy, key=destination.key, frames=frames, **fields)
            session.add(store, clip, destination.commit)
    except Exception as error:
        session.lose(clip_id, "storing a clip", error)
    finally:
        session.underway.discard(clip_id)
        store.drop_unfinished(clip_id)


def _refuse(path: Path, reason: str, moment: Moment) -> None:
    moment.session.why_no_clip = "the videos that were written were empty or failed"
    if len(_refused) < _MOST_WARNINGS:
        _refused.add(path)
        say_once(("refused", path), f"{path} was not logged: {reason}.")
