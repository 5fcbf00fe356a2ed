"""An env, bound to a StepRecorder for each sub-env that is filmed, and hearing it in place."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from .._base.background import TaskQueue
from .._base.identity_map import IdentityMap
from .._base.messages import guard, option, report, say_once
from .._envs.binding import Binding
from .._envs.counting import EnvClock
from .._envs.intercept import Interceptions, Method
from .._envs.layers import Env, beneath_proxies
from .._envs.probe import Follow
from .._envs.registry import adapter_for
from .._envs.tap import tap_on, task_given_to
from .._recorder.annotations import copied
from .._recorder.labels import in_force
from .._recorder.options import RecordOptions
from .._recorder.step_recorder import StepRecorder
from .._recorder.video import LiveVideo, Video
from .._step.rule import Framework
from .._store.clip import TASK
from .camera import NoPictures, grid_camera, scene_camera, source_for
from .drawn_video import DrawnVideo, has_room_for_states
from .replay import Replayer, ReplayVideo
from .script_calls import give_labels

_heard: IdentityMap[dict[str, InPlace]] = IdentityMap()  # by key
# Set under `monitor()`. It is told the env and the id of each clip that the script could make too.
note_clip: Callable[[Env, str], None] | None = None


class EnvRecorder(Binding):
    def __init__(
        self,
        env: Env,
        options: RecordOptions,
        framework: Framework | None = None,
        recorder_class: type[StepRecorder] = StepRecorder,
    ) -> None:
        """Raises if `env` can't be recorded this way."""
        clock = EnvClock(lambda: options, framework, name=options.key)
        super().__init__(adapter := adapter_for(env), clock)
        indices = options.indices(adapter.num_envs)
        pictures = [indices] if options.is_grid else [[index] for index in indices]
        self._options = options
        self._queues = {shown[0]: TaskQueue() for shown in pictures}
        self._replayers = {i: Replayer(adapter, i, options) for i in indices if options.replay}
        source = None
        try:
            source = source_for(adapter, indices, options)
        except NoPictures:
            if not options.replay:
                raise
        self.kind = kind = source and source.kind
        self._scene_cameras = {
            shown[0]: scene_camera(adapter, shown, options.cameras) for shown in pictures
        }
        self._camera = source and source.camera
        if self._camera and options.is_grid:
            self._camera = grid_camera(adapter, self._camera)
        if options.draft is True and kind != "states" and not options.replay:
            say_once("draft", f"{option('draft=True')} has no effect here, with no MuJoCo.")
        self.recorders = [
            recorder_class(options, clock, partial(self._new_video, i), i if pictures[1:] else None)
            for i, *_ in pictures
        ]
        self._hides_mujoco = bool(source and source.hides_mujoco)
        substeps = options.frames == "substeps"
        reads_simulator = None if self._hides_mujoco else kind in ("states", "screen")
        follow = Follow(options.replay, substeps, options.stride, reads_simulator)
        for shown, recorder in zip(pictures, self.recorders, strict=True):
            recorder.has_room_to_wait = has_room_for_states if kind == "states" else None
            self.follow(shown, recorder, follow)
        if options.env_index == 0 and adapter.num_envs > 1:
            ends = filter(None, map(adapter.sub_env, (0, adapter.num_envs - 1)))
            _mention_other_tasks([each.run(task_given_to) for each in ends])

    def note_labels(self) -> None:
        super().note_labels()
        if self._options.env_index == 0 and self.adapter.num_envs > 1:
            _, tasks = in_force(self.trackers[0].own_labels).get(TASK, (0, None))
            _mention_other_tasks(tasks if isinstance(tasks, list) else [])

    def request_clip(self) -> None:
        for recorder in self.recorders:
            recorder.request_clip()

    def annotate(self, given: Mapping[str, object]) -> None:
        try:  # cheaper than a guard, which matters at every step
            self.wake()
            self.adapter.annotate(copied(given))
        except Exception as error:
            report("annotate()", error)

    def label(self, /, **texts: object) -> None:
        if (env := self.adapter.env) is not None:
            give_labels(texts, env)

    def capture_frame(self) -> None:
        """Add a frame in the middle of a step, if the env's own pictures are being filmed."""
        recorder, tracker = self.recorders[0], self.trackers[0]
        is_rendered = self.kind == "render" and not self._options.is_grid
        if is_rendered and recorder.is_filming and tracker.is_running:
            with guard("taking a frame"):
                tracker.begin_action()
                recorder.on_step(tracker.current())

    def continue_from(self, earlier: EnvRecorder) -> None:
        """Take over the schedule and the episode count of a closed recorder of the same env."""
        for recorder, before in zip(self.recorders, earlier.recorders, strict=True):
            recorder.continue_from(before)
        for tracker, earlier_tracker in zip(self.trackers, earlier.trackers, strict=True):
            tracker.continue_after(earlier_tracker.episode.number)

    def close(self) -> None:
        with guard("taking a frame"):
            for tracker in self.trackers:
                tracker.show_skipped_frame()
        self.end_clips()
        self.detach()
        self.wait()
        self.mention_sudden_exit()

    def wait(self) -> None:
        """Wait until the clips that were filmed live are in the store."""
        for queue in self._queues.values():
            queue.wait()

    def _new_video(self, index: int, path: Path) -> Video:
        options, sub_env = self._options, self.adapter.sub_env(index)
        is_plain = not (options.overlay or callable(options.frames) or options.is_grid)
        is_plain &= options.episodes == 1 and not options.mid_episode
        if note_clip and is_plain and sub_env and not self.adapter.has_workers:
            sub_env.run(note_clip, path.stem)
        replayer = self._replayers.get(index)
        if replayer and not (replayer.has_diverged and self._camera):
            return ReplayVideo(replayer, path)
        if replayer:
            self.adapter.trackers[index].stop_taping()
        assert self._camera
        fps = self._fps(index)  # an env may change its rate
        if self.kind == "states" or self._falls_back_on_states(index):
            return DrawnVideo(self._options, fps, self._scene_cameras[index], path)
        form = self._options.video_format(fps, self.adapter.time_step(index))
        return LiveVideo(form, self._queues[index], self._camera, self._options.overlay, path)

    def _falls_back_on_states(self, index: int) -> bool:
        if not self._hides_mujoco:
            return False
        shown = self.adapter.trackers if self._options.is_grid else [index]
        with suppress(Exception):  # the clip's first frame meets it again, and says so
            if all([self.adapter.trackers[each].fall_back_on_states() for each in shown]):  # noqa: C419
                say_once(
                    "own render",
                    "the env's own render() finds no OpenGL in this process, so clips show "
                    "MuJoCo's picture. To have it called, set MUJOCO_GL to egl or osmesa.",
                )
                for recorder in self.recorders:
                    recorder.has_room_to_wait = has_room_for_states
                return True
        self._hides_mujoco = False
        return False

    def _fps(self, index: int) -> float:
        if self._options.frames == "substeps":
            return self.adapter.base_fps(index)
        return self.adapter.fps()


