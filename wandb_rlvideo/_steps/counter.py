"""Counts of steps, and which of a run's counts is that of training."""

from __future__ import annotations

import re
import weakref
from operator import attrgetter

from .._process import process
from .._wandb.session import Session


class StepCounter:
    """The steps of an outermost env, of a Recorder, or of a framework's model."""

    def __init__(self, source: str = "env", *, is_fed: bool = False) -> None:
        self.steps = 0
        self.source = source
        self.is_fed = is_fed  # a Recorder's, whose steps may be dreamt or stored ones
        self.is_evaluation = False
        self.is_nested = False  # whether its env has since been wrapped in another
        self._candidates: Candidates | None = None  # of the session that it counts for

    @property
    def rank(self) -> tuple[bool, bool, int]:
        """The highest count that is not named for evaluation is training's, an env's first."""
        return not self.is_evaluation, self.steps > 0 and not self.is_fed, self.steps

    def advance(self, steps: int) -> None:
        self.steps += steps
        if (candidates := self._candidates) and (steps < 0 or candidates.leader is not self):
            candidates.update(self)
        if process.broadcaster:
            process.broadcaster.post()

    def set(self, steps: int) -> None:
        self.steps = steps
        if self._candidates:
            self._candidates.update(self)

    def mark(self, *, evaluation: bool = False, nested: bool = False) -> None:
        marks = self.is_evaluation or evaluation, nested
        if marks != (self.is_evaluation, self.is_nested):
            self.is_evaluation, self.is_nested = marks
            self.set(self.steps)

    def join(self, session: Session) -> None:
        """Become a candidate for the training count of `session`."""
        candidates = process.step_counters.get(session)
        if candidates is None:
            candidates = process.step_counters[session] = Candidates()
        if candidates is not self._candidates:
            self.leave()
            self._candidates = candidates
        elif self.source == "env":
            return
        candidates.add(self)

    def leave(self) -> None:
        if self._candidates:
            self._candidates.remove(self)
        self._candidates = None


class Candidates:
    """The counters of one session. The leader is kept up to date, since there may be thousands."""

    def __init__(self) -> None:
        self.model: StepCounter | None = None  # of a framework's models, the newest is in training
        self.leader: StepCounter | None = None  # of the envs that are gone, only it still matters
        self._envs: weakref.WeakKeyDictionary[StepCounter, None] = weakref.WeakKeyDictionary()

    def all(self) -> list[StepCounter]:
        counters = (reference() for reference in self._envs.keyrefs())
        return [counter for counter in (*counters, self.model) if counter]

    def add(self, counter: StepCounter) -> None:
        if counter.source == "env":
            self._envs[counter] = None
            self.update(counter)
        else:
            self.model = counter

    def remove(self, counter: StepCounter) -> None:
        self._envs.pop(counter, None)
        if counter is self.model:
            self.model = None
        elif counter is self.leader:
            self._choose_leader()

    def update(self, counter: StepCounter) -> None:
        """Call when the rank of `counter` has changed, unless it leads and has only risen."""
        if counter is self.leader:
            self._choose_leader()
        elif _can_lead(counter) and (self.leader is None or counter.rank > self.leader.rank):
            self.leader = counter

    def _choose_leader(self) -> None:
        self.leader = max(filter(_can_lead, self.all()), key=attrgetter("rank"), default=None)


def _can_lead(counter: StepCounter) -> bool:
    return counter.source == "env" and not counter.is_nested


def training_counter(session: Session) -> StepCounter | None:
    candidates = process.step_counters.get(session)
    return (candidates.model or candidates.leader) if candidates else None


def start_training(session: Session) -> None:
    """With no run to tell trainings apart, earlier envs stop counting until they are reset."""
    if session.reference is None and (candidates := process.step_counters.get(session)):
        for counter in sorted(candidates.all(), key=attrgetter("rank")):  # the leader goes last
            if counter.steps:
                counter.leave()


def names_evaluation(name: str) -> bool:
    return re.search(r"(?<![a-z])eval", name.lower()) is not None
