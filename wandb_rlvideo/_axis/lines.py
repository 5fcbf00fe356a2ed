"""Finding which envs a logged step moves with, and at what rate."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from fractions import Fraction
from itertools import pairwise
from typing import NamedTuple

from .position import NO_COUNTS, Counts
from .series import Point

_MOST_RANKS = 64  # a lone value that is a greater multiple of the count is taken for a resume
_STILL_WEIGHT = 3  # an env may step without training, but training can hardly go on without it


class Line(NamedTuple):
    """The step rises by `rate` with each step of the envs in `slots`."""

    slots: tuple[int, ...]
    rate: Fraction
    agreeing: int = 0  # how many stretches between two points had that rate
    against: int = 0
    from_zero: bool = False  # whether the step was 0 when their count was

    @property
    def is_steady(self) -> bool:
        return self.agreeing >= self.against

    @property
    def merit(self) -> tuple[object, ...]:
        """Lines of equal merit are equally well supported."""
        if not self.is_steady:
            return False, len(self.slots)
        support, is_whole = self.agreeing - self.against, self.rate.denominator == 1
        return True, support, self.rate == 1, is_whole, self.from_zero

    def counted(self, start: Counts, end: Counts) -> int:
        return _count(self.slots, start, end)

    def rise(self, start: Counts, end: Counts) -> int:
        return self.counted(start, end) * self.rate.numerator // self.rate.denominator


def fit(
    points: Sequence[Point],
    first: Point,
    training: Collection[int],
    evaluating: Collection[int] = (),
) -> list[Line]:
    """The lines that `points` allow, best first. `first` is the first point of their series."""
    stretches = [(a, b) for a, b in pairwise(points) if b.value >= a.value]
    rises = [(a.counts, b.counts) for a, b in stretches if b.value > a.value]
    is_from_start = not rises or (points[0].heard <= first.heard and first.value > 0)
    spans = rises + [(NO_COUNTS, points[0].counts)] * is_from_start
    moved = [slot for slot in training if any(a[slot] != b[slot] for a, b in spans)]
    if rises:
        found = [_through(stretches, first, slots) for slots in _groups(moved)]
        # An env that is named for evaluation has to prove that it trains.
        named = (_through(stretches, first, (slot,)) for slot in evaluating)
        found += [n for n in named if n and n.rate == 1 and n.agreeing > 1 and not n.against]
    else:
        found = [_through_one(points[0], slots) for slots in _groups(moved)]
    return sorted(filter(None, found), key=lambda line: line.merit, reverse=True)


def _groups(slots: list[int]) -> Iterator[tuple[int, ...]]:
    """Each env alone, all of them, and all but one."""
    yield from ((slot,) for slot in slots)
    if len(slots) > 1:
        yield tuple(slots)
    if len(slots) > 2:
        yield from (tuple(slot for slot in slots if slot != left_out) for left_out in slots)


def _count(slots: tuple[int, ...], start: Counts, end: Counts) -> int:
    return sum(end[slot] - start[slot] for slot in slots)


def _through(
    stretches: list[tuple[Point, Point]], first: Point, slots: tuple[int, ...]
) -> Line | None:
    changes = [(b.value - a.value, _count(slots, a.counts, b.counts)) for a, b in stretches]
    changes = [change for change in changes if any(change)]
    rates = Counter(Fraction(rise, count) for rise, count in changes if rise and count > 0)
    if not rates:
        return None
    rate = max(rates, key=lambda rate: (rates[rate], rate == 1))
    still = sum(not count for _, count in changes)
    against = len(changes) - rates[rate] + still * (_STILL_WEIGHT - 1)
    at_first = _count(slots, NO_COUNTS, first.counts)
    line = Line(slots, rate, rates[rate], against, first.value == rate * at_first)
    # Like an evaluation that follows each logged value: the first came before it had stepped.
    follows = rate != 1 and not at_first and 0 < first.value <= max(rise for rise, _ in changes)
    return None if follows or (still and not line.is_steady) else line


def _through_one(point: Point, slots: tuple[int, ...]) -> Line:
    """One value can't tell a rate from an offset, so this is the likelier of the two."""
    count = _count(slots, NO_COUNTS, point.counts)
    rate = Fraction(point.value, count) if count > 0 else Fraction(0)
    if 0 < rate < Fraction(1, 2) or (rate.denominator == 1 and 1 <= rate <= _MOST_RANKS):
        return Line(slots, rate, from_zero=True)
    # A script may count from 0, and so lie a step behind.
    is_close = count == sum(point.counts) and abs(point.value - count) <= max(1, count // 100)
    return Line(slots, Fraction(1), from_zero=is_close)
