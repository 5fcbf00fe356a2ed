"""What a run's owner and its worker processes tell each other, through a temporary folder."""

from __future__ import annotations

import dataclasses
import hashlib
import json
import mmap
import os
import shutil
import struct
import tempfile
import time
from collections.abc import Mapping
from contextlib import suppress
from multiprocessing import util
from pathlib import Path
from typing import IO, Any

from .._base import forks, shared_files
from .._step.counts import (
    ENVS,
    EVALUATION,
    IGNORED,
    SLOTS,
    WORKERS,
    WORKERS_EVALUATION,
    Counts,
    StepCounter,
    Tally,
)
from .._step.rule import Latest
from .._store.format import RunRef
from .._store.liveness import is_locked_elsewhere
from .._store.store import Store

LONGEST_NAME_BYTES = 255
OWN_RUN = "a worker has called wandb.init"  # a flag
_ROWS = 512  # of counts: the owner's, and one for each living worker. Any more share the last.
_COUNTS_BYTES = 8 * SLOTS * _ROWS
_LABELLED, _REQUESTED = 0, 1  # two cells after the counts: when the owner last made each call
_CELLS_BYTES = _COUNTS_BYTES + 16
_LATEST = struct.Struct(f"4q?24p{SLOTS + 1}p{LONGEST_NAME_BYTES + 1}p")

own: WorkerChannel | None = None  # set once this process has workers
parents: WorkerChannel | None = None  # set in a worker
_claims: dict[Path, IO[bytes]] = forks.emptied_after_fork({})


def open_own() -> WorkerChannel:
    global own
    if own is None:
        folder = tempfile.mkdtemp(prefix="wandb-rlvideo-")
        Path(folder, "step").write_bytes(bytes(_CELLS_BYTES + _LATEST.size))
        # After multiprocessing has ended its children. It runs in those children as well.
        util.Finalize(None, shutil.rmtree, (folder, True), exitpriority=-1)
        own = WorkerChannel(folder)
    return own


def _become_worker() -> None:
    global own, parents
    if own:
        own.share(None)
    own, parents = None, own or parents


forks.after_fork(_become_worker)


