"""The one place that says what the global step is."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from .._wandb.destination import Destination
from .._wandb.session import Session
from . import sources
from .counter import StepCounter

# The first that answers is believed.
SOURCES: tuple[sources.StepSource, ...] = (
    sources.parent_process,
    sources.step_function,
    sources.framework,
    sources.count,
)


class Moment(NamedTuple):
    step: int | None
    source: str | None
    session: Session


class Clock:
    """The global step as one recorder sees it. `framework` is a counter that its caller has."""

    def __init__(self, framework: Callable[[], sources.Answer] | None = None) -> None:
        self._framework = framework
        self._counter: StepCounter | None = None

    def now(self, destination: Destination) -> Moment:
        session = destination.session()
        question = sources.Question(destination, session, self._framework, self._counter)
        for source in SOURCES:
            if answer := source(question):
                return Moment(*answer, session)
        return Moment(None, None, session)
