"""`fast=True`: turning an instance of Gymnasium's RecordVideo into one of ours.

It stays an instance of Gymnasium's class, whose constructor has checked and stored its arguments.
"""

from __future__ import annotations

import functools
import inspect
import math
from types import SimpleNamespace
from typing import Any

from .._envs.apis.gymnasium_env import GymnasiumAdapter
from .._envs.layers import Env, attribute
from .._messages import say_once
from .drop_in import RecordVideo


def make_fast(recorder: Env, stock: type) -> None:
    if why_not := _why_not(recorder, stock):
        say_once(
            ("stock", why_not),
            f"fast=True keeps Gymnasium's own RecordVideo for {why_not}. Its videos are logged.",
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
