"""`monitor()`."""

from __future__ import annotations

from functools import partial

from .. import _checks, _torch_compile
from .._off import is_off
from .._process import process
from .._steps.counter import start_training
from .._video import ffmpeg
from .._wandb import lifecycle
from .._wandb.destination import Destination, StepOption
from .._wandb.runs import Run
from . import stock
from .monitor import Globs, Monitor, NoMonitor, parse_globs
from .targets import FAST_TARGETS, TARGETS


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

    Returns:
        A handle. `close()` it, or use it in `with`, to undo the patches.

    Raises:
        TypeError, ValueError: An argument is wrong.
        RuntimeError: ffmpeg can't be run.
    """
    if is_off():
        return NoMonitor()
    destination = Destination(key, step, run, commit, None, max_disk_mb)
    included, excluded = parse_globs("include", include), parse_globs("exclude", exclude) or ()
    _checks.flag("fast", fast)
    ffmpeg.executable()
    _torch_compile.stay_out()
    start_training(destination.session())
    # A worker gets its run and its step from this process.
    in_worker = partial(monitor, key=key, commit=commit, max_disk_mb=max_disk_mb, fast=fast)
    with process.lock:
        if process.monitor is None:
            stock.undo_wandb_hook()
            process.monitor = Monitor(TARGETS)
            lifecycle.arm_exit()
        process.monitor.configure(
            destination, included, excluded, partial(in_worker, include=included, exclude=excluded)
        )
        process.monitor.patch_extras(FAST_TARGETS if fast else ())
        return process.monitor
