"""`RecordVideo`: Gymnasium's wrapper, with its triggers and file names, on our recorder."""

from __future__ import annotations

import math
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import gymnasium as gym

from .. import _checks
from .._envs.apis.gymnasium_env import GymnasiumAdapter
from .._envs.counting import file_names
from .._envs.rendering import plain_render
from .._messages import guard
from .._off import is_off
from .._video import ffmpeg
from .video_files import VideoFiles


def _capped_cubic(episode: int) -> bool:
    return round(episode ** (1 / 3)) ** 3 == episode if episode < 1000 else episode % 1000 == 0


class RecordVideo(gym.Wrapper[Any, Any, Any, Any], gym.utils.RecordConstructorArgs):
    """A drop-in for `gymnasium.wrappers.RecordVideo` that streams its frames to ffmpeg.

    It writes the same files at the same moments, with every frame. They are also logged, if
    `monitor()` is on or a W&B run is live. Frames are kept in memory only once `recorded_frames`
    is used, so `gc_trigger` is ignored, as is `disable_logger`.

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

    _files: VideoFiles | None = None
    _is_off = False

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
        self._is_off = is_off()
        if not self._is_off and env.render_mode in (None, "human", "ansi", "ansi_list"):
            raise ValueError(
                f"Render mode is {env.render_mode}, which is incompatible with RecordVideo. "
                'It needs a mode such as rgb_array: make the env with render_mode="rgb_array".'
            )
        if episode_trigger is None and step_trigger is None:
            episode_trigger = _capped_cubic
        self.episode_trigger, self.step_trigger = episode_trigger, step_trigger
        self.disable_logger, self.gc_trigger = disable_logger, gc_trigger
        self.video_folder = os.path.abspath(video_folder)
        if not self._is_off:
            ffmpeg.executable()
            os.makedirs(self.video_folder, exist_ok=True)
        self.name_prefix = name_prefix
        self.video_length = video_length or math.inf
        self.frames_per_sec = GymnasiumAdapter(env).fps() if fps is None else fps
        _checks.positive_number("fps", self.frames_per_sec)
        self.recording = False
        self.step_id = self.episode_id = -1
        self.render_history: list[Any] = []  # always empty, since we leave an env its list
        self._video_name: str | None = None

    @property
    def recorded_frames(self) -> list[Any]:
        """The frames of the video under way. They may be read, changed or replaced."""
        return [] if self._is_off else self._own_files().listed_frames()

    @recorded_frames.setter
    def recorded_frames(self, frames: list[Any]) -> None:
        if not self._is_off:
            self._own_files().list_frames(frames)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        if self._is_off:
            return self._reset_env(seed=seed, options=options)
        binding = self._own_files().binding
        result = binding.reset(type(self)._reset_env, self, seed=seed, options=options)
        if self.episode_trigger and self.episode_trigger(self.episode_id):
            self.start_recording(f"{self.name_prefix}-episode-{self.episode_id}")
        self._capture_and_cut(first=True)
        return result

    def step(self, action: Any) -> Any:
        if self._is_off:
            self.step_id += 1
            return self.env.step(action)
        binding = self._own_files().binding
        result = self.env.step(action)
        self.step_id += 1
        if self.step_trigger and self.step_trigger(self.step_id):
            self.start_recording(f"{self.name_prefix}-step-{self.step_id}")
        binding.after_step(result)
        self._capture_and_cut(first=False)
        return result

    def render(self) -> Any:
        return self.env.render()

    def close(self) -> None:
        try:
            self.env.close()
        finally:
            if self.recording:
                self._own_files().binding.trackers[0].settle()
                self.stop_recording()
            if self._files:
                self._files.close()

    def start_recording(self, video_name: str) -> None:
        """Start the video `{video_name}.mp4`, stopping any that is under way."""
        if self._is_off:
            return
        if self.recording:
            self.stop_recording()
        self.recording, self._video_name = True, video_name
        with guard("starting a video"):
            self._own_files().start(self._file(), self.frames_per_sec, max(self.episode_id, 0))

    def stop_recording(self) -> None:
        """Stop the video, and wait for the last of its frames to be encoded."""
        if self._is_off:
            return
        assert self.recording, "stop_recording was called, but no recording was started"
        file, self.recording, self._video_name = self._file(), False, None
        self._own_files().stop(file, self.frames_per_sec)

    def __del__(self) -> None:
        if self._files:
            self._files.binding.drop()

    def __getstate__(self) -> dict[str, object]:
        return {**vars(self), "_files": None, "recording": False, "_video_name": None}

    def _capture_frame(self) -> None:
        """Subclasses override it, and envs such as highway-env's call it between steps."""
        if self.recording:
            self._own_files().add(lambda: plain_render(self.env))

    def _capture_and_cut(self, *, first: bool) -> None:
        if self.recording:
            files = self._own_files()
            self._capture_frame()
            files.note_step(first=first)
            # With no clip, it has failed, or its run has finished.
            is_over = files.clip is None or files.clip.video.frames > self.video_length
            if is_over and self.recording:
                self.stop_recording()

    def _reset_env(self, **keywords: Any) -> Any:
        result = self.env.reset(**keywords)
        self.episode_id += 1
        if self.recording and self.video_length == math.inf:
            self._own_files().binding.trackers[0].settle()
            self.stop_recording()
        return result

    def _file(self) -> Path:
        return Path(self.video_folder, f"{self._video_name}.mp4")

    def _own_files(self) -> VideoFiles:
        if self._files is None:
            self._files = VideoFiles(self.env, file_names(self.video_folder, self.name_prefix))
        return self._files
