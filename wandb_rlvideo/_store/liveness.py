"""Marks a run as alive in a store, so that `sync` leaves its clips to it.

A mark is a file that its process locks, and touches every second. The lock covers a job that is
suspended, and the touches cover network disks on which a lock is not seen by other machines.
"""

from __future__ import annotations

import os
import secrets
import threading
import time
import weakref
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import IO

from .._base import forks
from .._base.messages import guard
from .format import RunRef
from .store import Store

BEAT_SECONDS = 1
_WATCH_SECONDS = 4
CLOCKS_DIFFER_SECONDS = 600  # at most, between the machines that share a disk


class Presence:
    """A run's mark in each of its stores, and the thread that touches those and calls `on_beat`.

    A mark lasts until it is closed or its process dies. Forks don't inherit it.
    """

    def __init__(self, run: RunRef | None, on_beat: Callable[[Store], None]) -> None:
        self._run, self._on_beat = run, on_beat
        self._marks: dict[Store, IO[bytes] | None] = {}  # None with no run
        self._is_beating = False

    def add(self, store: Store) -> None:
        if store in self._marks:
            return
        with suppress(OSError), forks.files_lock:  # whoever stores a clip there says what is wrong
            if store not in self._marks:
                self._marks[store] = _mark(store, self._run) if self._run else None
            if not self._is_beating:
                self._is_beating = True
                beat = partial(Presence._beat, weakref.ref(self))
                with suppress(RuntimeError):  # Python 3.12 starts no threads at exit
                    threading.Thread(target=beat, name="wandb_rlvideo", daemon=True).start()

    def close(self) -> None:
        while self._marks:
            if file := self._marks.popitem()[1]:
                forks.close_file(file)
                with suppress(OSError):
                    os.unlink(file.name)

    @staticmethod
    def _beat(reference: Callable[[], Presence | None]) -> None:
        while (presence := reference()) and presence._touch():
            del presence
            time.sleep(BEAT_SECONDS)

    def _touch(self) -> bool:
        """Returns whether to go on."""
        with forks.files_lock:
            marks, self._is_beating = self._marks.copy(), bool(self._marks)
        for store, file in marks.items():
            with suppress(OSError):
                if file:
                    os.utime(file.name)
            with guard("listening for `film`"), suppress(OSError):
                self._on_beat(store)
        return bool(marks)


def _mark(store: Store, run: RunRef) -> IO[bytes]:
    path = store.run_folder(run) / f"{_prefix(run)}{secrets.token_hex(4)}.lock"
    path.parent.mkdir(parents=True, exist_ok=True)
    forks.keep_from_forks(file := path.open("a+b"))
    is_locked_elsewhere(file)
    return file


def is_locked_elsewhere(file: IO[bytes]) -> bool:
    """Try to lock `file` until it is closed. A disk that has no locks gives False."""
    import portalocker

    try:
        portalocker.lock(file, portalocker.LOCK_EX | portalocker.LOCK_NB)
    except (portalocker.LockException, OSError) as error:
        return isinstance(error, portalocker.AlreadyLocked)
    return False


def marks(store: Store, run: RunRef) -> list[Path]:
    return list(store.run_folder(run).glob(f"{_prefix(run)}*.lock"))


def locked_folders(store: Store) -> set[str]:
    """The names of the run folders whose jobs are known to be alive, if only suspended."""
    found = set()
    for mark in (mark for folder in store.run_folders() for mark in folder.glob("alive-*.lock")):
        with suppress(FileNotFoundError):
            if _look_at(mark)[0]:
                found.add(mark.parent.name)
    return found


def alive(candidates: Iterable[Path]) -> set[Path]:
    """Takes a few seconds if one of the marks is fresh, and its process has died."""
    living, touched = set(), {}
    for mark in candidates:
        with suppress(FileNotFoundError):
            is_locked, when = _look_at(mark)
            if is_locked:
                living.add(mark)
            elif time.time() - when < CLOCKS_DIFFER_SECONDS:
                touched[mark] = when
    give_up = time.monotonic() + _WATCH_SECONDS
    while touched.keys() - living and time.monotonic() < give_up:
        time.sleep(BEAT_SECONDS / 4)
        for mark, when in touched.items():
            with suppress(FileNotFoundError):
                if _look_at(mark)[1] != when:
                    living.add(mark)
    return living


def _look_at(mark: Path) -> tuple[bool, float]:
    with mark.open("rb") as file:  # opening it makes NFS ask its server for the time
        return is_locked_elsewhere(file), os.fstat(file.fileno()).st_mtime


def _prefix(run: RunRef) -> str:
    return f"alive-{run.digest}-"
