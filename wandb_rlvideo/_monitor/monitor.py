"""`monitor()`, and the handle that it returns."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from .. import _checks
from .._process import process
from .._steps.counter import start_training
from .._video import ffmpeg
from .._wandb import lifecycle
from .._wandb.destination import Destination
from .._wandb.runs import Run
from . import stock
from .patching import Patcher
from .state import Globs, MonitorState, parse_globs
from .targets import FAST_TARGETS, TARGETS


def monitor(
    *,
    key: str = "videos",
    step: Callable[[], int] | None = None,
    run: Run | None = None,
    commit: bool = False,
    include: Globs = None,
    exclude: Globs = None,
    fast: bool = False,
    max_disk_mb: float | None = None,
) -> Monitor:
    """Log every video that this process or its workers write, with its episode's numbers.

    Call it before or after `wandb.init`, but before the first reset and before workers start.
    Calling it again patches nothing twice: it sets the options anew, and returns the same handle.

    Args:
        key: The W&B key of the video, and the prefix of its metadata.
        step: A function that returns the global step. By default, steps are counted.
        run: The run to log to. By default, `wandb.run` when the clip is recorded.
        commit: Give each clip a history row of its own at once. This moves the run's step.
        include: Log only files that match this path glob, or one in this list.
        exclude: Log no file that matches.
        fast: Put `wandb_rlvideo.RecordVideo` in the place of `gymnasium.wrappers.RecordVideo`.
        max_disk_mb: Keep the clip store under this size, by removing logged clips.

    Returns:
        A handle. `close()` it, or use it in `with`, to undo the patches.

    Raises:
        TypeError, ValueError: An argument is wrong.
        RuntimeError: ffmpeg can't be run.
    """
    destination = Destination(key, step, run, commit, None, max_disk_mb)
    included, excluded = parse_globs("include", include), parse_globs("exclude", exclude) or ()
    _checks.flag("fast", fast)
    ffmpeg.executable()
    start_training(destination.session())
    with process.lock:
        process.monitor = process.monitor or Monitor()
        process.monitor._configure(destination, included, excluded, fast)
        return process.monitor


class Monitor:
    """The patches that `monitor()` made."""

    def __init__(self) -> None:
        stock.undo_wandb_hook()
        self._state = process.monitor_state = MonitorState()
        self._patcher = Patcher(TARGETS, self._state)
        self._fast_patcher: Patcher | None = None
        lifecycle.arm_exit()

    def close(self) -> None:
        """Undo the patches. Videos that are already written still reach their run."""
        with process.lock:
            if self._state.closed:
                return
            process.monitor = process.monitor_state = process.broadcaster = None
            self._state.close()
            self._set_fast(False)
            self._patcher.undo()

    def __enter__(self) -> Monitor:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _configure(
        self,
        destination: Destination,
        include: tuple[str, ...] | None,
        exclude: tuple[str, ...],
        fast: bool,
    ) -> None:
        # A worker gets its run and its step from this process.
        options = {name: getattr(destination, name) for name in ("key", "commit", "max_disk_mb")}
        in_worker = partial(monitor, include=include, exclude=exclude, fast=fast, **options)
        self._state.configure(destination, include, exclude, in_worker)
        self._set_fast(fast)

    def _set_fast(self, fast: bool) -> None:
        if fast and not self._fast_patcher:
            import gymnasium  # noqa: F401  # ours subclasses its Wrapper, so it must load first

            self._fast_patcher = Patcher(FAST_TARGETS, self._state)
        elif self._fast_patcher and not fast:
            self._fast_patcher.undo()
            self._fast_patcher = None
