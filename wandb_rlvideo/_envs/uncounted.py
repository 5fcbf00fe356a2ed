"""Noticing that a script steps envs which we don't count, as when `record()` wraps just one."""

from __future__ import annotations

import gc
import sys
import weakref

from .._process import process
from .adapter import Adapter
from .layers import Env, attribute, beneath_proxies, is_a, layers

_SIGNS = (("wrappers", "OrderEnforcing"), ("vector", "AsyncVectorEnv"))  # in Gymnasium and gym


class UncountedEnvs:
    """The other envs that existed when this was made. It looks at them, and changes nothing."""

    def __init__(self, env: Env, api: type[Adapter]) -> None:
        parts = _parts(env)
        # In a vector env that we can't look into, its own sub-envs would pass for others.
        may_hold_envs = api.batch_size(env) > 1 or api.is_heard_in_place
        is_opaque = may_hold_envs and attribute(env, "envs") is None
        classes = () if is_opaque else (parts[-1].__class__, *_sign_classes())
        found = gc.get_referrers(*classes) if classes else []
        self._others = [weakref.ref(each) for each in found if type(each) in classes]

    def any_in_use(self) -> bool:
        """After it has answered True, it has no more to look at."""
        if not self._in_use():
            return False
        counted = {id(part) for env in process.env_counters for part in _parts(env)}
        self._others = [other for other in self._others if id(other()) not in counted]
        if not self._in_use():
            return False
        gc.collect()  # they may be garbage
        if in_use := self._in_use():
            self._others = []
        return in_use

    def _in_use(self) -> bool:
        return any(map(_is_in_use, (other() for other in self._others)))


def _sign_classes() -> list[type]:
    modules = (
        (sys.modules.get(f"{gym}.{m}"), n) for gym in ("gymnasium", "gym") for m, n in _SIGNS
    )
    return [getattr(module, name) for module, name in modules if module]


def _parts(env: Env) -> list[Env]:
    found = [beneath_proxies(layer) for layer in layers(env)]
    members = attribute(env, "envs")
    members = members if isinstance(members, list | tuple) else ()
    return found + [part for each in members for part in _parts(each)]


def _is_in_use(env: Env) -> bool:
    """An env from `gym.make` tells whether it was reset. Any other is taken to have been."""
    if is_a(env, "OrderEnforcing"):
        return bool(vars(env).get("_has_reset"))
    return env is not None and not attribute(env, "spec") and not attribute(env, "closed")
