"""Recorder hooks. Each follows a recorder's episodes, and claims the files that it writes."""

from __future__ import annotations

import functools
import os
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from operator import attrgetter
from pathlib import Path
from types import FrameType
from typing import Any

from .._envs.adapter import reset_options
from .._envs.choose import adapter_for
from .._envs.counting import EnvClock
from .._envs.lane import Audience, Onlooker
from .._envs.layers import is_gym3, layers
from .._envs.tally import Episode, outcome
from .._envs.taps import Notes
from .._messages import guard, report
from .._steps.clock import Moment
from .._steps.counter import names_evaluation
from .._wandb import lifecycle
from .._wandb.session import Session
from .intake import ClosedFile, take_in
from .scope import Scope

_STOP_METHODS = ("stop_recording", "close_video_recorder", "_stop_recording")
_START_METHODS = ("start_recording", "start_video_recorder")


def _stop(recorder: Any) -> None:
    for name in _STOP_METHODS:
        if hasattr(type(recorder), name):
            getattr(recorder, name)()
            return
    if inner := vars(recorder).get("video_recorder"):
        inner.close()


@dataclass(frozen=True)
class RecorderHook:
    """For a recorder's `reset`, or `act`: the first call sets a Watch on that recorder."""

    folder: Callable[[Any], Any] = attrgetter("video_folder")
    is_filming: Callable[[Any], Any] = attrgetter("recording")
    shown: Callable[[Any], list[int]] = lambda recorder: [0]  # the sub-envs in its picture
    numbers_episodes: bool = True  # whether its `episode_id` is the current episode's index
    forgets_at_reset: bool = False  # whether a reset drops the frames that it has so far

    def __call__(self, original: Any, scope: Scope) -> Any:
        watched: Notes[bool] = Notes()

        @functools.wraps(original)
        def first_call(recorder: Any, *args: Any, **kwargs: Any) -> Any:
            call: Callable[..., Any] = functools.partial(original, recorder)
            if not (scope.closed or watched.get(recorder)):
                watched.set(recorder, True)
                try:
                    call = Watch(recorder, self, scope).intercept(original.__name__, call)
                except (AttributeError, TypeError):
                    pass  # its library has changed; its files are still caught at their encoder
                except Exception as error:
                    report(f"watching {type(recorder).__name__}", error)
            return call(*args, **kwargs)

        return first_call


def _calls() -> Iterator[Watch]:
    """The recorders that this thread is inside, innermost first.

    Read off the call stack when needed, since keeping a list would cost time at every step.
    """
    frame: FrameType | None = sys._getframe()
    while frame:
        if frame.f_code is Watch._step.__code__ or frame.f_code is Watch._other.__code__:
            yield frame.f_locals["self"]
        frame = frame.f_back


def inside_recorder() -> bool:
    return any(_calls())


def claim(file: ClosedFile) -> bool:
    """Give `file` to the recorder that is writing it, if there is one."""
    return any(watch.claim(file) for watch in _calls())


