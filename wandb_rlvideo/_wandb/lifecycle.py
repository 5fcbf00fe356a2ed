"""Which session is live, and finishing each one however its run or process ends."""

from __future__ import annotations

import atexit
import functools
import os
import secrets
import signal
import sys
import time
import weakref
from collections.abc import Callable
from dataclasses import replace
from multiprocessing import parent_process, util
from typing import Any

from .._base import background, forks, torch_compile
from .._base.messages import guard
from .._step.rule import StepRule
from .._store import listing
from .._store.format import RunRef
from .._store.store import FOLDER_NAME, Store
from . import listening, runs, worker_channel
from .session import Session


class ClipSource:
    """Something that may be in the middle of a clip."""

    outlives_fork = False  # whether a forked child has it too, without registering it again

    def wrap_up(self, session: Session | None) -> None:
        """End the open clip if it belongs to `session`. None stands for every session."""

    def catch_up(self) -> None:
        """Wait for steps that have been taken, and are still on their way to a recorder."""

    def wake(self) -> None:
        """The next step matters, even if nothing is being filmed."""

    def note_labels(self) -> None:
        """The script has called `label()`, from outside any env."""

    def save_best(self) -> None:
        """Have the clip that `keep=` prefers so far put on disk."""

    def explain_no_clip(self, session: Session) -> None:
        """Every source has wrapped up, and given the account any reason that it has."""

    def leave_envs_to_parent(self) -> None:
        """This is a worker of a vector env that the parent process has found."""

    def forget(self) -> None:
        """In a forked child, drop the open clip, which is the parent's."""


class _State:
    def __init__(self) -> None:
        self.by_run: weakref.WeakKeyDictionary[runs.Run, Session] = weakref.WeakKeyDictionary()
        self.parents: dict[tuple[RunRef | None, Store, str], Session] = {}  # in a worker
        self.runless: Session | None = None
        self.unfinished: list[Session] = []
        self.sources: weakref.WeakSet[ClipSource] = weakref.WeakSet()
        self.before_init: Callable[[], None] = lambda: None
        self.worker_exit: util.Finalize | None = None


_state = _State()
_ADVICE = " To log such a job as it goes, pass --project NAME to `run`."


def forget_sessions() -> None:
    """In a forked child, since the runs and the open clips are its parent's."""
    inherited = list(_state.sources)
    _State.__init__(_state)
    for source in inherited:
        source.forget()
        if source.outlives_fork:
            _state.sources.add(source)


def sources() -> list[ClipSource]:
    with forks.lock:
        return list(_state.sources)


def session_for(run: runs.Run | None = None) -> Session:
    """The session of `run`, or else of the live run, or else the one for clips with no run."""
    run = runs.live_run() if run is None else run
    session = None if run is None else _state.by_run.get(run)
    if session:
        return session
    if (channel := worker_channel.parents) and (run is None or not runs.is_ours(run)):
        if (posted := channel.run()) not in _state.parents:
            rule = StepRule(worker_channel.WorkersCounts(channel))
            session = Session(*posted[:2], logged_elsewhere=True, rule=rule, runless_path=posted[2])
            _state.parents.setdefault(posted, session)
        return _state.parents[posted]
    if run is None:
        return _runless_session()
    with forks.lock:
        if run in _state.by_run:
            return _state.by_run[run]
        session = _state.by_run[run] = _adopt(run)
    session.catch_up()
    return session


def start_job(job: RunRef, config: dict[str, Any]) -> Session:
    """Clips with no run are `job`'s from now on."""
    # The run of --project must not lie in a folder that the script works in only for a while.
    _state.runless = Session(job, Store.default() if job.project else None, config=config)
    _state.runless.advice = "" if job.project else _ADVICE
    return _state.runless


def call_before_init(callback: Callable[[], None]) -> None:
    _state.before_init = callback


def before_init() -> None:
    _state.before_init()


