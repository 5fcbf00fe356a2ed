"""`RecordVideo`: Gymnasium's wrapper, with its triggers and file names, on our recorder."""

from __future__ import annotations

import math
import os
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import gymnasium as gym

from .. import _checks
from .._background import TaskQueue
from .._envs.apis.gymnasium_env import GymnasiumAdapter
from .._envs.binding import Binding
from .._envs.counting import EnvClock
from .._messages import guard
from .._process import process
from .._recorder.open_clip import OpenClip
from .._recorder.step import Step, StepListener
from .._recorder.video import LiveVideo
from .._steps.clock import Moment
from .._steps.counter import names_evaluation
from .._store.clip import Clip
from .._video import ffmpeg
from .._video.encoder import VideoFormat
from .._wandb import lifecycle
from .._wandb.destination import Destination
from .._wandb.session import Session
from .camera import rendered


def _capped_cubic(episode: int) -> bool:
    return round(episode ** (1 / 3)) ** 3 == episode if episode < 1000 else episode % 1000 == 0


class RecordVideo(gym.Wrapper[Any, Any, Any, Any], gym.utils.RecordConstructorArgs):
    """A drop-in for `gymnasium.wrappers.RecordVideo` that streams its frames to ffmpeg.

    It writes the same files, with every frame, and they are complete when `close()` returns. They
    are also logged, if `monitor()` is on or a W&B run is live. There is no `recorded_frames` list,
    so `gc_trigger` has nothing to collect and is ignored, as is `disable_logger`.

    Args:
        env: An env whose `render_mode` gives images.
        video_folder: Where the files go.
        episode_trigger: Given an episode's index at its reset, whether to start a video.
        step_trigger: Given a step's index, whether to start a video. With neither trigger,
            episodes 0, 1, 8, 27, ... 729 and then every thousandth are filmed.
        video_length: A video's length in steps. With 0, it lasts until the next reset.
        name_prefix: Files are named `{name_prefix}-episode-{index}.mp4` or `-step-{index}.mp4`.
        fps: The playback rate. By default the env's `render_fps`, or else 30.
    """

    def __init__(
        self,
        env: gym.Env[Any, Any],
        video_folder: str,
        episode_trigger: Callable[[int], bool] | None = None,
        step_trigger: Callable[[int], bool] | None = None,
        video_length: int = 0,
        name_prefix: str = "rl-video",
        fps: int | None = None,
        disable_logger: bool = True,
        gc_trigger: Callable[[int], bool] | None = None,
    ) -> None:
        gym.utils.RecordConstructorArgs.__init__(
            self,
            video_folder=video_folder,
            episode_trigger=episode_trigger,
            step_trigger=step_trigger,
            video_length=video_length,
            name_prefix=name_prefix,
            fps=fps,
            disable_logger=disable_logger,
            gc_trigger=gc_trigger,
        )
        gym.Wrapper.__init__(self, env)
        if env.render_mode in (None, "human", "ansi", "ansi_list"):
            raise ValueError(
                f"Render mode is {env.render_mode}, which is incompatible with RecordVideo. "
                'It needs a mode such as rgb_array: make the env with render_mode="rgb_array".'
            )
        ffmpeg.executable()
        if episode_trigger is None and step_trigger is None:
            episode_trigger = _capped_cubic
        self.episode_trigger, self.step_trigger = episode_trigger, step_trigger
        self.disable_logger, self.gc_trigger = disable_logger, gc_trigger
        self.video_folder = os.path.abspath(video_folder)
        os.makedirs(self.video_folder, exist_ok=True)
        self.name_prefix = name_prefix
        self.video_length = video_length or math.inf
        self.frames_per_sec = GymnasiumAdapter(env).fps() if fps is None else fps
        _checks.positive_number("fps", self.frames_per_sec)
        self.recording = False
        self.step_id = self.episode_id = -1
        self._files: _VideoFiles | None = None

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        binding = self._own_files().binding
        result = binding.reset(RecordVideo._reset_env, self, seed=seed, options=options)
        if self.episode_trigger and self.episode_trigger(self.episode_id):
            self.start_recording(f"{self.name_prefix}-episode-{self.episode_id}")
        self._capture(first=True)
        return result

    def step(self, action: Any) -> Any:
        binding = self._own_files().binding
        result = self.env.step(action)
        self.step_id += 1
        if self.step_trigger and self.step_trigger(self.step_id):
            self.start_recording(f"{self.name_prefix}-step-{self.step_id}")
        binding.after_step(result)
        self._capture(first=False)
        return result

    def close(self) -> None:
        try:
            self.env.close()
        finally:
            self.recording = False
            if self._files:
                self._files.close()

    def start_recording(self, video_name: str) -> None:
        """Start the video `{video_name}.mp4`, stopping any that is under way."""
        if self.recording:
            self.stop_recording()
        self.recording = True
        with guard("starting a video"):
            file = Path(self.video_folder, f"{video_name}.mp4")
            self._own_files().start(file, max(self.episode_id, 0))

    def stop_recording(self) -> None:
        """Stop the video. Its file appears shortly; `close()` and `flush()` wait for it."""
        assert self.recording, "stop_recording was called, but no recording was started"
        self.recording = False
        self._own_files().stop()

    def __del__(self) -> None:
        if files := vars(self).get("_files"):
            files.binding.drop()

    def __getstate__(self) -> dict[str, object]:
        return {**vars(self), "_files": None, "recording": False}

    def _reset_env(self, **keywords: Any) -> Any:
        result = self.env.reset(**keywords)
        self.episode_id += 1
        if self.recording and self.video_length == math.inf:
            self._own_files().binding.trackers[0].settle()
            self.stop_recording()
        return result

    def _capture(self, *, first: bool) -> None:
        if self.recording:
            files = self._own_files()
            files.capture(first=first)
            # With no clip, it has failed, or its run has finished.
            if files.clip is None or files.clip.video.frames > self.video_length:
                self.stop_recording()

    def _own_files(self) -> _VideoFiles:
        if self._files is None:
            names = f"{os.path.basename(self.video_folder)} {self.name_prefix}"
            self._files = _VideoFiles(self.env, self.frames_per_sec, names_evaluation(names))
        return self._files


