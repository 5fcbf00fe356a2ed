"""Which session is live, and finishing each one however its run or process ends."""

from __future__ import annotations

import atexit
import functools
import os
import signal
import sys
import threading
import weakref
from multiprocessing import parent_process, util
from typing import Any, Protocol

from .. import _background
from .._messages import guard
from . import board, runs
from .session import Session
from .store import FOLDER_NAME, Store


class Source(Protocol):
    """Something that may be in the middle of a clip."""

    def wrap_up(self, session: Session | None) -> None:
        """End the open clip if it belongs to `session`. None stands for every session."""


class _Process:
    """A forked child starts afresh: the parent's runs and open clips are not its own."""

    def __init__(self) -> None:
        self.lock = threading.RLock()
        self.by_run: weakref.WeakKeyDictionary[Any, Session] = weakref.WeakKeyDictionary()
        self.by_parent_run: dict[tuple[runs.RunRef | None, Store], Session] = {}
        self.unfinished: list[Session] = []
        self.no_run = Session(None)
        self.sources: weakref.WeakSet[Source] = weakref.WeakSet()
        self.worker_exit: util.Finalize | None = None


_process = _Process()
_background.after_fork(lambda: _Process.__init__(_process))
# For each working directory's store, those of the runs that were started there with dir=.
homes: dict[Store, set[Store]] = {}


def session_for(run: runs.Run | None = None) -> Session:
    """The session of `run`, or else of the live run, or else the one for clips with no run."""
    run = runs.live_run() if run is None else run
    session = None if run is None else _process.by_run.get(run)
    if session:
        return session
    if board.parent and (run is None or not runs.is_ours(run)):
        posted = board.parent.run()
        if posted not in _process.by_parent_run:
            _process.by_parent_run[posted] = Session(*posted)
            _process.by_parent_run[posted].logged_elsewhere = True
        return _process.by_parent_run[posted]
    if run is None:
        return _process.no_run
    with _process.lock:
        if run not in _process.by_run:
            _process.by_run[run] = _adopt(run)
        return _process.by_run[run]


def _adopt(run: runs.Run) -> Session:
    if runs.is_disabled(run):
        session = Session(None)
    else:
        home = Store(runs.wandb_folder(run) / FOLDER_NAME)
        homes.setdefault(Store.default(), set()).add(home)
        if runs.is_finished(run) or not runs.is_ours(run):
            return Session(runs.reference(run), home)
        session = Session(runs.reference(run), home, run)
        session.watch(home)
        with guard("hooking into the run's finish"):
            runs.before_finish(run, functools.partial(_finish, session))
            _hook_teardown()
    _process.unfinished.append(session)
    arm_exit()
    return session


def register(source: Source) -> None:
    with _process.lock:
        _process.sources.add(source)
    if not _process.unfinished:
        arm_exit()
    if parent_process() is not None and _process.worker_exit is None:
        # multiprocessing's children skip atexit.
        _process.worker_exit = util.Finalize(None, _at_exit, exitpriority=100)


def arm_exit() -> None:
    """Exit handlers run last-in first-out, and ours must precede wandb's and multiprocessing's.

    It must also precede weakref's, which removes temporary folders that the last clips need.
    """
    weakref.finalize(_process, lambda: None).detach()  # the first finalizer registers that handler
    atexit.unregister(_at_exit)
    atexit.register(_at_exit)


def sessions() -> list[Session]:
    return [*_process.unfinished, _process.no_run]


def flush() -> None:
    """Wait until every finished clip is encoded and handed to its run.

    Afterwards `clips()` lists them, and the newest is in `run.summary[key]`. A clip that is
    still being filmed is left alone.
    """
    _background.Backlog().wait()
    for session in sessions():
        session.deliver()


def wrap_up(session: Session | None) -> None:
    with _process.lock:
        sources = list(_process.sources)
    for source in sources:
        with guard("closing the open clip"):
            source.wrap_up(session)


def _finish(session: Session) -> None:
    if session in sessions():
        with guard("finishing the run's clips"):  # an exception would abort run.finish()
            wrap_up(session)
            session.finish()
        if session in _process.unfinished:
            _process.unfinished.remove(session)


def _at_exit() -> None:
    try:
        wrap_up(None)
        for session in sessions():
            _finish(session)
    except KeyboardInterrupt:
        if getattr(sys, "last_type", None) is KeyboardInterrupt:  # so this is the second one
            signal.signal(signal.SIGINT, signal.SIG_DFL)
            os.kill(os.getpid(), signal.SIGINT)


def _hook_teardown() -> None:
    """`wandb.teardown()` ends live runs without calling their hooks."""
    wandb: Any = sys.modules["wandb"]
    teardown = wandb.teardown
    if getattr(teardown, "finishes_clips", False):
        return

    @functools.wraps(teardown)
    def finish_clips_first(*args: Any, **kwargs: Any) -> Any:
        for session in list(_process.unfinished):
            _finish(session)
        return teardown(*args, **kwargs)

    wandb.teardown = finish_clips_first
    wandb.teardown.finishes_clips = True
