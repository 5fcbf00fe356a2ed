"""An env, bound to a StepRecorder for each sub-env that is filmed."""

from __future__ import annotations

from collections.abc import Mapping
from functools import partial
from pathlib import Path

from .._background import TaskQueue
from .._envs.binding import Binding
from .._envs.counting import EnvClock
from .._envs.layers import Env
from .._envs.probe import Follow
from .._envs.registry import adapter_for
from .._messages import guard, report
from .._recorder.options import RecordOptions
from .._recorder.step_recorder import StepRecorder
from .._recorder.video import Camera, LiveVideo, Video
from .._replay.video import Replayer, ReplayVideo
from .._steps.clock import Framework
from .camera import camera_for, grid_camera, rendered


class EnvRecorder(Binding):
    def __init__(
        self,
        env: Env,
        options: RecordOptions,
        framework: Framework | None = None,
        recorder_class: type[StepRecorder] = StepRecorder,
    ) -> None:
        """Raises if `env` can't be recorded this way."""
        clock = EnvClock(lambda: options, framework, key=options.key)
        super().__init__(adapter := adapter_for(env), clock)
        indices = options.indices(adapter.num_envs)
        pictures = [indices] if options.is_grid else [[index] for index in indices]
        self._options = options
        self._queues = {shown[0]: TaskQueue() for shown in pictures}
        self._replayers = {i: Replayer(adapter, i, options) for i in indices if options.replay}
        self._camera: Camera | None = None
        if not options.replay or adapter.can_render(indices):
            camera = camera_for(adapter, indices, options.frames)
            self._camera = grid_camera(adapter, camera) if options.is_grid else camera
        self.recorders = [
            recorder_class(options, clock, partial(self._new_video, i), i if pictures[1:] else None)
            for i, *_ in pictures
        ]
        follow = Follow(options.replay, options.frames == "substeps", options.frame_stride)
        for shown, recorder in zip(pictures, self.recorders, strict=True):
            self.follow(shown, recorder, follow)

    def request_clip(self) -> None:
        for recorder in self.recorders:
            recorder.request_clip()

    def annotate(self, given: Mapping[str, object]) -> None:
        try:  # cheaper than a guard, which matters at every step
            self.adapter.annotate(given)
        except Exception as error:
            report("annotate()", error)

    def capture_frame(self) -> None:
        """Add a frame in the middle of a step, if the env's own pictures are being filmed."""
        recorder, tracker = self.recorders[0], self.trackers[0]
        if self._camera is rendered and recorder.is_filming and tracker.is_running:
            with guard("taking a frame"):
                tracker.begin_action()
                recorder.on_step(tracker.current())

    def continue_from(self, earlier: EnvRecorder) -> None:
        """Take over the schedule and the episode count of a closed recorder of the same env."""
        for recorder, before in zip(self.recorders, earlier.recorders, strict=True):
            recorder.continue_from(before)
        for tracker, earlier_tracker in zip(self.trackers, earlier.trackers, strict=True):
            tracker.continue_from(earlier_tracker)

    def close(self) -> None:
        with guard("taking a frame"):
            for tracker in self.trackers:
                tracker.show_skipped_frame()
        self.end_clips()
        self.detach()
        self.wait()

    def wait(self) -> None:
        """Wait until the clips that were filmed live are in the store."""
        for queue in self._queues.values():
            queue.wait()

    def _new_video(self, index: int, path: Path) -> Video:
        replayer = self._replayers.get(index)
        if replayer and not (replayer.has_diverged and self._camera):
            return ReplayVideo(replayer, path)
        if replayer:
            self.adapter.trackers[index].stop_taping()
        assert self._camera
        form = self._options.video_format(self._fps(index))  # an env may change its rate
        return LiveVideo(form, self._queues[index], self._camera, self._options.overlay, path)

    def _fps(self, index: int) -> float:
        if self._options.frames == "substeps":
            return self.adapter.base_fps(index)
        return self.adapter.fps()
