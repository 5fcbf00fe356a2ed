"""A moment of training, described so that its step can be worked out later."""

from __future__ import annotations

from typing import NamedTuple

SLOTS = 12  # each holds the steps of one env and its successors; further envs share the last
Counts = tuple[int, ...]  # by slot
NO_COUNTS: Counts = (0,) * SLOTS


class Position(NamedTuple):
    heard: int  # how many steps the script had logged by then
    counts: Counts
    slot: int  # of the env that was filmed, or else of the last one to be stepped
    counted: int | None = None  # the step, should the script turn out to log none
    name: str | None = None  # the metric that `step=` names
    behind: int = 0  # how many steps earlier the moment lies, as within a call of `extend`


class Span(NamedTuple):
    """Where a clip began and ended."""

    start: Position | None
    end: Position
