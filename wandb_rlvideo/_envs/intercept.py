"""Listening in on a method of one object, with nothing of ours inside that object.

Whatever lay in the object would travel into its copies, and hold it in a cycle. So the method is
replaced in the object's class, by a dispatcher that knows the object by its identity.
"""

from __future__ import annotations

import functools
import inspect
import operator
import weakref
from collections.abc import Callable, Hashable
from types import MethodType
from typing import Any

from .._process import process
from .layers import is_proxy

# A listener is called as `listener(method, target, ...)`, and passes on `method(target, ...)`.
# It must not hold its target strongly.
Method = Callable[..., Any]


class Interceptions:
    """A group that is removed together. Each also goes when its target dies, and at exit."""

    def __init__(self) -> None:
        self._removers: dict[object, weakref.finalize[..., Any]] = {}

    def add(self, target: Any, name: str, listener: Method) -> weakref.finalize[..., Any]:
        """Route `target.name(...)` through `listener`, for as long as the result is `alive`."""
        while is_proxy(target):
            target = target.__wrapped__
        cls, token = type(target), object()
        with process.intercept_lock:
            dispatcher = vars(cls).get(name)
            if not isinstance(dispatcher, _Dispatcher):
                dispatcher = _Dispatcher(cls, name)
            key = dispatcher.add(target, token, listener)
        # The collector clears weak references before it calls `__del__`.
        lasts_as = cls if name == "__del__" else target
        self._removers[token] = weakref.finalize(lasts_as, self._remove, dispatcher, key, token)
        return self._removers[token]

    def remove(self) -> None:
        for remover in list(self._removers.values()):
            remover()

    def _remove(self, dispatcher: _Dispatcher, key: Hashable, token: object) -> None:
        self._removers.pop(token, None)
        with process.intercept_lock:
            dispatcher.remove(key, token)


class _Dispatcher:
    """Stands in a class for one method, while any instance has listeners."""

    def __init__(self, cls: type[Any], name: str) -> None:
        self._cls, self._name = cls, name
        self._is_inherited = name not in vars(cls)
        self._original = inspect.getattr_static(cls, name, _do_nothing)
        self._listeners: dict[Hashable, dict[object, Method]] = {}
        self._routes: dict[Hashable, Method] = {}  # the same, chained and ready to call
        is_usual = inspect.isfunction(self._original) and not self._is_inherited
        self._plain: Method = self._original if is_usual else self._call_bound

        @functools.wraps(getattr(cls, name, _do_nothing))
        def dispatch(target: object, /, *args: Any, **kwargs: Any) -> Any:
            return self._routes.get(id(target), self._plain)(target, *args, **kwargs)

        self._dispatch = dispatch

    def add(self, target: object, token: object, listener: Method) -> Hashable:
        own = vars(target).get(self._name)  # as after `env.step = jit(env.step)`
        key = id(target) if own is None else (id(target), id(own))
        self._set_listeners(key, {**self._listeners.get(key, {}), token: listener})
        setattr(self._cls, self._name, self)
        return key

    def remove(self, key: Hashable, token: object) -> None:
        self._set_listeners(key, {t: f for t, f in self._listeners[key].items() if t is not token})
        if not self._listeners and vars(self._cls).get(self._name) is self:
            if self._is_inherited:
                delattr(self._cls, self._name)
            else:
                setattr(self._cls, self._name, self._original)

    def __get__(self, target: object, owner: object = None) -> Any:
        if target is None:
            return self._dispatch
        own = vars(target).get(self._name)
        if own is not None and getattr(type(target), self._name) is self._dispatch:  # no `super()`
            if (key := (id(target), id(own))) not in self._listeners:
                return own
            return MethodType(self._chain(key, lambda _, /, *a, **k: own(*a, **k)), target)
        return (
            MethodType(self._dispatch, target) if id(target) in self._routes else self._bind(target)
        )

    # With these, we are asked even for an instance that has a method of its own.
    def __set__(self, target: object, value: object) -> None:
        vars(target)[self._name] = value

    def __delete__(self, target: object) -> None:
        if vars(target).pop(self._name, self) is self:
            raise AttributeError(self._name)

    def __reduce__(self) -> tuple[object, ...]:
        """cloudpickle saves a script's classes whole, and on loading writes into the live class.

        So this loads as whatever that class then holds, or else as the plain method.
        """
        return operator.methodcaller("get", self._name, self._original), (_VarsOf(self._cls),)

    def _bind(self, target: object) -> Any:
        if self._is_inherited:
            return getattr(super(self._cls, target), self._name, _do_nothing)
        bind = getattr(self._original, "__get__", None)
        return bind(target, type(target)) if bind else self._original

    def _call_bound(self, target: object, /, *args: Any, **kwargs: Any) -> Any:
        return self._bind(target)(*args, **kwargs)

    def _set_listeners(self, key: Hashable, listeners: dict[object, Method]) -> None:
        self._listeners[key] = listeners
        self._routes[key] = self._chain(key, self._plain)
        if not listeners:
            del self._routes[key], self._listeners[key]

    def _chain(self, key: Hashable, method: Method) -> Method:
        for listener in self._listeners.get(key, {}).values():
            method = functools.partial(listener, method)
        return method


class _VarsOf:
    def __init__(self, cls: type) -> None:
        self._cls = cls

    def __reduce__(self) -> tuple[object, ...]:
        return vars, (self._cls,)


def _do_nothing(*_: object) -> None:
    """The `__del__` of a class that has none."""
