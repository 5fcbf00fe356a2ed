"""The global training step.

Steps are counted at the outermost env, which is found on the call stack during a reset. Of the
envs in one run, the one that has taken the most steps is the training env, so an evaluation env
reads that one's count and not its own.
"""

from __future__ import annotations

import re
import sys
import weakref
from collections.abc import Callable, Iterator
from functools import partial
from types import FrameType
from typing import Any, NamedTuple

from .._messages import guard, say_once
from .._process import process
from .._wandb.destination import Destination
from .._wandb.session import Session
from .layers import Env, attribute, is_env, is_gym3, is_proxy
from .taps import Notes, Taps

_ENV_CALLS = frozenset(("reset", "reset_wait", "step", "step_wait", "act"))


class Moment(NamedTuple):
    step: int | None
    source: str | None
    session: Session


class StepCounter:
    """The steps of one outermost env, or of one framework's model."""

    __slots__ = ("evaluation", "nested", "session", "source", "steps", "tap")

    def __init__(self, source: str = "env") -> None:
        self.steps = 0
        self.source = source
        self.evaluation = False
        self.nested = False  # whether the env has since been wrapped in another
        self.session: Session | None = None
        self.tap: Callable[[], object] = lambda: None  # a weak reference to what counts

    def advance(self, steps: int) -> None:
        self.steps += steps
        if process.broadcaster:
            process.broadcaster.post()

    def rank(self) -> tuple[bool, bool, int]:
        return (self.source != "env", not self.evaluation, self.steps)

    def join(self, session: Session) -> None:
        if self.session is not session or (self.source != "env" and _leader(session) is not self):
            self.session = session
            alive = set(_counters.values())
            leader = _leader(session)
            # Of the envs that are gone, only the training env still matters.
            kept = [c for c in _by_session.get(session, ()) if c in alive or c is leader]
            if self.source != "env":  # a framework's newest model is the one in training
                kept = [c for c in kept if c.source == "env"]
            _by_session[session] = [*(c for c in kept if c is not self), self]


_counters: Notes[StepCounter] = Notes()
_by_session: weakref.WeakKeyDictionary[Session, list[StepCounter]] = weakref.WeakKeyDictionary()


def _leader(session: Session) -> StepCounter | None:
    rivals = [c for c in _by_session.get(session, ()) if c.session is session and not c.nested]
    return max(rivals, key=StepCounter.rank, default=None)


def start_over(session: Session) -> None:
    """Forget the envs that have been stepped so far, until they are reset again."""
    for counter in _by_session.get(session, ()):
        if counter.steps:
            counter.session = None


def names_evaluation(name: str) -> bool:
    return re.search(r"(?<![a-z])eval", name.lower()) is not None


def counts_itself(env: Env) -> StepCounter:
    """Return the counter of an env that adds to it on its own."""
    _counters.set(env, counter := StepCounter())
    return counter


def counter_of(env: Env, taps: Taps) -> StepCounter:
    """Return the counter of `env`, which is tapped to have one."""
    counter = _counters.get(env)
    # The tap is gone if the monitor or recorder that placed it has been closed.
    if counter is None or not (is_proxy(env) or counter.tap()):
        counter = counter or counts_itself(env)
        size = int(env.num if is_gym3(env) else attribute(env, "num_envs") or 1)
        name = "act" if is_gym3(env) else "step_async"
        if not hasattr(env.__class__, name):
            name = "step"
        counter.tap = taps.add_to_step(env, partial(_count, counter, size), name)
    return counter


def _count(counter: StepCounter, size: int, step: Callable[[Any], Any], action: Any) -> Any:
    counter.steps += size  # not `advance`: the extra call shows beside a simple env's step
    if process.broadcaster:
        process.broadcaster.post()
    return step(action)


class Clock:
    """The global step as one recorder sees it."""

    def __init__(self, destination: Destination, *, evaluation: bool = False) -> None:
        self.destination = destination
        self.counter: StepCounter | None = None
        self.framework: Callable[[], tuple[int | None, str | None]] | None = None  # step, source
        self._evaluation = evaluation
        self._steps_at_last_look = -1

    def follow(self, env: Env, taps: Taps) -> None:
        """Call as `env` is being reset, from within whatever wraps it."""
        counter = self.counter
        if counter is None or counter.nested or counter.steps == self._steps_at_last_look:
            counter = self.counter = _find_counter(env, taps)
            counter.evaluation |= self._evaluation
        self._steps_at_last_look = counter.steps
        counter.join(self.destination.session())

    def now(self) -> Moment:
        destination, own = self.destination, self.counter
        session = destination.session()
        if (
            session.logged_elsewhere
            and process.parent_channel
            and (posted := process.parent_channel.step())
        ):
            return Moment(*posted, session)
        if destination.step:
            with guard("the step= function"):
                return Moment(int(destination.step()), "step", session)
            return Moment(None, None, session)
        if self.framework:
            return Moment(*self.framework(), session)
        if own:
            own.join(session)
        leader = _leader(session)
        if leader and leader.evaluation and leader.steps:
            say_once(
                "own count",
                "evaluation clips carry their own env's step count, as no training env is known. "
                "Call monitor(), which counts every env, or pass step=.",
            )
        return (
            Moment(leader.steps, leader.source, session) if leader else Moment(None, None, session)
        )


def envs_on_stack() -> Iterator[Env]:
    """The envs whose reset or step this thread is in, innermost first."""
    frame: FrameType | None = sys._getframe()
    while frame:
        if frame.f_code.co_name in _ENV_CALLS and is_env(caller := frame.f_locals.get("self")):
            yield caller
        frame = frame.f_back


def _find_counter(env: Env, taps: Taps) -> StepCounter:
    chain = [env, *envs_on_stack()]
    counter = counter_of(chain[-1], taps)
    for inner in map(_counters.get, chain):
        if inner:
            inner.nested = inner is not counter
    return counter