class _VideoFiles(StepListener):
    """Films when its RecordVideo says so, and listens only for how episodes end."""

    def __init__(self, env: gym.Env[Any, Any], fps: float, evaluation: bool) -> None:
        self.clip: OpenClip | None = None
        self._queue, unmonitored = TaskQueue(), Destination()
        self._clock = EnvClock(
            lambda: process.monitor.destination if process.monitor else unmonitored,
            evaluation=evaluation,
        )
        self._new_video = partial(LiveVideo, VideoFormat(fps, 1), self._queue, rendered, False)
        self.binding = Binding(GymnasiumAdapter(env), self._clock)
        self.binding.follow([0], self)

    def start(self, file: Path, episode: int) -> None:
        lifecycle.register(self.binding)  # in a forked child, no reset need have come first
        monitor, destination = process.monitor, self._clock.destination()
        now = self._clock.now()
        wanted = monitor.wants(file) if monitor else now.session.reference is not None
        is_logged = wanted and destination.has_room(now.session)
        self.clip = _FileClip(destination, now, self._new_video, episode, file, is_logged)

    def capture(self, *, first: bool) -> None:
        if clip := self.clip:
            render = partial(self.binding.adapter.render, 0)
            step = Step(self.binding.trackers[0].episode, render=render, first=first)
            try:
                clip.add_step(step, self._clock.now())
            finally:
                self.clip = None if clip.is_lost else self.clip

    def stop(self) -> None:
        clip, self.clip = self.clip, None
        if clip and clip.video.frames:
            clip.keep()
        elif clip:
            clip.discard()

    def close(self) -> None:
        self.binding.end_clips()
        self.stop()
        self.binding.detach()
        self._queue.wait()

    def on_step(self, step: Step) -> None:
        if self.clip and step.episode.ended:
            self.clip.add_episode(step.episode)

    def session(self) -> Session | None:
        return self.clip.end.session if self.clip else None

    def end_clips(self) -> None:
        if self.clip and self.clip.has_steps:
            self.stop()

    def forget(self) -> None:
        self.clip = None


class _FileClip(OpenClip):
    """Its video is the user's file, and the store gets a copy if it is to be logged."""

    def __init__(
        self,
        destination: Destination,
        start: Moment,
        new_video: Callable[[Path], LiveVideo],
        episode: int,
        file: Path,
        is_logged: bool,
    ) -> None:
        def beside_the_file(draft: Path) -> LiveVideo:
            return new_video(file.with_name(f".{draft.name}"))

        super().__init__(destination, start, beside_the_file, episode)
        self._file, self._is_logged = file, is_logged

    def _complete(self, clip: Clip) -> Clip | None:
        self.video.path.replace(self._file)
        if self._is_logged:
            self._draft.fill(self._file)
        return clip if self._is_logged else None