class WorkerChannel:
    """The owner posts its step, run and labels. Workers post their counts and their stores."""

    def __init__(self, folder: str) -> None:
        self.folder = Path(folder)
        with (self.folder / "step").open("r+b") as file:
            self._memory = mmap.mmap(file.fileno(), 0)
        self._cells = memoryview(self._memory)[:_COUNTS_BYTES].cast("q")
        self._calls = memoryview(self._memory)[_COUNTS_BYTES:_CELLS_BYTES].cast("q")
        self.vectors: dict[int | None, StepCounter] = {}  # in the owner, by a worker's pid
        self._shared: Counts | None = None
        self._labels: tuple[int, Mapping[str, Any]] = 0, {}  # as they were last posted or read
        self._read_bytes: dict[Path, int] = {}  # of the files of lines that were set aside

    def share(self, counts: Counts | None) -> None:
        """Have workers see `counts`, and add to them, in the place of the earlier ones."""
        if self._shared:
            self._shared.unshare()
        self._shared = counts
        if counts:
            counts.share(self._cells[:SLOTS], self.tally)

    def tally(self) -> Tally:
        tally = self._cells[:SLOTS].tolist()
        for slot in (WORKERS, WORKERS_EVALUATION):
            tally[slot] = sum(self._cells[slot::SLOTS])
        return tuple(tally)

    def workers_row(self) -> memoryview:
        """One that no other living process writes to."""
        row = next((n for n in range(1, _ROWS) if self.claim(f"row-{n}")), _ROWS - 1)
        return self._cells[row * SLOTS : (row + 1) * SLOTS]

    def post_latest(self, latest: Latest, heard: int, name: str | None) -> None:
        value, source, is_exact, factor, slots, base = latest
        texts = (source or "").encode(), bytes(slots), (name or "").encode()
        numbers = -1 if value is None else value, factor, base, heard
        self._memory[_CELLS_BYTES:] = _LATEST.pack(*numbers, is_exact, *texts)

    def latest(self) -> tuple[Latest, int, str | None]:
        fields = _LATEST.unpack_from(self._memory, _CELLS_BYTES)
        value, factor, base, heard, is_exact, source, slots, name = fields
        value, source = None if value == -1 else value, source.decode() or None
        return (
            Latest(value, source, is_exact, factor, tuple(slots), base),
            heard,
            name.decode() or None,
        )

    def post_run(self, run: RunRef | None, store: Store, path: str) -> None:
        message = {"run": run and dataclasses.asdict(run), "store": str(store.root), "path": path}
        shared_files.write_atomically(self.folder / "run.json", json.dumps(message))

    def run(self) -> tuple[RunRef | None, Store, str]:
        message = json.loads(shared_files.read(self.folder / "run.json"))
        run = message["run"] and RunRef(**message["run"])
        return run, Store(Path(message["store"])), message["path"]

    def post_labels(self, given: Mapping[str, Any]) -> None:
        """A script may give the same ones at every step."""
        if _texts(given) != _texts(self._labels[1]):
            shared_files.write_atomically(self.folder / "labels.json", json.dumps(given))
            self._labels = time.perf_counter_ns(), given
            self._calls[_LABELLED] = self._labels[0]

    def labels(self) -> Mapping[str, Any]:
        if (posted := self._calls[_LABELLED]) != self._labels[0]:
            with suppress(OSError):  # the owner has gone
                self._labels = posted, json.loads(shared_files.read(self.folder / "labels.json"))
        return self._labels[1]

    def post_request(self, when: int) -> None:
        self._calls[_REQUESTED] = when

    def latest_request(self) -> int:
        return self._calls[_REQUESTED]

    def post_line(self, topic: str, message: object) -> None:
        with self._path(topic).open("ab", buffering=0) as file:
            file.write(f"{json.dumps(message)}\n".encode())

    def take_lines(self, topic: str) -> list[Any]:
        """The file is set aside, and read twice, since a worker may still have it open."""
        file = self._path(topic)
        lines = self._new_lines(aside := file.with_suffix(".aside"))
        with suppress(OSError):
            file.replace(aside)
            self._read_bytes[aside] = 0
        return [json.loads(line) for line in lines + self._new_lines(aside)]

    def post_row(self, pid: int | None, index: int, size: int, vector: StepCounter) -> None:
        """That worker has one sub-env of a vector env, whose steps are counted here."""
        self.vectors[pid] = vector
        if not (file := self._path(f"row of {pid}")).exists():
            file.write_text(f"{index} {size}")

    def own_row(self) -> tuple[int, int] | None:
        try:
            index, size = map(int, self._path(f"row of {os.getpid()}").read_text().split())
        except (OSError, ValueError):
            return None
        return index, size

    def claim(self, task: str) -> IO[bytes] | None:
        """If `task` falls to this process, until it ends, returns a file that the next gets too."""
        with forks.files_lock:
            if (path := self._path(task)) not in _claims:
                path.touch()
                forks.keep_from_forks(file := path.open("r+b", buffering=0))
                if is_locked_elsewhere(file):
                    forks.close_file(file)
                    return None
                _claims[path] = file
        return _claims[path]

    def set_flag(self, name: str, is_set: bool = True) -> None:
        if is_set:
            self._path(name).touch()
        else:
            self._path(name).unlink(missing_ok=True)

    def has_flag(self, name: str) -> bool:
        return self._path(name).exists()

    def post_store(self, store: Store) -> None:
        file = self._path(str(store.root)).with_suffix(".store")
        if not file.exists():
            shared_files.write_atomically(file, json.dumps(str(store.root)))

    def stores(self) -> list[Store]:
        return [Store(Path(json.loads(file.read_text()))) for file in self.folder.glob("*.store")]

    def post_runless_clip(self, clip_id: str) -> None:
        (self.folder / f"{clip_id}.clip").touch()

    def take_runless_clips(self) -> int:
        files = list(self.folder.glob("*.clip"))
        for file in files:
            file.unlink()
        return len(files)

    def _new_lines(self, file: Path) -> list[bytes]:
        if file not in self._read_bytes:
            return []
        new = file.read_bytes()[self._read_bytes[file] :]
        self._read_bytes[file] += new.rfind(b"\n") + 1
        return new.split(b"\n")[:-1]

    def _path(self, name: str) -> Path:
        return self.folder / hashlib.sha256(os.fsencode(name)).hexdigest()


def _texts(given: Mapping[str, Any]) -> dict[str, object]:
    return {name: text for name, (_, text) in given.items()}


class WorkersCounts(Counts):
    """A worker adds its envs' steps to its parent's run, unless that has counted them already."""

    def __init__(self, channel: WorkerChannel) -> None:
        super().__init__()
        self._channel = channel
        self._row: memoryview | None = None

    def read(self) -> Tally:
        return self._channel.tally()

    def slot_for(self, counter: StepCounter) -> int:
        if self._channel.own_row():
            return IGNORED
        self.cells = self._row = self._row or self._channel.workers_row()
        slot = super().slot_for(counter)
        return WORKERS if slot in ENVS else WORKERS_EVALUATION if slot == EVALUATION else slot