class Watch(Audience):
    """One recorder. It lives as long as its taps on that recorder do."""

    def __init__(self, recorder: Any, kind: RecorderHook, scope: Scope) -> None:
        self._ended: list[Episode] = []  # in the video that is being filmed
        self._recorder, self._kind, self._scope = recorder, kind, scope
        self._is_filming = kind.is_filming
        self._filming = self._is_filming(recorder)
        self._pid = os.getpid()
        self._files: list[ClosedFile] = []
        self._opened: tuple[int | None, int | None] | None = None  # the video's episode and step
        self._episode: int | None = None
        self._steps = self._steps_at_open = 0
        self._steps_at_boundary = -1
        self._last_end: Moment | None = None
        self._fruitless = True
        folder = os.path.basename(str(kind.folder(recorder)))
        names = f"{folder} {vars(recorder).get('name_prefix')}"
        self._clock = EnvClock(evaluation=names_evaluation(names))
        self._adapter = adapter_for(recorder if is_gym3(recorder) else layers(recorder)[1])
        self._lead, *others = map(self._adapter.follow, kind.shown(recorder))
        self._lead.audience = self
        for lane in others:
            lane.audience = Onlooker(self.note)
        scope.taps.add_to_step(recorder, self._step, self._adapter.step_method)
        scope.taps.on_remove(self._adapter.close)
        if hasattr(type(recorder), "reset"):
            scope.taps.add(recorder, "reset", self._reset)
        for name in ("close", *_START_METHODS, *_STOP_METHODS):
            if hasattr(type(recorder), name):
                scope.taps.add(recorder, name, self._other)
        lifecycle.register(self)

    def intercept(self, name: str, call: Callable[..., Any]) -> Callable[..., Any]:
        """Route the call that is already under way, which the taps came too late for."""
        if name == "reset":
            return functools.partial(self._reset, call)
        self._reset(lambda: None)
        act: Callable[..., Any] = getattr(self._recorder, name)  # with the taps, this time
        return act

    def claim(self, file: ClosedFile) -> bool:
        folder = Path(os.path.abspath(self._kind.folder(self._recorder)))
        if file.path.is_relative_to(folder):
            self._files.append(file)
        return file in self._files

    def on_start(self, abandoned: bool) -> None:
        own_index = vars(self._recorder).get("episode_id") if self._kind.numbers_episodes else None
        self._episode = self._lead.tally.index if own_index is None else own_index
        if not abandoned:
            self._steps_at_boundary = self._steps
        if not self._files:
            if self._kind.forgets_at_reset:
                self._ended.clear()
            if not self._ended:
                self._opened, self._filming = None, None

    def on_step(self) -> None:
        if self._filming:
            self._last_end = self._clock.now(self._scope.destination)

    def on_end(self, episode: Episode) -> None:
        self._steps_at_boundary = self._steps
        self.note(episode)

    def note(self, episode: Episode) -> None:
        if self._filming:
            self._ended.append(episode)

    def wrap_up(self, session: Session | None) -> None:
        """Have the recorder write what it holds, which it would only do at its next call."""
        if self._scope.closed or self._pid != os.getpid():
            return
        own_session = self._moment().session
        if session in (None, own_session):
            if self._filming and self._steps > self._steps_at_open:
                self._other(functools.partial(_stop, self._recorder))
            if self._fruitless:
                self._fruitless = False
                own_session.account.explain(
                    f"{type(self._recorder).__name__} wrote no video", overrule=False
                )

    def __del__(self) -> None:
        if self._ended:  # the script dropped the env without closing it
            with guard("saving a recorder's last video"):
                self.wrap_up(None)

    def _step(self, step: Callable[[Any], Any], action: Any) -> Any:
        self._steps += 1
        try:
            result = step(action)
            try:
                self._adapter.on_step(result)
            except Exception as error:
                report("following a recorder's step", error)
            return result
        finally:
            if self._files or self._is_filming(self._recorder) is not self._filming:
                self._update()

    def _reset(self, reset: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        options = reset_options(kwargs)

        def reset_and_follow() -> Any:
            result = reset(*args, **kwargs)
            with guard("following a recorder's reset"):
                self._adapter.on_reset(result, options)
            return result

        with guard("counting steps"):
            if self._pid != os.getpid():  # a forked child has made this env its own
                self._pid, self._ended = os.getpid(), []
                lifecycle.register(self)
            self._clock.follow(self._recorder, self._scope.destination.session(), self._scope.taps)
        return self._other(reset_and_follow)

    def _other(self, method: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        try:
            return method(*args, **kwargs)
        finally:
            if list(_calls()).count(self) == 1:  # else an outer call has an event to add first
                self._update()

    def _update(self) -> None:
        with guard("logging a recorder's video"):
            if self._files:
                self._hand_in()
            self._filming = self._is_filming(self._recorder)
            if not self._filming:
                self._ended, self._opened = [], None
            elif self._opened is None:
                self._opened = (self._episode, self._clock.now(self._scope.destination).step)
                self._steps_at_open = self._steps

    def _moment(self) -> Moment:
        """When the video ended. A recorder may close it much later, at its next reset."""
        if self._ended and self._last_end and self._steps_at_boundary == self._steps:
            return self._last_end
        return self._clock.now(self._scope.destination)

    def _hand_in(self) -> None:
        self._lead.settle()
        episode, start_step = self._opened or (self._episode, None)
        fields = {"episode": episode, "start_step": start_step, **outcome(self._ended)}
        files, moment = self._files, self._moment()
        self._files, self._ended, self._opened, self._fruitless = [], [], None, False
        for file in files:
            take_in(self._scope, file, moment, lambda frames: fields)
