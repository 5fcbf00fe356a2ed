"""The one way into a store."""

from __future__ import annotations

import dataclasses
import os
import shutil
from contextlib import suppress
from pathlib import Path

from .._base import signal_file
from .._base.shared_files import write_atomically
from .clip import Clip, new_clip_id
from .format import ClipRecord, RunRef, dumps
from .store import LOGGED, WAITING, Entry, Store, remove_files


class Draft:
    """A video that is not yet a clip. Leaving its `with` block drops it, unless it is committed."""

    def __init__(self, store: Store, clip_id: str | None = None) -> None:
        self.store = store
        self.id = clip_id or new_clip_id()
        self.path = store.unfinished(self.id)
        self._signals_path = store.unfinished_signals(self.id)
        self.span: str | None = None  # if its steps are provisional
        self.original: str | None = None  # the digest of the script's file, if it is a copy of one
        self.is_replaced = False

    def add_signals(self, data: bytes | None) -> None:
        if data is not None:
            self._signals_path.parent.mkdir(parents=True, exist_ok=True)
            self._signals_path.write_bytes(data)

    def set_span(self, span: str | None) -> None:
        self.span = span

    def fill(self, video: Path | bytes) -> None:
        """Take a copy of a finished video. An encoder writes to `path` by itself."""
        self.path.parent.mkdir(parents=True, exist_ok=True)
        if isinstance(video, bytes):
            self.path.write_bytes(video)
        else:
            shutil.copyfile(video, self.path)

    def commit(
        self, clip: Clip, run: RunRef | None, *, own_row: bool = False, state: str = WAITING
    ) -> Entry:
        """Make the complete video a clip of `run`."""
        clip = self.store.place(dataclasses.replace(clip, id=self.id), run)
        record = ClipRecord(
            clip, run, own_row, span=self.span, original=self.original, replaced=self.is_replaced
        ).for_run(run)
        entry = Entry(record, clip.path.parent / state / f"{clip.id}.json")
        for path in (self.path, *filter(Path.exists, [self._signals_path])):
            with path.open("rb+") as file:
                os.fsync(file.fileno())
        # The record goes first: after a crash in between, a reader completes the move.
        write_atomically(entry.file, dumps(record))
        self.store.move_files(clip)
        return entry

    def __enter__(self) -> Draft:
        return self

    def __exit__(self, *exception: object) -> None:
        for path in (self.path, self._signals_path):
            with suppress(OSError):
                path.unlink()


def amend(entry: Entry, clip: Clip) -> Entry:
    """Store `clip` in the place of `entry`. It is copied, since its step is in its name."""
    old, record = entry.clip.path, (entry.reread() or entry).record
    state = WAITING if (old.parent / WAITING / entry.file.name).exists() else LOGGED
    with Draft(Store(old.parent.parent), clip.id) as draft:
        draft.fill(old)
        draft.add_signals(signal_file.read_bytes(old))
        draft.set_span(record.span)
        draft.original, draft.is_replaced = record.original, record.replaced
        amended = draft.commit(clip, record.run, own_row=record.commit, state=state)
    if amended.clip.path != old:
        remove_files(old)
    return amended
