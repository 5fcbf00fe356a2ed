"""The steps that were counted in one run, with a slot for each env."""

from __future__ import annotations

from dataclasses import dataclass, field

from .lines import Line, fit
from .position import SLOTS
from .series import Point


@dataclass
class Slots:
    counts: list[int] = field(default_factory=lambda: [0] * SLOTS)
    last: int = 0  # the slot that was counted last
    evaluating: set[int] = field(default_factory=set)  # those that are named for evaluation
    fed: set[int] = field(default_factory=set)  # those of Recorders

    @property
    def of_envs(self) -> list[int]:
        """Those of the envs that may be training."""
        others = self.evaluating | self.fed
        return [slot for slot, count in enumerate(self.counts) if count and slot not in others]

    def lines(self, points: list[Point], first: Point) -> list[Line]:
        """A Recorder may be told of steps long after they were taken, so envs go first."""
        lines = fit(points, first, self.of_envs, sorted(self.evaluating))
        if self.fed and not (lines and lines[0].is_steady):
            return fit(points, first, sorted(self.fed - self.evaluating)) or lines
        return lines
