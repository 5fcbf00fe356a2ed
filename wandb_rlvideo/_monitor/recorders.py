"""Hooks on other libraries' recorders: each follows its episodes, and claims its files."""

from __future__ import annotations

import os
import threading
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from operator import attrgetter
from typing import Any

from .._base.messages import guard, say_once
from .._base.signal_file import Signals
from .._envs.adapter import Adapter
from .._envs.binding import Binding
from .._envs.counting import EnvClock, file_names
from .._envs.intercept import CallUnderWay, Method
from .._envs.layers import Env, callers_in, first_method, layers
from .._envs.registry import adapter_for, api_of
from .._envs.sub_envs import WorkerGone
from .._recorder import labels
from .._recorder.annotations import AnnotationReader, Annotations
from .._recorder.clock import Moment
from .._recorder.episode import Episode, count_success
from .._recorder.schedule import Requests
from .._recorder.step import Step, StepListener
from .._recorder.timeline import Timeline
from .._wandb.session import Session
from .intake import ClosedFile, take_in
from .matching import Shown
from .monitor import Monitor

_STOP_METHODS = (
    "stop_recording",
    "close_video_recorder",
    "_stop_recording",
    "_finish_recording",
    "_close_clip",
    "flush_video",
)
_START_METHODS = ("start_recording", "start_video_recorder")
_AWAITED, _FOLLOWED = "awaited", "followed"


def _filmed_env(recorder: Env) -> Env:
    return layers(recorder)[:2][-1]  # the recorders of gym3 and mjlab are read by themselves


def _stop(recorder: Env) -> None:
    for name in _STOP_METHODS:
        if hasattr(type(recorder), name):
            getattr(recorder, name)()
            return
    if inner := vars(recorder).get("video_recorder"):
        inner.close()


@dataclass(frozen=True)
class RecorderHook:
    """For a recorder's `reset` or step: the first call that can starts to follow that recorder."""

    folder: Callable[[Env], Any] = attrgetter("video_folder")
    is_filming: Callable[[Env], Any] = attrgetter("recording")
    shown: Callable[[Any, Adapter], Sequence[int]] = lambda *_: [0]  # the sub-envs in its picture
    numbers_episodes: bool = True  # whether its `episode_id` is the current episode's index
    forgets_at_reset: bool = False  # whether a reset drops the frames that it has so far
    has_frame_each_step: bool = False  # whether it renders after each reset and step, and only then

    def __call__(
        self, monitor: Monitor, method: Method, recorder: Env, /, *args: Any, **kwargs: Any
    ) -> Any:
        if monitor.followed.get(recorder) == _FOLLOWED:  # `_follow`, less its calls at every step
            return method(recorder, *args, **kwargs)
        name = method.__name__
        return self._follow(monitor, lambda: recorder, name, method, recorder, *args, **kwargs)

    def within(self, env_of: Callable[[Any], Env]) -> Method:
        """The hook for a recorder that is no wrapper, and that its env calls at each step."""

        def hook(monitor: Monitor, method: Method, writer: Any, /, *args: Any, **kw: Any) -> Any:
            result = method(writer, *args, **kw)
            if monitor.followed.get(writer) is None:
                monitor.followed.set(writer, _AWAITED)
                with guard(f"watching {type(writer).__name__}"):
                    for name in ("reset", "step"):
                        listener = partial(self._follow, monitor, weakref.ref(writer), name)
                        monitor.interceptions.add(env_of(writer), name, listener)
            return result

        return hook

    def _follow(
        self,
        monitor: Monitor,
        reference: Callable[[], Any],
        name: str,
        method: Method,
        env: Env,
        /,
        *args: Any,
        **kwargs: Any,
    ) -> Any:
        """`reference` gives the recorder. That is `env` itself if it is a wrapper."""
        writer = reference()
        if writer is None or monitor.followed.get(writer) in (name, _FOLLOWED):
            return method(env, *args, **kwargs)
        api = api_of(_filmed_env(env))
        if name != "reset" and not (api and api.can_join):
            monitor.followed.set(writer, name)  # until its next reset
            return method(env, *args, **kwargs)
        monitor.followed.set(writer, _FOLLOWED)
        call = CallUnderWay(env, name)
        # If its library has changed, its files are still caught at their encoder.
        with guard(f"watching {type(writer).__name__}"), suppress(AttributeError, TypeError):
            follower = _Follower(env, writer, self, monitor)
            if name != "reset":
                follower.join(env)
        return call.with_newcomers(method)(env, *args, **kwargs)


class _Thread(threading.local):
    calls: tuple[tuple[_Follower, Env], ...] = ()  # the recorders that it is in, innermost first


_thread = _Thread()


def inside_recorder() -> bool:
    return bool(_thread.calls)


def claim(file: ClosedFile) -> bool:
    """Give `file` to the recorder that is writing it, if there is one."""
    return any(follower.claim(recorder, file) for follower, recorder in _thread.calls)


