"""Who is calling: an env doesn't know its outer wrappers, or the trainer that steps it."""

from __future__ import annotations

import sys
from collections.abc import Collection, Iterator
from types import FrameType
from typing import Any

from .layers import is_a


def call_stack() -> Iterator[FrameType]:
    """The calls that this thread is in, innermost first."""
    frame: FrameType | None = sys._getframe(1)
    while frame:
        yield frame
        frame = frame.f_back


def frames_in(functions: Collection[str]) -> Iterator[FrameType]:
    """Those of the stack that are calls of `functions`."""
    return (frame for frame in call_stack() if frame.f_code.co_name in functions)


def callers_in(methods: Collection[str]) -> Iterator[Any]:
    """The objects in whose `methods` this thread is, innermost first."""
    callers = (frame.f_locals.get("self") for frame in frames_in(methods))
    return (caller for caller in callers if caller is not None)


def callers_of_class(class_names: Collection[str], methods: Collection[str]) -> Iterator[Any]:
    """Those of `callers_in(methods)` that are of one of these classes."""
    return (caller for caller in callers_in(methods) if is_a(caller, *class_names))
