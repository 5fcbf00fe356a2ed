"""One run's axis: it hears the steps that the script logs, and tells the step of a position."""

from __future__ import annotations

import functools
import math
import threading
from collections.abc import Set
from typing import NamedTuple

from .choice import DEFAULT_NAME, Choice, Rank
from .lines import Line
from .placing import Firmness, Placing
from .position import Position
from .series import LOGGED, TENSORBOARD, Point, Series, around
from .slots import Slots

_MOST_SERIES = 256
_ENDINGS_OF_STEPS = ("step", "steps", "frame", "frames")
_EAGER_POINTS, _REFIT_EVERY = 64, 16  # so that a script can log at every step


class Estimate(NamedTuple):
    step: int
    firmness: Firmness
    is_doubtful: bool
    series: Series
    is_slow: bool  # whether that series counts something like episodes or updates


class _Followed(NamedTuple):
    series: Series | None
    line: Line | None
    until: int  # the value of `Axis.heard` at which to choose again


class Axis:
    """Any thread may call it. Where a method takes a `name`, that is the metric of `step=`."""

    def __init__(self, *, is_resumed: bool = False, missed_declarations: bool = False) -> None:
        """`missed_declarations`: whether `define_metric` was called before we listened."""
        self.is_resumed = is_resumed
        self.slots = Slots()
        self.heard = 0
        self.metrics = {DEFAULT_NAME: Rank.DEFAULT}  # the names to listen for in wandb's rows
        self.required: frozenset[str] = frozenset()
        self.doubts_on_count: list[str] = []
        self._is_expected = False
        self._new_choice = functools.partial(
            Choice, self.slots, self.metrics, missed_declarations=missed_declarations
        )
        self._choice = self._new_choice()
        self._earliest = math.inf  # the `heard` of the first position that was asked about
        self._followed: dict[str | None, _Followed] = {}
        self._forgotten = 0
        self._lock = threading.RLock()

    def declare(self, metric: str, rank: Rank) -> None:
        with self._lock:
            self.metrics[metric] = max(rank, self.metrics.get(metric, rank))
            self._followed = {}

    def require(self, name: str) -> None:
        self.required = self.required | {name}
        self.declare(name, Rank.DECLARED)

    def expect(self, is_expected: bool = True) -> None:
        """Whether the script is known to log a step, sooner or later."""
        self._is_expected = is_expected

    def doubt_count(self, why: str) -> None:
        if why not in self.doubts_on_count:
            self.doubts_on_count.append(why)

    def drop_doubt(self, why: str) -> None:
        self.doubts_on_count = [each for each in self.doubts_on_count if each != why]

    def names_in(self, row: Set[str]) -> list[str]:
        """The names to listen for in a row of wandb's."""
        known = list(self.metrics)
        guessed = (name for name in row if str(name).lower().endswith(_ENDINGS_OF_STEPS))
        return [*known, *(name for name in guessed if name not in known)]

    def hear(self, metric: str, value: int, row: frozenset[str], source: str = LOGGED) -> None:
        with self._lock:
            counts, heard, known = tuple(self.slots.counts), self.heard + 1, self._choice.series
            if series := known.get((metric, source)):
                is_usual = series.has_risen and value >= series.points[-1].value
                series.add(heard, value, counts, row)
                self._followed = self._followed if is_usual else {}
            elif len(known) < _MOST_SERIES or metric in self.metrics:
                known[metric, source] = Series(metric, source, Point(heard, 0, value, counts, row))
                self._followed = {}
            self.heard = heard

    def forget(self) -> None:
        """What was logged so far belongs to an earlier training."""
        with self._lock:
            self.doubts_on_count = []
            if self._choice.series:
                self._choice, self._followed = self._new_choice(), {}
                self._forgotten, self.heard = self.heard, self.heard + 1

    def position(self, slot: int | None, counted: int | None, name: str | None) -> Position:
        slot = self.slots.last if slot is None else slot
        return Position(self.heard, tuple(self.slots.counts), slot, counted, name)

    def now(self, name: str | None) -> tuple[int, str] | None:
        """The last logged step, carried forward by the count. It is quick, and `estimate` exact."""
        if not self.heard:
            return None
        with self._lock:
            series, line, _ = self._follow(name)
            if series is None:
                return None
            last, counts = series.points[-1], tuple(self.slots.counts)
            if series.has_risen:
                step = last.value + (line.rise(last.counts, counts) if line else 0)
            else:  # its rate is a guess, which must not run ahead
                step = self._place(self.position(None, None, name), series).step
                step = min(step, last.value + sum(counts) - sum(last.counts))
            return max(0, step), series.source

    def estimate(self, position: Position) -> Estimate | None:
        """None if the script has logged no step."""
        with self._lock:
            self._earliest = min(self._earliest, position.heard)
            series = self._choice.best(position.name)
            return self._place(position, series) if series else None

    def remembers(self, position: Position) -> bool:
        """Whether the values around `position` are still there to estimate it by."""
        with self._lock:
            if self._forgotten and position.heard <= self._forgotten:
                return False
            series = self._choice.best(position.name)
            return series is None or series.remembers(position.heard)

    def has_heard(self, name: str) -> bool:
        with self._lock:
            return self._choice.best(name) is not None

    def may_yet_hear(self) -> bool:
        """Whether there is reason to wait for a first step."""
        with self._lock:
            return (self._is_expected and not self.wandering()) or self._choice.has_untried_guess()

    def wandering(self) -> str | None:
        with self._lock:
            return self._choice.wandering()

    def follows_slow_tag(self) -> bool:
        with self._lock:
            series = self._follow(None).series
            return bool(series and series.source == TENSORBOARD and self._choice.is_slow(series))

    def moving_slots(self, name: str | None, *, since: int) -> tuple[int, ...]:
        """The envs that the step has risen with, between values logged after the `since`-th."""
        with self._lock:
            series, line, _ = self._follow(name)
            if not (series and line and line.is_steady and line.agreeing and line.rate >= 1):
                return ()
            first, last = around(series.points, since)[1], series.points[-1]
            if first is None or last.value <= first.value:
                return ()
            return tuple(slot for slot in line.slots if last.counts[slot] > first.counts[slot])

    def _follow(self, name: str | None) -> _Followed:
        followed = self._followed.get(name)
        if followed is None or self.heard >= followed.until:
            series = self._choice.best(name)
            until = self.heard + (1 if self.heard < _EAGER_POINTS else _REFIT_EVERY)
            followed = _Followed(series, self._choice.line(series) if series else None, until)
            self._followed[name] = followed
        return followed

    def _place(self, position: Position, series: Series) -> Estimate:
        points = self._choice.points_near(series, position.heard)
        first = series.points[0]
        reports_first = first.reports_evaluation and first.heard <= self._earliest
        placed = Placing(position, points, first, self.slots).place(reports_first=reports_first)
        if position.name is None and self._choice.is_on_trial(series):
            placed = placed._replace(firmness=Firmness.UNSURE)
        return Estimate(*placed, series, self._choice.is_slow(series))
