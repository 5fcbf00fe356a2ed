"""Work that runs off the training thread: ordered lines of tasks under one memory bound."""

from __future__ import annotations

import os
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from ._checks import positive_number
from ._messages import guard

QUEUE_BYTES = 48 << 20
MOST_BUSY_LINES = 4
_LINGER_SECONDS = 0.5


def patience() -> float:
    """How many seconds a helper process may go without progress before it is killed."""
    name = "WANDB_RLVIDEO_TIMEOUT"
    text = os.environ.get(name, "20")
    return positive_number(name, float(text) if text.replace(".", "", 1).isdigit() else text)


class _Shared:
    """What all lines share. A forked child starts afresh, for it has none of the threads."""

    def __init__(self) -> None:
        self.changed = threading.Condition()
        self.queued_bytes = 0
        self.tasks: dict[Line, deque[tuple[Callable[[], None], int]]] = {}
        self.deadlines: dict[Callable[[], None], float] = {}


_shared = _Shared()


def after_fork(reset: Callable[[], None]) -> None:
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=reset)


after_fork(lambda: _Shared.__init__(_shared))


class Line:
    """Runs tasks one after another, on a thread that lives only while there is work."""

    def submit(self, task: Callable[[], None], nbytes: int = 0) -> None:
        """Queue `task`, which holds `nbytes` of memory. Never blocks: see `wait_for_room`."""
        with _shared.changed:
            if self in _shared.tasks or self._start_thread():
                _shared.tasks.setdefault(self, deque()).append((task, nbytes))
                _shared.queued_bytes += nbytes
                _shared.changed.notify_all()
                return
        with guard("background work"):
            task()

    def _start_thread(self) -> bool:
        try:
            threading.Thread(target=self._work, name="wandb_rlvideo", daemon=True).start()
        except RuntimeError:  # Python 3.12 starts no threads at exit
            return False
        return True

    def _work(self) -> None:
        while True:
            with _shared.changed:
                if not _shared.changed.wait_for(lambda: _shared.tasks.get(self), _LINGER_SECONDS):
                    _shared.tasks.pop(self, None)
                    return
                task, nbytes = _shared.tasks[self][0]
            try:
                with guard("background work"):
                    task()
            except Exception as error:  # strict mode: be loud, but keep serving those who wait
                thread = threading.current_thread()
                details = (type(error), error, error.__traceback__, thread)
                threading.excepthook(threading.ExceptHookArgs(details))
            del task
            with _shared.changed:
                _shared.tasks[self].popleft()
                _shared.queued_bytes -= nbytes
                _shared.changed.notify_all()


@contextmanager
def deadline(seconds: float, expire: Callable[[], None]) -> Iterator[None]:
    """Have `expire` called if the block overruns. Waiting threads do it: we keep no watchdog."""
    _shared.deadlines[expire] = time.monotonic() + seconds
    try:
        yield
    finally:
        del _shared.deadlines[expire]


def expire_overdue() -> None:
    for expire, due in _shared.deadlines.copy().items():
        if due < time.monotonic():
            expire()


def _wait(done: Callable[[], bool], timeout: float | None = None) -> bool:
    give_up = None if timeout is None else time.monotonic() + timeout
    with _shared.changed:
        while not _shared.changed.wait_for(done, 0.1):
            expire_overdue()
            if give_up is not None and time.monotonic() > give_up:
                return False
    return True


def wait_for_room() -> None:
    """Hold the caller back while the encoders are behind: we slow down, and drop nothing."""

    def has_room() -> bool:
        busy = sum(1 for tasks in _shared.tasks.values() if any(size for _, size in tasks))
        return _shared.queued_bytes < QUEUE_BYTES and busy <= MOST_BUSY_LINES

    with _shared.changed:
        if has_room():
            return
    # Longer than a hung ffmpeg can take to be killed, so it is the disk that hangs.
    if not _wait(has_room, 3 * patience()):
        raise TimeoutError("the encoder's queue has stood still; is the store's disk hanging?")


class Backlog:
    """The tasks that are queued at this moment. Later ones don't prolong a wait for them."""

    def __init__(self, only: Line | None = None) -> None:
        self._marks: list[threading.Event] = []
        with _shared.changed:
            for line, tasks in _shared.tasks.items():
                if tasks and only in (None, line):
                    self._marks.append(mark := threading.Event())
                    tasks.append((mark.set, 0))

    def wait(self, timeout: float | None = None) -> bool:
        return _wait(lambda: all(mark.is_set() for mark in self._marks), timeout)
