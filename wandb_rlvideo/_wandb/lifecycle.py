"""Which session is live, and finishing each one however its run or process ends."""

from __future__ import annotations

import atexit
import functools
import os
import signal
import sys
import time
import weakref
from multiprocessing import parent_process, util
from typing import Any

from .. import _background, _torch_compile
from .._messages import guard
from .._process import process
from .._store.store import FOLDER_NAME, Store
from . import listening, runs
from .session import Session


class ClipSource:
    """Something that may be in the middle of a clip."""

    outlives_fork = False  # whether a forked child has it too, without registering it again

    def wrap_up(self, session: Session | None) -> None:
        """End the open clip if it belongs to `session`. None stands for every session."""

    def catch_up(self) -> None:
        """Wait for steps that have been taken, and are still on their way to a recorder."""

    def save_best(self) -> None:
        """Have the clip that `keep=` prefers so far put on disk."""

    def explain_no_clip(self, session: Session) -> None:
        """Every source has wrapped up, and given the account any reason that it has."""

    def forget(self) -> None:
        """In a forked child, drop the open clip, which is the parent's."""


def session_for(run: runs.Run | None = None) -> Session:
    """The session of `run`, or else of the live run, or else the one for clips with no run."""
    run = runs.live_run() if run is None else run
    session = None if run is None else process.run_sessions.get(run)
    if session:
        return session
    if process.parent_channel and (run is None or not runs.is_ours(run)):
        posted = process.parent_channel.run()
        return process.worker_sessions.setdefault(posted, Session(*posted, logged_elsewhere=True))
    if run is None:
        return _runless_session()
    with process.lock:
        if run in process.run_sessions:
            return process.run_sessions[run]
        session = process.run_sessions[run] = _adopt(run)
    session.catch_up()
    return session


def _runless_session() -> Session:
    if process.runless_session is None:
        with process.lock:
            process.runless_session = process.runless_session or Session(None)
    return process.runless_session


def _adopt(run: runs.Run) -> Session:
    if runs.is_disabled(run):
        session = Session(None, axis=listening.axis_of(run))
    else:
        home = Store(runs.wandb_folder(run) / FOLDER_NAME)
        process.run_stores.setdefault(Store.default(), set()).add(home)
        if runs.is_finished(run) or not runs.is_ours(run):
            return Session(runs.reference(run), home)
        session = Session(runs.reference(run), home, run, axis=listening.axis_of(run))
        session.watch(home)
        with guard("hooking into the run's finish"):
            runs.before_finish(run, functools.partial(_finish, session))
            _hook_teardown()
    process.unfinished_sessions.append(session)
    arm_exit()
    return session


def register(source: ClipSource) -> None:
    if source in process.clip_sources:
        return
    _torch_compile.stay_out()
    with process.lock:
        process.clip_sources.add(source)
    if not process.unfinished_sessions:
        arm_exit()
    if parent_process() is not None and process.worker_exit is None:
        # multiprocessing's children skip atexit.
        process.worker_exit = util.Finalize(None, _at_exit, exitpriority=100)


def arm_exit() -> None:
    """Exit handlers run last-in first-out, and ours must precede wandb's and multiprocessing's.

    It must also precede weakref's, which removes temporary folders that the last clips need.
    """
    weakref.finalize(process, lambda: None).detach()  # the first finalizer registers that handler
    atexit.unregister(_at_exit)
    atexit.register(_at_exit)


def sessions() -> list[Session]:
    return [*process.unfinished_sessions, _runless_session()]


def flush() -> None:
    """Wait until every finished clip is encoded and handed to its run.

    Afterwards `clips()` lists them, and the newest is in `run.summary[key]`. A clip that is
    still being filmed is left alone. The best so far of `keep=` is put on disk, for `sync`.
    """
    for source in _caught_up_sources():
        with guard("saving the best clip so far"):
            source.save_best()
    began = time.monotonic()
    _background.Backlog().wait()
    waited = time.monotonic() - began
    for session in sessions():
        session.account.cost.waited += waited
        session.deliver()


def _caught_up_sources() -> list[ClipSource]:
    with process.lock:
        sources = list(process.clip_sources)
    for source in sources:
        with guard("waiting for the last steps"):
            source.catch_up()
    return sources


def wrap_up(session: Session | None) -> None:
    for source in _caught_up_sources():
        with guard("closing the open clip"):
            source.wrap_up(session)


def _finish(session: Session) -> None:
    if session in sessions():
        with guard("finishing the run's clips"):  # an exception would abort run.finish()
            wrap_up(session)
            for source in _caught_up_sources():
                source.explain_no_clip(session)
            session.finish()
        if session in process.unfinished_sessions:
            process.unfinished_sessions.remove(session)


def _at_exit() -> None:
    try:
        wrap_up(None)
        for session in sessions():
            _finish(session)
    except KeyboardInterrupt:
        if getattr(sys, "last_type", None) is KeyboardInterrupt:  # so this is the second one
            signal.signal(signal.SIGINT, signal.SIG_DFL)
            os.kill(os.getpid(), signal.SIGINT)
        for session in sessions():
            session.close("Ctrl-C ended the wait")


def _hook_teardown() -> None:
    """`wandb.teardown()` ends live runs without calling their hooks."""
    wandb: Any = sys.modules["wandb"]
    teardown = wandb.teardown
    if getattr(teardown, "finishes_clips", False):
        return

    @functools.wraps(teardown)
    def finish_clips_first(*args: Any, **kwargs: Any) -> Any:
        for session in list(process.unfinished_sessions):
            _finish(session)
        return teardown(*args, **kwargs)

    wandb.teardown = finish_clips_first
    wandb.teardown.finishes_clips = True
