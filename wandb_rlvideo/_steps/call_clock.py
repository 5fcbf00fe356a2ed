"""The clock of a Recorder, which goes through steps that had all been taken when it was called."""

from __future__ import annotations

from .._wandb.destination import Destination
from .._wandb.session import Session
from .clock import Clock, Moment
from .counter import StepCounter, training_counter


class CallClock(Clock):
    def __init__(
        self, destination: Destination, counter: StepCounter, num_envs: int, *, is_training: bool
    ) -> None:
        """A rollout's clock is not `is_training`: it reads `counter`, and doesn't advance it."""
        super().__init__(lambda: destination)
        self.is_training = is_training
        self._own, self._num_envs, self._ahead = counter, num_envs, 0
        self._end: Moment | None = None

    def begin_call(self, steps: int, given: int | None, end: Moment | None = None) -> None:
        """`end` is for a call that was made earlier, and that `end_of_call` has counted."""
        self.given, self._ahead, self._end = given, steps * self._num_envs, end
        if end:
            return
        if self.is_training or self._own.steps:
            destination = self.destination()
            self._own.join(destination.session(), destination)
        if self.is_training:
            self._own.advance(self._ahead if given is None else given - self._own.steps)

    def end_of_call(self, steps: int, given: int | None) -> Moment:
        self.begin_call(steps, given)
        return super().now()

    def tick(self) -> None:
        self._ahead -= self._num_envs

    def now(self) -> Moment:
        now = self._end or super().now()
        # During a rollout or an evaluation, the step of training stands still.
        is_own = now.source == "env" and training_counter(now.session) is self._own
        moves = self.is_training and (is_own or not self._own.is_evaluation)
        return now.earlier(self._ahead) if moves or self.given is not None else now

    def count(self, session: Session) -> int | None:
        if self._own.is_evaluation or not self._own.steps:
            return super().count(session)
        rival = training_counter(session)
        if rival and not rival.is_fed and not rival.is_evaluation and rival.steps > self._own.steps:
            session.axis.doubt_count("a Recorder has been given fewer than an env has taken")
        return self._own.steps

    def slot(self) -> int | None:
        return self._own.slot
