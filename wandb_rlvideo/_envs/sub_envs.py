"""Reaching one sub-env of a vector env, in this process or in a worker."""

from __future__ import annotations

import itertools
import pickle
import sys
import weakref
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from .._messages import describe
from .._process import process
from .layers import Env

_AGENT_NAME = "wandb_rlvideo_agent"
_handle_numbers = itertools.count()


class SubEnv:
    def run(self, function: Callable[..., Any], *args: Any) -> Any:
        """Return `function(env, *args)`, called in the env's process."""
        raise NotImplementedError

    def attach(self, factory: Callable[..., Any], *args: Any) -> Handle:
        """Keep `factory(env, *args)` in the env's process."""
        raise NotImplementedError


class Handle:
    """`handle("method", *args)` calls the object that `SubEnv.attach` made."""

    def __init__(self, call: Callable[..., Any]) -> None:
        self._call = call

    def __call__(self, method: str, *args: Any) -> Any:
        return self._call(method, *args)

    def close(self) -> None:
        with suppress(WorkerGone):
            self._call("close")


class LocalEnv(SubEnv):
    def __init__(self, env: Env) -> None:
        self._env = weakref.ref(env)

    def run(self, function: Callable[..., Any], *args: Any) -> Any:
        return function(self._env(), *args)

    def attach(self, factory: Callable[..., Any], *args: Any) -> Handle:
        attached = factory(self._env(), *args)
        return Handle(lambda method, *args: getattr(attached, method)(*args))


class WorkerGone(RuntimeError):
    """The worker has exited, or is in the middle of another request."""


class WorkerEnv(SubEnv):
    """Uses the vector env's own "call a method" request, but on this one worker's pipe."""

    def __init__(self, vector: Env, index: int) -> None:
        self._vector, self._index = weakref.ref(vector), index
        self._has_agent = False

    def run(self, function: Callable[..., Any], *args: Any) -> Any:
        if not self._has_agent:
            self._request("__setattr__", _AGENT_NAME, _Agent())
            self._has_agent = True
        result, error = self._request(_AGENT_NAME, function, *args)
        if error:
            raise error
        return result

    def attach(self, factory: Callable[..., Any], *args: Any) -> Handle:
        number = next(_handle_numbers)
        self.run(_keep, number, factory, *args)
        return Handle(lambda method, *args: self.run(_call_kept, number, method, *args))

    def _request(self, method: str, *args: Any) -> Any:
        vector = self._vector()
        if vector is None or vector.closed or self._is_busy(vector):
            raise WorkerGone("the vector env is closed or in mid-step")
        try:
            # No time-out: an answer left in the pipe would be taken for the next step's.
            return self._call(vector, (method, args, {}))
        except (OSError, EOFError) as error:
            raise WorkerGone(describe(error)) from None

    def _is_busy(self, vector: Env) -> bool:
        raise NotImplementedError

    def _call(self, vector: Env, request: object) -> Any:
        raise NotImplementedError


class _Agent:
    """Runs our functions in a worker, and catches their errors, which would end the worker."""

    def __call__(self, function: Callable[..., Any], *args: Any) -> tuple[Any, Exception | None]:
        try:
            # The request has no way to pass the env, but every worker loop calls it `env`.
            result = function(sys._getframe(1).f_locals["env"], *args)
            return result, None
        except Exception as error:
            try:
                return None, pickle.loads(pickle.dumps(error))
            except Exception:
                return None, RuntimeError(describe(error))


def _keep(env: Env, number: int, factory: Callable[..., Any], *args: Any) -> None:
    process.attached[number] = factory(env, *args)


def _call_kept(env: Env, number: int, method: str, *args: Any) -> Any:
    return getattr(process.attached[number], method)(*args)
