"""The steps that a script has logged under one name."""

from __future__ import annotations

import functools
import math
import operator
import re
import time
from bisect import bisect_right
from typing import NamedTuple

from .position import Counts

LOGGED, TENSORBOARD = "logged", "tensorboard"  # values of `Clip.step_source`

_WINDOW = 8
_MOST_POINTS, _RECENT_POINTS, _OLD_POINTS = 512, 256, 128


class Point(NamedTuple):
    heard: int  # its place among the points of all series, from 1
    number: int  # its place in its own series
    value: int
    counts: Counts
    row: frozenset[str]  # the names that were logged with it

    @property
    def reports_evaluation(self) -> bool:
        return any(map(names_a_result, self.row))


class Series:
    def __init__(self, name: str, source: str, first: Point) -> None:
        self.name, self.source = name, source
        self.points = [first]
        self.has_risen = False
        self.falls = 0
        self.began_at, self.fell_at = time.monotonic(), -math.inf
        self._fell_from = -math.inf

    @property
    def has_recovered(self) -> bool:
        """Whether it is past the value that it last fell from, if it ever fell."""
        return self.points[-1].value > self._fell_from

    def add(self, heard: int, value: int, counts: Counts, row: frozenset[str]) -> None:
        last = self.points[-1]
        point = Point(heard, last.number + 1, value, counts, row)
        if value < last.value:
            if point.reports_evaluation and not last.reports_evaluation:
                return  # the late result of an evaluation that ran beside training
            self.falls, self.fell_at, self._fell_from = self.falls + 1, time.monotonic(), last.value
        self.has_risen |= value > last.value
        if (value, counts) != (last.value, last.counts):
            self.points.append(point)
        if len(self.points) > _MOST_POINTS:
            self._thin()

    def remembers(self, heard: int) -> bool:
        """Whether it still has the two points around that moment."""
        before, after = around(self.points, heard)
        return not (before and after) or after.number == before.number + 1

    def _thin(self) -> None:
        """Of old points, keep those at which the rhythm changes: the rest could be foreseen."""
        first, old = self.points[:_WINDOW], self.points[_WINDOW - 1 : -_RECENT_POINTS + 1]
        threes = zip(old, old[1:], old[2:], strict=False)
        kept = [b for a, b, c in threes if _change(a, b) != _change(b, c)]
        self.points = first + kept[-_OLD_POINTS:] + self.points[-_RECENT_POINTS:]


def _change(a: Point, b: Point) -> tuple[int, ...]:
    return b.value - a.value, *map(operator.sub, b.counts, a.counts)


def _index(points: list[Point], heard: int) -> int:
    return bisect_right(points, heard, key=operator.attrgetter("heard"))


def around(points: list[Point], heard: int) -> tuple[Point | None, Point | None]:
    """The last point before a moment, and the first one after it."""
    index = _index(points, heard)
    return points[index - 1] if index else None, points[index] if index < len(points) else None


def window(points: list[Point], heard: int) -> list[Point]:
    """The points near a moment."""
    index = _index(points, heard)
    return points[max(0, index - _WINDOW) : index + _WINDOW]


@functools.lru_cache(maxsize=4096)
def names_a_result(metric: str) -> bool:
    """Whether it is evaluation's. In a metric's name, more words say so than in a folder's."""
    words = r"(?<![a-z])(eval|(test|val|valid|validation)(?![a-z]))"
    return re.search(words, metric.lower()) is not None


def names_evaluation(name: str) -> bool:
    return re.search(r"(?<![a-z])eval", name.lower()) is not None
