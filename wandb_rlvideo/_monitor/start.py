"""`monitor()`, and the line that says why it has ended with no clip."""

from __future__ import annotations

import sys
import threading
from collections.abc import Mapping
from functools import partial
from typing import Any

from .._base import checks, forks, messages, torch_compile
from .._base.checks import is_off
from .._envs.binding import Binding
from .._recorder.feed import Feed
from .._recorder.options import RecordOptions
from .._video import ffmpeg
from .._wandb import lifecycle, worker_channel
from .._wandb.destination import Destination, StepOption
from .._wandb.runs import Run
from .._wandb.session import Session
from . import monitor as monitors
from . import stock
from .env_finder import EnvFinder
from .monitor import Globs, Monitor, NoMonitor, parse_globs
from .targets import FAST_TARGETS, TARGETS, finder_targets

record_flags: dict[str, Any] | None = None  # those of `run --record`


def monitor(
    *,
    key: str = "videos",
    step: StepOption = None,
    run: Run | None = None,
    commit: bool = False,
    include: Globs = None,
    exclude: Globs = None,
    fast: bool = False,
    max_disk_mb: float | None = None,
    record: bool | Mapping[str, Any] | None = None,
) -> Monitor:
    """Log every video that this process or its workers write, with its episode's numbers.

    Call it before or after `wandb.init`, but before the first reset and before workers start.
    Calling it again patches nothing twice: it sets the options anew, and returns the same handle.

    Args:
        key: The W&B key of the video, and the prefix of its metadata.
        step: A function that returns the global step, or the name of a metric that holds it. By
            default, it is the step that the script logs, and else a count.
        run: The run to log to. By default, `wandb.run` when the clip is recorded.
        commit: Give each clip a history row of its own at once. This moves the run's step.
        include: Log only files that match this path glob, or one in this list.
        exclude: Log no file that matches.
        fast: Make each `gymnasium.wrappers.RecordVideo` a `wandb_rlvideo.RecordVideo` too.
        max_disk_mb: Keep the clip store under this size, by removing clips that a run holds.
        record: Also find the training env, and film it unless it has a recorder. Pass True, or a
            dict of `record()`'s keywords. Evaluation goes under "eval/" and the key. By default
            it is off, unless the script was started with `wandb-rlvideo run --record`.

    Returns:
        A handle. `close()` it, or use it in `with`, to undo the patches.

    Raises:
        TypeError, ValueError: An argument is wrong.
        RuntimeError: ffmpeg can't be run.

    Example:
        >>> import gymnasium as gym, wandb_rlvideo
        >>> _ = wandb_rlvideo.monitor()
        >>> env = gym.make("CartPole-v1", render_mode="rgb_array", max_episode_steps=5)
        >>> with gym.wrappers.RecordVideo(env, "videos", disable_logger=True) as env:
        ...     _ = env.reset(), [env.step(0) for _ in range(5)]
        >>> wandb_rlvideo.flush()
        >>> wandb_rlvideo.clips()[0].caption
        'step 5 · episode 0 · return 5 · length 5'
    """
    if is_off():
        return NoMonitor()
    destination = Destination(key, step, run, commit, None, max_disk_mb)
    included, excluded = parse_globs("include", include), parse_globs("exclude", exclude) or ()
    checks.flag("fast", fast)
    shared: dict[str, Any] = {"key": key, "commit": commit, "max_disk_mb": max_disk_mb}
    keywords = _record_keywords(record_flags if record is None else record)
    inherited = {**shared, "step": step, "run": run}
    options = None if keywords is None else RecordOptions.from_keywords(inherited | keywords)
    ffmpeg.executable()
    torch_compile.stay_out()
    destination.session().start_training()
    # A worker gets its run and its step from this process.
    in_worker = partial(monitor, **shared, fast=fast, include=included, exclude=excluded)
    if keywords is not None:
        in_worker.keywords["record"] = {
            k: v for k, v in keywords.items() if k not in ("run", "step")
        }
    with forks.lock:
        if (handle := monitors.current) is None:
            stock.undo_wandb_hook()
            handle = Monitor(TARGETS)
            handle.make_current()
            NoClipNotice(handle)
            lifecycle.arm_exit()
    finder = EnvFinder(options, handle.interceptions) if options else None
    handle.set_finder(finder)  # not under the lock, since an earlier one waits for its clips
    with forks.lock:
        handle.configure(destination, included, excluded, in_worker)
        handle.patch_extras(
            [*(FAST_TARGETS if fast else ()), *(finder_targets(finder) if finder else ())]
        )
    return handle


def _record_keywords(record: object) -> dict[str, Any] | None:
    if isinstance(record, Mapping):
        return dict(record)
    if record is None or isinstance(record, bool):
        return {} if record else None
    raise TypeError(
        f"record must be True, False, or a dict such as {{'every_steps': 10_000}}, got {record!r}"
    )


class NoClipNotice(lifecycle.ClipSource):
    outlives_fork = True

    def __init__(self, monitor: Monitor) -> None:
        self._monitor = monitor
        self._is_owed = True  # until a run's closing line has told of the monitor's clips
        lifecycle.register(self)
        monitor.closers.append(self.say_now)

    def explain_no_clip(self, session: Session) -> None:
        monitor, parent = self._monitor, worker_channel.parents
        if monitor.closed or session.logged_elsewhere:
            return
        if session.has_run and monitor.destination.run is not None:
            is_due = session is monitor.destination.session()
        else:
            is_due = bool(session.has_run) or (self._is_owed and not parent)
        if is_due and (session.has_run or not _workers_have_clips()):
            session.account.explain(self._why(), overrule=False)
        if parent and session.has_run:  # a launcher has no clips of its own to miss
            parent.post_store(session.home)
        self._is_owed &= not (is_due or session.account.has_clips)

    def say_now(self) -> None:
        """For a monitor that is closed before its run is. Any other recorder speaks for itself."""
        monitor = self._monitor
        session = monitor.destination.session()
        is_alone = not any(map(_may_yet_film, set(lifecycle.sources()) - set(monitor.bindings)))
        if self._is_owed and is_alone and not (session.account.has_clips or _workers_have_clips()):
            self.explain_no_clip(session)
            session.account.say_why_no_clip()

    def _why(self) -> str:
        is_exiting = not threading.main_thread().is_alive()
        if is_exiting and hasattr(sys, "last_value") and not hasattr(sys, "ps1"):  # not a prompt
            return "the script ended with an error before there was one"
        if self._monitor.finder:
            return self._monitor.finder.why_no_clip()
        if self._monitor.has_skipped_temporary:
            include = messages.option("include=")
            return (
                f"the script wrote only temporary files. To log those, pass {include} a path glob"
            )
        how = "pass --record" if messages.flags else "use monitor(record=True)"
        return f"the script wrote no video file that we could see. To have its env filmed, {how}"


def _may_yet_film(source: lifecycle.ClipSource) -> bool:
    return isinstance(source, Feed) or (isinstance(source, Binding) and not source.is_closed)


def _workers_have_clips() -> bool:
    return bool(worker_channel.own and worker_channel.own.stores())
