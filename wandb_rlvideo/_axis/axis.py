"""The steps that a script logs in one run, and which of its series is the step of training."""

from __future__ import annotations

import re
import threading
import time
from collections.abc import Set
from enum import IntEnum
from typing import NamedTuple

from .lines import Line
from .placing import Firmness, Placing, Slots
from .position import Position
from .series import Point, Series, names_evaluation, window

LOGGED, TENSORBOARD = "logged", "tensorboard"  # values of `Clip.step_source`
DEFAULT_NAME = "global_step"

_MOST_SERIES = 256
_LIKE_A_STEP = re.compile(r"(step|frame)s?$", re.IGNORECASE)
_TRIAL_SECONDS = 60  # how long a slow or a fallen series may yet be outdone, or fall again
_EAGER_POINTS, _REFIT_EVERY = 64, 16


class Rank(IntEnum):
    """Why a series is taken for a step. The highest is believed."""

    TAG = 0  # it is the step of a TensorBoard tag
    GUESSED = 1  # by its name, since `define_metric` was called before we listened
    DECLARED = 2  # it is the `step_metric` of some metrics, or some recorder's `step=`
    DEFAULT = 3
    DECLARED_FOR_ALL = 4


class Estimate(NamedTuple):
    step: int
    firmness: Firmness
    is_doubtful: bool
    series: Series


class _Followed(NamedTuple):
    series: Series | None
    line: Line | None
    until: int  # the value of `Axis.heard` at which to choose again


