"""The clock of a Recorder, which goes through steps that had all been taken when it was called."""

from __future__ import annotations

from .._messages import say_once
from .._wandb.destination import Destination
from .clock import Answer, Clock, Moment
from .counter import StepCounter, training_counter


class CallClock(Clock):
    def __init__(
        self, destination: Destination, counter: StepCounter, num_envs: int, *, is_training: bool
    ) -> None:
        """A rollout's clock is not `is_training`: it reads `counter`, and doesn't advance it."""
        super().__init__(lambda: destination, self._own_count)
        self.is_training = is_training
        self._own, self._num_envs, self._ahead = counter, num_envs, 0

    def begin_call(self, steps: int, given: int | None) -> None:
        self.given, self._ahead = given, steps * self._num_envs
        if self.is_training:
            self._own.advance(self._ahead if given is None else given - self._own.steps)

    def tick(self) -> None:
        self._ahead -= self._num_envs

    def now(self) -> Moment:
        if self.is_training:
            self._own.join(self.destination().session())
        now = super().now()
        # During a rollout or an evaluation, the step of training stands still.
        is_own = now.source == "env" and training_counter(now.session) is self._own
        moves = self.is_training and (is_own or not self._own.is_evaluation)
        if now.step is not None and (moves or self.given is not None):
            return now._replace(step=max(0, now.step - self._ahead))
        return now

    def _own_count(self) -> Answer | None:
        if self._own.is_evaluation or not self._own.steps:
            return None
        rival = training_counter(self.destination().session())
        if rival and not rival.is_fed and not rival.is_evaluation and rival.steps > self._own.steps:
            say_once(
                "behind",
                f"a Recorder tags its clips with its own count of steps, now {self._own.steps:,}, "
                f"but training has taken {rival.steps:,}. Pass it step=, or num_envs=.",
            )
        return self._own.steps, "env"
