"""What `run --project` logs for a script: its episodes, and its TensorBoard scalars."""

from __future__ import annotations

import os
import threading
import time
from collections import deque
from contextlib import suppress
from typing import NamedTuple

from .._step.counts import StepCounter
from .._step.rule import DEFAULT_NAME, StepRule
from . import worker_channel
from .settling import LONGEST_WAIT_SECONDS, load_span

RETURN, LENGTH = "episode/return", "episode/length"
MONITORED = ""  # the source of episodes that `monitor()` follows. A recorder's is its key.
_EPISODE_ROWS, _SCALAR_ROWS = (200, 1), (1000, 10)  # so many at once, and then so many a second
_TOPIC = "episodes"

Row = dict[str, float]


class Ended(NamedTuple):
    """One episode, or the sums of several and the moment of the last."""

    step: int | None
    span: str | None  # if the step is provisional
    score: float
    length: float  # 0 if it is not known
    episodes: int = 1


class _Allowance:
    def __init__(self, at_once: int, per_second: float) -> None:
        self._most, self._per_second = at_once, per_second
        self._left, self._time = float(at_once), time.monotonic()

    def take(self) -> bool:
        earlier, self._time = self._time, time.monotonic()
        self._left = min(self._most, self._left + (self._time - earlier) * self._per_second)
        self._left -= (is_allowed := self._left >= 1)
        return is_allowed


class Curves:
    """Any thread may call it."""

    def __init__(self, rule: StepRule, *, is_in_worker: bool) -> None:
        self.has_episodes = self._is_closed = False
        self._rule, self._is_in_worker = rule, is_in_worker
        self._allowance = _Allowance(*_EPISODE_ROWS)
        self._sums: Ended | None = None  # of those that came too soon for a row
        self._unsettled: deque[tuple[Ended, float]] = deque()  # with the time when it came
        self._prefixes: dict[str, str] = {}  # by a writer's folder
        self._tags: dict[str, _Allowance] = {}
        self._latest: dict[str, tuple[int, float]] = {}  # each tag's value that came too soon
        self._scalars: list[tuple[int, Row]] = []
        self._lock = threading.RLock()

    @property
    def has_scalars(self) -> bool:
        return bool(self._tags)

    def close(self) -> None:
        """No run will take its rows."""
        self._is_closed = True

    def add_episode(self, counter: StepCounter, source: str, ended: Ended) -> None:
        """Several sources may follow one env. The first to tell of an episode speaks for it."""
        with self._lock:
            if counter.has_workers and counter.episode_source is None:
                self.hear_workers()
            if self._is_closed or not counter.takes_episodes_from(source):
                return
            if not self._is_in_worker:
                self._add(ended)
            elif channel := worker_channel.parents:
                with suppress(OSError):  # the parent has gone
                    channel.post_line(_TOPIC, [os.getpid(), *ended])

    def add_scalar(self, tag: str, value: float, step: int, folder: str) -> None:
        with self._lock:
            if self._is_closed:
                return
            if (tag := self._name_of(tag, folder)) not in self._tags:
                self._tags[tag] = _Allowance(*_SCALAR_ROWS)
            self._latest[tag] = step, value
            if self._tags[tag].take():
                self._release_scalar(tag)

    def take_rows(self, *, at_end: bool = False) -> list[Row]:
        with self._lock:
            self.hear_workers()
            if self._sums and (at_end or self._allowance.take()):
                self._release_sums()
            for tag in [tag for tag in self._latest if at_end or self._tags[tag].take()]:
                self._release_scalar(tag)
            rows = [{**row, DEFAULT_NAME: step} for step, row in self._scalars]
            self._scalars = []
            while self._unsettled and (row := self._row(*self._unsettled[0], at_end)) is not None:
                self._unsettled.popleft()
                rows += [row] * bool(row.keys() - {DEFAULT_NAME})
            return sorted(rows, key=lambda row: row.get(DEFAULT_NAME, 0))

    def _name_of(self, tag: str, folder: str) -> str:
        """TensorBoard tells series apart by their folder too. `add_scalars` makes one for each."""
        name, shared = os.path.basename(folder.rstrip("/")), tag.replace("/", "_") + "_"
        if name.startswith(shared):
            return f"{tag}/{name.removeprefix(shared)}"
        if folder not in self._prefixes:
            is_taken = f"{name}/" in self._prefixes.values()
            prefix = f"{name}-{len(self._prefixes)}/" if is_taken else f"{name}/"
            self._prefixes[folder] = prefix if self._prefixes else ""
        return self._prefixes[folder] + tag

    def hear_workers(self) -> None:
        if (channel := worker_channel.own) and not self._is_in_worker:
            with self._lock:
                for pid, *ended in channel.take_lines(_TOPIC):
                    env = channel.vectors.get(pid)
                    if env is None or (env.is_training and env.takes_episodes_from(_TOPIC)):
                        self._add(Ended(*ended))

    def _add(self, ended: Ended) -> None:
        if sums := self._sums:
            length = sums.length and ended.length and sums.length + ended.length
            score, episodes = sums.score + ended.score, sums.episodes + 1
            ended = ended._replace(score=score, length=length, episodes=episodes)
        self._sums, self.has_episodes = ended, True
        if self._allowance.take():
            self._release_sums()

    def _release_sums(self) -> None:
        assert self._sums
        self._unsettled.append((self._sums, time.monotonic()))
        self._sums = None

    def _release_scalar(self, tag: str) -> None:
        step, value = self._latest.pop(tag)
        if not self._scalars or self._scalars[-1][0] != step or tag in self._scalars[-1][1]:
            self._scalars.append((step, {}))
        self._scalars[-1][1][tag] = value

    def _row(self, ended: Ended, since: float, at_end: bool) -> Row | None:
        """None while the script's next step may yet change it, as it would a clip's."""
        step = ended.step
        if ended.span and (verdict := self._rule.judge(load_span(ended.span)[1])):
            is_overdue = time.monotonic() > since + LONGEST_WAIT_SECONDS
            if not (verdict.is_final or is_overdue or at_end):
                return None
            step = verdict.step
        means = {
            RETURN: ended.score / ended.episodes,
            LENGTH: ended.length / ended.episodes or None,
        }
        ours = {name: mean for name, mean in means.items() if name not in self._tags}
        return {name: n for name, n in {**ours, DEFAULT_NAME: step}.items() if n is not None}
