"""Placing a position between the steps that the script logged around it."""

from __future__ import annotations

from enum import IntEnum
from fractions import Fraction
from itertools import pairwise
from typing import NamedTuple

from .lines import Line
from .position import NO_COUNTS, Position
from .series import Point, around
from .slots import Slots

READ_BACK: frozenset[str] = frozenset()  # the row of a value that was logged before we listened
_MOST_RANKS = 16
_LEAST_SHARE_OF_TRAINING = Fraction(1, 8)  # of an env's steps; at a lower rate, epochs are counted


class Firmness(IntEnum):
    UNSURE = 0  # worth letting the script's rows go by for
    LIKELY = 1  # good enough for a row that is closing
    FINAL = 2


class Placed(NamedTuple):
    step: int
    firmness: Firmness
    is_doubtful: bool = False  # whether the same evidence would fit another step as well


class Placing:
    """`points` are those of one series near `position`, and `first` is its very first."""

    def __init__(self, position: Position, points: list[Point], first: Point, slots: Slots) -> None:
        self._position, self._points, self._first, self._slots = position, points, first, slots
        self._before, self._after = around(points, position.heard)
        self._lines = slots.lines(points, first) or self._one_sided_lines() or self._assumed_line()
        self._has_only_reports = all(point.reports_evaluation for point in points)
        if self._has_only_reports:  # as in offline RL, where the only env is evaluation's
            self._lines = [line for line in self._lines if line.rate <= 1 or _is_of_ranks(line)]

    def place(self, *, reports_first: bool) -> Placed:
        """`reports_first`: whether the script reported on an evaluation before it filmed any."""
        line = self._lines[0] if self._lines else None
        is_by_env = line is not None and self._slots.fed.isdisjoint(line.slots)
        is_fed = self._position.slot in self._slots.fed - self._slots.evaluating
        behind = self._position.behind
        if is_fed and not is_by_env and not self._first.counts[self._position.slot]:
            placed = self._after_late_feed(line)
        elif line is None and reports_first and self._has_only_reports and self._before:
            # It may film after each report, or else it doesn't film each evaluation.
            is_doubtful = self._after is not None and self._after.value != self._before.value
            placed = Placed(self._before.value, self._firmness(None), is_doubtful)
        elif line is None:
            placed = Placed(self._standing(), self._firmness(None))
        else:
            placed = Placed(self._finishing_round(line), self._firmness(line), self._doubts(line))
            if is_fed and line.is_steady and not is_by_env:
                behind = int(behind * line.rate)
        return placed._replace(step=max(0, placed.step - behind))

    def _one_sided_lines(self) -> list[Line]:
        """Training may have moved to an env that we don't count, or come from one."""
        heard = self._position.heard
        earlier = [p for p in self._points if p.heard <= heard or p is self._after]
        later = [p for p in self._points if p.heard > heard or p is self._before]
        sides = (self._slots.lines(side, self._first) for side in (earlier, later))
        return [line for lines in sides for line in lines if line.agreeing > 1 and not line.against]

    def _assumed_line(self) -> list[Line]:
        """A value that was logged before any step is where training starts from."""
        first, counts = self._first, self._position.counts
        slots = self._slots.of_envs or sorted(self._slots.fed - self._slots.evaluating)
        if not slots or first.row == READ_BACK or self._points[-1].value != first.value:
            return []
        busiest = max(slots, key=counts.__getitem__)
        return [Line((busiest,), Fraction(1), from_zero=not first.value and len(slots) == 1)]

    def _on(self, line: Line) -> int:
        before, after, counts = self._before, self._after, self._position.counts
        if after is None:
            assert before
            return before.value + line.rise(before.counts, counts)
        left = line.counted(counts, after.counts)
        backward = after.value + line.rise(after.counts, counts)
        if before is None:
            from_zero = min(line.counted(NO_COUNTS, counts), after.value)
            is_from_zero = line.counted(NO_COUNTS, after.counts) >= after.value
            return from_zero if self._also_evaluates(line) and is_from_zero else backward
        done = line.counted(before.counts, counts)
        forward = before.value + line.rise(before.counts, counts)
        if after.value < before.value:  # the axis has started over
            return backward if done and backward >= 0 else forward
        if not (done and left):
            return after.value if done else before.value if left else self._standing()
        if self._also_evaluates(line):
            return min(before.value + done, after.value)
        if not line.is_steady:
            return before.value + (after.value - before.value) * done // (done + left)
        # They differ if the env has also evaluated, which comes last if the next row reports it.
        step = forward if after.reports_evaluation else backward
        return min(max(step, before.value), after.value)

    def _also_evaluates(self, line: Line) -> bool:
        """Whether the env seems to train, and then to evaluate for the row that follows."""
        return self._has_only_reports and _LEAST_SHARE_OF_TRAINING <= line.rate < 1

    def _finishing_round(self, line: Line) -> int:
        """Envs that are stepped in turn count like a vector env, if the script logs by rounds."""
        step = self._on(line)
        for one in self._lines if len(line.slots) > 1 else ():
            is_as_good = len(one.slots) == 1 and one.merit[:2] == line.merit[:2]
            if is_as_good and 0 <= self._on(one) - step < one.rate:
                return self._on(one)
        return step

    def _standing(self) -> int:
        """The step of an evaluation, during which training stood still."""
        before, after = self._before, self._after
        if after and (self._has_only_reports or self._follows_only_this_env(after)):
            return after.value
        if before:
            return before.value
        assert after
        rises = (point.value - after.value for point in self._points if point.value > after.value)
        return after.value - next(rises, 0)

    def _follows_only_this_env(self, point: Point) -> bool:
        """Whether rows like that of `point` report on the filmed env, and not on training."""
        slot, row = self._position.slot, point.row
        if not point.counts[slot]:  # no env was filmed
            return point.reports_evaluation
        start = [self._first._replace(counts=NO_COUNTS)] if self._first in self._points else []
        stretches = pairwise([*start, *self._points])
        return all(a.counts[slot] != b.counts[slot] for a, b in stretches if b.row == row)

    def _after_late_feed(self, line: Line | None) -> Placed:
        """The script logged a step before it fed its Recorder, and so it may always do that."""
        before, after, counted = self._before, self._after, self._position.counted or 0
        if before:
            highest = after.value if after else before.value + self._widest_gap()
            if before.value <= counted <= highest:
                return Placed(counted, Firmness.FINAL if after else Firmness.LIKELY)
        step = self._on(line) if line and not self._first.value else self._standing()
        return Placed(step, self._firmness(line), is_doubtful=self._first.value > 0)

    def _widest_gap(self) -> int:
        return max((b.value - a.value for a, b in pairwise(self._points)), default=0)

    def _firmness(self, line: Line | None) -> Firmness:
        is_plain = line is not None and line.rate == len(line.slots) == 1 and line.from_zero
        is_proven = line is not None and line.agreeing > 1
        if self._after is None:
            assert self._before
            if line is None or line.against or not (is_plain or is_proven):
                return Firmness.UNSURE
            is_overdue = self._on(line) - self._before.value > self._widest_gap() > 0
            return Firmness.UNSURE if is_overdue else Firmness.LIKELY
        is_sole = line is not None and len(line.slots) == sum(map(bool, self._after.counts)) == 1
        is_clear = is_sole and line and (line.agreeing or self._is_at_a_point(line))
        has_enough = len(self._points) > (3 if line else 2)
        return (
            Firmness.FINAL if is_plain or is_proven or is_clear or has_enough else Firmness.UNSURE
        )

    def _is_at_a_point(self, line: Line) -> bool:
        counts = self._position.counts
        return any(not line.counted(p.counts, counts) for p in (self._before, self._after) if p)

    def _doubts(self, line: Line) -> bool:
        if self._before and self._after and self._before.value == self._after.value:
            return False
        is_odd = self._also_evaluates(line) or line.rate > _MOST_RANKS  # or else it only evaluates
        if is_odd and not self._is_at_a_point(line):
            return True
        is_guessed = not (line.agreeing or (line.from_zero and line.rate == 1))
        if is_guessed and not all(map(self._is_at_a_point, self._lines)):  # any of them may train
            return True
        step = self._on(line)
        # Once, a sum of envs may equal a multiple of one of them by chance.
        is_thin = line.agreeing <= 1 and len(line.slots) > 1
        rivals = (
            other
            for other in self._lines
            if (other.merit == line.merit and other.is_steady)
            or (is_thin and other.rate > 1 and _is_of_ranks(other))
        )
        return any(abs(self._on(other) - step) > max(line.rate, other.rate) for other in rivals)


def _is_of_ranks(line: Line) -> bool:
    """Whether its rate is like the number of DDP ranks, or of envs in a list."""
    return line.is_steady and line.rate.denominator == 1 and line.rate <= _MOST_RANKS
