"""The handle that `monitor()` returns, which also holds what its hooks share."""

from __future__ import annotations

import os
import weakref
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from fnmatch import fnmatch
from functools import partial
from pathlib import Path

from .._base import forks
from .._base.background import TaskQueue
from .._base.identity_map import IdentityMap
from .._base.messages import guard
from .._envs import counting
from .._envs.adapter import Adapter
from .._envs.binding import Binding
from .._envs.counting import EnvClock
from .._envs.intercept import Interceptions
from .._envs.layers import Env, beneath_proxies, layers
from .._envs.registry import api_of
from .._film import env_recorder, video_files
from .._recorder.clock import Clock
from .._step.counts import StepCounter
from .._wandb import lifecycle
from .._wandb.destination import Destination
from .._wandb.session import Session
from .env_finder import EnvFinder
from .patching import Patcher, Target
from .purpose import PurposeReader, Role
from .recent import EpisodeLog

Globs = str | os.PathLike[str] | Iterable[str | os.PathLike[str]] | None
current: Monitor | None = None


def _set_current(monitor: Monitor | None) -> None:
    global current
    current = video_files.monitor = monitor
    env_recorder.note_clip = monitor.note_clip if monitor else None


def _note_use(reader: PurposeReader, counter: StepCounter, env: Env) -> None:
    role = reader.purpose_of(env, api_of(env) or Adapter).role
    counter.set_use(is_evaluating=role is Role.EVALUATION, is_ignored=role is Role.CHECK)


def _note_fork() -> None:
    if current:
        current.destination.is_inherited = True


forks.after_fork(_note_fork)


class _LastEpisodes(lifecycle.ClipSource):
    """Those of the envs that have no recorder, as a run ends."""

    def __init__(self, logs: IdentityMap[EpisodeLog]) -> None:
        self._logs = logs
        lifecycle.register(self)

    def wrap_up(self, session: Session | None) -> None:
        for log in filter(None, map(self._logs.get, self._logs)):
            log.count_cut_off()


class Monitor:
    """`close()` it, or use it in `with`. The rest is for our own hooks."""

    def __init__(self, targets: Sequence[Target]) -> None:
        self.closed = False
        self.closers: list[Callable[[], None]] = []
        self.finder: EnvFinder | None = None
        self.interceptions = Interceptions()
        self.bindings: weakref.WeakSet[Binding] = weakref.WeakSet()
        self.clocks: IdentityMap[EnvClock] = IdentityMap()  # of envs that have no recorder
        self.logs: IdentityMap[EpisodeLog] = IdentityMap()
        # For a base env, the layer whose resets we follow, if that is not by way of `Env.reset`.
        self.followed_at: IdentityMap[Callable[[], object]] = IdentityMap()
        self.followed: IdentityMap[str] = IdentityMap()  # other libraries' recorders
        self.clock = Clock(lambda: self.destination)
        self.queue = TaskQueue()
        self.has_skipped_temporary = False
        self.temporary_names: deque[str] = deque(maxlen=256)  # the latest that `tempfile` gave
        self._last_episodes = _LastEpisodes(self.logs)
        self.configure(Destination())
        self.patcher = Patcher(targets, self)
        self._extras = Patcher((), self)

    def configure(
        self,
        destination: Destination,
        include: tuple[str, ...] | None = None,
        exclude: tuple[str, ...] = (),
        start_in_worker: Callable[[], object] | None = None,  # picklable
    ) -> None:
        self.destination, self.start_in_worker = destination, start_in_worker
        self._include, self._exclude = include, exclude

    def make_current(self) -> None:
        _set_current(self)

    def set_finder(self, finder: EnvFinder | None) -> None:
        if self.finder:
            self.finder.close()
        self.finder = finder
        counting.note_use = None if finder else partial(_note_use, PurposeReader())

    def patch_extras(self, targets: Sequence[Target]) -> None:
        """Patch `targets` too, in the place of earlier extras."""
        if targets != self._extras.targets:
            self._extras.undo()
            self._extras = Patcher(targets, self)

    def close(self) -> None:
        """Undo the patches. Videos that are already written still reach their run."""
        if self.closed:
            return
        if self.finder:
            self.finder.close()
        for closer in self.closers:
            with guard("closing the monitor"):
                closer()
        with forks.lock:
            if not self.closed:
                self.closed = True
                _set_current(None)
                counting.note_use = None
                self.interceptions.remove()
                for binding in list(self.bindings):
                    binding.detach()
                self._extras.undo()
                self.patcher.undo()

    def __enter__(self) -> Monitor:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def key_for(self, counter: StepCounter | None = None) -> str:
        """The key for a video of the env of `counter`, or else of the env that was reset last."""
        key = self.destination.key
        return self.finder.key_for(key, counter) if self.finder else key

    def note_clip(self, env: Env, clip_id: str) -> None:
        """We have begun to film `env`."""
        for log in filter(None, (self.logs.get(beneath_proxies(each)) for each in layers(env))):
            log.note_clip(clip_id)

    def is_temporary(self, file: Path) -> bool:
        """Whether `tempfile` named it or its folder, and `include=` doesn't ask for it."""
        here = os.getcwd()
        names = (name for name in self.temporary_names.copy() if not here.startswith(name))
        return self._include is None and str(file).startswith(tuple(names))

    def wants(self, file: Path) -> bool:
        included = self._include is None or _matches(file, self._include)
        return included and not _matches(file, self._exclude)


class NoMonitor(Monitor):
    """The handle while we are switched off."""

    def __init__(self) -> None:
        self.closed = True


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
