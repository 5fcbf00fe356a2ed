"""Reaching one sub-env of a vector env, in this process or in a worker."""

from __future__ import annotations

import itertools
import pickle
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from .._messages import describe
from .._process import process
from .layers import Env, is_a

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
        self._env = env

    def run(self, function: Callable[..., Any], *args: Any) -> Any:
        return function(self._env, *args)

    def attach(self, factory: Callable[..., Any], *args: Any) -> Handle:
        attached = factory(self._env, *args)
        return Handle(lambda method, *args: getattr(attached, method)(*args))


class WorkerGone(RuntimeError):
    """The worker has exited, or is in the middle of another request."""


class _WorkerEnv(SubEnv):
    """Uses the vector env's own "call a method" request, but on this one worker's pipe."""

    def __init__(self, vector: Env, index: int) -> None:
        self._vector, self._index = vector, index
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
        vector = self._vector
        is_sb3 = hasattr(vector, "remotes")
        pipe = (vector.remotes if is_sb3 else vector.parent_pipes)[self._index]
        busy = vector.waiting if is_sb3 else vector._state.value != "default"
        if vector.closed or busy or pipe is None:
            raise WorkerGone("the vector env is closed or in mid-step")
        try:
            pipe.send(("env_method" if is_sb3 else "_call", (method, args, {})))
            # No time-out: an answer left in the pipe would be taken for the next step's.
            reply = pipe.recv()
        except (OSError, EOFError) as error:
            raise WorkerGone(describe(error)) from None
        if not is_sb3 and not reply[1]:
            raise WorkerGone("the env's worker has failed")
        return reply if is_sb3 else reply[0]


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


def sub_envs(vector: Env) -> list[SubEnv] | None:
    """The sub-envs of an unwrapped vector env; None if they aren't Python envs within reach."""
    if is_a(vector, "SyncVectorEnv", "DummyVecEnv"):
        return [LocalEnv(env) for env in vector.envs]
    # gym's first AsyncVectorEnv and baselines' SubprocVecEnv can't call a method in a worker.
    can_call = hasattr(vector.__class__, "call_async") or hasattr(vector.__class__, "env_method")
    if can_call and is_a(vector, "AsyncVectorEnv", "SubprocVecEnv"):
        return [_WorkerEnv(vector, index) for index in range(vector.num_envs)]
    return None
