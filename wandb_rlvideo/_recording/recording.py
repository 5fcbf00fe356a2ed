"""Everything that one call of `record()` sets up, joined to the env's resets and steps."""

from __future__ import annotations

import os
import weakref
from collections.abc import Callable, Mapping
from typing import Any

from .._envs.choose import adapter_for
from .._envs.counting import EnvClock
from .._envs.lane import Onlooker
from .._envs.layers import Env
from .._envs.taps import Taps
from .._messages import guard, report
from .._steps.counter import names_evaluation, start_training
from .._steps.sources import Answer
from .._video import ffmpeg
from .._video.encoder import VideoFormat
from .._wandb import lifecycle
from .._wandb.destination import Destination
from .._wandb.session import Session
from .camera import Camera, camera_for, grid_camera
from .director import Director
from .plan import Plan
from .recorder import Recorder
from .replay import Replayer

_recordings: weakref.WeakSet[Recording] = weakref.WeakSet()


class Recording:
    def __init__(
        self,
        env: Env,
        plan: Plan,
        destination: Destination,
        framework: Callable[[], Answer] | None = None,
    ) -> None:
        """Raises if `env` can't be recorded this way. After this, nothing does."""
        self.adapter = adapter_for(env)
        self.clock = EnvClock(framework, evaluation=names_evaluation(destination.key))
        self._destination = destination
        self._taps = Taps()
        self._explained = self._closed = False
        ffmpeg.executable()
        try:
            self.directors = self._set_up(plan)
        except BaseException:
            self.adapter.close()
            raise
        session = destination.session()
        destination.store(session).check_writable()
        if not names_evaluation(destination.key):
            start_training(session)
        _recordings.add(self)
        lifecycle.register(self)
        self._registered = True

    def before_reset(self, env: Env) -> None:
        with guard("counting steps"):
            if not self._registered:  # a forked child has made this env its own
                lifecycle.register(self)
                self._registered = True
            if self._closed:  # many envs work on after `close`, and evaluation helpers rely on it
                self._closed = False
                self.adapter.reopen()
            self.clock.follow(env, self._destination.session(), self._taps)

    def after_reset(self, result: Any, options: Mapping[str, Any]) -> None:
        with guard("following the env's reset"):
            self.adapter.on_reset(result, options)

    def after_step(self, result: Any) -> bool:
        """Returns whether `result` made sense."""
        try:
            self.adapter.on_step(result)
        except Exception as error:
            report("following the env's step", error)
            return False
        return True

    def request_clip(self) -> None:
        for director in self.directors:
            director.schedule.request()

    def wrap_up(self, session: Session | None, *, then_start_over: bool = True) -> None:
        for director in self.directors:
            with guard("closing the open clip"):
                director.wrap_up(session, then_start_over)
        own_session = self._destination.session()
        fruitless = not any(director.recorder.clips for director in self.directors)
        if fruitless and not self._explained and session in (None, own_session):
            self._explained = True
            own_session.account.explain(self.directors[0].why_no_clip, overrule=False)

    def close(self) -> None:
        with guard("closing the recorder"):
            self._closed = True
            self.wrap_up(None, then_start_over=False)
            self.adapter.close()
            self._taps.remove()
            self.wait()

    def wait(self) -> None:
        for director in self.directors:
            director.recorder.wait()

    def go_on_from(self, earlier: Recording) -> None:
        """Take over the schedule and the episode count of a closed recording of the same env."""
        for director, before in zip(self.directors, earlier.directors, strict=True):
            director.schedule = before.schedule
            director.recorder.lane.tally.index = before.recorder.lane.tally.index + 1

    def after_fork(self) -> None:
        for director in self.directors:
            director.forget()
        self._explained = True
        self._registered = False

    def _set_up(self, plan: Plan) -> list[Director]:
        adapter = self.adapter
        indices = plan.indices(adapter.num_envs)
        look = VideoFormat(plan.fps or adapter.fps(), None if plan.scale == "auto" else plan.scale)
        replayers = {
            index: Replayer(adapter.sub_env(index), look, plan)
            for index in (indices if plan.replay else ())
        }
        lanes = [adapter.follow(index, replay=plan.replay) for index in indices]
        camera: Camera | None = None
        if not plan.replay or adapter.can_render():
            camera = camera_for(adapter, plan.frames)
            if plan.is_grid:
                camera = grid_camera(adapter, camera)
        directors = []
        for index, lane in zip(indices, lanes[:1] if plan.is_grid else lanes, strict=False):
            recorder = Recorder(
                lane,
                self.clock,
                self._destination,
                camera,
                look,
                overlay=plan.overlay,
                replayer=replayers.get(index),
                env_index=index if len(indices) > 1 and not plan.is_grid else None,
            )
            directors.append(director := Director(recorder, plan))
            lane.audience = director
        for lane in lanes[len(directors) :]:
            lane.audience = Onlooker(directors[0].recorder.note)
        return directors


def _after_fork() -> None:
    for recording in list(_recordings):
        recording.after_fork()


os.register_at_fork(after_in_child=_after_fork)
