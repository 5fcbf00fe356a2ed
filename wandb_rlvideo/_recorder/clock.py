"""The global step as one recorder sees it at this moment. A later row may yet correct it."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from .._base.messages import guard
from .._step.counts import ENVS, ROLLOUTS, WORKERS, StepCounter, trained
from .._step.rule import Answer, Framework, Latest
from .._step.series import COUNTED, Position
from .._wandb import runs, worker_channel
from .._wandb.curves import MONITORED, Ended
from .._wandb.destination import Destination
from .._wandb.session import Session
from .._wandb.settling import dump_span
from .episode import Episode

ShownStep = tuple[str, int | None]  # what an overlay calls the step, and its value


class Moment(NamedTuple):
    step: int | None
    source: str | None
    session: Session
    scheduled_step: int | None = None  # a schedule can go by a count that is not fit to be shown
    position: Position | None = None  # if the step is provisional
    is_exact: bool = True  # False if it is only the last value that was logged
    iteration: int | None = None  # under a trainer whose curves go by that

    @property
    def step_source(self) -> str | None:
        """For a clip, which names no source if it has no step."""
        return None if self.step is None else self.source

    @property
    def shown(self) -> ShownStep:
        """An overlay can't wait to see whether the script logs a step that is not our count."""
        if self.source == COUNTED:
            return "env steps", self.step
        return "global step", self.step if self.is_exact else None

    def earlier(self, steps: int) -> Moment:
        step = self.step and max(0, self.step - steps * self.is_exact)
        scheduled = self.scheduled_step and max(0, self.scheduled_step - steps)
        position = self.position and self.position._replace(behind=self.position.behind + steps)
        return self._replace(step=step, scheduled_step=scheduled, position=position)

    def span(self, start: Moment | None = None) -> str | None:
        """That of a clip which ends at this moment."""
        began = start.position if start and start.session is self.session else None
        return dump_span(began, self.position) if self.position else None


class Clock:
    def __init__(
        self, destination: Callable[[], Destination], framework: Framework | None = None
    ) -> None:
        self.destination = destination  # a function, since `monitor()` can be called again
        self.framework = framework  # a counter that the recorder's owner has
        self.of_trainer: Framework = lambda: None  # the counter of whoever steps its env
        self.iteration: Callable[[], int | None] = lambda: None  # likewise
        self.counter: StepCounter | None = None
        self.given: int | None = None  # as the `step=` of a Recorder's method

    def now(self) -> Moment:
        session = self.destination().session()
        self.join(session)
        latest, heard, name = self.latest(session)
        if latest.is_told:
            return Moment(
                latest.value, latest.source, session, latest.value, iteration=self.iteration()
            )
        counts, own = session.rule.counts, self._own_count()
        position = Position(heard, counts.read(), self._slot(), name, own)
        scheduled = latest.counted_on(position.tally)
        if latest.source == COUNTED and own is not None:
            step, scheduled = None if name else own, own
        elif latest.value is None or not (counts.has_counter or scheduled or heard):
            step = None
        else:
            step = scheduled if latest.is_exact else latest.value
        # Without a channel, a worker's counts mean nothing to the process that logs its clips.
        placed = None if session.is_stranded else position
        return Moment(
            step, latest.source, session, scheduled, placed, latest.is_exact, self.iteration()
        )

    def latest(self, session: Session) -> tuple[Latest, int, str | None]:
        """With the number of values heard, and the metric of `step=`."""
        rule, name = session.rule, self.destination().step_name
        if answer := self._told(session):
            return Latest(*answer), rule.heard, name
        if (channel := worker_channel.parents) and session.logged_elsewhere:
            latest, heard, parents_name = channel.latest()
            is_other = name not in (None, parents_name)
            return Latest(None, COUNTED) if is_other else latest, heard, name or parents_name
        return rule.latest(name), rule.heard, name

    def join(self, session: Session) -> None:
        if counter := self.counter:
            counter.live_run = runs.live_run()
            counter.follows_live_run = self.destination().follows_live_run
            counter.join(session.rule.counts)

    def plot(self, episode: Episode, source: str = MONITORED) -> None:
        """Call as an episode ends, for the curve of `run --project`."""
        session = self.destination().session()
        if (curves := session.curves) and episode.ended and episode.score is not None:
            counter = self._plotted(session)
            if counter and counter.is_training:
                now = self.now()
                ended = Ended(now.step, now.span(), episode.score, episode.length)
                curves.add_episode(counter, source, ended)

    def _plotted(self, session: Session) -> StepCounter | None:
        return self.counter

    def _told(self, session: Session) -> Answer | None:
        """The first part of the step rule: `step=`, or the framework's counter."""
        destination = self.destination()
        if self.given is not None:
            return self.given, "step"
        is_stale = destination.is_inherited and session.logged_elsewhere
        if callable(destination.step) and not is_stale:
            with guard("the step= function"):
                return int(destination.step()), "step"
            return None, None
        if destination.step_name:
            return None
        return self.framework() if self.framework else session.rule.framework() or self.of_trainer()

    def _slot(self) -> int | None:
        return self.counter.slot if self.counter else None

    def _own_count(self) -> int | None:
        return None


class CallClock(Clock):
    """That of a Recorder, which goes through steps that had all been taken when it was called."""

    def __init__(
        self, destination: Destination, counter: StepCounter, *, is_training: bool
    ) -> None:
        """A rollout's clock is not `is_training`: it reads `counter`, and doesn't advance it."""
        super().__init__(lambda: destination)
        self.is_training = is_training
        self._own, self._ahead = counter, 0
        self._end: Moment | None = None

    def begin_call(self, steps: int, given: int | None, end: Moment | None = None) -> None:
        """`end` is for a call that was made earlier, and that `end_of_call` has counted."""
        self.given, self._ahead, self._end = given, steps * self._own.size, end
        if end:
            return
        counts = self.destination().session().rule.counts
        if self.is_training or self._own.steps:
            self._own.join(counts)
        if self.is_training:
            self._own.advance(self._ahead if given is None else given - self._own.steps)
        else:
            counts.cells[ROLLOUTS] += steps

    def end_of_call(self, steps: int, given: int | None) -> Moment:
        self.begin_call(steps, given)
        return super().now()

    def tick(self) -> None:
        self._ahead -= self._own.size

    def now(self) -> Moment:
        now = self._end or super().now()
        # During a rollout or an evaluation, the step of training stands still.
        moves = self.is_training and (now.source == COUNTED or not self._own.is_evaluation)
        moves &= not (self._own.is_evaluation and trained(now.session.rule.counts.read()))
        return now.earlier(self._ahead) if moves or self.given is not None else now

    def _plotted(self, session: Session) -> StepCounter | None:
        """Its steps may be an env's over again."""
        has_env = any(session.rule.counts.read()[WORKERS : ENVS.stop])
        return self._own if self.is_training and not has_env else None

    def _slot(self) -> int | None:
        return self._own.slot if self.is_training else ROLLOUTS

    def _own_count(self) -> int | None:
        own = self._own
        is_known = own.counts.earlier is not None or own.is_restored
        return own.steps if own.steps and is_known and not own.is_evaluation else None
