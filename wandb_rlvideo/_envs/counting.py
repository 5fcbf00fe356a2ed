"""Counting steps at the outermost env, which is found on the call stack during a reset."""

from __future__ import annotations

import sys
import weakref
from collections.abc import Callable, Iterator
from functools import partial
from types import FrameType
from typing import Any, TypeAlias

from .._process import process
from .._steps.clock import Clock, Framework
from .._steps.counter import StepCounter
from .._wandb.destination import Destination
from .adapter import Adapter
from .dispatcher import Method
from .intercept import Interceptions, reinstall
from .layers import Env, first_method, is_a
from .registry import APIS, api_of

_ENV_CLASSES = {name for api in APIS for name in api.class_names}
_ENV_CALLS = {name for api in APIS for name in (*api.reset_methods, *api.result_methods)}

Interception: TypeAlias = "weakref.finalize[..., Any] | None"  # None: the env counts itself


class EnvClock(Clock):
    """The clock of a recorder that has an env, which is counted."""

    def __init__(
        self,
        destination: Callable[[], Destination],
        framework: Framework | None = None,
        *,
        evaluation: bool = False,
    ) -> None:
        super().__init__(destination, framework)
        self._evaluation = evaluation
        self._steps_at_last_reset = -1
        self._interception: Interception = None

    def follow(self, env: Env, interceptions: Interceptions) -> None:
        """Call as `env` is being reset, from within whatever wraps it."""
        reinstall()
        counter = self.counter
        if (
            counter is None
            or counter.is_nested
            or counter.steps == self._steps_at_last_reset
            or not _is_in_place(self._interception)
        ):
            chain = [env, *envs_on_stack()]
            for inner in filter(None, map(process.env_counters.get, chain)):
                inner[0].mark(nested=True)
            counter, self._interception = _counter_of(chain[-1], interceptions)
            self.counter = counter
            counter.mark(evaluation=self._evaluation)
        self._steps_at_last_reset = counter.steps
        counter.join(self.destination().session())


def counts_itself(env: Env) -> StepCounter:
    """Return the counter of an env that advances it on its own."""
    process.env_counters.set(env, (counter := StepCounter(), None))
    return counter


def _is_in_place(interception: Interception) -> bool:
    """It is gone if the monitor or recorder that placed it has been closed."""
    return interception is None or interception.alive


def _counter_of(env: Env, interceptions: Interceptions) -> tuple[StepCounter, Interception]:
    known = process.env_counters.get(env)
    if known and _is_in_place(known[1]):
        return known
    counter, api = known[0] if known else StepCounter(), api_of(env) or Adapter
    count = partial(_count, counter, api.batch_size(env))
    interception = interceptions.add(env, first_method(env, api.counted_methods), count)
    process.env_counters.set(env, (counter, interception))
    return counter, interception


def _count(counter: StepCounter, size: int, step: Method, /, *args: Any, **kwargs: Any) -> Any:
    counter.advance(size)
    return step(*args, **kwargs)


def envs_on_stack() -> Iterator[Env]:
    """The envs whose reset or step this thread is in, innermost first."""
    frame: FrameType | None = sys._getframe()
    while frame:
        caller = frame.f_locals.get("self") if frame.f_code.co_name in _ENV_CALLS else None
        if is_a(caller, *_ENV_CLASSES):
            yield caller
        frame = frame.f_back
