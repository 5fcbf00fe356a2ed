"""Hooks on envs that have no recorder: they count the global step, and note recent episodes."""

from __future__ import annotations

import weakref
from collections.abc import Sequence
from functools import partial
from typing import Any

from .._base.messages import guard, say_once
from .._envs.apis.vec_env import ModelSteps
from .._envs.counting import EnvClock, envs_on_stack
from .._envs.intercept import Method
from .._envs.layers import Env, attribute, callers_in, is_plumbing, wrapped
from . import workers
from .env_finder import EnvFinder
from .monitor import Monitor
from .recent import EpisodeLog
from .recorders import inside_recorder


def _count(monitor: Monitor, env: Env) -> EnvClock:
    clock = monitor.clocks.setdefault(env, lambda: EnvClock(lambda: monitor.destination))
    clock.follow(env, monitor.interceptions)
    return clock


def env_base_class(resets: Sequence[str], finder: EnvFinder, _: Monitor, base: type) -> type:
    """For an env API's base class. It stays as it is, and its subclasses are listened to."""
    if names := [name for name in resets if hasattr(base, name)]:
        finder.classes.listen(base, names, finder.on_reset)
    else:
        finder.classes.listen(base, ["__init__"], finder.on_init)
    return base


def trainer_class(finder: EnvFinder, _: Monitor, base: type) -> type:
    finder.classes.listen(base, ["__init__"], finder.on_trainer)
    return base


def xla_handles(_: Monitor, xla: Method, /, *args: Any, **kwargs: Any) -> Any:
    """For a pool's `xla`. Otherwise the user would learn only at the end of the job."""
    say_once(
        "xla",
        "an env that is stepped through xla() can't be filmed from outside, since its steps are "
        "taken inside jit. Pass one env's observations and rewards to a wandb_rlvideo.Recorder.",
    )
    return xla(*args, **kwargs)


def counted_reset(monitor: Monitor, reset: Method, env: Env, /, *args: Any, **kwargs: Any) -> Any:
    """For the resets that an env API lists in `monitored_resets`."""
    with guard("counting steps"):
        _count(monitor, env)
        if workers.broadcaster:
            workers.broadcaster.add_vector(env)
    return reset(env, *args, **kwargs)


def made_reset(monitor: Monitor, reset: Method, env: Env, /, *args: Any, **kwargs: Any) -> Any:
    """For `OrderEnforcing.reset`, since `gym.make` puts that wrapper around every env."""
    with guard("counting steps"):
        monitor.followed_at.set(wrapped(env)[-1], weakref.ref(env))
        _start_episode(monitor, env)
    log = monitor.logs.get(env)
    return log.hear_reset(reset, env, *args, **kwargs) if log else reset(env, *args, **kwargs)


def base_reset(monitor: Monitor, reset: Method, env: Env, /, *args: Any, **kwargs: Any) -> Any:
    """For `Env.reset`, which envs call to seed themselves. It finds those not from `gym.make`."""
    with guard("counting steps"):
        wrapper = monitor.followed_at.get(env)
        if not (wrapper and wrapper()):
            _start_episode(monitor, env)
    return reset(env, *args, **kwargs)


def follow_callers(monitor: Monitor) -> None:
    """Call as a file is written. If an unknown wrapper does that, follow its env from now on."""
    for wrapper in callers_in(("step", "reset", "close")):
        layers = [wrapper]
        while _is_env(inner := _inner(layers[-1])) and not any(inner is each for each in layers):
            layers.append(inner)
        is_followed = any(map(monitor.logs.get, layers)) or any(
            map(monitor.followed_at.get, layers)
        )
        if _is_env(base := layers[-1]) and not (is_followed or attribute(base, "num_envs")):
            monitor.followed_at.set(base, weakref.ref(base))
            monitor.interceptions.add(base, "reset", partial(made_reset, monitor))


def _inner(wrapper: object) -> Env:
    attributes = getattr(wrapper, "__dict__", {})
    return attributes.get("env", attributes.get("_env"))


def _is_env(thing: object) -> bool:
    return hasattr(thing, "__dict__") and all(hasattr(type(thing), n) for n in ("step", "reset"))


def _start_episode(monitor: Monitor, env: Env) -> None:
    if not inside_recorder():
        clock, group = _count(monitor, env), monitor.interceptions

        def key() -> str:
            return monitor.key_for(clock.counter)

        monitor.logs.setdefault(env, lambda: EpisodeLog(_made(env), clock, key, group)).start()


def _made(env: Env) -> Env:
    for caller in envs_on_stack():
        if is_plumbing(caller) and caller.env is env:
            env = caller
    return env


def sb3_event(monitor: Monitor, event: Method, callback: Any, /, *args: Any, **kw: Any) -> Any:
    """For a callback's start and end of training, from which on we read SB3's own counter."""
    with guard("counting steps"):
        if (model := getattr(callback, "model", None)) is not None:
            monitor.destination.session().rule.framework = ModelSteps(model)
            if workers.broadcaster:
                workers.broadcaster.post()
    return event(callback, *args, **kw)
