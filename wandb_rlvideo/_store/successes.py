"""How many episodes have succeeded, filmed or not, and their file. docs/store.md describes it."""

from __future__ import annotations

import json
import threading
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from .._base import shared_files
from .._base.messages import describe, say_once
from .format import DAMAGE, digest_of

MOST_RATES = 1000  # for each key
NO_TASK = ""
LOOPS = ":"  # how the names begin under which hand-written loops are counted, as no key does

# By key and then by task: successes and episodes, and perhaps further counts.
Table = dict[str, dict[str, list[int]]]


class SuccessCounts:
    """One run's. A task counts, with all its episodes, once any of them has told how it went.

    The episodes of hand-written loops are counted under a name that is no key, since we learn only
    from their videos that they are followed, and under which key.
    """

    def __init__(self) -> None:
        self.earlier: Table = {}  # those of the run's earlier starts
        self.has_reports = False
        self._counts: Table = {}  # with the number of episodes that told, third
        self._loops: dict[str, str] = {}  # the key of each such name
        self._lock = threading.RLock()

    def add(self, key: str, task: str | None, success: bool | None) -> None:
        self._add(key, task or NO_TASK, (bool(success), 1, success is not None))

    def follow_loops(self, name: str, key: str) -> None:
        self._loops[name] = key

    def take(self) -> dict[str, Any]:
        """What has come since the last call, for the `merge` of another process."""
        with self._lock:
            counts, self._counts = self._counts, {}
        return {"counts": counts, "loops": self._loops}

    def merge(self, taken: Mapping[str, Any]) -> None:
        self._loops.update(taken["loops"])
        for key, task, counts in _rows(taken["counts"]):
            self._add(key, task, counts)

    def table(self) -> Table:
        with self._lock:
            rows = [
                (key, task, counts[:2])
                for name, task, counts in _rows(self._counts)
                if counts[2] and (key := self._key_of(name))
            ]
        return _summed([*_rows(self.earlier), *rows])

    def _key_of(self, name: str) -> str | None:
        if not name.startswith(LOOPS):
            return name
        key = self._loops.get(name)
        return None if key in self._counts else key  # whose recorder may have the same episodes

    def _add(self, key: str, task: str, counts: Sequence[int]) -> None:
        with self._lock:
            tasks = self._counts.setdefault(key, {})
            is_extra = task not in tasks and len(tasks) >= MOST_RATES
            sums = tasks.setdefault(NO_TASK if is_extra else task, [0, 0, 0])
            for place, number in enumerate(counts):
                sums[place] += number
            self.has_reports |= sums[2] > 0
        if is_extra and self.has_reports:
            say_once("many rates", f"only the first {MOST_RATES:,} tasks get a success rate.")


def rates(table: Table) -> dict[tuple[str, str], float]:
    """By key, and by name within it."""
    found = {}
    for key, tasks in table.items():
        successes, episodes = map(sum, zip(*tasks.values(), strict=True))
        found[key, "success_rate"] = successes / episodes
        for task in filter(None, tasks):
            found[key, f"success_rate/{task}"] = tasks[task][0] / tasks[task][1]
    return found


def write(file: Path, table: Table) -> None:
    shared_files.write_atomically(file, json.dumps(table))


def loads(text: bytes) -> Table:
    """Raises one of DAMAGE."""
    rows = _rows(json.loads(text))
    return _summed((key, task, [int(won), int(of)]) for key, task, (won, of) in rows if of > 0)


def read(files: Iterable[Path]) -> Table:
    """Their sum. One that is damaged is named and skipped."""
    rows: list[tuple[str, str, list[int]]] = []
    for file in files:
        try:
            rows += _rows(loads(shared_files.read(file)))
        except FileNotFoundError:
            continue
        except (*DAMAGE, OSError) as error:
            say_once(file, f"skipped the success counts in {file} ({describe(error)})")
    return _summed(rows)


def file_in(run_folder: Path, run_path: str) -> Path:
    return run_folder / f"successes-{digest_of(run_path)}"


def _rows(table: Table) -> Iterator[tuple[str, str, list[int]]]:
    return ((key, task, counts) for key, tasks in table.items() for task, counts in tasks.items())


def _summed(rows: Iterable[tuple[str, str, list[int]]]) -> Table:
    table: Table = {}
    for key, task, (successes, episodes) in rows:
        sums = table.setdefault(key, {}).setdefault(task, [0, 0])
        sums[:] = sums[0] + successes, sums[1] + episodes
    return table
