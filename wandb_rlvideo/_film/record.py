"""`record()`."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import Literal, TypeVar, cast

from .._base.checks import is_off
from .._envs.registry import heard_env
from .._recorder.options import (
    CameraOption,
    EnvIndex,
    Frames,
    FrameStride,
    Keep,
    Overlay,
    RecordOptions,
)
from .._wandb.destination import StepOption
from .._wandb.runs import Run
from .env_recorder import EnvRecorder, hear_in_place
from .proxy import NoRecorder, passive_proxy, stepping_proxy

EnvT = TypeVar("EnvT")


def record(
    env: EnvT,
    directory: str | os.PathLike[str] | None = None,
    *,
    every_steps: int | None = None,
    every_episodes: int | None = None,
    every_seconds: float | None = None,
    episodes: int = 1,
    max_frames: int | None = None,
    frame_stride: FrameStride = "auto",
    mid_episode: bool = False,
    frames: Frames = "auto",
    camera: CameraOption = None,
    env_index: EnvIndex = 0,
    fps: float | None = None,
    scale: int | Literal["auto"] = "auto",
    overlay: Overlay = False,
    keep: Keep = None,
    replay: bool = False,
    draft: bool | Literal["auto"] = "auto",
    info_keys: Sequence[str] = (),
    key: str = "videos",
    step: StepOption = None,
    run: Run | None = None,
    commit: bool = False,
    max_disk_mb: float | None = None,
) -> EnvT:
    """Wrap `env` so that some of its episodes are filmed and logged to the live W&B run.

    The first episode is filmed, and then the next one to start whenever a clip falls due. Unless
    you give a schedule, the gap doubles from 10 seconds up to five minutes, and is longer if
    filming would take over 5% of the time.

    `env.request_clip()` makes one due now, `env.annotate(value=v, policy=probs)` attaches numbers
    or short vectors to the next step, and `env.label(task="reach")` attaches text to episodes.
    Each task has a schedule of its own.

    Args:
        env: A single or vector env of Gymnasium, gym, SB3, procgen, envpool, ale-py, PettingZoo,
            SuperSuit, TorchRL, Tianshou, dm_env, rsl-rl or skrl, a batched simulator such as
            Isaac Lab, or any object with a `reset` and a `step` like theirs.
        directory: The clip store. By default, `rlvideo` in the wandb folder.
        every_steps: A clip is due each time the global step passes a multiple of this.
        every_episodes: A clip is due at each multiple of this in the filmed env's episodes.
        every_seconds: A clip is due this long after the last one began.
        episodes: How many episodes a clip holds.
        max_frames: Cut a clip at this many frames. By default, at 30,000 for each episode.
        frame_stride: Take every n-th frame of an episode, and its last. The others are never
            rendered. The default `fps` is divided to match, so the clip plays as long. "auto"
            is 1, but leaves about 25 frames a second where MuJoCo is drawn in software.
        mid_episode: With `max_frames`, start a clip as soon as it is due, within an episode.
        frames: "render", "obs", a function from an observation to a picture, or "auto": the
            state of MuJoCo or Atari, else the env's `render()`, else its image observation.
            "substeps" takes a frame at each step of the base env, beneath frame skip. A picture
            may be a dict or tuple of cameras.
        camera: The name or id of a camera in the env's MuJoCo model, or a list of them, which
            are shown side by side. By default, the env's own.
        env_index: The sub-env to follow, a list of those to film separately, or "all" for a grid.
        fps: The playback rate. By default real time, or else the env's `render_fps`, or else 30.
        scale: A whole factor to enlarge frames by. "auto" enlarges those under 320 pixels.
        overlay: Draw step, episode and return beside the picture, and plot the reward and the
            signals. A function from an observation to a string, a list or a dict adds lines of
            your own.
        keep: "best" or "worst" keeps one episode, by return, from each window of the schedule.
            A function from a `Clip` to a bool keeps those that it accepts.
        replay: Make the env a second time, in another process, and replay chosen episodes there.
        draft: Draw MuJoCo's pictures more cheaply; "auto" does so where they are drawn in
            software. Your own model is not changed.
        info_keys: Names in an episode's last info. Numbers are logged beside its return, and text
            becomes a label.
        key: The W&B key of the video, and the prefix of its metadata.
        step: A function that returns the global step, or the name of a metric that holds it. By
            default, it is the step that the script logs, and else a count.
        run: The run to log to. By default, `wandb.run` when the clip is recorded.
        commit: Give each clip a history row of its own at once. This moves the run's step.
        max_disk_mb: Keep the store under this size, by removing clips that a run holds.

    Returns:
        A wrapper that passes for `env` in `isinstance` checks and forwards its attributes.

    Raises:
        TypeError, ValueError: An argument is wrong, or the env can't be filmed.
        RuntimeError: ffmpeg can't be run.

    Example:
        >>> import gymnasium as gym, wandb_rlvideo
        >>> env = gym.make("CartPole-v1", max_episode_steps=5)
        >>> with wandb_rlvideo.record(env, every_steps=10) as env:
        ...     for episode in range(3):
        ...         _ = env.reset(), [env.step(0) for _ in range(5)]
        >>> [clip.global_step for clip in wandb_rlvideo.clips()]
        [5, 15]
    """
    keywords = {name: value for name, value in locals().items() if name != "env"}
    if is_off():
        return cast(EnvT, passive_proxy(env, NoRecorder()))
    options, heard = RecordOptions(**keywords), heard_env(env)
    recorder = EnvRecorder(heard, options)
    if recorder.adapter.is_heard_in_place or heard is not env:
        hear_in_place(heard, recorder, key)
        proxy: EnvT = passive_proxy(env, recorder)
    else:
        proxy = stepping_proxy(env, recorder)
    return proxy