def _mention_other_tasks(tasks: list[str | None]) -> None:
    if len(set(tasks)) > 1:
        say_once(
            "other tasks",
            "the sub-envs have different tasks, and only sub-env 0 is filmed and counts towards "
            "the success rate. To follow more, give record() a list as env_index=.",
        )


def hear_in_place(env: Env, recorder: EnvRecorder, key: str) -> None:
    """`recorder` replaces an earlier one with that key, as when a notebook's cell is run again."""
    by_key = _heard.setdefault(beneath_proxies(env), dict)
    if earlier := by_key.get(key):
        earlier.stop()
    by_key[key] = InPlace(env, recorder)


class InPlace:
    """It lasts as long as the env, or until it is stopped."""

    def __init__(self, env: Env, recorder: EnvRecorder) -> None:
        env, api = beneath_proxies(env), recorder.adapter
        self._recorder = recorder
        self._interceptions = group = (
            Interceptions()
        )  # not the recorder's: a closed env may work on
        recorder.count(env)
        for name in api.heard_methods(env):
            if hasattr(type(env), name):
                tap, _ = tap_on(env, name, group, lambda tap: tap.remove("listeners", recorder))
                tap.add("listeners", recorder)
        listeners = {"close": self._close, **dict.fromkeys(api.reset_methods, self._reset)}
        for name, listener in listeners.items():
            if hasattr(type(env), name):
                group.add(env, name, partial(self._outermost, listener))
        self._dropping = weakref.finalize(env, recorder.drop)
        self._dropping.atexit = False

    def stop(self) -> None:
        self._dropping.detach()
        self._interceptions.remove()
        self._recorder.close()

    def _outermost(self, listener: Method, method: Method, /, *args: Any, **kwargs: Any) -> Any:
        """A reset inside a step shows in that step's result."""
        if self._recorder.depth:
            return method(*args, **kwargs)
        self._recorder.depth += 1
        try:
            return listener(method, *args, **kwargs)
        finally:
            self._recorder.depth -= 1

    def _reset(self, reset: Method, env: Env, /, *args: Any, **kwargs: Any) -> Any:
        return self._recorder.reset(reset, env, *args, **kwargs)

    def _close(self, close: Method, /, *args: Any, **kwargs: Any) -> Any:
        self._recorder.close()
        return close(*args, **kwargs)
