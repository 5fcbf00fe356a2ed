"""Marks a run as alive in a store, so that `sync` leaves its clips to it."""

from __future__ import annotations

import sys
from contextlib import suppress
from typing import IO

from .format import RunRef
from .store import Store

_NAME = "alive.lock"


def mark_alive(store: Store, run: RunRef) -> IO[bytes]:
    """The mark lasts until the file is closed or the process dies. Forks don't inherit it."""
    store.run_folder(run).mkdir(parents=True, exist_ok=True)
    file = (store.run_folder(run) / _NAME).open("a+b")
    if sys.platform != "win32":
        import fcntl

        with suppress(OSError):  # some network file systems have no locks
            fcntl.lockf(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    return file


def is_alive(store: Store, run: RunRef) -> bool:
    """Whether another process has marked `run`."""
    if sys.platform == "win32":
        return False
    import fcntl

    with suppress(OSError), (store.run_folder(run) / _NAME).open("r+b") as file:
        try:
            fcntl.lockf(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except (BlockingIOError, PermissionError):
            return True
    return False
