"""`clips()`: finding the stores in a folder, and reading back what was recorded."""

from __future__ import annotations

import functools
import os
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path

from .clip import Clip
from .store import FOLDER_NAME, HELD, LOGGED, PRUNED, UNDRAWN, WAITING, Entry, Store

# For each working directory's store, those of the runs that were started there with dir=.
run_stores: dict[Store, set[Store]] = {}
last_store: Store | None = None  # where a clip was last put


def find_stores(directory: str | os.PathLike[str]) -> list[Store]:
    """Accept a store, one of its run folders, or any folder that has stores beneath it."""
    path = Path(os.path.abspath(Path(directory).expanduser()))
    if _is_run_folder(path):
        return [Store(path.parent, only=path.name)]
    for root in (path, *(path / folder / FOLDER_NAME for folder in ("", ".wandb", "wandb"))):
        if _is_store(root):
            return [Store(root)]
    return list(_stores_beneath(path))


def walk(folder: Path) -> Iterator[tuple[Path, list[str], list[str]]]:
    """Like `os.walk`, but leaves out hidden folders, virtual environments and wandb's runs."""
    for parent, folders, names in os.walk(folder):
        if any(name == "pyvenv.cfg" or name.endswith(".wandb") for name in names):
            folders.clear()
        else:
            folders[:] = sorted(f for f in folders if f == ".wandb" or not f.startswith("."))
            yield Path(parent), folders, sorted(names)


def _stores_beneath(folder: Path) -> Iterator[Store]:
    for parent, folders, _ in walk(folder):
        if any(_is_run_folder(parent / name) for name in folders):
            folders.clear()
            yield Store(parent)


def _is_store(root: Path) -> bool:
    return any(map(_is_run_folder, Store(root).run_folders()))


def _is_run_folder(folder: Path) -> bool:
    is_named_so = folder.name == "no-run" or folder.name.startswith("run-")
    states = (UNDRAWN, HELD, WAITING, LOGGED, PRUNED)
    return is_named_so and any((folder / name).is_dir() for name in states)


def stores(directory: str | os.PathLike[str] | None) -> list[Store]:
    if directory is not None:
        return find_stores(directory)
    default = Store.default()
    found = {store.root.resolve(): store for store in run_stores.get(default, ())}
    return list((found | {default.root.resolve(): default}).values())


def clips(
    directory: str | os.PathLike[str] | None = None, run: str | None = None, key: str | None = None
) -> list[Clip]:
    """Return the clips in a store, oldest first. `flush()` first to include those being encoded.

    Args:
        directory: A store, one of its run folders, or a folder with stores beneath it. By
            default, this working directory's store, and those of runs that this process started
            with `dir=`.
        run: Only those of the runs that have this id, name or "project/id".
        key: Only those under this W&B key.

    Example:
        >>> import numpy as np, wandb_rlvideo
        >>> with wandb_rlvideo.Recorder(directory="study") as recorder:
        ...     for reward in (1, 5):
        ...         recorder.episode(np.random.rand(2, 64, 64, 3), [reward, 0])
        >>> max(wandb_rlvideo.clips("study"), key=lambda clip: clip.episode_return).episode
        1
    """
    for name, value in (("run", run), ("key", key)):
        if not isinstance(value, str | None):
            raise TypeError(f"{name} must be a string, got {value!r}")
    entries = [entry for store in stores(directory) for entry in _with_configs(store)]
    if run is not None:  # a run may have had another name in an earlier start
        starts = {entry.record.run for entry in entries}
        paths = {start.path for start in starts if start and start.is_called(run)}
        entries = [each for each in entries if each.record.run and each.record.run.path in paths]
    found = (entry.clip for entry in entries if key in (None, entry.clip.key))
    return sorted(found, key=lambda clip: clip.id)


def _with_configs(store: Store) -> Iterator[Entry]:
    config_of = functools.cache(store.read_config)
    for entry in store.entries():
        if (run := entry.record.run) and (config := config_of(run)):
            clip = replace(entry.clip, config=config)
            entry = Entry(replace(entry.record, clip=clip), entry.file)
        yield entry


def given_clips(given: Clip | Iterable[Clip]) -> list[Clip]:
    """For the `clips` argument of a public function."""
    listed = list(given) if isinstance(given, Iterable) else [given]
    if not all(isinstance(clip, Clip) for clip in listed):
        raise TypeError(f"clips must be what wandb_rlvideo.clips() returns, got {given!r:.200}")
    return listed


def runs(among: Iterable[Store]) -> dict[str, list[Clip]]:
    """Each run's clips by its "project/id", and those of no run by their folder. Latest last."""
    entries = {entry.clip.id: entry for store in among for entry in _with_configs(store)}
    found: dict[str, list[Clip]] = {}
    for _, entry in sorted(entries.items()):
        run = entry.record.run
        found.setdefault(run.path if run else str(entry.clip.path.parent), []).append(entry.clip)
    return dict(sorted(found.items(), key=lambda item: item[1][-1].id))


def is_stored_video(path: Path) -> bool:
    """Whether `path` is the video of a clip, in whichever store."""
    record = f"{path.stem.rpartition('-')[2]}.json"
    return any((path.parent / state / record).exists() for state in (HELD, WAITING, LOGGED))


def latest_run() -> tuple[list[Clip], int]:
    """The clips of the run that recorded last, and how many others its store has."""
    candidates = [last_store] if last_store else []
    for store in (*candidates, *stores(None)):
        if found := runs([store]):
            *others, latest = found.values()
            return latest, sum(map(len, others))
    return [], 0
