"""The thread that carries a run's clips from the stores to its publisher."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable
from contextlib import suppress

from .._base import background
from .._base.messages import guard
from .._store import successes
from .._store.format import RunRef
from .._store.liveness import Presence
from .._store.store import HELD, LOGGED, WAITING, Entry, Store
from .._store.successes import Table
from . import runs, worker_channel
from .publisher import Publisher
from .scripts_videos import ScriptsVideos
from .settling import Settler

_QUICKEST_SECONDS, _SLOWEST_SECONDS = 0.05, 1.0
_REST_FACTOR = 10  # so that listing a long queue takes a tenth of the time at most


class PublisherThread:
    """Clips from this process, from its workers and from before a resume all come this way."""

    def __init__(
        self,
        run: runs.Run,
        reference: RunRef,
        settler: Settler,
        scripts_videos: ScriptsVideos,
        presence: Presence,
        on_change: Callable[[Entry], None],
        on_round: Callable[[], None],
    ) -> None:
        """`on_change` is told of each clip of `reference` as it arrives, and as it is logged."""
        self._publisher = Publisher(run, on_change, settler=settler, scripts_videos=scripts_videos)
        self._publisher.row.has_no_script = reference.is_job
        self._settler = settler
        self._run = reference
        self._on_change, self._on_round = on_change, on_round
        self._stores: set[Store] = set()
        self._presence = presence
        self._in_use: set[Store] = set()  # those that have a folder for the run
        self._marked: set[Store] = set()
        self._seen: set[str] = set()  # the names of waiting records
        self._shown_rates: dict[tuple[str, str], float] = {}
        self._listing_seconds = 0.0
        self._lock = threading.RLock()
        self._wake = threading.Event()
        self._is_closed = False
        with suppress(RuntimeError):  # Python 3.12 starts no threads at exit; `drain` suffices
            threading.Thread(target=self._work, name="wandb_rlvideo", daemon=True).start()

    @property
    def logged(self) -> int:
        return self._publisher.logged

    def watch(self, store: Store) -> None:
        self._stores.add(store)
        self._share_step_mark(store)
        self._wake.set()

    def deliver(self, *, now: bool = False) -> None:
        """`now`: without waiting to see whether the script logs a video itself."""
        with self._lock:
            if not self._is_closed:
                self._collect()
                with guard("logging a clip"):
                    self._publisher.decide(now=now)
                    self._publisher.advance()
                    self._settler.save()
                with guard("giving the run a clip's record"):
                    self._publisher.side_files.write(now=now)

    def show_successes(self, table: Table) -> None:
        with self._lock:
            self._publisher.side_files.set_successes(table)
            for (key, name), rate in successes.rates(table).items():
                if self._shown_rates.get((key, name)) != rate:
                    self._publisher.row.show_in_summary(key, rate, name)
                    self._shown_rates[key, name] = rate

    def send_open_row(self) -> None:
        with self._lock:
            self._collect()
            self._publisher.send_open_row()

    def drain(self) -> None:
        """Log everything that is left."""
        with self._lock:
            self._collect()
            for store in self._stores.copy():  # the best so far of workers, and of killed starts
                for entry in store.entries_of(self._run, HELD):
                    with suppress(FileNotFoundError):
                        entry.release()
            self._collect()
            self._publisher.drain()

    def close(self) -> int:
        """Returns how many clips are left waiting."""
        self._is_closed = True
        self._wake.set()
        self._publisher.close()
        return sum(1 for store in self._stores.copy() for _ in store.entries_of(self._run, WAITING))

    def _collect(self) -> None:
        if worker_channel.own:
            self._stores.update(worker_channel.own.stores())
        for store in self._stores - self._in_use:
            with suppress(OSError):  # whoever stores a clip there says what is wrong
                if store.run_folder(self._run).is_dir():
                    self._presence.add(store)
                    self._in_use.add(store)
                    self._publisher.count_files(len(store.names(self._run, LOGGED)))
        for store in self._in_use:
            self._share_step_mark(store)
        started = time.thread_time()
        waiting = {name: s for s in self._stores.copy() for name in s.names(self._run, WAITING)}
        self._seen &= waiting.keys()
        new = sorted(waiting.keys() - self._seen)
        self._listing_seconds = time.thread_time() - started
        for name in new:
            store = waiting[name]
            with guard("handing a clip to its run"):  # it stays waiting, and is tried again
                for entry in store.read_all([store.run_folder(self._run) / WAITING / name]):
                    if not entry.logged and self._run.is_same_run(entry.record.run):
                        self._publisher.accept(entry)
                        self._on_change(entry)
                self._seen.add(name)

    def _share_step_mark(self, store: Store) -> None:
        """With `sync`, and with other starts of the run, which may end before they log."""
        rows = self._publisher.rows
        if store not in self._marked:
            with suppress(OSError):  # as while the run has no clip there
                if rows.passes_step or store.step_mark(self._run).exists():
                    rows.passes_step = True
                    store.step_mark(self._run).touch()
                    self._marked.add(store)

    def _work(self) -> None:
        pause = _SLOWEST_SECONDS
        while not self._is_closed:
            woken = self._wake.wait(pause)
            self._wake.clear()
            waiting = self._publisher.waiting
            with guard("logging a clip"):
                background.expire_overdue()
                self.deliver()
                self._on_round()
            # Look often while the script's rows keep coming, so that few clips are left at finish.
            busy = (woken or self._publisher.waiting < waiting) and self._publisher.waiting
            pause = _QUICKEST_SECONDS if busy else min(pause * 1.5, _SLOWEST_SECONDS)
            time.sleep(_REST_FACTOR * self._listing_seconds)
