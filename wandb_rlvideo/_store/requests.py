"""`film`: asking the jobs on a store for a clip, by files, since they may be on other machines."""

from __future__ import annotations

import json
import os
import secrets
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from .._base import shared_files
from .._base.messages import one_line
from . import liveness
from .format import DAMAGE, RunRef
from .store import Store

_FOLDER = "film"
_LEAST_BEATS, _MOST_BEATS = 2, 5  # the longer wait is for a job that is known to be there

# Asks for a clip, and returns whether this process has a recorder to hear that.
on_request: Callable[[], bool] = lambda: False  # noqa: E731


class Answer(NamedTuple):
    run: str
    folder: str
    will_film: bool | None  # None if it has not answered


class Listener:
    """A job's side."""

    def __init__(self, run: RunRef | None, run_path: str) -> None:
        self._run, self._name = run, (run and run.name) or run_path
        self._seen: dict[Store, set[Path]] = {}

    def look(self, store: Store) -> None:
        seen, self._seen[store] = self._seen.get(store, set()), set(_files(store, "*.request"))
        folder = store.run_folder(self._run).name
        for request in self._seen[store] - seen:
            # A `film` that was killed leaves its request behind.
            is_fresh = time.time() - request.stat().st_mtime < liveness.CLOCKS_DIFFER_SECONDS
            if is_fresh and request.read_bytes() in (b"", folder.encode()):
                answer = request.with_suffix(f".{secrets.token_hex(4)}.answer")
                shared_files.write_atomically(
                    answer, json.dumps([self._name, folder, on_request()])
                )


def ask(stores: Sequence[Store]) -> list[Answer]:
    token, stores = secrets.token_hex(8), [store for store in stores if store.root.is_dir()]
    expected = {(store, name) for store in stores for name in liveness.locked_folders(store)}
    answers: list[tuple[Store, Answer]] = []
    try:
        for store in stores:
            shared_files.write_atomically(
                store.root / _FOLDER / f"{token}.request", store.only or ""
            )
        for beat in range(1, _MOST_BEATS + 1 if stores else 0):
            time.sleep(liveness.BEAT_SECONDS)
            answers = [(store, each) for store in stores for each in _answers(store, token)]
            expected -= {(store, each.folder) for store, each in answers}
            if beat >= _LEAST_BEATS and not expected:
                break
    finally:
        for store in stores:
            with suppress(OSError):  # another request may be in the folder
                for file in _files(store, f"{token}.*"):
                    file.unlink()
                (store.root / _FOLDER).rmdir()
    silent = (Answer(name.replace("run-", "run ", 1), name, None) for _, name in expected)
    return sorted([*(each for _, each in answers), *silent], key=lambda answer: answer.run)


def describe(answers: Sequence[Answer]) -> str:
    """A run may have answered from several stores or workers."""
    heard = {each[:2]: "will film its next episode" for each in answers if each.will_film}
    why_not = {None: "has not answered, and may be suspended", False: "has no recorder"}
    others = {each[:2]: why_not.get(each.will_film) for each in answers}
    lines = [f"{one_line(run)} {what}." for (run, _), what in (others | heard).items()]
    return "\n".join(lines) or "No job is running on this store."


def _answers(store: Store, token: str) -> Iterator[Answer]:
    for file in _files(store, f"{token}.*.answer"):
        with suppress(*DAMAGE, OSError):
            run, folder, will_film = json.loads(shared_files.read(file))
            yield Answer(str(run), str(folder), bool(will_film))


def _files(store: Store, pattern: str) -> list[Path]:
    os.scandir(store.root).close()  # opening it makes NFS forget that the folder was not there
    return list((store.root / _FOLDER).glob(pattern))
