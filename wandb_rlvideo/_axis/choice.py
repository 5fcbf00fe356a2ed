"""Which of the series that a script logs is the step of training."""

from __future__ import annotations

import time
from enum import IntEnum

from .lines import Line
from .position import NO_COUNTS
from .series import TENSORBOARD, Point, Series, names_a_result, window
from .slots import Slots

DEFAULT_NAME, WANDBS_STEP = "global_step", "_step"
_TRIAL_SECONDS = 60  # how long a slow or a fallen series may yet be outdone, or fall again


class Rank(IntEnum):
    """Why a series is taken for a step. The highest is believed."""

    TAG = 0  # it is the step of a TensorBoard tag
    GUESSED = 1  # its name is like a step's, or it is wandb's own step
    DECLARED_FOR_EVALUATION = 2
    DECLARED = 3  # it is the `step_metric` of some metrics, or some recorder's `step=`
    DEFAULT = 4
    DECLARED_FOR_ALL = 5


class Choice:
    """Not thread-safe."""

    def __init__(self, slots: Slots, ranks: dict[str, Rank], *, missed_declarations: bool) -> None:
        self._missed_declarations = missed_declarations
        self.series: dict[tuple[str, str], Series] = {}  # by name and source
        self._slots, self._ranks = slots, ranks
        self._lines: dict[Series, tuple[Point, Line | None]] = {}  # with the point it was fitted at

    def best(self, name: str | None) -> Series | None:
        """`name` is that of the metric which `step=` asks for, if any."""
        candidates = list(self.series.values())
        if named := [s for s in candidates if s.name == name and s.source != TENSORBOARD]:
            return named[0]
        if name is not None:  # wandb calls the step of TensorBoard's rows by the default name
            candidates = [s for s in candidates if s.source == TENSORBOARD and name == DEFAULT_NAME]
        clocks = list(filter(self._is_clock, candidates))
        return max(clocks, key=self._merit) if clocks[1:] else next(iter(clocks), None)

    def points_near(self, series: Series, heard: int) -> list[Point]:
        """With those of the other tags on the same clock, which may lie nearer."""
        points, last = window(series.points, heard), series.points[-1].value
        for other in self.series.values() if series.source == TENSORBOARD else ():
            is_close = last / 2 <= other.points[-1].value <= 2 * last
            if is_close and other.source == TENSORBOARD and other is not series:
                both = sorted(points + window(other.points, heard))
                values = [point.value for point in both]
                if values == sorted(values):
                    distinct = {(p.value, p.counts): p for p in reversed(both)}
                    points = window(sorted(distinct.values()), heard)
        return points

    def line(self, series: Series) -> Line | None:
        """The best line through its latest points."""
        last = series.points[-1]
        if series not in self._lines or self._lines[series][0] is not last:
            lines = self._slots.lines(window(series.points, last.heard), series.points[0])
            self._lines[series] = last, next(iter(lines), None)
        return self._lines[series][1]

    def is_slow(self, series: Series) -> bool:
        """Whether it counts something like episodes or updates."""
        line, last = self.line(series), series.points[-1]
        if line and series.has_risen:
            return line.rate < 1
        return 2 * last.value < max((last.counts[s] for s in self._slots.of_envs), default=0)

    def is_on_trial(self, series: Series) -> bool:
        since = time.monotonic() - _TRIAL_SECONDS
        if series.fell_at > since and not series.has_recovered:
            return True
        is_weak = self._rank(series) == Rank.TAG or not series.has_risen
        return series.began_at > since and is_weak and self.is_slow(series)

    def wandering(self) -> str | None:
        """The name of a series that would have been believed, had it not gone back and forth."""
        fallen = (s for s in self.series.values() if s.falls and not self._is_clock(s))
        return next((s.name for s in fallen if self._rank(s) != Rank.GUESSED), None)

    def has_untried_guess(self) -> bool:
        """Whether one has come once, far ahead of the count, so that its next value will tell."""
        guessed = (s.points for s in self.series.values() if self._rank(s) == Rank.GUESSED)
        return any(len(p) == 1 and p[0].value >= 2 * sum(p[0].counts) > 0 for p in guessed)

    def _merit(self, series: Series) -> tuple[bool, Rank, bool, int]:
        line = self.line(series)
        counts_steps = bool(line and line.rate == 1 and line.is_steady)
        return not self.is_slow(series), self._rank(series), counts_steps, series.points[-1].value

    def _rank(self, series: Series) -> Rank:
        is_tag = series.source == TENSORBOARD
        return Rank.TAG if is_tag else self._ranks.get(series.name, Rank.GUESSED)

    def _is_clock(self, series: Series) -> bool:
        """One fall may be a restart from a checkpoint."""
        rank = self._rank(series)
        if series.falls > 1 or (rank < Rank.DECLARED and not series.has_recovered):
            return False
        if rank == Rank.GUESSED:
            return self._proves_guess(series)
        if rank == Rank.TAG and not series.points[-1].value:
            return False  # such as a hyperparameter
        is_evaluations = rank == Rank.DECLARED_FOR_EVALUATION or names_a_result(series.name)
        is_weak = is_evaluations or not series.has_risen
        return rank >= Rank.DEFAULT or not (is_weak and self.is_slow(series))

    def _proves_guess(self, series: Series) -> bool:
        """It must keep pace with the count. Unless it may have been declared, it must be the count
        itself but for a head start, which is a resume that we would otherwise get wrong."""
        line, first = self.line(series), series.points[0]
        if not (line and line.agreeing and line.is_steady):
            return False
        may_be_declared = self._missed_declarations and series.name != WANDBS_STEP
        if may_be_declared or series.name.endswith(DEFAULT_NAME):
            return line.rate >= 1
        return line.rate == 1 and first.value > line.counted(NO_COUNTS, first.counts) + 1
