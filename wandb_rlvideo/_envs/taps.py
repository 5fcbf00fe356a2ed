"""Listening in on one object's method, without touching its class or its other instances."""

from __future__ import annotations

import inspect
import weakref
from collections.abc import Callable
from functools import partial
from typing import Any, Generic, TypeVar

T = TypeVar("T")


class _Tap(partial[Any]):
    """Its last argument is the method that it stands in front of."""

    def __reduce__(self) -> Any:
        """A copied or pickled env gets its plain method back."""
        return partial, (self.args[-1],)


def takes_action_only(env: Any) -> bool:
    try:
        return list(inspect.signature(env.__class__.step).parameters)[1:] == ["action"]
    except (AttributeError, TypeError, ValueError):
        return False


class Taps:
    """A group of taps that are removed together."""

    def __init__(self) -> None:
        self._placed: dict[int, tuple[weakref.ref[Any], str, weakref.ref[_Tap]]] = {}
        self._extras: list[weakref.WeakMethod[Callable[[], None]]] = []

    def add(self, target: Any, name: str, listener: Callable[..., Any]) -> Callable[[], object]:
        """Route `target.name(...)` through `listener(method, ...)`. Returns a weak reference."""
        tap = _Tap(listener, getattr(target, name))
        setattr(target, name, tap)
        forget = partial(self._placed.pop, id(tap))
        self._placed[id(tap)] = (weakref.ref(target), name, weakref.ref(tap, forget))
        return weakref.ref(tap)

    def add_to_step(
        self, env: Any, listener: Callable[[Any, Any], Any], name: str = "step"
    ) -> Callable[[], object]:
        """`listener(step, action)` costs much less than one that passes any arguments on."""
        if name == "step" and takes_action_only(env):
            return self.add(env, name, listener)

        def any_arguments(step: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
            return listener(lambda _: step(*args, **kwargs), args[0] if args else None)

        return self.add(env, name, any_arguments)

    def on_remove(self, method: Callable[[], None]) -> None:
        """Have `remove` call a bound method too, if its object is still alive by then."""
        self._extras = [*(ref for ref in self._extras if ref()), weakref.WeakMethod(method)]

    def remove(self) -> None:
        while self._extras:
            if method := self._extras.pop()():
                method()
        while self._placed:
            _, (target_ref, name, tap_ref) = self._placed.popitem()
            target, tap = target_ref(), tap_ref()
            if target is not None and tap is not None:
                _unlink(target, name, tap)


def _unlink(target: Any, name: str, tap: _Tap) -> None:
    method, above = tap.args[-1], vars(target).get(name)
    if above is tap:
        delattr(target, name)
        if getattr(target, name, None) != method:
            setattr(target, name, method)
        return
    while isinstance(above, _Tap):
        if above.args[-1] is tap:
            above.__setstate__((above.func, (*above.args[:-1], method), None, None))  # type: ignore[attr-defined]
        above = above.args[-1]


class Notes(Generic[T]):
    """A value for each of some objects, kept outside them, and dropped when they die."""

    def __init__(self) -> None:
        self._by_id: dict[int, tuple[weakref.ref[Any], T]] = {}  # envs need not be hashable

    def get(self, target: object) -> T | None:
        note = self._by_id.get(id(target))
        return None if note is None else note[1]

    def set(self, target: object, value: T) -> None:
        forget = partial(self._by_id.pop, id(target))
        self._by_id[id(target)] = (weakref.ref(target, forget), value)

    def values(self) -> list[T]:
        return [value for _, value in self._by_id.copy().values()]
