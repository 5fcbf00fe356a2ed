"""Reaching one sub-env of a vector env, in this process or in a worker."""

from __future__ import annotations

import pickle
import secrets
import sys
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, TypeVar, cast

from .._base import forks
from .._base.messages import describe
from .layers import Env, layers, locals_of, weak_env

_attached: dict[str, object] = forks.emptied_after_fork({})  # in a worker, for its parent

T = TypeVar("T")
Answer = tuple[object, Exception | None]

_AGENT_NAME = "wandb_rlvideo_agent"


def is_followed_from_parent() -> bool:
    return bool(_attached)


class SubEnv:
    """One in this process."""

    def __init__(self, env: Env) -> None:
        self._env = weak_env(env)

    def run(self, function: Callable[..., T], *args: object) -> T:
        """Return `function(env, *args)`, called in the env's process."""
        return function(self._env(), *args)

    def attach(self, factory: Callable[..., T], *args: object) -> T:
        """Keep `factory(env, *args)` in the env's process. Its methods can be called from here."""
        return self.run(factory, *args)


class WorkerGone(RuntimeError):
    """The worker has exited, or is in the middle of another request."""


class WorkerEnv(SubEnv):
    """Uses the vector env's own "call a method" request, but on this one worker's pipe."""

    def __init__(self, vector: Env, index: int) -> None:
        super().__init__(vector)
        self._index = index

    def run(self, function: Callable[..., T], *args: object) -> T:
        result, error = self._ask(function, *args)
        if error:
            raise error
        return cast(T, result)

    def attach(self, factory: Callable[..., T], *args: object) -> T:
        self.run(_keep, name := secrets.token_hex(8), factory, *args)
        return cast(T, _Remote(partial(self.run, _call_kept, name)))

    def _ask(self, function: Callable[..., object], *args: object) -> Answer:
        # The request can only name an attribute of the env, so it has one for a moment.
        self._request(("__setattr__", (_AGENT_NAME, _agent), {}))
        answer: Answer = self._request((_AGENT_NAME, (function, *args), {}))
        return answer

    def _request(self, request: object) -> Any:
        vector = self._env()
        if vector is None or self._is_busy(vector):
            raise WorkerGone("the vector env is closed or in mid-step")
        try:
            # No time-out: an answer left in the pipe would be taken for the next step's.
            return self._call(vector, request)
        except (OSError, EOFError) as error:
            raise WorkerGone(describe(error)) from None

    def _is_busy(self, vector: Env) -> bool:
        """Or closed."""
        raise NotImplementedError

    def _call(self, vector: Env, request: object) -> object:
        raise NotImplementedError


class _Remote:
    def __init__(self, call: Callable[..., object]) -> None:
        self._call = call

    def __getattr__(self, method: str) -> Callable[..., object]:
        return partial(self._call, method)


def _agent(function: Callable[..., object], *args: object) -> Answer:
    return attempt(_run_in_loop, locals_of(sys._getframe(1)), function, *args)


def _run_in_loop(loop: Mapping[str, Any], function: Callable[..., object], *args: object) -> object:
    for layer in layers(env := loop["env"]):  # as every worker's loop calls it
        layer.__dict__.pop(_AGENT_NAME, None)
    return function(env, *args)


def attempt(function: Callable[..., object], *args: object) -> Answer:
    """Runs our functions in a worker, and catches their errors, which would end the worker."""
    try:
        return function(*args), None
    except Exception as error:
        try:
            return None, pickle.loads(pickle.dumps(error))
        except Exception:
            return None, RuntimeError(describe(error))


def _keep(env: Env, name: str, factory: Callable[..., object], *args: object) -> None:
    _attached[name] = factory(env, *args)


def _call_kept(env: Env, name: str, method: str, *args: object) -> object:
    return getattr(_attached[name], method)(*args)
