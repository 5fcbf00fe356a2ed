"""The sources of the global step, and their one order of precedence."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from .._messages import guard, say_once
from .._process import process
from .._wandb.destination import Destination
from .._wandb.session import Session
from .counter import StepCounter, training_counter

Answer = tuple[int | None, str | None]  # a step, and its `Clip.step_source`
Framework = Callable[[], Answer | None]  # a counter that the recorder's owner has


class Moment(NamedTuple):
    step: int | None
    source: str | None
    session: Session


class Clock:
    """The global step as one recorder sees it."""

    def __init__(
        self, destination: Callable[[], Destination], framework: Framework | None = None
    ) -> None:
        self.destination = destination  # a function, since `monitor()` can be called again
        self.framework = framework
        self.counter: StepCounter | None = None
        self.given: int | None = None  # as the `step=` of a Recorder's method

    def now(self) -> Moment:
        session = self.destination().session()
        answers = (source(self, session) for source in SOURCES)
        return Moment(*next(filter(None, answers), (None, None)), session)


def _given(clock: Clock, session: Session) -> Answer | None:
    return None if clock.given is None else (clock.given, "step")


def _parent_process(clock: Clock, session: Session) -> Answer | None:
    channel = process.parent_channel
    return channel.step() if channel and session.logged_elsewhere else None


def _step_function(clock: Clock, session: Session) -> Answer | None:
    if (step := clock.destination().step) is None:
        return None
    with guard("the step= function"):
        return int(step()), "step"
    return None, None


def _framework(clock: Clock, session: Session) -> Answer | None:
    return clock.framework() if clock.framework else None


def _count(clock: Clock, session: Session) -> Answer | None:
    if clock.counter:
        clock.counter.join(session)
    counter = training_counter(session)
    if counter and counter.is_evaluation and counter.steps:
        say_once(
            "own count",
            "evaluation clips carry their own env's step count, as no training env is known. "
            "Call monitor(), which counts every env, or pass step=.",
        )
    return (counter.steps, counter.source) if counter else None


# The first source that answers is believed.
SOURCES = (_given, _parent_process, _step_function, _framework, _count)
