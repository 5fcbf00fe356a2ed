"""`max_disk_mb`: keeping a store under a size."""

from __future__ import annotations

import threading
import time
from collections import OrderedDict
from contextlib import suppress
from pathlib import Path

from .. import _signals
from .._background import Backlog, TaskQueue
from .._messages import guard, say_once
from .pruning import prune
from .store import LOGGED, Entry, Store

_RECORD_BYTES = 1000  # about
_REST_FACTOR = 20  # so that listing the store takes a twentieth of the time, whatever its size
_QUICK_SECONDS = 0.05  # how long a caller waits for a listing, which is enough for a small store


class Budget:
    """Removes logged clips, oldest first, on a thread of its own.

    It is told of this process's clips one by one, and lists the store now and then for the rest.
    """

    def __init__(self, store: Store, megabytes: float) -> None:
        self.store, self._megabytes = store, megabytes
        self._queue, self._lock = TaskQueue(), threading.RLock()
        self._sizes: dict[str, int] = {}  # by clip id
        self._drafts: set[str] = set()  # the ids among those that have no record yet
        self._removable: OrderedDict[str, Path] = OrderedDict()  # the records of logged clips
        self._total = self._removable_total = 0
        self._next_listing = 0.0

    def allows(self, draft_id: str | None = None, size: int = 0) -> bool:
        """Whether another clip may be added. The room for a draft is kept until `settle`."""
        size = size and size + _RECORD_BYTES
        is_doubtful = not self._next_listing or not self._fits(size)
        if is_doubtful and time.monotonic() >= self._next_listing:
            self.enforce()
            Backlog(self._queue).wait(_QUICK_SECONDS)
        with self._lock:
            if (fits := self._fits(size)) and draft_id:
                self._drafts.add(draft_id)
                self._set_size(draft_id, size)
                self.enforce()
        if not fits:
            say_once(
                ("budget", self.store),
                f"recording is paused: {self.store.root} has reached max_disk_mb="
                f"{self._megabytes:g} with clips that no run is known to hold. It resumes when "
                "they are logged or synced.",
            )
        return fits

    def settle(self, draft_id: str) -> None:
        with self._lock:
            if draft_id in self._drafts:
                self._drafts.remove(draft_id)
                self._forget(draft_id)

    def note(self, entry: Entry) -> None:
        """Take note of a clip that has been stored or logged."""
        size = self._sizes.get(entry.clip.id) if entry.logged else None
        size = size or _measure(entry)
        with self._lock:
            self._drafts.discard(entry.clip.id)
            self._set_size(entry.clip.id, size)
            if entry.logged:
                self._mark_removable(entry.clip.id, entry.file)
        self.enforce()

    def enforce(self) -> None:
        if time.monotonic() >= self._next_listing:
            self._next_listing = float("inf")
            self._queue.submit(self._list_and_prune)
        elif self._removable and self._total > self._megabytes * 1e6:
            self._queue.submit(self._prune)

    def wait(self) -> None:
        self._queue.wait()

    def _fits(self, size: int) -> bool:
        return self._total - self._removable_total + size <= self._megabytes * 1e6

    def _list_and_prune(self) -> None:
        started = time.thread_time()
        try:
            with guard("keeping the store under max_disk_mb"):
                self._list()
                self._prune()
        finally:
            self._next_listing = time.monotonic() + _REST_FACTOR * (time.thread_time() - started)

    def _list(self) -> None:
        with self._lock:
            known = self._sizes.keys() - self._drafts
        files = self.store.record_files()
        unread = [file for clip_id, file in files.items() if clip_id not in known]
        found = {entry.clip.id: _measure(entry) for entry in self.store.read_all(unread)}
        logged = {clip_id: file for clip_id, file in files.items() if file.parent.name == LOGGED}
        with self._lock:
            for clip_id in known - files.keys():
                self._forget(clip_id)
            for clip_id, size in found.items():
                self._set_size(clip_id, size)
            for clip_id in logged.keys() & self._sizes.keys():
                self._mark_removable(clip_id, logged[clip_id])
            self._removable = OrderedDict(sorted(self._removable.items()))

    def _prune(self) -> None:
        while True:
            with self._lock:
                if not self._removable or self._total <= self._megabytes * 1e6:
                    return
                clip_id, file = next(iter(self._removable.items()))
            is_gone = False
            with suppress(OSError):  # it is tried again after the next listing
                is_gone = all(map(prune, self.store.read_all([file])))
            with self._lock:
                size = self._sizes.get(clip_id, 0)
                self._forget(clip_id)
                if not is_gone:
                    self._set_size(clip_id, size)

    def _set_size(self, clip_id: str, size: int) -> None:
        growth = size - self._sizes.get(clip_id, 0)
        self._sizes[clip_id] = size
        self._total += growth
        if clip_id in self._removable:
            self._removable_total += growth

    def _mark_removable(self, clip_id: str, file: Path) -> None:
        if clip_id not in self._removable:
            self._removable[clip_id] = file
            self._removable_total += self._sizes[clip_id]

    def _forget(self, clip_id: str) -> None:
        self._set_size(clip_id, 0)
        del self._sizes[clip_id]
        self._removable.pop(clip_id, None)


def _measure(entry: Entry) -> int:
    try:
        size = entry.clip.path.stat().st_size
    except OSError:
        return 0
    with suppress(OSError):
        size += _signals.path_beside(entry.clip.path).stat().st_size
    with suppress(OSError):  # the record may have moved on
        return size + entry.file.stat().st_size
    return size + _RECORD_BYTES
