"""Hooks on envs that have no recorder: they count the global step, and note recent episodes."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from .._envs.counting import EnvClock, envs_on_stack
from .._envs.layers import Env, is_plumbing
from .._identity_map import IdentityMap
from .._messages import guard
from .._process import process
from .._steps.counter import StepCounter
from . import recorders
from .recent import EpisodeLog
from .state import MonitorState


def _before(original: Any, state: MonitorState, listener: Callable[[Any], None]) -> Any:
    @functools.wraps(original)
    def hooked(self: Any, *args: Any, **kwargs: Any) -> Any:
        if not state.closed:
            with guard("counting steps"):
                listener(self)
        return original(self, *args, **kwargs)

    return hooked


def _count(env: Env, state: MonitorState) -> EnvClock:
    clock = state.clocks.get(env)
    if clock is None:
        state.clocks.set(env, clock := EnvClock())
    clock.follow(env, state.destination.session(), state.interceptions)
    return clock


def counted_reset(original: Any, state: MonitorState) -> Any:
    """For the resets that an env API lists in `monitored_resets`."""

    def listener(env: Env) -> None:
        _count(env, state)
        if process.broadcaster:
            process.broadcaster.add_vector(env)

    return _before(original, state, listener)


def base_reset(original: Any, state: MonitorState) -> Any:
    """For `Env.reset`, which envs call to seed themselves. It finds those not from `gym.make`."""

    def listener(env: Env) -> None:
        if getattr(env, "spec", None) is None and not recorders.inside_recorder():
            _count(env, state)

    return _before(original, state, listener)


def made_reset(original: Any, state: MonitorState) -> Any:
    """For `OrderEnforcing.reset`, since `gym.make` puts that wrapper around every env."""
    logs: IdentityMap[EpisodeLog] = IdentityMap()

    def listener(env: Env) -> None:
        if recorders.inside_recorder():
            return
        own_clock = _count(env, state)
        log = logs.get(env)
        if log is None:
            made = env
            for caller in envs_on_stack():
                if is_plumbing(caller) and caller.env is made:
                    made = caller
            logs.set(env, log := EpisodeLog(made, own_clock, state))
        log.start()

    return _before(original, state, listener)


def sb3_event(original: Any, state: MonitorState) -> Any:
    """For a callback's events, at which we read SB3's own counter.

    SB3 adds to it after the env's step, during which a recorder ends its video. So while a step
    is coming, ours runs that one step ahead.
    """
    step_follows = original.__name__ in ("on_rollout_start", "on_step")

    def count(callback: Any, ahead: bool) -> None:
        with guard("counting steps"):
            model = callback.model
            if (counter := state.model_counters.get(model)) is None:
                state.model_counters.set(model, counter := StepCounter(model, "sb3"))
            counter.set(model.num_timesteps + (model.n_envs if ahead else 0))
            counter.join(state.destination.session())

    @functools.wraps(original)
    def event(callback: Any, *args: Any, **kwargs: Any) -> Any:
        if state.closed or not hasattr(callback, "model"):
            return original(callback, *args, **kwargs)
        count(callback, ahead=False)
        result = original(callback, *args, **kwargs)
        if step_follows:
            count(callback, ahead=True)
        return result

    return event
