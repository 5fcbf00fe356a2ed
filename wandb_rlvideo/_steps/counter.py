"""Counts of steps, and which of a run's counts is that of training."""

from __future__ import annotations

import re
import weakref

from .._process import process
from .._wandb.session import Session


class StepCounter:
    """The steps of an outermost env, of a Recorder, or of a framework's model."""

    def __init__(self, owner: object = None, source: str = "env", *, is_fed: bool = False) -> None:
        self.steps = 0
        self.source = source
        self.is_fed = is_fed  # a Recorder's, whose steps may be dreamt or stored ones
        self.is_evaluation = False
        self.is_nested = False  # whether its env has since been wrapped in another
        self._owner = None if owner is None else weakref.ref(owner)
        self._session: Session | None = None

    def advance(self, steps: int) -> None:
        self.steps += steps
        if process.broadcaster:
            process.broadcaster.post()

    def set(self, steps: int) -> None:
        self.steps = steps

    def mark(self, *, evaluation: bool = False, nested: bool = False) -> None:
        self.is_evaluation |= evaluation
        self.is_nested = nested

    def join(self, session: Session) -> None:
        """Become a candidate for the training count of `session`."""
        is_framework = self.source != "env"
        if self._session is session and not (
            is_framework and training_counter(session) is not self
        ):
            return
        self._session = session
        leader = training_counter(session)
        # Of the envs that are gone, only the training env still matters. Of a framework's models,
        # the newest is the one in training.
        others = [
            other
            for other in process.step_counters.get(session, ())
            if other is not self
            and (other is leader or (other._owner and other._owner() is not None))
            if other.source == "env" or not is_framework
        ]
        process.step_counters[session] = [*others, self]

    def leave(self) -> None:
        self._session = None

    def counts_for(self, session: Session) -> bool:
        return self._session is session and not self.is_nested


def training_counter(session: Session) -> StepCounter | None:
    """A framework's, or else the highest that is not named for evaluation, an env's first."""

    def rank(each: StepCounter) -> tuple[bool, bool, bool, int]:
        is_stepped_env = each.steps > 0 and not each.is_fed
        return each.source != "env", not each.is_evaluation, is_stepped_env, each.steps

    rivals = [each for each in process.step_counters.get(session, ()) if each.counts_for(session)]
    return max(rivals, key=rank, default=None)


def start_training(session: Session) -> None:
    """With no run to tell trainings apart, earlier envs stop counting until they are reset."""
    if session.reference is None:
        for counter in process.step_counters.get(session, ()):
            if counter.steps:
                counter.leave()


def names_evaluation(name: str) -> bool:
    return re.search(r"(?<![a-z])eval", name.lower()) is not None
