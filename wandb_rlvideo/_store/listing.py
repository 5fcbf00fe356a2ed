"""`clips()`: reading back what was recorded."""

from __future__ import annotations

import os

from .._process import process
from .clip import Clip
from .finding import find_stores
from .store import Store


def stores(directory: str | os.PathLike[str] | None) -> list[Store]:
    if directory is not None:
        return find_stores(directory)
    default = Store.default()
    found = {store.root.resolve(): store for store in process.run_stores.get(default, ())}
    return list((found | {default.root.resolve(): default}).values())


def clips(directory: str | os.PathLike[str] | None = None) -> list[Clip]:
    """Return the clips in a store, oldest first. `flush()` first to include those being encoded.

    Args:
        directory: A store, one of its run folders, or a folder with stores beneath it. By
            default, this working directory's store, and those of runs that this process started
            with `dir=`.
    """
    found = [entry.clip for store in stores(directory) for entry in store.entries()]
    return sorted(found, key=lambda clip: clip.id)


def latest_run() -> tuple[list[Clip], int]:
    """The clips of the run that recorded last, and how many others its store has."""
    candidates = [process.last_store] if process.last_store else []
    for store in (*candidates, *stores(None)):
        if found := store.entries():
            paths = [entry.record.run and entry.record.run.path for entry in found]
            latest = [e.clip for e, path in zip(found, paths, strict=True) if path == paths[-1]]
            return latest, len(found) - len(latest)
    return [], 0
