"""Bringing a run's success counts together, and into its summary and its stores."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path

from .._store import successes
from .._store.format import RunRef
from .._store.store import Store
from .._store.successes import SuccessCounts, Table
from . import worker_channel


class SuccessRates:
    def __init__(self, run: RunRef | None, run_path: str, *, is_in_worker: bool) -> None:
        self.counts = SuccessCounts()
        self._run, self._is_in_worker = run, is_in_worker
        self._run_path = run_path
        self._topic = f"successes of {run_path}"
        self._saved: dict[Store, Table] = {}

    def resume(self, home: Store) -> None:
        self.counts.earlier = successes.read([self._file(home)])

    def add(self, key: str, task: str | None, success: bool | None) -> None:
        self.counts.add(key, task, success)
        self._tell_parent()

    def follow_loops(self, name: str, key: str) -> None:
        self.counts.follow_loops(name, key)
        self._tell_parent()

    def update(self, stores: Iterable[Store], show: Callable[[Table], None] | None) -> None:
        if self._is_in_worker:
            return
        if self._run and worker_channel.own:
            for taken in worker_channel.own.take_lines(self._topic):
                self.counts.merge(taken)
        table = self.counts.table()
        if show:
            show(table)
        for store in stores:
            if table != self._saved.get(store, {}):
                with suppress(OSError):  # whoever stores a clip there says what is wrong
                    successes.write(self._file(store), table)
                    self._saved[store] = table

    def _file(self, store: Store) -> Path:
        return successes.file_in(store.run_folder(self._run), self._run_path)

    def _tell_parent(self) -> None:
        """At once, since a pool may kill this worker as soon as it has answered."""
        channel = worker_channel.parents
        if self._is_in_worker and self._run and channel and self.counts.has_reports:
            with suppress(OSError):  # the parent has gone
                channel.post_line(self._topic, self.counts.take())
