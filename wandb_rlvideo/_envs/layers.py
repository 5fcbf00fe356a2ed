"""Looking at envs, their wrappers and their callers, without importing their libraries."""

from __future__ import annotations

import functools
import inspect
import os
import sys
import weakref
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from types import FrameType
from typing import Any

Env = Any

_MISSING = object()
_OUR_FOLDER = os.path.dirname(os.path.dirname(__file__)) + os.sep
# What `gym.make` adds. These leave rewards as they are, and end an episode only for good.
_PLUMBING = ("TimeLimit", "OrderEnforcing", "PassiveEnvChecker")


@functools.lru_cache(maxsize=256)
def _ancestry(cls: type) -> frozenset[str]:
    """Each name twice: as "Env", and as "gymnasium.Env" for those that other libraries use too."""
    names = ((str(each.__module__).partition(".")[0], each.__name__) for each in cls.__mro__)
    return frozenset(form for package, name in names for form in (name, f"{package}.{name}"))


def is_a(thing: object, *class_names: str) -> bool:
    return not _ancestry(thing.__class__).isdisjoint(class_names)  # type: ignore[arg-type]


def is_plumbing(layer: Env) -> bool:
    return is_a(layer, *_PLUMBING)


def first_method(env: Env, names: Sequence[str]) -> str:
    """The first of `names` that the class of `env` has."""
    return next((name for name in names if hasattr(env.__class__, name)), "step")


def layers(env: Env) -> list[Env]:
    """`env` and everything that it wraps, outermost first."""
    found = [env]
    while True:
        inner = _own(found[-1], "venv", _own(found[-1], "env", None))
        if inner is None or any(inner is layer for layer in found):
            return found
        if not hasattr(inner.__class__, "step") and forwarded(inner, "reset") is None:
            return found
        found.append(inner)


def wrapped(env: Env) -> list[Env]:
    """The `gym.Wrapper`s around `env`, outermost first, and last the env that they wrap."""
    found = layers(env)
    base = next((i for i, layer in enumerate(found) if not is_a(layer, "Wrapper")), len(found))
    return found[: base + 1]


def weak_env(env: Env) -> Callable[[], Env]:
    """A weak reference. If the script throws that wrapper away, it gives what was inside."""
    references = [weakref.ref(layer) for layer in wrapped(env)]
    return lambda: next((layer for each in references if (layer := each()) is not None), None)


def as_made(env: Env) -> Env:
    """The layer of `env` that `gym.make` returned: rewards are raw there, and games whole."""
    *wrappers, layer = wrapped(env)
    while wrappers and is_plumbing(wrappers[-1]):
        layer = wrappers.pop()
    return layer


def attribute(env: Env, name: str, default: Any = None) -> Any:
    """`name` from the first layer that has it."""
    for layer in layers(env):
        if (value := _own(layer, name, _MISSING)) is not _MISSING:
            return value
    return default


def _own(layer: Env, name: str, default: Any) -> Any:
    # Not `getattr`, since some wrappers warn if asked to forward a name.
    try:
        if is_proxy(layer):
            return _own(layer.__wrapped__, name, default)
        return object.__getattribute__(layer, name)
    except Exception:  # a property may raise anything, such as NotImplementedError
        return default


def forwarded(thing: object, name: str) -> Any:
    """Like `getattr` with a default, whatever error the thing has for a name that it lacks."""
    try:
        return getattr(thing, name)
    except Exception:
        return None


def named_arguments(
    env: Env, method: str, args: Sequence[object], keywords: Mapping[str, object]
) -> dict[str, Any]:
    """Those of a call of `env.method`, with the entries of its `options`.

    Take them before the call, since a vector env removes "reset_mask" from the options.
    """
    functions = (getattr(each.__class__, method, None) for each in (layers(env) if args else ()))
    codes = (getattr(inspect.unwrap(each), "__code__", None) for each in functions if each)
    names = next((c.co_varnames[1 : c.co_argcount] for c in codes if c and c.co_argcount > 1), ())
    named = {**dict(zip(names, args, strict=False)), **keywords}
    return {**options, **named} if isinstance(options := named.get("options"), Mapping) else named


def is_proxy(layer: Env) -> bool:
    """Whether `layer` is what `record()` returns, which gives its env's class as its own."""
    return type(layer) is not layer.__class__


def beneath_proxies(layer: Env) -> Env:
    while is_proxy(layer):
        layer = layer.__wrapped__
    return layer


def call_stack() -> Iterator[FrameType]:
    """The calls that this thread is in, innermost first."""
    frame: FrameType | None = sys._getframe(1)
    while frame:
        yield frame
        frame = frame.f_back


def is_ours(frame: FrameType) -> bool:
    return frame.f_code.co_filename.startswith(_OUR_FOLDER)


def frames_in(functions: Collection[str]) -> Iterator[FrameType]:
    """Those of the stack that are calls of `functions`."""
    return (frame for frame in call_stack() if frame.f_code.co_name in functions)


def locals_of(frame: FrameType) -> dict[str, Any]:
    """Before Python 3.13, a frame keeps the copy that it hands out, and all that is in it alive."""
    scope, code = frame.f_locals, frame.f_code
    found = dict(scope)
    # Not if the function has a reference of its own, from `locals()`, or a debugger may have.
    is_ours = type(scope) is dict and sys.getrefcount(scope) <= 3 and sys.gettrace() is None
    if is_ours and code.co_flags & inspect.CO_OPTIMIZED:
        for name in (*code.co_varnames, *code.co_cellvars, *code.co_freevars):
            scope.pop(name, None)
    return found


def callers_in(methods: Collection[str]) -> Iterator[Any]:
    """The objects in whose `methods` this thread is, innermost first."""
    callers = (locals_of(frame).get("self") for frame in frames_in(methods))
    return (caller for caller in callers if caller is not None)


def callers_of_class(class_names: Collection[str], methods: Collection[str]) -> Iterator[Any]:
    """Those of `callers_in(methods)` that are of one of these classes."""
    return (caller for caller in callers_in(methods) if is_a(caller, *class_names))
