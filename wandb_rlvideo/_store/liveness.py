"""Marks a run as alive in a store, so that `sync` leaves its clips to it and `film` reaches it.

A mark is a file that its process locks, and touches every second. The lock covers a job that is
suspended, and the touches cover network disks on which a lock is not seen by other machines.

Beside it is the job's mailbox, whose lines are its name, requests and their answers. Both sides
open that one file each time, since a network disk may show a folder's old listing for a minute.
"""

from __future__ import annotations

import json
import os
import secrets
import threading
import time
import weakref
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import IO, NamedTuple

from .._base import forks
from .._base.messages import one_line
from .format import RunRef, digest_of
from .store import Store

_BEAT_SECONDS = 1
_WATCH_SECONDS = 4
_CLOCKS_DIFFER_SECONDS = 600  # at most, between the machines that share a disk
_REQUEST = b"film\n"

# Asks for a clip, and returns whether this process has a recorder to hear that.
on_request: Callable[[], bool] = lambda: False  # noqa: E731


class AliveMarks:
    """One run's, in each of its stores. They last until they are closed or their process dies."""

    def __init__(self, run: RunRef | None, run_path: str) -> None:
        self._run, self._run_path = run, run_path
        self._files: dict[Store, IO[bytes]] = {}
        self._is_beating = False

    def add(self, store: Store) -> None:
        if store in self._files:
            return
        name = f"alive-{digest_of(self._run_path)}-{secrets.token_hex(4)}.lock"
        mark, title = store.run_folder(self._run) / name, self._run and self._run.name
        with suppress(OSError), forks.files_lock:  # whoever stores a clip there says what is wrong
            if store not in self._files:
                mark.parent.mkdir(parents=True, exist_ok=True)
                _mailbox(mark).write_text(json.dumps(title or self._run_path) + "\n")
                forks.keep_from_forks(file := mark.open("a+b"))
                is_locked_elsewhere(file)
                self._files[store] = file
        if not self._is_beating:
            self._is_beating = True
            beat = partial(AliveMarks._beat, weakref.ref(self))
            with suppress(RuntimeError):  # Python 3.12 starts no threads at exit
                threading.Thread(target=beat, name="wandb_rlvideo", daemon=True).start()

    def close(self) -> None:
        while self._files:
            _, file = self._files.popitem()
            forks.close_file(file)
            remove(Path(file.name))

    @staticmethod
    def _beat(reference: Callable[[], AliveMarks | None]) -> None:
        while (marks := reference()) and (files := list(marks._files.values())):
            del marks
            for mark in (Path(file.name) for file in files):
                with suppress(OSError):
                    os.utime(mark)
                    if _mailbox(mark).read_bytes().endswith(_REQUEST):
                        _append(mark, b"true\n" if on_request() else b"false\n")
            time.sleep(_BEAT_SECONDS)
        if marks:
            marks._is_beating = False


class Answer(NamedTuple):
    run: str
    will_film: bool | None  # None if it has not answered


def ask_for_clips(stores: Iterable[Store]) -> list[Answer]:
    """Takes a few seconds if a job is suspended, or has died lately."""
    asked: dict[Path, int] = {}
    folders = (folder for store in stores for folder in store.run_folders())
    for mark in sorted(mark for folder in folders for mark in folder.glob("alive-*.lock")):
        with suppress(FileNotFoundError):  # it has ended, or is of an earlier release
            is_locked, when = _look_at(mark)
            if is_locked or time.time() - when < _CLOCKS_DIFFER_SECONDS:
                asked[mark] = _append(mark, _REQUEST)
    answers: dict[Path, Answer] = {}
    give_up = time.monotonic() + _WATCH_SECONDS
    while asked and time.monotonic() < give_up:
        time.sleep(_BEAT_SECONDS / 10)
        for mark, size in list(asked.items()):
            try:
                lines = _mailbox(mark).read_bytes()
                later = lines[size:].replace(_REQUEST, b"").split(b"\n")[:-1]
                name = str(json.loads(lines.partition(b"\n")[0]))
                answers[mark] = Answer(name, later[0] == b"true" if later else None)
            except (FileNotFoundError, ValueError):
                answers.pop(mark, None)
            if mark not in answers or later:
                del asked[mark]
    # Of the silent ones, only those that hold their lock are known not to be dead.
    return [each for mark, each in answers.items() if mark not in asked or _is_locked(mark)]


def describe(answers: Sequence[Answer]) -> str:
    """A run may have answered from several stores or workers."""
    heard = {run: "will film its next episode" for run, will_film in answers if will_film}
    others = {
        run: "has not answered, and may be suspended" if will_film is None else "has no recorder"
        for run, will_film in answers
    }
    lines = [f"{one_line(run)} {what}." for run, what in (others | heard).items()]
    return "\n".join(lines) or "No job is running on this store."


def _is_locked(mark: Path) -> bool:
    with suppress(FileNotFoundError):
        return _look_at(mark)[0]
    return False


def remove(mark: Path) -> None:
    for file in (mark, _mailbox(mark)):
        with suppress(OSError):
            file.unlink()


def _mailbox(mark: Path) -> Path:
    return mark.with_suffix(".film")


def _append(mark: Path, line: bytes) -> int:
    """Returns the mailbox's new size. One that is gone is not made again."""
    with _mailbox(mark).open("r+b") as file:
        file.seek(0, os.SEEK_END)
        file.write(line)
        return file.tell()


def is_locked_elsewhere(file: IO[bytes]) -> bool:
    """Try to lock `file` until it is closed. A disk that has no locks gives False."""
    import portalocker

    try:
        portalocker.lock(file, portalocker.LOCK_EX | portalocker.LOCK_NB)
    except (portalocker.LockException, OSError) as error:
        return isinstance(error, portalocker.AlreadyLocked)
    return False


def marks(store: Store, run: RunRef) -> list[Path]:
    return list(store.run_folder(run).glob(f"alive-{run.digest}-*.lock"))


def alive(candidates: Iterable[Path]) -> set[Path]:
    """Takes a few seconds if one of the marks is fresh, and its process has died."""
    living, touched = set(), {}
    for mark in candidates:
        with suppress(FileNotFoundError):
            is_locked, when = _look_at(mark)
            if is_locked:
                living.add(mark)
            elif time.time() - when < _CLOCKS_DIFFER_SECONDS:
                touched[mark] = when
    give_up = time.monotonic() + _WATCH_SECONDS
    while touched.keys() - living and time.monotonic() < give_up:
        time.sleep(_BEAT_SECONDS / 4)
        for mark, when in touched.items():
            with suppress(FileNotFoundError):
                if _look_at(mark)[1] != when:
                    living.add(mark)
    return living


def _look_at(mark: Path) -> tuple[bool, float]:
    with mark.open("rb") as file:  # opening it makes NFS ask its server for the time
        return is_locked_elsewhere(file), os.fstat(file.fileno()).st_mtime
