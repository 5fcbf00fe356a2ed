"""Hearing an env through its own methods, where its framework would go round a wrapper of ours."""

from __future__ import annotations

import weakref
from functools import partial
from typing import Any

from .._envs.dispatcher import Method
from .._envs.intercept import Interceptions
from .._envs.layers import Env, beneath_proxies
from .._messages import guard
from .._process import process
from .env_recorder import EnvRecorder


def hear_in_place(env: Env, recorder: EnvRecorder, key: str) -> None:
    """`recorder` replaces an earlier one with that key, as when a notebook's cell is run again."""
    by_key = process.heard_in_place.setdefault(beneath_proxies(env), dict)
    if earlier := by_key.get(key):
        earlier.stop()
    by_key[key] = InPlace(env, recorder)


class InPlace:
    """It lasts as long as the env, or until it is stopped."""

    def __init__(self, env: Env, recorder: EnvRecorder) -> None:
        env, api = beneath_proxies(env), recorder.adapter
        self._recorder = recorder
        self._is_in_call = False  # a reset inside a step shows in that step's result
        self._interceptions = Interceptions()  # not the recorder's, since a closed env may work on
        recorder.count(env)
        listeners: dict[str, Method] = {"close": self._close}
        listeners |= dict.fromkeys(api.heard_methods(env), self._step)
        listeners |= dict.fromkeys(api.reset_methods, self._reset)
        for name, listener in listeners.items():
            if hasattr(type(env), name):
                self._interceptions.add(env, name, partial(self._outermost, listener))
        self._dropping = weakref.finalize(env, recorder.drop)
        self._dropping.atexit = False

    def stop(self) -> None:
        self._dropping.detach()
        self._interceptions.remove()
        self._recorder.close()

    def _outermost(self, listener: Method, method: Method, /, *args: Any, **kwargs: Any) -> Any:
        if self._is_in_call:
            return method(*args, **kwargs)
        self._is_in_call = True
        try:
            return listener(method, *args, **kwargs)
        finally:
            self._is_in_call = False

    def _reset(self, reset: Method, env: Env, /, *args: Any, **kwargs: Any) -> Any:
        return self._recorder.reset(reset, env, *args, **kwargs)

    def _step(self, step: Method, env: Env, /, *args: Any, **kwargs: Any) -> Any:
        with guard("following the env's step"):
            self._recorder.adapter.before_step()
            self._recorder.start(env)
        result = step(env, *args, **kwargs)
        self._recorder.after_step(result)
        return result

    def _close(self, close: Method, /, *args: Any, **kwargs: Any) -> Any:
        self._recorder.close()
        return close(*args, **kwargs)
