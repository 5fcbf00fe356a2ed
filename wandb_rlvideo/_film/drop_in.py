"""`RecordVideo`: Gymnasium's wrapper, with its triggers and file names, on our recorder.

`fast=True` turns an instance of Gymnasium's into one of ours. It stays an instance of their class,
whose constructor has checked and stored its arguments.
"""

from __future__ import annotations

import functools
import inspect
import math
import os
from collections.abc import Callable
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import gymnasium as gym

from .._base import checks
from .._base.checks import is_off
from .._base.messages import guard, option, say_once
from .._envs.apis.gymnasium_envs import GymnasiumAdapter
from .._envs.counting import file_names
from .._envs.layers import Env, attribute
from .._envs.rendering import plain_render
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

    Example:
        >>> import os, gymnasium as gym, wandb_rlvideo
        >>> env = gym.make("CartPole-v1", render_mode="rgb_array")
        >>> with wandb_rlvideo.RecordVideo(env, "videos") as env:
        ...     _ = env.reset(), env.step(0)
        >>> os.listdir("videos")
        ['rl-video-episode-0.mp4']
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
        checks.positive_number("fps", self.frames_per_sec)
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
        is_requested = self._own_files().requests.take()
        if (self.episode_trigger and self.episode_trigger(self.episode_id)) or is_requested:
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
            self._own_files().binding.trackers[0].end_at_reset()
            self.stop_recording()
        return result

    def _file(self) -> Path:
        return Path(self.video_folder, f"{self._video_name}.mp4")

    def _own_files(self) -> VideoFiles:
        if self._files is None:
            self._files = VideoFiles(self.env, file_names(self.video_folder, self.name_prefix))
        return self._files


def make_fast(recorder: Env, stock: type) -> None:
    if why_not := _why_not(recorder, stock):
        say_once(
            ("stock", why_not),
            f"{option('fast=True')} keeps Gymnasium's own RecordVideo for {why_not}. Its "
            "videos are logged.",
        )
        return
    if _is_before_1_0(stock):
        recorder.frames_per_sec = GymnasiumAdapter(recorder.env).fps()
        recorder.video_length, recorder._video_name = math.inf, None
    recorder.__class__ = _fast_class(stock)


def _why_not(recorder: Env, stock: type) -> str | None:
    methods = [inspect.unwrap(each) for each in vars(stock).values() if inspect.isfunction(each)]
    obstacles = {
        f"its subclass {type(recorder).__name__}": type(recorder) is not stock,
        "a script that has changed that class": any(
            not each.__module__.startswith("gymnasium.") for each in methods
        ),
        f"render_mode={recorder.render_mode!r}": str(recorder.render_mode).endswith("_list"),
        "a vector env": attribute(recorder, "is_vector_env"),
        "step_trigger= and video_length= before Gymnasium 1.0": _is_before_1_0(stock)
        and (recorder.step_trigger or recorder.video_length),
    }
    return next((name for name, is_there in obstacles.items() if is_there), None)


def _is_before_1_0(stock: type) -> bool:
    return hasattr(stock, "start_video_recorder")


@functools.cache
def _fast_class(stock: Any) -> type:
    def reduce(self: RecordVideo, protocol: object) -> tuple[object, ...]:
        """A copy is a stock recorder between videos, so that a checkpoint loads without us."""
        state = self.__getstate__()
        del state["_files"]
        if _is_before_1_0(stock):
            state["video_length"] = 0
        else:
            state["recorded_frames"] = []
        return object.__new__, (stock,), state

    ours = _RecordVideo029 if _is_before_1_0(stock) else RecordVideo
    members = {"__module__": stock.__module__, "__reduce_ex__": reduce}  # for `env.spec`
    return type(stock.__name__, (ours, stock), members)


class _RecordVideo029(RecordVideo):
    """Gymnasium 0.29 counts episodes as they end, writes a video at once, and has other names."""

    terminated = truncated = False
    _path: str | None = None

    @property
    def video_recorder(self) -> Any:
        """Its `path` still names the last video after that has ended."""
        return self._path and SimpleNamespace(
            path=self._path,
            enabled=True,
            capture_frame=self._capture_frame,
            close=self.close_video_recorder,
        )

    @property  # type: ignore[override]
    def recorded_frames(self) -> int:
        clip = self._own_files().clip
        return clip.video.frames if clip else 0

    @recorded_frames.setter
    def recorded_frames(self, count: int) -> None:
        pass

    def start_recording(self, video_name: str) -> None:
        super().start_recording(video_name)
        self._path = str(self._file())

    def start_video_recorder(self) -> None:
        self.start_recording(f"{self.name_prefix}-episode-{self.episode_id}")
        self._capture_frame()

    def close_video_recorder(self) -> None:
        if self.recording:
            self.stop_recording()

    def step(self, action: Any) -> Any:
        was_over = self.terminated or self.truncated
        result = super().step(action)
        if not was_over and (result[2] or result[3]):
            self.terminated, self.truncated = result[2:4]
            self.episode_id += 1
            self.close_video_recorder()
        return result

    def _reset_env(self, **keywords: Any) -> Any:
        result = self.env.reset(**keywords)
        self.terminated = self.truncated = False
        self.recording = False  # which drops the frames of an episode that has not ended
        return result
