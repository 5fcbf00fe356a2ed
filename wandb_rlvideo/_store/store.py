"""The folder that holds finished clips. docs/store.md describes its layout."""

from __future__ import annotations

import dataclasses
import hashlib
import os
import re
import secrets
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from .._messages import describe, say_once
from .clip import Clip
from .format import ClipRecord, DamagedRecord, RunRef, dumps, loads

FOLDER_NAME = "rlvideo"
WAITING, LOGGED = "waiting", "logged"
_STALE_SECONDS = 7 * 24 * 3600  # the best clip so far can lie there for a whole window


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
        return self.file.parent.name == LOGGED

    def claim(self, run: RunRef) -> Entry | None:
        """Mark the clip as logged to `run`. Of several processes that try, one succeeds."""
        try:
            claimed = self._move(LOGGED)
        except FileNotFoundError:
            return None
        return claimed if run == self.record.run else claimed.assign(run)

    def release(self) -> Entry:
        """Mark the clip as waiting again."""
        return self._move(WAITING)

    def assign(self, run: RunRef) -> Entry:
        entry = Entry(self.record.for_run(run), self.file)
        write_atomically(entry.file, dumps(entry.record))
        return entry

    def remove(self) -> None:
        self.file.unlink(missing_ok=True)
        self.clip.path.unlink(missing_ok=True)

    def _move(self, state: str) -> Entry:
        target = self.file.parent.with_name(state) / self.file.name
        target.parent.mkdir(exist_ok=True)
        return Entry(self.record, self.file.replace(target))


@dataclass(frozen=True)
class Store:
    root: Path

    @classmethod
    def default(cls) -> Store:
        """This working directory's store, in the folder where wandb would put a run."""
        base = Path(os.environ.get("WANDB_DIR") or ".").absolute()
        return cls(base / (".wandb" if (base / ".wandb").is_dir() else "wandb") / FOLDER_NAME)

    @classmethod
    def find(cls, directory: str | os.PathLike[str]) -> Store:
        """Accept a store, or the wandb folder or project folder that holds one."""
        path = Path(directory).expanduser().absolute()
        inside = (path / folder / FOLDER_NAME for folder in ("", ".wandb", "wandb"))
        holds_clips = any(cls(path).record_files())
        return cls(path if holds_clips else next(filter(Path.is_dir, inside), path))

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

    def drop_stale_unfinished(self) -> None:
        """Remove what killed processes left half-written. `entries()` rescues what is whole."""
        for file in self.root.glob("unfinished/*.part"):
            with suppress(OSError):
                if time.time() - file.stat().st_mtime > _STALE_SECONDS:
                    file.unlink()

    def run_folder(self, run: RunRef | None) -> Path:
        if run is None:
            return self.root / "no-run"
        name = _file_name(run.id)
        if name != run.id:
            name += "-" + hashlib.sha256(run.id.encode()).hexdigest()[:8]
        return self.root / f"run-{name}"

    def place(self, clip: Clip, run: RunRef | None) -> Clip:
        """Return `clip` with the path that it has once it is added."""
        step = "" if clip.global_step is None else f"-step-{clip.global_step}"
        name = f"{_file_name(clip.key)}{step}-{clip.id}.mp4"
        return dataclasses.replace(clip, path=self.run_folder(run) / name)

    def read(self, file: Path) -> Entry:
        """Raises DamagedRecord, or FileNotFoundError if another process just moved `file`."""
        text = file.read_bytes()
        try:
            entry = Entry(loads(text, file.parent.parent), file)
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            raise DamagedRecord(f"{file} is damaged ({describe(error)})") from None
        if not entry.clip.path.is_file():
            self.move_video(entry.clip)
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

    def record_files(self) -> Iterator[Path]:
        for state in (WAITING, LOGGED):  # in this order, a clip on the move is not missed
            yield from self.root.glob(f"no-run/{state}/*.json")
            yield from self.root.glob(f"run-*/{state}/*.json")

    def entries(self) -> list[Entry]:
        """Every clip, oldest first."""
        files = {file.name: file for file in self.record_files()}
        return list(self.read_all([files[name] for name in sorted(files)]))

    def waiting(self, run: RunRef) -> Iterator[Entry]:
        folder = self.run_folder(run) / WAITING
        return self.read_all([folder / name for name in sorted(self.waiting_names(run))])

    def waiting_names(self, run: RunRef) -> list[str]:
        try:
            names = os.listdir(self.run_folder(run) / WAITING)
        except OSError:
            return []
        return [name for name in names if name.endswith(".json")]

    def move_video(self, clip: Clip) -> None:
        """Give a draft whose record is written its place."""
        with suppress(FileNotFoundError):  # a reader was quicker
            self.unfinished(clip.id).replace(clip.path)


def write_atomically(path: Path, text: str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f"{path.name}.{secrets.token_hex(4)}.tmp")
    try:
        with draft.open("w", encoding="utf-8") as file:
            file.write(text)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def _file_name(text: str) -> str:
    return re.sub(r"[^A-Za-z0-9_-]", "_", text)[:64]
