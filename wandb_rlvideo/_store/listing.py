"""`clips()`: finding the stores in a folder, and reading back what was recorded."""

from __future__ import annotations

import functools
import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from . import liveness
from .clip import Clip, run_of
from .format import NO_RUN
from .store import FOLDER_NAME, HELD, LOGGED, PRUNED, UNDRAWN, WAITING, Store

# For each working directory's store, those of the runs that were started there with dir=.
run_stores: dict[Store, set[Store]] = {}
last_store: Store | None = None  # where a clip was last put


def find_stores(directory: str | os.PathLike[str]) -> list[Store]:
    """Accept a store, one of its run folders, or any folder that has stores beneath it."""
    path = _absolute(directory)
    if _is_run_folder(path):
        return [Store(path.parent, only=path.name)]
    usual = next((store for store in _usual_stores(path) if _is_store(store.root)), None)
    return [usual] if usual else list(_stores_beneath(path))


def _absolute(directory: str | os.PathLike[str]) -> Path:
    return Path(os.path.abspath(Path(directory).expanduser()))


def _usual_stores(path: Path) -> list[Store]:
    return [Store(path), *(Store(path / each / FOLDER_NAME) for each in ("", ".wandb", "wandb"))]


def stores_in_use(directory: str | os.PathLike[str] | None) -> list[Store]:
    """Also those whose jobs have yet to finish a clip."""
    usual = _usual_stores(_absolute(directory)) if directory else []
    return list(dict.fromkeys([*stores(directory), *filter(liveness.locked_folders, usual)]))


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
    is_named_so = folder.name == NO_RUN or folder.name.startswith("run-")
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
    found = _clips_in(stores(directory))
    if run is not None:
        found = named(found, run)
    return [clip for clip in found if key in (None, clip.key)]


def _clips_in(among: Iterable[Store]) -> list[Clip]:
    found = []
    for store in among:
        config_of = functools.cache(store.read_config)
        for entry in store.entries():
            config = config_of(entry.record.run) if entry.record.run else None
            found.append(replace(entry.clip, config=config) if config else entry.clip)
    return sorted(found, key=lambda clip: clip.id)


def named(among: Sequence[Clip], run: str) -> list[Clip]:
    """By a path or an id, or else by a name that any start of the run has had."""
    path = run.partition("/")[2] if run.count("/") == 2 else run  # less its entity
    runs = {run_of(each) for each in among if path in (run_of(each), each.run_id or NO_RUN)}
    runs = runs or {run_of(each) for each in among if each.run_name == run}
    return [clip for clip in among if run_of(clip) in runs]


def given_clips(given: Clip | Iterable[Clip]) -> list[Clip]:
    """For the `clips` argument of a public function. A data frame has a row for each clip."""
    if hasattr(given, "columns"):
        return _in_data_frame(given)
    listed = list(given) if isinstance(given, Iterable) else [given]
    if not all(isinstance(clip, Clip) for clip in listed):
        raise TypeError(f"clips must be what wandb_rlvideo.clips() returns, got {given!r:.200}")
    return listed


def _in_data_frame(frame: Any) -> list[Clip]:
    """Its numbers may have changed type or meaning, so the clips are read again by their paths."""
    for name in frame.columns:
        if all(isinstance(cell, Clip) for cell in frame[name]):
            return list(frame[name])
    if "path" not in frame.columns:
        raise TypeError('a data frame must have a column of clips, or their column "path"')
    paths = [Path(path) for path in frame["path"]]
    folders = {path.parent for path in paths}
    by_id = {clip.id: clip for folder in folders for clip in clips(folder)}
    if gone := [path for path in paths if _id_in(path) not in by_id]:
        raise ValueError(f"{gone[0]} is no clip in a store")
    return [by_id[_id_in(path)] for path in paths]


def _id_in(video: Path) -> str:
    return video.stem.rpartition("-")[2]


def by_run(among: Iterable[Clip]) -> dict[str, list[Clip]]:
    """Each run's clips, oldest first. The run that recorded last is last."""
    found: dict[str, list[Clip]] = {}
    for _, clip in sorted({clip.id: clip for clip in among}.items()):
        found.setdefault(run_of(clip), []).append(clip)
    return dict(sorted(found.items(), key=lambda item: item[1][-1].id))


def is_stored_video(path: Path) -> bool:
    """Whether `path` is the video of a clip, in whichever store."""
    record = f"{_id_in(path)}.json"
    return any((path.parent / state / record).exists() for state in (HELD, WAITING, LOGGED))


def latest_run() -> tuple[list[Clip], int]:
    """The clips of the run that recorded last, and how many others its store has."""
    candidates = [last_store] if last_store else []
    for store in (*candidates, *stores(None)):
        if found := by_run(_clips_in([store])):
            *others, latest = found.values()
            return latest, sum(map(len, others))
    return [], 0
