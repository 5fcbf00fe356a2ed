"""Counts of steps, and which of a run's counts is that of training."""

from __future__ import annotations

import weakref
from collections.abc import Callable
from operator import attrgetter
from typing import NamedTuple

from .._axis.axis import Axis
from .._axis.position import SLOTS
from .._messages import guard
from .._process import process
from .._store.format import RunRef
from .._wandb import lifecycle, runs
from .._wandb.destination import Destination
from .._wandb.session import Session
from .ranks import number_of_ranks

SEVERAL_ENVS = "several envs have been stepped, and the highest count is used"
_ANY_RUN = object()


class Role(NamedTuple):
    """What an env has in common with one that takes over from it."""

    filmed_as: str | None = None
    is_batched: bool = False


class StepCounter:
    """The steps of an outermost env, of a Recorder, or of a framework's model, in one run."""

    def __init__(self, source: str = "env", *, is_fed: bool = False, env: object = None) -> None:
        self.steps = 0
        self.source = source
        self.is_fed = is_fed  # a Recorder's, whose steps may be dreamt or stored ones
        self.is_evaluation = False
        self.is_nested = False  # whether its env has since been wrapped in another
        self.is_closed = False
        self._is_paused = False
        self.role = Role()
        self.slot: int | None = None  # on the axis of its session, from its first step on
        self._env: Callable[[], object] = object if env is None else weakref.ref(env)
        self._candidates: Candidates | None = None  # of the session that it counts for
        self._runs: list[RunRef] = []  # that it has counted for
        self._live_run: object = _ANY_RUN  # `wandb.run` when it joined, if it follows that

    @property
    def rank(self) -> tuple[bool, bool, int]:
        """The highest count that is not named for evaluation is training's, an env's first."""
        return not self.is_evaluation, self.steps > 0 and not self.is_fed, self.steps

    @property
    def is_gone(self) -> bool:
        return self.is_closed or self._env() is None

    def advance(self, steps: int) -> None:
        if self._is_paused:
            return
        if self._live_run is not _ANY_RUN and self._live_run is not runs.live_run():
            self._live_run = runs.live_run()
            with guard("counting steps"):
                self._move_to(lifecycle.session_for())
        self.steps += steps
        if (candidates := self._candidates) and not self.is_nested:
            if self.slot is None:
                self._take_slot(candidates)
            assert self.slot is not None
            slots = candidates.axis.slots
            slots.counts[self.slot] += steps
            slots.last = self.slot
            if steps < 0 or candidates.leader is not self:
                candidates.update(self)
        if process.broadcaster:
            process.broadcaster.post()

    def set(self, steps: int) -> None:
        self.steps = steps
        if self._candidates:
            self._candidates.update(self)

    def mark(
        self, *, evaluation: bool = False, nested: bool = False, role: Role | None = None
    ) -> None:
        self.role = role or self.role
        marks = self.is_evaluation or evaluation, nested
        if marks != (self.is_evaluation, self.is_nested):
            self.is_evaluation, self.is_nested = marks
            self.set(self.steps)

    def restart(self) -> None:
        """Its env begins to train, after steps that were a check's or an evaluation's."""
        self.leave()
        self.steps, self.is_evaluation = 0, False

    def promote(self) -> None:
        """Its env was taken for an evaluation's, and has been training all along."""
        self.is_evaluation = False
        if self._candidates and self.slot is not None:
            self._candidates.axis.slots.evaluating.discard(self.slot)
        self.set(self.steps)

    def succeed(self, earlier: StepCounter | None) -> None:
        """Before its first step, for a caller who knows whose count it carries on, if any."""
        if self.slot is None and (candidates := self._candidates):
            if earlier and earlier.slot is not None and earlier._candidates is candidates:
                self._carry_on(earlier, candidates)
            else:
                self.slot = candidates.assign_slot(self, may_reuse=False)

    def set_paused(self, is_paused: bool) -> None:
        """While an env that trains is being evaluated on."""
        self._is_paused = is_paused

    def set_closed(self, is_closed: bool) -> None:
        self.is_closed = is_closed

    def join(self, session: Session, destination: Destination) -> None:
        """Become a candidate for the training count of `session`, which is `destination`'s."""
        self._live_run = runs.live_run() if destination.follows_live_run else _ANY_RUN
        self._move_to(session)

    def leave(self) -> None:
        if self._candidates:
            self._candidates.remove(self)
        self._candidates = self.slot = None

    def _move_to(self, session: Session) -> None:
        candidates = process.step_counters.get(session)
        if candidates is None:
            candidates = process.step_counters[session] = Candidates(session.axis)
        if candidates is not self._candidates:
            run, has_counted = session.reference, self._candidates is not None
            self.leave()
            if run and not any(map(run.is_same_run, self._runs)):
                self._runs.append(run)
                self.steps = 0 if has_counted and self.source == "env" else self.steps
            self._candidates = candidates
        elif self.source == "env":
            return
        candidates.add(self)

    def _take_slot(self, candidates: Candidates) -> None:
        """At its first step. If it succeeds the env that was training, it carries that count on."""
        last = candidates.leader
        if last and last.slot is not None and last.is_gone and self.is_like(last):
            self._carry_on(last, candidates)
        else:
            self.slot = candidates.assign_slot(self)

    def _carry_on(self, earlier: StepCounter, candidates: Candidates) -> None:
        self.steps += earlier.steps
        self.slot = candidates.assign_slot(self, earlier.slot)
        earlier.leave()

    def is_like(self, other: StepCounter) -> bool:
        kind = attrgetter("role", "is_evaluation", "is_fed")
        return bool(kind(self) == kind(other))


