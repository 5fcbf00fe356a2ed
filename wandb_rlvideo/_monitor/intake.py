"""From a file that someone else's encoder closed to a clip in the store."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from multiprocessing import parent_process
from pathlib import Path

from .._base import shared_files, signal_file
from .._base.messages import guard, option, say_once
from .._recorder import labels
from .._recorder.clock import Moment
from .._recorder.episode import Episode, with_outcome
from .._store.clip import Clip
from .._store.draft import Draft
from .._video import ffmpeg, repair
from .._wandb.scripts_videos import Share
from . import recent
from .matching import Identify, Shown
from .monitor import Monitor

_refused: set[Path] = set()

MOST_MEGABYTES = 250  # a file is copied on the thread that closed it
MOST_WAITING = 500
_MOST_WARNINGS = 10


@dataclass(frozen=True)
class ClosedFile:
    path: Path
    failure: str | None = None


def take_in(
    monitor: Monitor, file: ClosedFile, moment: Moment, identify: Identify, name: labels.Given
) -> None:
    """Copy the file now, since it may soon be overwritten, and do the rest in the background.

    `name` is the label of the file's name, if the script chose that.
    """
    session, destination = moment.session, monitor.destination
    if not monitor.wants(file.path):
        session.account.explain(
            f"{option('include=')} and {option('exclude=')} filtered out every video"
        )
        return
    if file.failure or not file.path.is_file() or not file.path.stat().st_size:
        _refuse(file.path, file.failure or "it is empty", moment)
        return
    size, draft = file.path.stat().st_size, Draft(destination.store(session))
    if why_not := _past_limit(monitor, size):
        session.account.add_losses({why_not: 1})
        say_once(why_not, f"{file.path} was not logged, and stays where it is: {why_not}.")
        return
    if not destination.admits(session, draft, size):
        return
    describe: Callable[[], Clip | None]
    unknown = Episode(given=labels.in_force())  # for a file of no known episode
    describe = partial(
        _describe, draft, file.path, monitor.key_for(), moment, identify, unknown, name
    )
    try:
        draft.fill(file.path)
    except OSError as error:
        describe = partial(_raise, error)
    session.account.expect(draft.id)
    _submit(
        monitor, moment, draft, partial(session.store, draft, describe, own_row=destination.commit)
    )


def compare(
    monitor: Monitor, path: Path, moment: Moment, identify: Identify, digest: str = ""
) -> None:
    """The script logs this file itself. If it shows an episode that we filmed, ours makes way."""
    videos = moment.session.scripts_videos
    is_possible = any(each.filmed for each in recent.episodes.copy()) and path.is_file()
    if not is_possible or _past_limit(monitor, path.stat().st_size):
        return

    def look() -> None:
        with draft, suppress(ffmpeg.EncoderError):
            frames = digest not in videos.caught and repair.inspect(draft.path).frames
            if frames and (shown := identify(draft.path, frames)) and (found := shown.recent):
                own = digest or shared_files.sha256(draft.path)
                videos.replace(found.filmed, found.episode.length, Share.NUMBERS, own)

    (draft := Draft(monitor.destination.store(moment.session))).fill(path)
    _submit(monitor, moment, draft, look)


def _submit(monitor: Monitor, moment: Moment, draft: Draft, read: Callable[[], object]) -> None:
    def task() -> None:
        try:
            with guard("reading a video file"):
                read()
        finally:
            being_read.discard(draft.id)

    (being_read := moment.session.scripts_videos.being_read).add(draft.id)
    if parent_process() is None:
        monitor.queue.submit(task, 1)
    else:
        task()  # a pool may terminate its worker the moment that this call returns


def _past_limit(monitor: Monitor, size: int) -> str | None:
    megabytes = monitor.destination.max_disk_mb
    if size > MOST_MEGABYTES * 1e6:
        return f"the file was over the limit of {MOST_MEGABYTES} MB"
    if megabytes and size > megabytes * 1e6:
        return f"the file alone was over {option(f'max_disk_mb={megabytes:g}')}"
    if monitor.queue.weight >= MOST_WAITING:
        return f"{MOST_WAITING} files were waiting to be read already"
    return None


def _raise(error: Exception) -> None:
    raise error


def _describe(
    draft: Draft,
    original: Path,
    key: str,
    moment: Moment,
    identify: Identify,
    unknown: Episode,
    name: labels.Given,
) -> Clip | None:
    frames, failure, videos = 0, "it has no frames", moment.session.scripts_videos
    draft.original = shared_files.sha256(draft.path)
    videos.caught.add(draft.original)
    try:
        frames = repair.make_playable(draft.path, original)
    except ffmpeg.EncoderError as error:
        failure = f"its frames can't be read ({error})"
    if not frames:
        _refuse(original, failure, moment)
        return None
    if frames == 1 and original.suffix.lower() == ".gif":  # a still picture
        return None
    if (shown := identify(draft.path, frames)) is None:
        say_once(
            "no episode",
            f"logging {original} with no return or length, since no one episode is known "
            f"to fit it. To leave such files out, pass {option('exclude=')} a path glob.",
        )
    episodes, end, number, start, own_key, found, latest, signals = shown or Shown([], moment)
    if found:
        share = Share.NOTHING if episodes else Share.NUMBERS
        videos.replace(found.filmed, found.episode.length, share, draft.original)
    draft.set_span(end.span(start))
    clip = Clip(
        path=draft.path,
        key=own_key or key,
        frames=frames,
        episode=number,
        global_step=end.step,
        start_step=start.step if start else None,
        step_source=end.step_source,
        iteration=end.iteration,
    )
    if known := signals(frames):
        draft.add_signals(signal_file.dumps(known))
    latest = latest or (found.episode if found else unknown)
    described = with_outcome(clip, episodes, latest, name)
    return described if shown else replace(described, partial=False)


def _refuse(path: Path, reason: str, moment: Moment) -> None:
    moment.session.account.explain("the videos that were written were empty or failed")
    if len(_refused) < _MOST_WARNINGS:
        _refused.add(path)
        say_once(("refused", path), f"{path} was not logged: {reason}.")
