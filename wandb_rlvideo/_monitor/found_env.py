"""An outermost env that has been reset, and that gets a recorder if it is the one to film."""

from __future__ import annotations

import dataclasses
import pickle
from collections.abc import Callable, Iterable
from contextlib import closing
from functools import partial
from typing import Any

from .._base.messages import guard
from .._envs.adapter import Adapter
from .._envs.binding import Binding
from .._envs.intercept import Interceptions
from .._envs.layers import Env, attribute, beneath_proxies, layers
from .._envs.registry import api_of, heard_env
from .._envs.tap import Tap, tap_on, task_given_to
from .._film.camera import NoPictures
from .._film.env_recorder import EnvRecorder, InPlace
from .._recorder.episode import Episode
from .._recorder.open_clip import OpenClip, Selection
from .._recorder.options import RecordOptions
from .._recorder.step_recorder import StepRecorder
from .._step.counts import StepCounter
from .._wandb import lifecycle
from .._wandb.session import Session
from .purpose import Purpose, Role

_HOW = {
    "states": "from MuJoCo's states, which another process draws",
    "screen": "from the emulator's screen",
    "render": "from its render()",
    "observations": "from its observations",
}
STEPS_OF_A_GLANCE = 10  # a script may step an env a few times just to see what it returns


class _PausingRecorder(StepRecorder):
    """Its window of `keep=` outlasts its env, since a script may make one for each episode."""

    _STARTS_TRAINING = False

    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        self._is_paused, self._why_no_clip = True, None
        self.is_in_earnest: Callable[[], bool] = lambda: True

    def take_over(self, keeps: Callable[[], bool], earlier: _PausingRecorder | None) -> None:
        """`keeps` is asked whether a clip that has been chosen is still wanted."""
        deliver = partial(_deliver_if, keeps)
        self._selection = earlier._selection if earlier else Selection(self._options.keep, deliver)
        self._why_no_clip = earlier._why_no_clip if earlier else "the filmed env ended no episode"

    def set_paused(self, is_paused: bool) -> None:
        self._is_paused = is_paused

    def discard(self) -> None:
        with self._lock:
            if self.clip:
                self.request_clip()  # of whichever env takes the schedule over
            self._discard_clip()
            self._why_no_clip = None

    def end_clips(self) -> None:
        """Its env has gone. The clip of a glance stays open, until another env or the end comes."""
        with self._lock:
            if self.is_in_earnest():
                self._end_clip()

    def wrap_up(self, session: Session | None) -> None:
        with self._lock:
            if session in (None, self.session()):
                super().end_clips()
                self.schedule.restart()

    def forget(self) -> None:
        super().forget()
        self._is_paused = True

    def count(self, episode: Episode) -> None:
        if not self._is_paused:
            super().count(episode)

    def _start_clip_if_due(self, episode: Episode) -> None:
        if not self._is_paused:
            super()._start_clip_if_due(episode)


def _deliver_if(keeps: Callable[[], bool], clip: OpenClip, replacing: OpenClip | None) -> None:
    if keeps():
        clip.keep(replacing)
    else:
        clip.discard()


class StandbyRecorder(EnvRecorder):
    """It follows its env from the first reset on, and renders nothing while it is paused."""

    recorders: list[_PausingRecorder]  # type: ignore[assignment]

    def __init__(self, env: Env, options: RecordOptions) -> None:
        options = dataclasses.replace(options)  # a copy, for `set_key`
        super().__init__(env, options, recorder_class=_PausingRecorder)

    @property
    def how(self) -> str:
        if self._options.replay or self.kind is None:
            return "by replaying its episodes in another process"
        return _HOW[self.kind]

    def take_over(self, keeps: Callable[[], bool], earlier: StandbyRecorder | None) -> None:
        """`earlier` is that of the env whose place this one takes."""
        if earlier and len(earlier.recorders) == len(self.recorders):
            self.continue_from(earlier)
            for recorder, before in zip(self.recorders, earlier.recorders, strict=True):
                recorder.take_over(keeps, before)
        else:
            for recorder in self.recorders:
                recorder.take_over(keeps, None)

    def progress(self) -> bytes:
        """For another worker, which may take this one's place."""
        pairs = zip(self.recorders, self.trackers, strict=True)
        return pickle.dumps([(each.schedule, tracker.episode.number) for each, tracker in pairs])

    def resume(self, progress: bytes) -> None:
        saved = pickle.loads(progress)
        for each, tracker, (schedule, number) in zip(
            self.recorders, self.trackers, saved, strict=False
        ):
            schedule.forget()
            each.schedule = schedule
            tracker.continue_after(number)

    def set_key(self, key: str) -> None:
        self._options.key = key

    def set_paused(self, is_paused: bool) -> None:
        for recorder in self.recorders:
            recorder.set_paused(is_paused)

    def begin(self) -> None:
        """Call before a step, while the env still shows a reset that came during a pause."""
        self.wake()
        for tracker in self.trackers:
            if tracker.is_running:
                tracker.tell(first=True)

    def discard(self) -> None:
        for recorder in self.recorders:
            recorder.discard()

    def save_best(self) -> None:
        if self.is_closed:  # as after `record()`, a flush finds the window's clip in the store
            self.wrap_up(None)
        super().save_best()


def evaluation_key(key: str) -> str:
    return f"eval/{key}"


