"""A clip that lies in the store as MuJoCo's states. docs/store.md describes its files."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from .._base import shared_files, signal_file
from .._store.format import ClipRecord, dumps, loads
from .._store.store import UNDRAWN, Store
from .._video.scene import Model, Scene


class Settings(NamedTuple):
    fps: float  # of all its frames
    stride: int  # by which that is divided if its spare frames are left out
    needs_spares: bool | None  # None: unless it is drawn in software
    draft: bool | None  # None: if it is drawn in software
    scale: int | None
    most_bytes: float | None


@dataclass(slots=True)
class Frame:
    scenes: Sequence[Scene]  # several in a grid
    is_spare: bool
    lines: Sequence[tuple[str, str]] | None = None  # of the overlay
    signals: dict[str, Any] | None = None  # likewise, and so are the rest
    labels: Sequence[str] = ()
    terms: Mapping[str, float] = field(default_factory=dict)


class FrameWriter:
    """Makes a line of JSON and some bytes of each frame, less what is as in the one before."""

    def __init__(self) -> None:
        self._latest: dict[tuple[int, str], object] = {}

    def chunks(self, frame: Frame) -> list[bytes]:
        tiles, chunks = [], []
        for index, scene in enumerate(frame.scenes):
            assert scene.model
            tile: dict[str, Any] = {}
            parts = {"model": scene.model.binary, "looks": scene.looks, "state": scene.state}
            for name, part in parts.items():
                if "model" in tile or self._is_new(index, name, part):
                    tile[name], self._latest[index, name] = len(part), part
                    chunks.append(part)
            if "model" in tile:
                tile["names"] = scene.model[1:]
            if self._is_new(index, "view", scene.view):
                tile["view"] = self._latest[index, "view"] = scene.view
            tiles.append(tile)
        overlay = frame.lines, frame.signals, frame.labels, frame.terms
        line = json.dumps([tiles, frame.is_spare, *overlay])
        return [f"{line}\n".encode(), *chunks]

    def _is_new(self, index: int, name: str, part: object) -> bool:
        return self._latest.get((index, name)) != part


def read_frames(states: Path) -> Iterator[Frame]:
    latest: dict[int, dict[str, Any]] = {}
    with states.open("rb") as file:
        while line := file.readline():
            tiles, *rest = json.loads(line)
            scenes = []
            for index, tile in enumerate(tiles):
                parts = {n: file.read(tile[n]) for n in ("model", "looks", "state") if n in tile}
                if "model" in parts:
                    parts["model"] = Model(parts["model"], *tile["names"])  # type: ignore[assignment]
                now = latest[index] = latest.get(index, {}) | tile | parts
                scenes.append(Scene(now["model"], now["view"], now["looks"], now["state"], 0.0))
            yield Frame(scenes, *rest)


@dataclass(frozen=True)
class Undrawn:
    file: Path  # its record

    @classmethod
    def add(
        cls,
        store: Store,
        record: ClipRecord,
        settings: Settings,
        states: Path,
        signals: signal_file.Signals | None,
    ) -> Undrawn:
        """Move `states` into place. The record goes last, so that a clip which has one is whole."""
        undrawn = cls(store.run_folder(record.run) / UNDRAWN / f"{record.clip.id}.json")
        undrawn.file.parent.mkdir(parents=True, exist_ok=True)
        if signals:
            signal_file.path_beside(undrawn.file).write_bytes(signal_file.dumps(signals))
        shared_files.replace(states, undrawn.states)
        content = json.loads(dumps(record)) | {"drawing": settings._asdict()}
        shared_files.write_atomically(undrawn.file, json.dumps(content, indent=1))
        return undrawn

    @property
    def states(self) -> Path:
        return self.file.with_suffix(".states")

    def read(self) -> tuple[ClipRecord, Settings]:
        record = loads(text := shared_files.read(self.file), self.file.parent.parent)
        return record, Settings(**json.loads(text)["drawing"])

    def remove(self) -> None:
        for path in (self.file, self.states, signal_file.path_beside(self.file)):
            with suppress(OSError):
                shared_files.remove(path)


def undrawn_bytes(run_folder: Path) -> int:
    total = 0
    for states in run_folder.glob(f"{UNDRAWN}/*.states"):
        with suppress(OSError):  # it has just been drawn
            total += states.stat().st_size
    return total
