"""What a run's owner and its worker processes tell each other, through a temporary folder."""

from __future__ import annotations

import dataclasses
import hashlib
import json
import mmap
import os
import struct
import tempfile
from pathlib import Path

from .. import _files
from .._axis.position import SLOTS, Position
from .._process import process
from .._store.format import RunRef
from .._store.liveness import is_locked_elsewhere
from .._store.store import Store

LONGEST_NAME_BYTES = 255
_STEP = struct.Struct("q24p")  # the step, or -1 for None, and the name of its source
_POSITION = struct.Struct(f"3q{LONGEST_NAME_BYTES + 1}p{SLOTS}q")


class WorkerChannel:
    """The owner posts its step and its run. Workers post the stores that they have written to."""

    def __init__(self, folder: str) -> None:
        self.folder = Path(folder)
        with (self.folder / "step").open("r+b") as file:
            self._step = mmap.mmap(file.fileno(), 0)

    @classmethod
    def create(cls) -> WorkerChannel:
        folder = tempfile.mkdtemp(prefix="wandb-rlvideo-")
        Path(folder, "step").write_bytes(bytes(_STEP.size + _POSITION.size))
        return cls(folder)

    def post_step(self, step: int | None, source: str | None) -> None:
        self._step[: _STEP.size] = _STEP.pack(-1 if step is None else step, (source or "").encode())

    def step(self) -> tuple[int | None, str] | None:
        step, source = _STEP.unpack_from(self._step)
        return (None if step == -1 else step, source.decode()) if source else None

    def post_position(self, position: Position) -> None:
        heard, counts, slot, counted, name, _ = position
        packed = _POSITION.pack(heard, slot, counted or 0, (name or "").encode(), *counts)
        self._step[_STEP.size :] = packed

    def position(self) -> Position:
        heard, slot, counted, name, *counts = _POSITION.unpack_from(self._step, _STEP.size)
        return Position(heard, tuple(counts), slot, counted, name.decode() or None)

    def post_run(self, run: RunRef | None, store: Store) -> None:
        message = {"run": run and dataclasses.asdict(run), "store": str(store.root)}
        _files.write_atomically(self.folder / "run.json", json.dumps(message))

    def run(self) -> tuple[RunRef | None, Store]:
        message = json.loads(_files.read(self.folder / "run.json"))
        return message["run"] and RunRef(**message["run"]), Store(Path(message["store"]))

    def claim(self, task: str) -> bool:
        """Whether `task` falls to this process. If it does, that lasts until the process ends."""
        with process.files_lock:
            if (path := self.folder / f"{task}.lock") not in process.claims:
                process.keep_from_forks(file := path.open("a+b"))
                if is_locked_elsewhere(file):
                    process.close_file(file)
                    return False
                process.claims.add(path)
        return True

    def post_store(self, store: Store) -> None:
        file = self.folder / f"{hashlib.sha256(os.fsencode(store.root)).hexdigest()}.store"
        if not file.exists():
            _files.write_atomically(file, json.dumps(str(store.root)))

    def stores(self) -> list[Store]:
        return [Store(Path(json.loads(file.read_text()))) for file in self.folder.glob("*.store")]
