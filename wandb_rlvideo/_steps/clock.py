"""The sources of the global step, and their one order of precedence."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from .._axis.position import Position, Span
from .._axis.series import LOGGED, TENSORBOARD
from .._messages import guard
from .._process import process
from .._wandb.destination import Destination
from .._wandb.session import Session
from .counter import StepCounter, model_counter, training_counter

Answer = tuple[int | None, str | None]  # a step, and its `Clip.step_source`
Framework = Callable[[], Answer | None]  # a counter that the recorder's owner has

_PROVISIONAL = ("env", LOGGED, TENSORBOARD)  # sources that the script's next row may correct


class Moment(NamedTuple):
    step: int | None
    source: str | None
    session: Session
    position: Position | None = None  # if the step is provisional

    @property
    def scheduled_step(self) -> int | None:
        """A schedule can go by a count that is not fit to be shown."""
        return self.position.counted if self.step is None and self.position else self.step

    def earlier(self, steps: int) -> Moment:
        step = self.step and max(0, self.step - steps)
        position = self.position and self.position._replace(behind=self.position.behind + steps)
        return self._replace(step=step, position=position)

    def span(self, start: Moment | None = None) -> Span | None:
        """That of a clip which ends at this moment."""
        began = start.position if start and start.session is self.session else None
        return self.position and Span(began, self.position)


class Clock:
    """The global step as one recorder sees it."""

    def __init__(
        self, destination: Callable[[], Destination], framework: Framework | None = None
    ) -> None:
        self.destination = destination  # a function, since `monitor()` can be called again
        self.framework = framework
        self.of_trainer: Framework = lambda: None  # the counter of whoever steps its env
        self.counter: StepCounter | None = None
        self.given: int | None = None  # as the `step=` of a Recorder's method

    def now(self) -> Moment:
        destination = self.destination()
        session, name = destination.session(), destination.step_name
        self.join(session)
        answer = next(filter(None, (source(self, session) for source in SOURCES)), None)
        step, source = answer or (None, None)
        if answer and source not in _PROVISIONAL and (name is None or source == "step"):
            return Moment(step, source, session)
        counted = step if source == "env" else self.count(session)
        if (channel := process.parent_channel) and session.logged_elsewhere:
            posted = channel.position()
            position = posted._replace(counted=posted.counted or counted, name=name or posted.name)
        else:
            position = session.axis.position(self.slot(), counted, name)
        if source == "env" and (position.name or session.axis.is_resumed):
            step = None  # the count is very likely wrong, and the script may yet tell us
        return Moment(step, source, session, position)

    def consult(self, of_trainer: Framework) -> None:
        self.of_trainer = of_trainer

    def join(self, session: Session) -> None:
        if self.counter:
            self.counter.join(session, self.destination())

    def count(self, session: Session) -> int | None:
        counter = training_counter(session)
        if counter and counter.is_evaluation and counter.steps:
            session.axis.doubt_count("only an evaluation env is known, and not the one that trains")
        return counter.steps if counter else None

    def slot(self) -> int | None:
        return self.counter.slot if self.counter else None


def _given(clock: Clock, session: Session) -> Answer | None:
    return None if clock.given is None else (clock.given, "step")


def _step_function(clock: Clock, session: Session) -> Answer | None:
    destination = clock.destination()
    # A forked worker has only a stale copy of what the parent's monitor reads.
    is_stale = destination is process.parents_destination and session.logged_elsewhere
    if is_stale or not callable(destination.step):
        return None
    with guard("the step= function"):
        return int(destination.step()), "step"
    return None, None


def _named_metric(clock: Clock, session: Session) -> Answer | None:
    name = clock.destination().step_name
    return session.axis.now(name) if name else None


def _framework(clock: Clock, session: Session) -> Answer | None:
    if clock.framework:
        return clock.framework()
    model = model_counter(session)
    return (model.steps, model.source) if model else clock.of_trainer()


def _parent_process(clock: Clock, session: Session) -> Answer | None:
    channel = process.parent_channel
    return channel.step() if channel and session.logged_elsewhere else None


def _logged(clock: Clock, session: Session) -> Answer | None:
    return None if clock.destination().step_name else session.axis.now(None)


def _count(clock: Clock, session: Session) -> Answer | None:
    steps = clock.count(session)
    return None if steps is None else (steps, "env")


# The first source that answers is believed.
SOURCES = (_given, _step_function, _named_metric, _framework, _parent_process, _logged, _count)
