"""`RecordVideo`: Gymnasium's wrapper, with its triggers and file names, on our recorder."""

from __future__ import annotations

import math
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import gymnasium as gym

from .. import _checks
from .._envs.counting import EnvClock
from .._envs.lane import Audience
from .._envs.single import SingleAdapter
from .._envs.tally import Episode
from .._envs.taps import Taps
from .._messages import guard, report
from .._steps.counter import names_evaluation
from .._video import ffmpeg
from .._video.encoder import VideoFormat
from .._video.frames import Frame, to_frame
from .._wandb import lifecycle
from .._wandb.destination import Destination
from .._wandb.session import Session
from . import monitored
from .recorder import Recorder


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
        self.frames_per_sec = SingleAdapter(env).fps() if fps is None else fps
        _checks.positive_number("fps", self.frames_per_sec)
        self.recording = False
        self.step_id = self.episode_id = -1
        self._rig: _Rig | None = None

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        rig = self._own_rig()
        rig.before_reset(self)
        result = self.env.reset(seed=seed, options=options)
        self.episode_id += 1
        if self.recording and self.video_length == math.inf:
            rig.recorder.lane.settle()
            self.stop_recording()
        with guard("following the env's reset"):
            rig.adapter.on_reset(result, {})
        if self.episode_trigger and self.episode_trigger(self.episode_id):
            self.start_recording(f"{self.name_prefix}-episode-{self.episode_id}")
        if self.recording:
            self._capture(stepped=False)
        return result

    def step(self, action: Any) -> Any:
        rig = self._own_rig()
        result = self.env.step(action)
        self.step_id += 1
        if self.step_trigger and self.step_trigger(self.step_id):
            self.start_recording(f"{self.name_prefix}-step-{self.step_id}")
        try:
            rig.adapter.on_step(result)
        except Exception as error:
            report("following the env's step", error)
        if self.recording:
            self._capture(stepped=True)
        return result

    def close(self) -> None:
        try:
            self.env.close()
        finally:
            if self._rig:
                self._rig.close()
            self.recording = False

    def start_recording(self, video_name: str) -> None:
        """Start the video `{video_name}.mp4`, stopping any that is under way."""
        if self.recording:
            self.stop_recording()
        self.recording = True
        with guard("starting a video"):
            file = Path(self.video_folder, f"{video_name}.mp4")
            self._own_rig().begin(file, max(self.episode_id, 0))

    def stop_recording(self) -> None:
        """Stop the video. Its file appears shortly; `close()` and `flush()` wait for it."""
        assert self.recording, "stop_recording was called, but no recording was started"
        self.recording = False
        self._own_rig().end()

    def __del__(self) -> None:
        if (rig := vars(self).get("_rig")) and rig.pid == os.getpid():
            rig.wrap_up(None)  # dropped with no `close`: don't lose the video, or leave its ffmpeg

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_rig": None, "recording": False}

    def _capture(self, *, stepped: bool) -> None:
        recorder = self._own_rig().recorder
        recorder.capture(stepped=stepped)
        # With no take, it has failed, or its run has finished.
        if recorder.take is None or recorder.take.footage.frames > self.video_length:
            self.stop_recording()

    def _own_rig(self) -> _Rig:
        if self._rig is None or self._rig.pid != os.getpid():
            names = f"{os.path.basename(self.video_folder)} {self.name_prefix}"
            self._rig = _Rig(self.env, self.frames_per_sec, names_evaluation(names))
        return self._rig


class _Rig(Audience):
    """The recorder behind one RecordVideo, in one process."""

    def __init__(self, env: gym.Env[Any, Any], fps: float, evaluation: bool) -> None:
        self.pid = os.getpid()
        self.adapter = SingleAdapter(env)
        lane = self.adapter.follow(0)
        lane.audience = self
        self._unmonitored = Destination()
        self._clock = EnvClock(evaluation=evaluation)
        self.recorder = Recorder(
            lane, self._clock, self._unmonitored, self._frame, VideoFormat(fps, scale=1)
        )
        self._taps = Taps()
        lifecycle.register(self)

    def before_reset(self, wrapper: RecordVideo) -> None:
        with guard("counting steps"):
            self._clock.follow(wrapper, self.recorder.destination.session(), self._taps)

    def begin(self, file: Path, episode: int) -> None:
        recorder, ask_monitor = self.recorder, monitored.destination_for
        destination = ask_monitor(file) if ask_monitor else self._unmonitored
        recorder.destination = destination or recorder.destination
        now = recorder.now()
        wanted = destination and (ask_monitor or now.session.reference)
        publish = bool(wanted) and recorder.destination.has_room(now.session)
        self.recorder.begin(now, file, publish).episode = episode

    def on_end(self, episode: Episode) -> None:
        self.recorder.note(episode)

    def end(self) -> None:
        if take := self.recorder.end():
            self.recorder.keep(take)

    def wrap_up(self, session: Session | None) -> None:
        take = self.recorder.take
        if take and take.stepped and session in (None, take.end.session):
            self.recorder.lane.settle()
            self.end()

    def close(self) -> None:
        if self.pid == os.getpid():
            self.recorder.lane.settle()
            self.end()
            self.recorder.wait()
            self._taps.remove()

    def _frame(self, _: object) -> Frame:
        return to_frame(self.adapter.render(0))
