"""Getting Ctrl-C past a `__del__` method, where Python would print it and carry on."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType
from typing import NoReturn


@contextmanager
def passing_on_ctrl_c() -> Iterator[None]:
    """For a `__del__`: Ctrl-C is raised at the next line of the code that dropped the object."""
    try:
        yield
    except KeyboardInterrupt:
        frame: FrameType | None = sys._getframe()
        while frame and _is_ours(frame):
            frame = frame.f_back
        if frame:
            # A signal can't be sent again instead: it would arrive while we are still in here.
            frame.f_trace = _interrupt
            sys.settrace(sys.gettrace() or (lambda *_: None))


def _is_ours(frame: FrameType) -> bool:
    package = frame.f_globals.get("__name__", "").partition(".")[0]
    return package in (__package__, "contextlib")


def _interrupt(*_: object) -> NoReturn:
    raise KeyboardInterrupt