class Candidates:
    """The counters of one session. The leader is kept up to date, since there may be thousands."""

    def __init__(self, axis: Axis) -> None:
        self.axis = axis
        self.model: StepCounter | None = None  # of a framework's models, the newest is in training
        self.leader: StepCounter | None = None  # of the envs that are gone, only it still matters
        self._envs: weakref.WeakKeyDictionary[StepCounter, None] = weakref.WeakKeyDictionary()
        self._owners: dict[int, StepCounter] = {}  # by slot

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

    def assign_slot(
        self, counter: StepCounter, inherited: int | None = None, *, may_reuse: bool = True
    ) -> int:
        owners, slots, slot = self._owners, self.axis.slots, inherited
        if slot is None:
            self._note_doubts(counter)
            free = (n for n, each in owners.items() if each.is_gone and each.is_like(counter))
            slot = next(free if may_reuse else iter(()), min(len(owners), SLOTS - 1))
        if slot not in owners and counter.is_evaluation:
            slots.evaluating.add(slot)
        if slot not in owners and counter.is_fed:
            slots.fed.add(slot)
        owners[slot] = counter
        return slot

    def _note_doubts(self, newcomer: StepCounter) -> None:
        rivals = (e for e in self._owners.values() if e.slot is not None and _may_train(e))
        if _may_train(newcomer) and any(rivals):
            self.axis.doubt_count(SEVERAL_ENVS)
        with guard("counting steps"):
            if (ranks := number_of_ranks()) > 1:
                self.axis.doubt_count(f"only the steps of one of {ranks} ranks are known")

    def _choose_leader(self) -> None:
        self.leader = max(filter(_can_lead, self.all()), key=attrgetter("rank"), default=None)


def _can_lead(counter: StepCounter) -> bool:
    return counter.source == "env" and not counter.is_nested


def _may_train(counter: StepCounter) -> bool:
    return not (counter.is_evaluation or counter.is_fed)


def model_counter(session: Session) -> StepCounter | None:
    candidates = process.step_counters.get(session)
    return candidates.model if candidates else None


def training_counter(session: Session) -> StepCounter | None:
    candidates = process.step_counters.get(session)
    return candidates.leader if candidates else None


def start_training(session: Session) -> None:
    """With no run to tell trainings apart, earlier envs stop counting until they are reset."""
    if session.reference is None and (candidates := process.step_counters.get(session)):
        earlier = [counter for counter in candidates.all() if counter.steps]
        for counter in sorted(earlier, key=attrgetter("rank")):  # the leader goes last
            counter.leave()
        if earlier:
            session.start_new_axis()
