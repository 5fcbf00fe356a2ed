"""Carrying the monitor into worker processes, and telling them the parent's run and step."""

from __future__ import annotations

import pickle
import threading
import time
import weakref
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

import cloudpickle

from .._base import background, forks, messages
from .._base.messages import guard
from .._envs.intercept import Method
from .._envs.layers import Env
from .._envs.registry import api_of
from .._envs.sub_envs import WorkerGone
from .._recorder import labels
from .._step.rule import Latest
from .._wandb import lifecycle, worker_channel
from .._wandb.session import LAST_ROW_SECONDS, Session
from .._wandb.worker_channel import WorkerChannel
from .monitor import Monitor

_POST_SECONDS = 0.1
broadcaster: Broadcaster | None = None  # set once there are workers


def _forget_broadcaster() -> None:
    global broadcaster
    broadcaster = None


forks.after_fork(_forget_broadcaster)


class Broadcaster(lifecycle.ClipSource):
    """Keeps the channel up to date, and asks workers for their open clips when the run ends."""

    def __init__(self, monitor: Monitor, channel: WorkerChannel) -> None:
        self._monitor, self._channel = monitor, channel
        self._vectors: weakref.WeakValueDictionary[int, Env] = weakref.WeakValueDictionary()
        self._lock = threading.RLock()
        self._posted: Session | None = None
        lifecycle.register(self)
        if callable(monitor.destination.step):
            threading.Thread(target=self._keep_posting, name="wandb_rlvideo", daemon=True).start()
        monitor.closers.append(self._stop)

    def _keep_posting(self) -> None:
        """A learner that steps no env has no other moment at which to tell its actors."""
        while not self._monitor.closed and threading.main_thread().is_alive():
            with self._lock, suppress(Exception):  # its variable may not exist yet
                if callable(step := self._monitor.destination.step):
                    self._channel.post_latest(Latest(int(step()), "step"), 0, None)
            time.sleep(_POST_SECONDS)

    def post(self) -> None:
        # Under the lock, or an older step could overwrite a newer one.
        with self._lock, guard("telling workers the step"):
            if self._monitor.closed:
                return
            session = self._monitor.destination.session()
            latest, heard, name = self._monitor.clock.latest(session)
            self._channel.post_latest(latest, heard, name)
            counts = session.rule.counts
            if session is not self._posted:
                self._channel.share(counts)
                self._channel.post_run(session.reference, session.home, session.run_path)
                self._posted, counts.tell_workers = session, self.post
            counts.tells_each_step = latest.is_told

    def _stop(self) -> None:
        if broadcaster is self:
            _forget_broadcaster()

    def add_vector(self, env: Env) -> None:
        self._vectors[id(env)] = env
        self.post()

    def wrap_up(self, session: Session | None) -> None:
        if session in (None, self._posted):
            are_ready = self._wrap_up_workers(LAST_ROW_SECONDS)
            if self._posted:
                self._posted.send_row_unless(are_ready)
            if not are_ready:
                self._wrap_up_workers(None)

    def _wrap_up_workers(self, seconds: float | None) -> bool:
        """Returns whether all their clips were stored within that time."""
        are_ready = True
        for vector in list(self._vectors.values()):
            api = api_of(vector)
            if api and (adapter := api(vector)).has_workers:
                for worker in filter(None, map(adapter.sub_env, range(adapter.num_envs))):
                    with suppress(WorkerGone):
                        are_ready = are_ready and worker.run(_wrap_up_worker, seconds)
        return are_ready


def _wrap_up_worker(env: Env, seconds: float | None) -> bool:
    lifecycle.wrap_up(None)
    return background.Backlog().wait(seconds)


def _channel_for_workers(monitor: Monitor) -> WorkerChannel:
    global broadcaster
    if worker_channel.parents and monitor.destination.session().logged_elsewhere:
        return worker_channel.parents
    channel = worker_channel.open_own()
    broadcaster = broadcaster or Broadcaster(monitor, channel)
    broadcaster.post()
    channel.post_labels(labels.in_force())
    lifecycle.arm_exit()
    return channel


class _StartMonitor:
    """Travels with a spawned Process. Unpickling it there turns the monitor on."""

    def __init__(self, folder: str, start_monitor: Callable[..., object]) -> None:
        self._arguments = (folder, start_monitor)

    def __reduce__(self) -> tuple[object, ...]:
        """A function among the keywords of `record=` may not survive the trip."""
        folder, start_monitor = self._arguments
        try:
            pickled = cloudpickle.dumps(start_monitor)
        except Exception:
            pickled = cloudpickle.dumps(partial(start_monitor, record=False))
        return _start_monitor, (folder, pickled, messages.flags)


def _start_monitor(folder: str, start_monitor: bytes, flags: set[str]) -> None:
    with guard("starting the monitor in a worker"):
        worker_channel.parents = WorkerChannel(folder)
        messages.flags.update(flags)
        pickle.loads(start_monitor)()


def process_start(monitor: Monitor, start: Method, worker: Any) -> Any:
    if monitor.start_in_worker:
        with guard("preparing a worker process"):
            folder = str(_channel_for_workers(monitor).folder)
            if monitor.finder:
                monitor.finder.before_worker_starts()
            worker.wandb_rlvideo_boot = _StartMonitor(folder, monitor.start_in_worker)
    return start(worker)


def wandb_init(monitor: Monitor, init: Method, /, *args: Any, **kwargs: Any) -> Any:
    """Each run gets its closing line, and workers that were started before it hear of it."""
    with guard("following a new run"):
        lifecycle.before_init()
        if worker_channel.parents:
            worker_channel.parents.set_flag(worker_channel.OWN_RUN)
    run = init(*args, **kwargs)
    with guard("following a new run"):
        monitor.destination.session()
    if broadcaster:
        broadcaster.post()
    return run
