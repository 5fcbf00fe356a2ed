"""The folder that holds finished clips. docs/store.md describes its layout."""

from __future__ import annotations

import dataclasses
import glob
import hashlib
import json
import os
import re
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .._base import shared_files, signal_file
from .._base.messages import describe, say_once
from . import successes
from .clip import Clip
from .format import DAMAGE, NO_RUN, ClipRecord, DamagedRecord, RunRef, dumps, loads

FOLDER_NAME = "rlvideo"
# A clip is held while it is the best so far, waits for its run, and is then logged to it.
HELD, WAITING, LOGGED = "held", "waiting", "logged"
UNDRAWN = "undrawn"  # where a clip lies as a simulator's states, until it has a video
PRUNED = "pruned"  # where notes lead to the run folders that have taken clips over
_STALE_SECONDS = 7 * 24 * 3600  # a slow episode can be filmed for days


@dataclass(frozen=True)
class Entry:
    """A record and its file. The folder that the file is in says whether it was logged."""

    record: ClipRecord
    file: Path

    @property
    def clip(self) -> Clip:
        return self.record.clip

    @property
    def logged(self) -> bool:
        return self.file.parent.name not in (HELD, WAITING)

    def claim(self, run: RunRef) -> Entry | None:
        """Mark the clip as logged to `run`. Of several processes that try, one succeeds."""
        try:
            claimed = self._move(LOGGED)
        except FileNotFoundError:
            return None
        if run == self.record.run:
            return claimed
        return claimed._rewrite(dataclasses.replace(self.record.for_run(run), delivered=False))

    def release(self) -> Entry:
        """Mark the clip as waiting again."""
        return self._move(WAITING)

    def mark_delivered(self) -> None:
        with suppress(FileNotFoundError):  # pruned meanwhile
            self._move(LOGGED)._rewrite(dataclasses.replace(self.record, delivered=True))

    def mark_replaced(self, by: str | None) -> Entry:
        """`by` is the SHA-256 of the script's video."""
        return self._rewrite(dataclasses.replace(self.record, replaced=True, original=by))

    def reread(self) -> Entry | None:
        """The entry as it is on disk now, if it is still there."""
        return next(Store(self.file.parents[2]).read_all([self.file]), None)

    def remove(self) -> None:
        """Does nothing if another process has moved the record on."""
        with suppress(FileNotFoundError):
            shared_files.remove(self.file)
            remove_files(self.clip.path)

    def _rewrite(self, record: ClipRecord) -> Entry:
        shared_files.write_atomically(self.file, dumps(record))
        return Entry(record, self.file)

    def _move(self, state: str) -> Entry:
        target = self.file.parent.with_name(state) / self.file.name
        target.parent.mkdir(exist_ok=True)
        return Entry(self.record, shared_files.replace(self.file, target))