class Axis:
    """Any thread may call it."""

    def __init__(self, *, is_resumed: bool = False, guesses_names: bool = False) -> None:
        self.is_resumed, self._guesses_names = is_resumed, guesses_names
        self.slots = Slots()
        self.heard = 0
        self.metrics = {DEFAULT_NAME: Rank.DEFAULT}  # the names to listen for in wandb's rows
        self.required: frozenset[str] = frozenset()
        self.is_expected = False
        self.doubts_on_count: list[str] = []
        self._series: dict[tuple[str, bool], Series] = {}  # by name, and whether it is a tag's step
        self._followed: dict[str | None, _Followed] = {}
        self._lines: dict[Series, tuple[Point, Line | None]] = {}  # with the point it was fitted at
        self._forgotten = 0
        self._lock = threading.RLock()

    def declare(self, name: str, rank: Rank) -> None:
        self.metrics = self.metrics | {name: max(rank, self.metrics.get(name, rank))}
        self._followed = {}

    def require(self, name: str) -> None:
        """`step=` names this metric."""
        self.required = self.required | {name}
        self.declare(name, Rank.DECLARED)

    def expect(self) -> None:
        """The script is known to log a step, sooner or later."""
        self.is_expected = True

    def stop_expecting(self) -> None:
        self.is_expected = False

    def doubt_count(self, why: str) -> None:
        if why not in self.doubts_on_count:
            self.doubts_on_count.append(why)

    def names_in(self, row: Set[str]) -> list[str]:
        """The names to listen for in a row of wandb's."""
        others = map(str, row - self.metrics.keys()) if self._guesses_names else ()
        return [*self.metrics, *filter(_LIKE_A_STEP.search, others)]

    def hear(self, name: str, value: int, row: frozenset[str], *, is_tag: bool = False) -> None:
        with self._lock:
            counts, heard = tuple(self.slots.counts), self.heard + 1
            if series := self._series.get((name, is_tag)):
                was_usual = series.has_risen and value >= series.points[-1].value
                series.add(heard, value, counts, row)
                self._followed = self._followed if was_usual else {}
            elif len(self._series) < _MOST_SERIES or not is_tag:
                first = Point(heard, 0, value, counts, row)
                self._series[name, is_tag] = Series(name, TENSORBOARD if is_tag else LOGGED, first)
                self._followed = {}
            self.heard = heard

    def has_heard(self, name: str) -> bool:
        with self._lock:
            return bool(self._candidates(name))

    def forget(self) -> None:
        """What was logged so far belongs to an earlier training."""
        with self._lock:
            self.doubts_on_count = []
            if self._series:
                self._series, self._followed, self._lines = {}, {}, {}
                self._forgotten = self.heard
                self.heard += 1

    def position(self, slot: int | None, counted: int | None, name: str | None) -> Position:
        slot = self.slots.last if slot is None else slot
        return Position(self.heard, tuple(self.slots.counts), slot, counted, name)

    def now(self, name: str | None) -> tuple[int, str] | None:
        """The last logged step, carried forward by the count. It is quick, and `estimate` exact."""
        if not self._series:
            return None
        with self._lock:
            followed = self._followed.get(name)
            if followed is None or self.heard >= followed.until:
                series = self._choose(name)
                until = self.heard + (1 if self.heard < _EAGER_POINTS else _REFIT_EVERY)
                followed = self._followed[name] = _Followed(series, self._line(series), until)
            series, line, _ = followed
            if series is None:
                return None
            last, counts = series.points[-1], tuple(self.slots.counts)
            if not series.has_risen:  # its rate is a guess, which must not run ahead
                step = self._place(self.position(None, None, name), series).step
                return min(step, max(0, last.value) + sum(counts) - sum(last.counts)), series.source
            step = last.value + (line.rise(last.counts, counts) if line else 0)
            return max(0, step), series.source

    def remembers(self, position: Position) -> bool:
        with self._lock:
            if self._forgotten and position.heard <= self._forgotten:
                return False
            series = self._choose(position.name)
            return series is None or series.remembers(position.heard)

    def estimate(self, position: Position) -> Estimate | None:
        """None if the script has logged no step."""
        with self._lock:
            series = self._choose(position.name)
            return self._place(position, series) if series else None

    def wandering(self) -> str | None:
        """The name of a series that would have been believed, had it not gone back and forth."""
        with self._lock:
            fallen = (s for s in self._series.values() if s.falls and not self._is_clock(s))
            return next((s.name for s in fallen if self._rank(s) != Rank.GUESSED), None)

    def may_follow_a_guess(self) -> bool:
        """Whether a name like a step's has come once, so that its next value will tell."""
        with self._lock:
            guessed = (s for s in self._series.values() if self._rank(s) == Rank.GUESSED)
            return any(len(series.points) == 1 for series in guessed)

    def is_slow(self, series: Series) -> bool:
        """Whether it counts something like episodes or updates."""
        with self._lock:
            line, last = self._line(series), series.points[-1]
            if line and series.has_risen:
                return line.rate < 1
            return 2 * last.value < max((last.counts[s] for s in self.slots.of_envs), default=0)

    def _place(self, position: Position, series: Series) -> Estimate:
        points = self._with_same_clock(series, position.heard)
        step, firmness, is_doubtful = Placing(
            position, points, series.points[0], self.slots
        ).place()
        if position.name is None and self._is_on_trial(series):
            firmness = Firmness.UNSURE
        return Estimate(step, firmness, is_doubtful, series)

    def _is_on_trial(self, series: Series) -> bool:
        since = time.monotonic() - _TRIAL_SECONDS
        if series.fell_at > since and not series.has_recovered:
            return True
        is_weak = self._rank(series) == Rank.TAG or not series.has_risen
        return series.began_at > since and is_weak and self.is_slow(series)

    def _with_same_clock(self, series: Series, heard: int) -> list[Point]:
        """The points near a moment, with those of the other tags that keep in order with them."""
        points, highest = window(series.points, heard), series.points[-1].value
        for (_, is_tag), other in self._series.items() if series.source == TENSORBOARD else ():
            if (
                is_tag
                and other is not series
                and highest / 2 <= other.points[-1].value <= 2 * highest
            ):
                both = sorted(points + window(other.points, heard))
                values = [point.value for point in both]
                if values == sorted(values):
                    distinct = {(p.value, p.counts): p for p in reversed(both)}
                    points = window(sorted(distinct.values()), heard)
        return points

    def _candidates(self, name: str | None) -> list[Series]:
        if name is None:
            return list(filter(self._is_clock, self._series.values()))
        if series := self._series.get((name, False)):
            return [series]
        # This is what wandb calls the step of TensorBoard's rows.
        tags = (series for (_, is_tag), series in self._series.items() if is_tag)
        return list(filter(self._is_clock, tags)) if name == DEFAULT_NAME else []

    def _choose(self, name: str | None) -> Series | None:
        candidates = self._candidates(name)
        return max(candidates, key=self._merit) if candidates[1:] else next(iter(candidates), None)

    def _merit(self, series: Series) -> tuple[bool, Rank, bool, int]:
        line = self._line(series)
        counts_steps = bool(line and line.rate == 1 and line.is_steady)
        return not self.is_slow(series), self._rank(series), counts_steps, series.points[-1].value

    def _rank(self, series: Series) -> Rank:
        is_tag = series.source == TENSORBOARD
        return Rank.TAG if is_tag else self.metrics.get(series.name, Rank.GUESSED)

    def _is_clock(self, series: Series) -> bool:
        """One fall may be a restart from a checkpoint."""
        rank = self._rank(series)
        if series.falls > 1 or (rank < Rank.DECLARED and not series.has_recovered):
            return False
        if rank == Rank.GUESSED:
            line = self._line(series)
            return bool(line and line.agreeing and line.is_steady and line.rate >= 1)
        if rank == Rank.TAG and not series.points[-1].value:
            return False  # such as a hyperparameter
        is_weak = names_evaluation(series.name) or not series.has_risen
        return rank >= Rank.DEFAULT or not (is_weak and self.is_slow(series))

    def _line(self, series: Series | None) -> Line | None:
        """The best line through its latest points."""
        if series is None:
            return None
        last = series.points[-1]
        if series not in self._lines or self._lines[series][0] is not last:
            lines = self.slots.lines(window(series.points, self.heard), series.points[0])
            self._lines[series] = last, next(iter(lines), None)
        return self._lines[series][1]
