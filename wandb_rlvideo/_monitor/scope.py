"""What all hooks share while a monitor is on."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from fnmatch import fnmatch
from pathlib import Path

from .._background import TaskQueue
from .._envs.taps import Taps
from .._wandb.destination import Destination

Globs = str | os.PathLike[str] | Iterable[str | os.PathLike[str]] | None


@dataclass
class Scope:
    destination: Destination
    include: tuple[str, ...] | None = None
    exclude: tuple[str, ...] = ()
    start_in_worker: Callable[[], object] | None = None  # picklable
    # Others may hold on to a hook that we have removed, so each one checks this.
    closed: bool = False
    taps: Taps = field(default_factory=Taps)
    line: TaskQueue = field(default_factory=TaskQueue)

    def wants(self, file: Path) -> bool:
        included = self.include is None or _matches(file, self.include)
        return included and not _matches(file, self.exclude)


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
