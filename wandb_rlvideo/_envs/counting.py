"""Counting steps at the outermost env, which is found on the call stack during a reset."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator
from functools import partial
from types import FrameType
from typing import Any

from .._steps.clock import Clock
from .._steps.counter import StepCounter
from .._steps.sources import Answer
from .._wandb.session import Session
from .layers import Env, attribute, is_env, is_gym3
from .taps import Notes, Taps

_ENV_CALLS = frozenset(("reset", "reset_wait", "step", "step_wait", "act"))


class EnvClock(Clock):
    """The clock of a recorder that has an env, which is counted."""

    def __init__(
        self, framework: Callable[[], Answer] | None = None, *, evaluation: bool = False
    ) -> None:
        super().__init__(framework)
        self._evaluation = evaluation
        self._steps_at_last_reset = -1

    def follow(self, env: Env, session: Session, taps: Taps) -> None:
        """Call as `env` is being reset, from within whatever wraps it."""
        counter = self._counter
        if counter is None or counter.is_nested or counter.steps == self._steps_at_last_reset:
            chain = [env, *envs_on_stack()]
            for inner in filter(None, map(_counters.get, chain)):
                inner[0].mark(nested=True)
            counter = self._counter = _counter_of(chain[-1], taps)
            counter.mark(evaluation=self._evaluation)
        self._steps_at_last_reset = counter.steps
        counter.join(session)


_counters: Notes[tuple[StepCounter, Callable[[], object] | None]] = Notes()


def counts_itself(env: Env) -> StepCounter:
    """Return the counter of an env that advances it on its own."""
    _counters.set(env, (counter := StepCounter(env), None))
    return counter


def _counter_of(env: Env, taps: Taps) -> StepCounter:
    known = _counters.get(env)
    if known and (known[1] is None or known[1]()):
        return known[0]
    counter = known[0] if known else StepCounter(env)
    size = int(env.num if is_gym3(env) else attribute(env, "num_envs") or 1)
    name = "act" if is_gym3(env) else "step_async"
    if not hasattr(env.__class__, name):
        name = "step"
    _counters.set(env, (counter, taps.add_to_step(env, partial(_count, counter, size), name)))
    return counter


def _count(counter: StepCounter, size: int, step: Callable[[Any], Any], action: Any) -> Any:
    counter.advance(size)
    return step(action)


def envs_on_stack() -> Iterator[Env]:
    """The envs whose reset or step this thread is in, innermost first."""
    frame: FrameType | None = sys._getframe()
    while frame:
        if frame.f_code.co_name in _ENV_CALLS and is_env(caller := frame.f_locals.get("self")):
            yield caller
        frame = frame.f_back
