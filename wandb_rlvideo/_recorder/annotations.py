"""What `annotate()` is given. It stays as it is, and on its device, unless a clip needs it."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from .._messages import describe, say_once
from .._signals import REWARD, Values
from .._video.frames import to_array

MOST_SIGNALS, LONGEST_VECTOR = 32, 256


class Annotations(NamedTuple):
    """Those of one step."""

    given: Mapping[str, object]
    row: int = 0  # of the followed sub-env,
    batch_size: int = 1  # among this many


def merged(
    earlier: Annotations | None, given: Mapping[str, object], *, copy: bool
) -> Mapping[str, object]:
    """`copy` during a clip, since the step may overwrite an array. It waits for no device."""
    given = _copied(given) if copy else given
    return {**earlier.given, **given} if earlier else given


def _copied(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {name: _copied(each) for name, each in value.items()}
    if hasattr(value, "detach"):
        return value.detach().clone()
    return value.copy() if isinstance(value, np.ndarray | list) else value


def by_step(
    annotations: Annotations | None, lengths: Collection[int]
) -> Callable[[int], Annotations | None]:
    """For a call of several steps: a value with one of these `lengths` has an entry for each."""

    def at(index: int) -> Annotations | None:
        given = {}
        for name, value in _flattened(annotations.given if annotations else {}):
            if (length := _length(value) or 0) > 1 and length in lengths:
                given[name] = value[index]
            elif index == 0:
                given[name] = value
        return Annotations(given) if given else None

    return at


def _length(value: Any) -> int | None:
    """Along its first axis, if it has one."""
    has_axis = isinstance(value, list | tuple) or len(getattr(value, "shape", ())) > 0
    return len(value) if has_axis else None


def _flattened(given: Mapping[str, object], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """A dict, such as one by agent, gives a signal for each of its keys. None is a gap."""
    for name, value in given.items():
        if isinstance(value, Mapping):
            yield from _flattened(value, f"{prefix}{name}/")
        elif value is not None:
            yield f"{prefix}{name}", value


class AnnotationReader:
    """For one clip, through which each signal has to keep its shape."""

    def __init__(self) -> None:
        self._shapes: dict[str, tuple[int, ...]] = {}

    def read(self, annotations: Annotations) -> dict[str, Values]:
        """What is wrong is left out, and named once."""
        signals = {}
        for name, value in _flattened(annotations.given):
            try:
                signals[name] = self._checked(name, _numbers(_own_row(value, annotations)))
            except Exception as error:
                cause = error if isinstance(error, _Unfit) else describe(error)
                topic = "annotate", name if len(self._shapes) < MOST_SIGNALS else None
                say_once(topic, f"annotate() left {name!r} out, and training goes on: {cause}.")
        return signals

    def _checked(self, name: str, values: Values) -> Values:
        if name == REWARD:
            raise _Unfit("a clip keeps the env's own rewards under that name, so choose another")
        if name not in self._shapes and len(self._shapes) == MOST_SIGNALS:
            raise _Unfit(f"a clip holds at most {MOST_SIGNALS} signals")
        if (shape := self._shapes.setdefault(name, values.shape)) != values.shape:
            raise _Unfit(f"its shape changed from {shape} to {values.shape} within a clip")
        return values


class _Unfit(ValueError):
    """A value that can't be a signal."""


def _own_row(value: Any, annotations: Annotations) -> object:
    length = _length(value)
    if annotations.batch_size == 1 or length is None:  # one number stands for every sub-env
        return value
    if length not in (1, annotations.batch_size):
        shape = tuple(getattr(value, "shape", (length,)))
        raise _Unfit(f"it needs a row for each of {annotations.batch_size} envs, got shape {shape}")
    return value[annotations.row if length > 1 else 0]


def _numbers(value: Any) -> Values:
    if isinstance(value, list | tuple) and len(value) <= LONGEST_VECTOR:
        value = [to_array(item) for item in value]
    shape = tuple(np.shape(value))
    sides = [side for side in shape if side != 1]
    if len(sides) > 1 or not all(0 < side <= LONGEST_VECTOR for side in sides):
        raise _Unfit(f"it must be a number or up to {LONGEST_VECTOR} of them, got shape {shape}")
    if (array := to_array(value)).dtype.kind in "OSUc":
        raise _Unfit(f"it must hold real numbers, got {value!r:.60}")
    return array.astype(np.float64).reshape(sides)
