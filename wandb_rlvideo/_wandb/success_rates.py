"""Bringing a run's success counts together, and into its summary and its stores."""

from __future__ import annotations

import secrets
import time
from collections.abc import Callable, Iterable
from contextlib import suppress

from .._store import successes
from .._store.format import RunRef
from .._store.store import Store
from .._store.successes import SuccessCounts, Table
from . import worker_channel

_SECONDS = 10  # between two updates


class SuccessRates:
    def __init__(self, run: RunRef | None, *, is_in_worker: bool) -> None:
        self.counts = SuccessCounts()
        self._run, self._is_in_worker = run, is_in_worker
        # Jobs with no run share one folder.
        self._name = f"{successes.FILE_PREFIX}{run.digest if run else secrets.token_hex(4)}"
        self._shown: dict[tuple[str, str], float] = {}
        self._saved: dict[Store, Table] = {}
        self._due = 0.0

    def resume(self, home: Store) -> None:
        self.counts.earlier = successes.read([home.run_folder(self._run) / self._name])

    def add(self, key: str, task: str | None, success: bool | None) -> None:
        self.counts.add(key, task, success)
        self._tell_parent()

    def follow_loops(self, name: str, key: str) -> None:
        self.counts.follow_loops(name, key)
        self._tell_parent()

    def update(
        self, stores: Iterable[Store], show: Callable[[str, float, str], None] | None, *, now: bool
    ) -> None:
        """`show` puts a value into the summary, under a key and a name within that."""
        if self._is_in_worker or not (now or time.monotonic() > self._due):
            return
        self._due = time.monotonic() + _SECONDS
        if self._run and worker_channel.own:
            for taken in worker_channel.own.take_successes(self._run):
                self.counts.merge(taken)
        table = self.counts.table()
        for (key, name), rate in successes.rates(table).items():
            if show and self._shown.get((key, name)) != rate:
                show(key, rate, name)
                self._shown[key, name] = rate
        for store in stores:
            if table != self._saved.get(store, {}):
                with suppress(OSError):  # whoever stores a clip there says what is wrong
                    successes.write(store.run_folder(self._run) / self._name, table)
                    self._saved[store] = table

    def _tell_parent(self) -> None:
        """At once, since a pool may kill this worker as soon as it has answered."""
        channel = worker_channel.parents
        if self._is_in_worker and self._run and channel and self.counts.has_reports:
            with suppress(OSError):  # the parent has gone
                channel.post_successes(self._run, self.counts.take())