@dataclass(frozen=True)
class Store:
    root: Path
    only: str | None = None  # the name of the one run folder to read, if the user named one

    @classmethod
    def default(cls) -> Store:
        """This working directory's store, in the folder where wandb would put a run."""
        base = Path(os.environ.get("WANDB_DIR") or ".").absolute()
        return cls(base / (".wandb" if (base / ".wandb").is_dir() else "wandb") / FOLDER_NAME)

    def check_writable(self) -> None:
        existing = next(path for path in (self.root, *self.root.parents) if path.exists())
        if not existing.is_dir() or not os.access(existing, os.W_OK):
            raise ValueError(
                f"clips can't be stored in {self.root}: {existing} is not a writable folder. "
                "Pass another directory, or set WANDB_DIR."
            )

    def unfinished(self, clip_id: str) -> Path:
        """Where a draft lies. Nothing takes a file there for a clip."""
        return self.root / "unfinished" / f"{clip_id}.part"

    def unfinished_signals(self, clip_id: str) -> Path:
        return self.unfinished(f"{clip_id}-signals")

    def drop_stale_unfinished(self) -> None:
        """Remove what killed processes left half-written. `entries()` rescues what is whole."""
        for file in self.root.glob("unfinished/*.part"):
            with suppress(OSError):
                if time.time() - file.stat().st_mtime > _STALE_SECONDS:
                    file.unlink()

    def run_folder(self, run: RunRef | None) -> Path:
        if run is None:
            return self.root / NO_RUN
        name = _file_name(run.id)
        if name != run.id:
            name += "-" + hashlib.sha256(run.id.encode()).hexdigest()[:8]
        return self.root / f"run-{name}"

    def step_mark(self, run: RunRef) -> Path:
        """An empty file, which says that the run's script passes `step=` to `log`."""
        return self.run_folder(run) / f"passes-step-{run.digest}"

    def count_file(self, run: RunRef) -> Path:
        """It holds the number of env steps that the run has taken, for a resume to count on."""
        return self.run_folder(run) / f"steps-{run.digest}"

    def successes_file(self, run: RunRef) -> Path:
        return successes.file_in(self.run_folder(run), run.path)

    def read_config(self, run: RunRef) -> dict[str, Any]:
        """A damaged one is named and skipped."""
        file = self._config_file(run)
        try:
            return dict(json.loads(shared_files.read(file)).items())
        except (FileNotFoundError, NotADirectoryError):
            return {}
        except (*DAMAGE, OSError) as error:
            say_once(file, f"skipped the config in {file} ({describe(error)})")
            return {}

    def write_config(self, run: RunRef, config: Mapping[str, Any]) -> None:
        shared_files.write_atomically(self._config_file(run), json.dumps(config, default=str))

    def _config_file(self, run: RunRef) -> Path:
        return self.run_folder(run) / f"config-{run.digest}"

    def place(self, clip: Clip, run: RunRef | None) -> Clip:
        """Return `clip` with the path that it has once it is added."""
        step = "" if clip.global_step is None else f"-step-{clip.global_step}"
        name = f"{_file_name(clip.key)}{step}-{clip.id}.mp4"
        return dataclasses.replace(clip, path=self.run_folder(run) / name)

    def read(self, file: Path) -> Entry:
        """Raises DamagedRecord, or FileNotFoundError if another process just moved `file`."""
        text = shared_files.read(file)
        try:
            entry = Entry(loads(text, file.parent.parent), file)
        except DAMAGE as error:
            raise DamagedRecord(f"{file} is damaged ({describe(error)})") from None
        if not entry.clip.path.is_file():
            self.move_files(entry.clip)
            if not entry.clip.path.is_file():
                raise DamagedRecord(f"{file} has lost its video, {entry.clip.path.name}")
        return entry

    def read_all(self, files: list[Path]) -> Iterator[Entry]:
        """Read `files`, naming and skipping those that are damaged."""
        for file in files:
            try:
                try:
                    yield self.read(file)
                except FileNotFoundError:  # logged since it was listed
                    yield self.read(file.parent.with_name(LOGGED) / file.name)
            except FileNotFoundError:  # removed since it was listed
                continue
            except (DamagedRecord, OSError) as error:
                say_once(file, f"skipped a clip: {error}")

    def find_wandb_folder(self, recorded: Path) -> Path:
        """Where wandb's folder of a run is today. It may have been moved along with the store."""
        return recorded if recorded.is_dir() else self.root.parent / recorded.name

    def run_folders(self) -> list[Path]:
        patterns = [glob.escape(self.only)] if self.only else [NO_RUN, "run-*"]
        return [folder for pattern in patterns for folder in self.root.glob(pattern)]

    def record_files(self, states: Sequence[str] = (WAITING, LOGGED)) -> dict[str, Path]:
        """By clip id. In this order of states, a clip on the move is not missed."""
        folders = self.run_folders()
        return {
            name.removesuffix(".json"): folder / state / name
            for state in states
            for folder in folders
            for name in _record_names(folder / state)
        }

    def entries(self, states: Sequence[str] = (WAITING, LOGGED)) -> list[Entry]:
        """Every clip, oldest first."""
        files = self.record_files(states)
        return list(self.read_all([files[clip_id] for clip_id in sorted(files)]))

    def entries_of(self, run: RunRef, state: str) -> Iterator[Entry]:
        """Its folder may also hold the clips of another project's run with the same id."""
        folder = self.run_folder(run) / state
        entries = self.read_all([folder / name for name in sorted(_record_names(folder))])
        return (entry for entry in entries if run.is_same_run(entry.record.run))

    def names(self, run: RunRef | None, state: str) -> list[str]:
        """Those of the records in the folder of `run`, which are not read."""
        return _record_names(self.run_folder(run) / state)

    def move_files(self, clip: Clip) -> None:
        """Give a draft whose record is written its place. The video is last: it ends the move."""
        with suppress(FileNotFoundError):
            shared_files.replace(
                self.unfinished_signals(clip.id), signal_file.path_beside(clip.path)
            )
        with suppress(FileNotFoundError):  # a reader was quicker
            shared_files.replace(self.unfinished(clip.id), clip.path)


def remove_files(video: Path) -> None:
    with suppress(FileNotFoundError):
        shared_files.remove(signal_file.path_beside(video))
    shared_files.remove(video)


def _record_names(folder: Path) -> list[str]:
    try:
        return [name for name in os.listdir(folder) if name.endswith(".json")]
    except OSError:
        return []


def _file_name(text: str) -> str:
    return re.sub(r"[^A-Za-z0-9_-]", "_", text)[:64]
