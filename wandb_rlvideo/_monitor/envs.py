"""Hooks on envs that have no recorder: they count the global step, and note recent episodes."""

from __future__ import annotations

import functools
import weakref
from collections.abc import Callable
from typing import Any

from .._envs.counting import EnvClock, envs_on_stack
from .._envs.layers import Env, is_plumbing
from .._envs.taps import Notes
from .._messages import guard
from .._steps.counter import StepCounter
from . import recorders, workers
from .recent import EpisodeLog
from .scope import Scope


def _before(original: Any, scope: Scope, listener: Callable[[Any], None]) -> Any:
    @functools.wraps(original)
    def hooked(self: Any, *args: Any, **kwargs: Any) -> Any:
        if not scope.closed:
            with guard("counting steps"):
                listener(self)
        return original(self, *args, **kwargs)

    return hooked


class _Clocks:
    def __init__(self, scope: Scope) -> None:
        self._scope = scope
        self._clocks: Notes[EnvClock] = Notes()

    def follow(self, env: Env) -> EnvClock:
        own = self._clocks.get(env)
        if own is None:
            self._clocks.set(env, own := EnvClock())
        own.follow(env, self._scope.destination.session(), self._scope.taps)
        return own


def vector_reset(original: Any, scope: Scope) -> Any:
    clocks = _Clocks(scope)

    def listener(env: Env) -> None:
        clocks.follow(env)
        workers.note_vector(env)

    return _before(original, scope, listener)


def base_reset(original: Any, scope: Scope) -> Any:
    """For `Env.reset`, which envs call to seed themselves. It finds those not from `gym.make`."""
    clocks = _Clocks(scope)

    def listener(env: Env) -> None:
        if getattr(env, "spec", None) is None and not recorders.inside_recorder():
            clocks.follow(env)

    return _before(original, scope, listener)


def made_reset(original: Any, scope: Scope) -> Any:
    """For `OrderEnforcing.reset`, since `gym.make` puts that wrapper around every env."""
    clocks = _Clocks(scope)
    logs: Notes[weakref.ref[EpisodeLog]] = Notes()

    def listener(env: Env) -> None:
        if recorders.inside_recorder():
            return
        own_clock = clocks.follow(env)
        known = logs.get(env)
        log = known() if known else None
        if log is None:
            made = env
            for caller in envs_on_stack():
                if is_plumbing(caller) and caller.env is made:
                    made = caller
            log = EpisodeLog(made, own_clock, scope)
            logs.set(env, weakref.ref(log))
        log.start()

    return _before(original, scope, listener)


_sb3_counters: Notes[StepCounter] = Notes()


def sb3_event(original: Any, scope: Scope) -> Any:
    """For a callback's events, at which we read SB3's own counter.

    SB3 adds to it after the env's step, during which a recorder ends its video. So while a step
    is coming, ours runs that one step ahead.
    """
    step_follows = original.__name__ in ("on_rollout_start", "on_step")

    def count(callback: Any, ahead: bool) -> None:
        with guard("counting steps"):
            model = callback.model
            if (counter := _sb3_counters.get(model)) is None:
                _sb3_counters.set(model, counter := StepCounter(model, "sb3"))
            counter.set(model.num_timesteps + (model.n_envs if ahead else 0))
            counter.join(scope.destination.session())

    @functools.wraps(original)
    def event(callback: Any, *args: Any, **kwargs: Any) -> Any:
        if scope.closed or not hasattr(callback, "model"):
            return original(callback, *args, **kwargs)
        count(callback, ahead=False)
        result = original(callback, *args, **kwargs)
        if step_follows:
            count(callback, ahead=True)
        return result

    return event
