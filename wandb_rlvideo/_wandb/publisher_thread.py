"""The thread that carries a run's clips from the stores to its publisher."""

from __future__ import annotations

import threading
from collections.abc import Callable
from contextlib import suppress
from typing import IO

from .. import _background
from .._messages import guard
from .._process import process
from .._store import locks
from .._store.store import WAITING, Store
from . import runs
from .publisher import Publisher

_QUICKEST_SECONDS, _SLOWEST_SECONDS = 0.05, 1.0


class PublisherThread:
    """Clips from this process, from its workers and from before a resume all come this way."""

    def __init__(self, run: runs.Run, after_round: Callable[[bool], None]) -> None:
        """`after_round` is told whether any clip has arrived or been logged."""
        self._publisher = Publisher(run)
        self._run = runs.reference(run)
        self._after_round = after_round
        self._stores: set[Store] = set()
        self._alive_marks: dict[Store, IO[bytes]] = {}
        self._accepted: set[str] = set()
        self._lock = threading.RLock()
        self._wake = threading.Event()
        self._finished = False
        with suppress(RuntimeError):  # Python 3.12 starts no threads at exit; `finish` suffices
            threading.Thread(target=self._work, name="wandb_rlvideo", daemon=True).start()

    @property
    def logged(self) -> int:
        return self._publisher.logged

    def watch(self, store: Store) -> None:
        self._stores.add(store)
        self._wake.set()

    def deliver(self) -> None:
        with self._lock:
            if not self._finished:
                before = (set(self._accepted), self.logged)
                self._collect()
                with guard("logging a clip"):
                    self._publisher.advance()
                self._after_round(before != (self._accepted, self.logged))

    def finish(self) -> int:
        """Log everything that is left. Returns how many rows that added to the run."""
        with self._lock:
            try:
                self._collect()
                return self._publisher.drain()
            finally:
                self._finished = True
                self._wake.set()
                for mark in self._alive_marks.values():
                    mark.close()

    def left_behind(self) -> int:
        return sum(len(store.waiting_names(self._run)) for store in self._stores.copy())

    def _collect(self) -> None:
        if process.own_channel:
            self._stores.update(process.own_channel.stores())
        waiting = {n: s for s in self._stores.copy() for n in s.waiting_names(self._run)}
        self._accepted &= waiting.keys()
        for name in sorted(waiting.keys() - self._accepted):
            store = waiting[name]
            with guard("handing a clip to its run"):  # it stays waiting, and is tried again
                if store not in self._alive_marks:
                    self._alive_marks[store] = locks.mark_alive(store, self._run)
                for entry in store.read_all([store.run_folder(self._run) / WAITING / name]):
                    if not entry.logged:
                        self._publisher.accept(entry)
                self._accepted.add(name)

    def _work(self) -> None:
        pause = _SLOWEST_SECONDS
        while not self._finished:
            woken = self._wake.wait(pause)
            self._wake.clear()
            logged = self.logged
            with guard("logging a clip"):
                _background.expire_overdue()
                self.deliver()
            # Look often while the script's rows keep coming, so that few clips are left at finish.
            busy = (woken or self.logged > logged) and self._publisher.waiting
            pause = _QUICKEST_SECONDS if busy else min(pause * 1.5, _SLOWEST_SECONDS)
