"""`max_disk_mb`: keeping a store under a size, by letting a run's folder take clips over.

wandb keeps a copy of each video in that folder. We add the clip's record beside it, and leave a
note in the store, so that `sync` can still send the clip if its upload has failed.
"""

from __future__ import annotations

import dataclasses
import hashlib
import json
import os
import threading
import time
from collections import OrderedDict
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from .._base import shared_files, signal_file
from .._base.background import Backlog, TaskQueue
from .._base.messages import describe, guard, option, say_once
from .clip import Clip
from .format import DAMAGE, dumps, loads
from .store import LOGGED, PRUNED, Entry, Store

_LIST_NAME = "rlvideo-pruned.jsonl"
_RECORD_BYTES = 1000  # about
_REST_FACTOR = 20  # so that listing the store takes a twentieth of the time, whatever its size
_QUICK_SECONDS = 0.05  # how long a caller waits for a listing, which is enough for a small store


def media_name(clip: Clip) -> str:
    """What wandb calls the video among its run's files."""
    return f"media/videos/{clip.key}_summary_{shared_files.sha256(clip.path)[:20]}.mp4"


def prune(entry: Entry) -> bool:
    """Remove a logged clip, if the server or its run's folder is known to hold it."""
    run = entry.record.run
    if not (entry.record.delivered or entry.record.replaced):
        if run is None or run.log_file is None:
            return False
        folder, copy = Path(run.log_file).parent, f"files/{media_name(entry.clip)}"
        size = entry.clip.path.stat().st_size
        if not (folder / copy).is_file() or (folder / copy).lstat().st_size != size:
            return False
        name = hashlib.sha256(os.fsencode(folder)).hexdigest()[:16]
        if not (note := entry.clip.path.parent / PRUNED / f"{name}.txt").exists():
            shared_files.write_atomically(note, json.dumps(str(folder)))
        with (folder / _LIST_NAME).open("a", encoding="utf-8") as file:
            # The line break goes first, in case that a crash has cut the last line short.
            file.write("\n" + json.dumps([copy, dumps(entry.record, indent=None)]))
    entry.remove()
    return True


def pruned_entries(store: Store) -> Iterator[Entry]:
    """The clips that run folders still hold. An entry's file is the list that names it."""
    for note in (note for folder in store.run_folders() for note in folder.glob(f"{PRUNED}/*.txt")):
        try:
            file = store.find_wandb_folder(Path(json.loads(note.read_bytes()))) / _LIST_NAME
            lines = file.read_bytes().splitlines() if file.exists() else []
        except (*DAMAGE, OSError) as error:
            say_once(note, f"skipped the clips that {note} leads to: {describe(error)}")
            continue
        for line in filter(None, lines):
            try:
                copy, text = json.loads(line)
                record = loads(text, file.parent)
                clip = dataclasses.replace(record.clip, path=file.parent / copy)
            except DAMAGE as error:
                say_once(file, f"skipped a clip: {file} is damaged ({describe(error)})")
                continue
            if clip.path.is_file():
                yield Entry(dataclasses.replace(record, clip=clip), file)


def is_pruned(entry: Entry) -> bool:
    return entry.file.name == _LIST_NAME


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
                f"recording is paused: {self.store.root} has reached "
                f"{option(f'max_disk_mb={self._megabytes:g}')} with clips that no run is known to "
                "hold. It resumes when they are logged or synced.",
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
        size += signal_file.path_beside(entry.clip.path).stat().st_size
    with suppress(OSError):  # the record may have moved on
        return size + entry.file.stat().st_size
    return size + _RECORD_BYTES