def give_job(run: runs.Run) -> None:
    """It has been started for the job, and not by the script."""
    (session := _runless_session()).publish_to(run)
    _finish_with(run, session)
    arm_exit()


def _runless_session() -> Session:
    if _state.runless is None:
        with forks.lock:
            _state.runless = _state.runless or Session(None)
    return _state.runless


def _only_rule() -> StepRule | None:
    """For a step that is logged while no run is live."""
    candidates = _state.unfinished or list(filter(None, [_state.runless]))
    return candidates[0].rule if len(candidates) == 1 else None


forks.after_fork(forget_sessions)
listening.rule_with_no_run = _only_rule


def _adopt(run: runs.Run) -> Session:
    if runs.is_disabled(run):
        job = _runless_session().reference
        own = job and replace(job, id=secrets.token_hex(4), project=None)
        config = _runless_session().config()
        session = Session(own, rule=listening.rule_of(run), config=config)
        if job:
            session.advice = " The script has disabled its own run, so `run --project` starts none."
    else:
        home = Store(runs.wandb_folder(run) / FOLDER_NAME)
        listing.run_stores.setdefault(Store.default(), set()).add(home)
        if runs.is_finished(run) or not runs.is_ours(run):
            return Session(runs.reference(run), home)
        session = Session(runs.reference(run), home, run, rule=listening.rule_of(run))
        session.watch(home)
        _finish_with(run, session)
    _state.unfinished.append(session)
    arm_exit()
    return session


def _finish_with(run: runs.Run, session: Session) -> None:
    with guard("hooking into the run's finish"):
        runs.before_finish(run, functools.partial(_finish, session))
        _hook_teardown()


def register(source: ClipSource) -> None:
    if source in _state.sources:
        return
    torch_compile.stay_out()
    with forks.lock:
        _state.sources.add(source)
    if not _state.unfinished:
        arm_exit()
    if parent_process() is not None and _state.worker_exit is None:
        # multiprocessing's children skip atexit.
        _state.worker_exit = util.Finalize(None, _at_exit, exitpriority=100)


def arm_exit() -> None:
    """Exit handlers run last-in first-out, and ours must precede wandb's and multiprocessing's.

    It must also precede weakref's, which removes temporary folders that the last clips need.
    """
    weakref.finalize(_state, lambda: None).detach()  # the first finalizer registers that handler
    atexit.unregister(_at_exit)
    atexit.register(_at_exit)


def sessions() -> list[Session]:
    return [*_state.unfinished, _runless_session()]


def flush() -> None:
    """Wait until every finished clip is encoded and handed to its run.

    Afterwards `clips()` lists them, and the newest is in `run.summary[key]`. A clip that is
    still being filmed is left alone. The best so far of `keep=` is put on disk, for `sync`.

    Example:
        >>> import numpy as np, wandb_rlvideo
        >>> wandb_rlvideo.Recorder().episode(np.random.rand(3, 64, 64, 3), [1, 2, 3], step=500)
        >>> wandb_rlvideo.flush()
        >>> len(wandb_rlvideo.clips())
        1
    """
    for source in _caught_up_sources():
        with guard("saving the best clip so far"):
            source.save_best()
    began = time.monotonic()
    background.Backlog().wait()
    waited = time.monotonic() - began
    for session in sessions():
        session.account.cost.waited += waited
        session.deliver()


def _caught_up_sources() -> list[ClipSource]:
    for source in (found := sources()):
        with guard("waiting for the last steps"):
            source.catch_up()
    return found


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
        if session in _state.unfinished:
            _state.unfinished.remove(session)


def _at_exit() -> None:
    try:
        wrap_up(None)
        for session in sessions():
            _finish(session)
        for session in list(_state.parents.values()):
            session.close("its worker has ended")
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
        for session in list(_state.unfinished):
            _finish(session)
        return teardown(*args, **kwargs)

    wandb.teardown = finish_clips_first
    wandb.teardown.finishes_clips = True