class _Follower(StepListener):
    """Notes which episodes end in each video of one recorder."""

    needs_every_return = True  # a video may begin in mid-episode

    def __init__(self, recorder: Env, writer: Any, kind: RecorderHook, monitor: Monitor) -> None:
        """`recorder` is what is reset and stepped. It holds the frames, unless `writer` does."""
        self._recorder: Callable[[], Env] = weakref.ref(recorder)
        self._writer = None if writer is recorder else weakref.ref(writer)
        self._kind, self._monitor = kind, monitor
        self._filming = self._is_filming(recorder)
        self._files: list[ClosedFile] = []
        self._ended: list[Episode] = []  # in the video that is being filmed
        self._opened: tuple[int | None, Moment] | None = None  # that video's episode and start
        self._episode: int | None = None
        self._own_id: int | None = None  # the recorder's latest `episode_id`,
        self._ahead = 0  # and how far that was ahead of our count when it changed
        self._length = 0  # of the episode, at the step that we heard last
        self._in_episode = False
        self._at_boundary = False  # whether no step has been taken since an episode ended
        self._has_steps = False  # whether any has been since the video began
        self._last_step: Moment | None = None  # the latest one that ended a filmed episode
        self._is_explained = False
        self._timeline: Timeline | None = None  # of the video that is being filmed
        self._reader, self._requests = AnnotationReader(), Requests()
        self._is_named = "name_prefix" in vars(writer)  # other recorders only number their files
        names = file_names(kind.folder(writer), vars(writer).get("name_prefix"))
        clock = EnvClock(lambda: monitor.destination, name=names)
        self._now, self._clock = clock.now, clock
        self._binding = binding = Binding(adapter_for(_filmed_env(recorder)), clock)
        binding.follow(kind.shown(recorder, binding.adapter), self)
        monitor.bindings.add(binding)
        step = first_method(recorder, binding.adapter.result_methods)
        others = {
            **dict.fromkeys((*_START_METHODS, *_STOP_METHODS), self._call),
            "close": self._close,
        }
        for name, listener in {step: self._step, "reset": self._reset, **others}.items():
            if hasattr(type(recorder), name):
                binding.interceptions.add(recorder, name, listener)
        binding.interceptions.add(recorder, "__del__", self._delete)

    def _reset(self, reset: Method, recorder: Env, /, *args: Any, **kwargs: Any) -> Any:
        def reset_and_add_frame(recorder: Env) -> Any:
            with self._triggered_if_requested(recorder):
                result = self._binding.reset(reset, recorder, *args, **kwargs)
            if self._timeline and not self._files:
                self._timeline.add_frame()
            return result

        return self._call(reset_and_add_frame, recorder)

    @contextmanager
    def _triggered_if_requested(self, recorder: Env) -> Iterator[None]:
        settings = vars(self._writer_of(recorder))
        if not self._requests.take():
            yield
        elif "episode_trigger" not in settings or self._binding.adapter.resets_itself:
            name = type(self._writer_of(recorder)).__name__
            say_once("request", f"request_clip() can't start a {name}. Use record() in its place.")
            yield
        else:
            trigger, settings["episode_trigger"] = settings["episode_trigger"], lambda _: True
            try:
                yield
            finally:
                settings["episode_trigger"] = trigger

    @property
    def wants_step(self) -> bool:
        return self._timeline is not None

    wants_details = wants_step

    @property
    def is_idle(self) -> bool:
        return self._timeline is None

    def on_action(self, annotations: Annotations | None) -> None:
        if self._timeline:
            self._timeline.begin_action(self._reader.read(annotations) if annotations else {})

    def join(self, recorder: Env) -> None:
        self._call(self._binding.before_step, recorder)

    def claim(self, recorder: Env, file: ClosedFile) -> bool:
        writer = self._writer_of(recorder)
        # An env may have several, with one folder.
        is_writing = writer is recorder or writer in callers_in(("step", "close", *_STOP_METHODS))
        if is_writing and file.path.is_relative_to(os.path.abspath(self._kind.folder(writer))):
            self._files.append(file)
        return file in self._files

    def on_step(self, step: Step) -> None:
        if self._timeline and step.moved:
            self._timeline.add_step(step)
        if step.first:
            self._start_episode(step.episode)
        elif step.episode.length != self._length and self._filming:
            self._last_step = self._now()
        self._length = step.episode.length
        if step.episode.ended:
            self._in_episode, self._at_boundary = False, True
            self.on_other_episode(step.episode)

    def on_other_episode(self, episode: Episode) -> None:
        if self._filming:
            self._ended.append(episode)

    def count(self, episode: Episode) -> None:
        key = self._monitor.key_for(self._clock.counter)
        count_success(self._monitor.destination.session(), key, episode)
        self._clock.plot(episode)

    def session(self) -> Session:
        return self._end().session

    def end_clips(self) -> None:
        """Have the recorder write what it holds, which it would only do at its next call."""
        recorder = self._recorder()
        if self._monitor.closed or recorder is None:
            return
        if self._filming and self._has_steps:
            self._call(lambda _: _stop(self._writer_of(recorder)), recorder)
        if not self._is_explained:
            self._is_explained = True
            name = type(self._writer_of(recorder)).__name__
            why = f"{name} wrote no video. See whether its trigger fires"
            self.session().account.explain(why, overrule=False)

    def forget(self) -> None:
        self._ended, self._has_steps, self._is_explained = [], False, True

    def _step(self, step: Method, recorder: Env, /, *args: Any, **kwargs: Any) -> Any:
        self._has_steps, self._at_boundary = True, False
        outer, _thread.calls = _thread.calls, ((self, recorder), *_thread.calls)
        try:
            result, is_quiet = step(recorder, *args, **kwargs), self._binding.is_quiet
            if not (is_quiet and is_quiet(result)):
                self._binding.after_step(result)
                if self._timeline:
                    self._timeline.add_frame()
            return result
        finally:
            _thread.calls = outer
            writer = self._writer() if self._writer else recorder  # `_writer_of`, less its call
            if self._files or bool(self._kind.is_filming(writer)) != bool(self._opened):
                self._update(recorder)

    def _call(self, method: Method, recorder: Env, /, *args: Any, **kwargs: Any) -> Any:
        outer = _thread.calls
        _thread.calls = ((self, recorder), *outer)
        try:
            return method(recorder, *args, **kwargs)
        except KeyboardInterrupt:
            if self._is_filming(recorder):  # it has its frames still, for another try
                self._files = [file for file in self._files if not file.failure]
            raise
        finally:
            _thread.calls = outer
            # An outer call of the same recorder has its result to add first.
            if not (outer and any(follower is self for follower, _ in outer)):
                self._update(recorder)

    def _close(self, close: Method, recorder: Env, /, *args: Any, **kwargs: Any) -> Any:
        result = self._call(close, recorder, *args, **kwargs)
        self._binding.mention_sudden_exit()
        return result

    def _writer_of(self, recorder: Env) -> Any:
        return self._writer() if self._writer else recorder

    def _is_filming(self, recorder: Env) -> bool:
        return bool(self._kind.is_filming(self._writer_of(recorder)))

    def _delete(self, delete: Method, recorder: Env) -> None:
        """The script has dropped the recorder without closing it."""
        self._recorder = lambda: recorder
        self._binding.drop()
        if self._binding.is_detached:  # or else Ctrl-C came between, and finish will try again
            self._call(delete, recorder)
            self._recorder = lambda: None

    def _start_episode(self, episode: Episode) -> None:
        own = vars(self._recorder()).get("episode_id") if self._kind.numbers_episodes else None
        if own is not None and own != self._own_id:  # it misses the resets within a step
            self._own_id, self._ahead = own, own - episode.number
        self._episode = episode.number + self._ahead
        self._at_boundary |= not self._in_episode
        self._in_episode = True
        if not self._files:
            if self._kind.forgets_at_reset:
                self._ended.clear()
            if not self._ended:
                self._opened = None

    def _update(self, recorder: Env) -> None:
        with guard("logging a recorder's video"):
            if self._files:
                self._hand_in()
            self._filming = self._is_filming(recorder)
            if not self._filming:
                self._ended, self._opened, self._timeline = [], None, None
            elif self._opened is None:
                self._opened, self._has_steps = (self._episode, self._now()), False
                self._begin_timeline()
            with suppress(WorkerGone):
                self._binding.trackers[0].update_gathering()

    def _begin_timeline(self) -> None:
        self._timeline, tracker = None, self._binding.trackers[0]
        if self._kind.has_frame_each_step:
            with suppress(WorkerGone):
                tracker.catch_up()
                self._timeline, self._reader = Timeline(), AnnotationReader()
                self._timeline.add_step(tracker.current())
                self._timeline.add_frame()
                self._binding.wake()

    def _end(self) -> Moment:
        """When the video ended. A recorder may close it much later, at its next reset."""
        if self._ended and self._last_step and self._at_boundary:
            return self._last_step
        return self._now()

    def _hand_in(self) -> None:
        self._binding.trackers[0].settle()
        episode, start = self._opened or (self._episode, None)
        files, ended, moment = self._files, self._ended, self._end()
        self._files, self._ended, self._opened, self._is_explained = [], [], None, True
        timeline, self._timeline = self._timeline, None

        key, latest = (
            self._monitor.key_for(self._clock.counter),
            self._binding.trackers[0].current(),
        )
        signals = partial(_signals_if_in_step, timeline)
        shown = Shown(ended, moment, episode, start, key, None, latest.episode, signals)
        for file in files:
            if self._has_steps or ended or file.failure:
                name = labels.of_file(file.path, by_recorder=True) if self._is_named else {}
                take_in(self._monitor, file, moment, lambda *_: shown, name)
            else:  # as between two resets in a row
                moment.session.account.skip_stepless()


def _signals_if_in_step(timeline: Timeline | None, frames: int) -> Signals | None:
    """moviepy may drop the last frame. Any other difference would put signals on wrong frames."""
    if timeline is None or timeline.frames - frames not in (0, 1):
        return None
    signals = timeline.signals()
    return signals and signals.of_frames(range(frames))
