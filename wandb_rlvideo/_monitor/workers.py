"""Carrying the monitor into worker processes, and telling them the parent's run and step."""

from __future__ import annotations

import functools
import shutil
import threading
import time
import weakref
from collections.abc import Callable
from contextlib import suppress
from multiprocessing import util
from typing import Any

from .. import _background
from .._clips import board, lifecycle
from .._clips.session import Session
from .._envs import clock
from .._envs.layers import Env, is_a
from .._envs.sub_envs import WorkerGone, sub_envs
from .._messages import guard, report
from .scope import Scope

_POST_SECONDS = 0.1


class _Herald:
    """Keeps the board up to date, and asks workers for their open clips when the run ends."""

    def __init__(self, scope: Scope) -> None:
        self.scope = scope
        self.vectors: weakref.WeakValueDictionary[int, Env] = weakref.WeakValueDictionary()
        self._lock = threading.RLock()
        self._posted: Session | None = None
        lifecycle.register(self)
        if scope.destination.step:
            threading.Thread(target=self._keep_posting, name="wandb_rlvideo", daemon=True).start()

    def _keep_posting(self) -> None:
        """A learner that steps no env has no other moment at which to tell its actors."""
        while not self.scope.closed and threading.main_thread().is_alive():
            with self._lock, suppress(Exception):  # its variable may not exist yet
                if board.own and (step := self.scope.destination.step):
                    board.own.post_step(int(step()), "step")
            time.sleep(_POST_SECONDS)

    def post(self) -> None:
        with self._lock:  # or an older step could overwrite a newer one
            if board.own:
                self._post(board.own)

    def _post(self, own: board.Board) -> None:
        try:
            now = clock.Clock(self.scope.destination).now()
            # Until an env of ours has been stepped, the workers' own counts are the better ones.
            is_known = now.source != "env" or now.step
            own.post_step(now.step or 0, now.source if is_known else None)
            if now.session is not self._posted:
                own.post_run(now.session.reference, now.session.home)
                self._posted = now.session
        except Exception as error:
            report("telling workers the step", error)

    def wrap_up(self, session: Session | None) -> None:
        if session in (None, self._posted):
            for vector in list(self.vectors.values()):
                for worker in sub_envs(vector) or ():
                    with suppress(WorkerGone):
                        worker.run(_wrap_up_worker)


_herald: _Herald | None = None


def _wrap_up_worker(env: Env) -> None:
    lifecycle.wrap_up(None)
    _background.Backlog().wait()


def stop() -> None:
    global _herald
    _herald = clock.on_step = None


_background.after_fork(stop)


def note_vector(env: Env) -> None:
    if _herald and is_a(env, "AsyncVectorEnv", "SubprocVecEnv"):
        _herald.vectors[id(env)] = env
        _herald.post()


def _board_for_workers(scope: Scope) -> board.Board:
    global _herald
    if board.parent and scope.destination.session().logged_elsewhere:
        return board.parent
    if board.own is None:
        board.own = board.Board.create()
        # After multiprocessing has ended its children. It runs in those children as well.
        util.Finalize(None, shutil.rmtree, (board.own.folder, True), exitpriority=-1)
    if _herald is None:
        _herald = _Herald(scope)
        clock.on_step = _herald.post
    _herald.post()
    lifecycle.arm_exit()
    return board.own


class _Boot:
    """Travels with a spawned Process. Unpickling it there turns the monitor on."""

    def __init__(self, folder: str, start_monitor: Callable[[], object]) -> None:
        self._arguments = (folder, start_monitor)

    def __reduce__(self) -> Any:
        return _boot, self._arguments


def _boot(folder: str, start_monitor: Callable[[], object]) -> None:
    with guard("starting the monitor in a worker"):
        board.parent = board.Board(folder)
        start_monitor()


def process_start(original: Any, scope: Scope) -> Any:
    @functools.wraps(original)
    def start(process: Any) -> Any:
        if not scope.closed and scope.start_in_worker:
            with guard("preparing a worker process"):
                folder = str(_board_for_workers(scope).folder)
                process.wandb_rlvideo_boot = _Boot(folder, scope.start_in_worker)
        return original(process)

    return start


def wandb_init(original: Any, scope: Scope) -> Any:
    """Workers that were started before the run need to hear of it."""

    @functools.wraps(original)
    def init(*args: Any, **kwargs: Any) -> Any:
        run = original(*args, **kwargs)
        if _herald:
            _herald.post()
        return run

    return init