class FoundEnv:
    def __init__(
        self,
        env: Env,
        counter: StepCounter,
        options: RecordOptions,
        before_step: Callable[[FoundEnv, Env], bool],
    ) -> None:
        """`before_step` is called after `watch`, and again for as long as it returns True."""
        self.api = api = api_of(env) or Adapter
        self.counter, self._options, self._before_step = counter, options, before_step
        self.role = Role.CHECK  # the most like training that it has been used for
        self.purpose = Purpose(Role.CHECK)  # of its latest episode
        self.name, self.has_own_recorder = "an env", False
        self.recorder: StandbyRecorder | None = None
        self.why_not: str | None = None  # if it has no recorder though we tried
        self.task: str | None = None  # of its latest episode
        self.calls = 0  # of its step, while it was watched
        self.is_at_reset = self.is_released = self._has_ended_episode = False
        self.rivals_steps: tuple[object, int] | None = None  # the filmed env's, at this one's reset
        self.sleeps_until = -1  # if this is the number of logged values, nothing can have changed
        self._rule = options.session().rule
        self._in_place: InPlace | None = None
        self._interceptions = Interceptions()
        names = {*api.stepping_methods(env, api.counted_methods), "send"}
        self._taps: list[Tap] = [
            tap_on(env, name, self._interceptions)[0] for name in names if hasattr(type(env), name)
        ]

    @property
    def is_gone(self) -> bool:
        return self.is_released or self.counter.is_gone

    @property
    def is_borrowed(self) -> bool:
        """Whether its episode is a check's, or an evaluation on an env that also trains."""
        return self.purpose.role < min(self.role, Role.UNKNOWN) or self.purpose.role is Role.CHECK

    def is_in_earnest(self) -> bool:
        trackers = self.recorder.trackers if self.recorder else []
        self._has_ended_episode |= any(tracker.episodes_ended for tracker in trackers)
        return self.calls > STEPS_OF_A_GLANCE or self._has_ended_episode or self.has_own_recorder

    def use_for(self, purpose: Purpose) -> None:
        self.purpose, self.role = purpose, max(self.role, purpose.role)
        role = purpose.role
        self.counter.set_use(is_evaluating=role is Role.EVALUATION, is_ignored=role is Role.CHECK)
        self._rule = self._options.session().rule

    def note_task(self, env: Env) -> None:
        """Call before an episode's first step."""
        if self.recorder:
            self.task = self.recorder.trackers[0].current().episode.task
        else:
            self.task = task_given_to(env) or self.task

    def watch(self) -> None:
        self.sleeps_until = -1
        for tap in self._taps:
            if self._wake not in tap.before:
                tap.add("before", self._wake)

    def survey(self, env: Env) -> None:
        self.name, self.has_own_recorder = _survey(env)
        if self.has_own_recorder:
            self.detach(discard=True)

    def attach(self, env: Env) -> None:
        """Give it a paused recorder, if it can have one."""
        if self.recorder or self.why_not or self.has_own_recorder:
            return
        try:
            self.recorder = StandbyRecorder(heard := heard_env(env), self._options)
        except NoPictures as lack:
            self.why_not = f"{lack.cause}. {lack.advice}"
        except (OSError, TypeError, ValueError) as error:
            self.why_not = str(error).rstrip(".")
        else:
            self._in_place = InPlace(heard, self.recorder)
            for recorder in self.recorder.recorders:
                recorder.is_in_earnest = self.is_in_earnest

    def detach(self, *, discard: bool = False) -> None:
        """A clip that is open is handed in, unless it is a glance's or is to be discarded."""
        recorder, in_place = self.recorder, self._in_place
        if recorder and in_place:
            if not discard and self.is_in_earnest():
                recorder.count_cut_off()
            recorder.set_paused(True)
            if discard or not self.is_in_earnest():
                recorder.discard()
            in_place.stop()
        self.recorder = self._in_place = None

    def release(self) -> None:
        """Leave the env as it was."""
        self.is_released = True
        self._unwatch()
        self._interceptions.remove()
        self.counter.set_use(is_evaluating=False, is_ignored=False)
        self.detach()

    def _wake(self, env: Env) -> None:
        if self._rule.heard != self.sleeps_until:
            is_watched = False
            try:
                with guard("looking for the training env"):
                    is_watched = self._before_step(self, env)
            finally:
                if not is_watched:
                    self._unwatch()

    def _unwatch(self) -> None:
        for tap in self._taps:
            tap.remove("before", self._wake)


def has_recorder(env: Env) -> bool:
    """Whether the script films `env` itself."""
    return is_any_recorded(layers(env))


def is_any_recorded(envs: Iterable[Env]) -> bool:
    """Every recorder that we know of has a Binding."""
    recorded = {
        id(beneath_proxies(source.adapter.env))
        for source in lifecycle.sources()
        if isinstance(source, Binding)
        and not (isinstance(source, StandbyRecorder) or source.is_closed)
    }
    return any(id(beneath_proxies(env)) in recorded for env in envs)


def _survey(env: Env) -> tuple[str, bool]:
    """The env's name, and whether it or a sub-env has a recorder. Its workers leave it to us."""
    answers = []
    if api := api_of(env := heard_env(env)):
        with closing(api(env)) as adapter:
            sub_envs = filter(None, map(adapter.sub_env, range(adapter.num_envs)))
            answers = [each.run(_survey_one, adapter.has_workers) for each in sub_envs]
    answers.append(_survey_one(env, False))
    return answers[0][0], any(is_recorded for _, is_recorded in answers)


def _survey_one(env: Env, is_in_worker: bool) -> tuple[str, bool]:
    for source in lifecycle.sources() if is_in_worker else ():
        source.leave_envs_to_parent()
    name = getattr(attribute(env, "spec"), "id", None)
    return name if isinstance(name, str) else type(layers(env)[-1]).__name__, has_recorder(env)
