"""What all hooks share while a monitor is on."""

from __future__ import annotations

import os
import weakref
from collections.abc import Callable, Iterable
from fnmatch import fnmatch
from pathlib import Path

from .._background import TaskQueue
from .._envs.binding import Binding
from .._envs.counting import EnvClock
from .._envs.intercept import Interceptions
from .._identity_map import IdentityMap
from .._steps.counter import StepCounter
from .._wandb.destination import Destination

Globs = str | os.PathLike[str] | Iterable[str | os.PathLike[str]] | None


class MonitorState:
    def __init__(self) -> None:
        self.closed = False  # others may hold on to a hook that we have removed, so each checks
        self.interceptions = Interceptions()
        self.bindings: weakref.WeakSet[Binding] = weakref.WeakSet()
        self.clocks: IdentityMap[EnvClock] = IdentityMap()  # of envs that have no recorder
        self.model_counters: IdentityMap[StepCounter] = IdentityMap()
        self.queue = TaskQueue()
        self.configure(Destination())

    def configure(
        self,
        destination: Destination,
        include: tuple[str, ...] | None = None,
        exclude: tuple[str, ...] = (),
        start_in_worker: Callable[[], object] | None = None,  # picklable
    ) -> None:
        self.destination, self.start_in_worker = destination, start_in_worker
        self._include, self._exclude = include, exclude

    def close(self) -> None:
        self.closed = True
        self.interceptions.remove()
        for binding in list(self.bindings):
            binding.detach()

    def wants(self, file: Path) -> bool:
        included = self._include is None or _matches(file, self._include)
        return included and not _matches(file, self._exclude)


def parse_globs(name: str, globs: Globs) -> tuple[str, ...] | None:
    if globs is None:
        return None
    try:
        listed = [globs] if isinstance(globs, str | os.PathLike) else globs
        return tuple(os.path.normpath(os.path.expanduser(glob)) for glob in listed)
    except TypeError:
        raise TypeError(
            f'{name} must be a path glob such as "eval/*.mp4", or a list of them, got {globs!r}'
        ) from None


def _matches(file: Path, globs: tuple[str, ...]) -> bool:
    """A relative glob may match from any folder down."""
    patterns = [*(os.path.join("*", glob) for glob in globs), *map(os.path.abspath, globs)]
    return any(fnmatch(str(file), pattern) for pattern in patterns)
