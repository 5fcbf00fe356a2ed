"""The closing of someone else's video file, which is reported once however many encoders see it."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from types import FrameType

from .._base.messages import describe, guard
from .._envs.layers import call_stack
from .._recorder import labels
from .._recorder.episode import Episode
from .._video.repair import SUFFIXES
from .._wandb import runs
from . import envs, recorders
from .intake import ClosedFile, compare, take_in
from .matching import Shown, matcher
from .monitor import Monitor

# These show the script's video to the user, so their temporary file is worth logging.
_SHOWN_BY = {
    "matplotlib.to_html5_video": "notebook",
    "mediapy.show_videos": "notebook",
    "torch.make_video": "tensorboard",
    "tensorboardX.make_video": "tensorboard",
}


@dataclass
class Closing:
    """The outermost close that is under way. Those beneath it can only add a failure."""

    failure: str | None = None


class _Thread(threading.local):
    closing: Closing | None = None
    exit_error: BaseException | None = None


_thread = _Thread()


@contextmanager
def closing_file(
    monitor: Monitor,
    path: object,
    episodes: Callable[[], list[Episode]] = list,
    lossy: bool = False,
) -> Iterator[Closing]:
    """Report `path` at the end of the block, and mute the encoders that close within it."""
    outer = _thread.closing
    _thread.closing = closing = outer or Closing()
    if _thread.exit_error:
        closing.failure = f"its writer was closed by {describe(_thread.exit_error)}"
    try:
        yield closing
    except BaseException as error:
        closing.failure = f"its writer raised {describe(error)}"
        raise
    finally:
        _thread.closing = outer
        if outer is None and not monitor.closed:
            with guard("logging a video file"):
                video = video_path(path)
                if video and not recorders.claim(file := ClosedFile(video, closing.failure)):
                    reporter(monitor, episodes(), lossy)(file)


@contextmanager
def exiting(error: BaseException | None) -> Iterator[None]:
    """`error` is passing through a writer's `__exit__`, so what closes in the block has failed."""
    outer, _thread.exit_error = _thread.exit_error, error
    try:
        yield
    finally:
        _thread.exit_error = outer


def is_muted() -> bool:
    return _thread.closing is not None


def video_path(path: object) -> Path | None:
    """The working directory may change, so call as the file is made, where we know when that is."""
    if not isinstance(path, str | os.PathLike) or "://" in str(path):
        return None  # a buffer or a stream
    return Path(os.path.abspath(path)) if Path(path).suffix.lower() in SUFFIXES else None


def reporter(
    monitor: Monitor, stated: list[Episode], lossy: bool = False
) -> Callable[[ClosedFile], None]:
    """For a file whose last frame has just been given. It may be complete only later."""
    moment, given = monitor.clock.now(), labels.in_force()
    stated = [replace(episode, given=given) for episode in stated]
    identify = (lambda *_: Shown(stated, moment)) if stated else matcher(moment, lossy)
    if not stated:
        envs.follow_callers(monitor)
    shown_by = {_SHOWN_BY.get(_name_of(frame)) for frame in call_stack()} - {None}

    def report(file: ClosedFile) -> None:
        if "tensorboard" in shown_by and runs.live_run() and runs.syncs_tensorboard():
            compare(monitor, file.path, moment, identify)
        elif shown_by or not monitor.is_temporary(file.path):
            name = {} if shown_by else labels.of_file(file.path, by_recorder=False)
            take_in(monitor, file, moment, identify, name)
        else:
            monitor.has_skipped_temporary = True

    return report


def _name_of(frame: FrameType) -> str:
    return f"{str(frame.f_globals.get('__name__')).partition('.')[0]}.{frame.f_code.co_name}"
