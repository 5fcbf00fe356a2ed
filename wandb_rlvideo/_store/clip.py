"""The Clip, and how it describes itself."""

from __future__ import annotations

import math
import secrets
import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from .._base import signal_file
from .._base.messages import format_number, one_line
from .._video import decoding, frame_times
from .._video.frames import Frame

TASK = "task"  # the label by which schedules and success rates go


def new_clip_id() -> str:
    """A unique id that sorts by age. It leaves the user's random streams alone."""
    return clip_id_at(time.time_ns(), secrets.token_hex(4))


def clip_id_at(nanoseconds: int, suffix: str) -> str:
    return f"{nanoseconds // 1000:014x}{suffix}"


@dataclass(frozen=True, kw_only=True)
class Clip:
    """A video and what is known about it. What is unknown is None.

    Attributes:
        path: The mp4 file.
        key: The W&B key that it is logged under.
        global_step: The training step when the clip ended.
        start_step: The training step when it began.
        step_source: Where the steps come from: "step" (the `step=` function), "sb3", "rllib",
            "rsl_rl", "tianshou", "checkpoint", "logged" (a metric in wandb), "tensorboard", or
            "env" (a count).
        iteration: Under rsl-rl, the iteration in which the clip ended.
        episode: The index, from 0, of the recorded env's episode in which the clip begins.
        episode_return: The raw return; the mean where several episodes ended in the clip.
        episode_length: The steps of the base env; the mean where several episodes ended.
        partial: Whether the clip is known to end before any episode did.
        terminated: Whether the last episode that ended in the clip reached a terminal state.
        truncated: Whether that episode was cut off, as by a time limit.
        is_success: That episode's last `info["is_success"]` or `info["success"]`.
        success_once: Whether any step of that episode reported success.
        labels: Text about its episodes, by name, such as their task. See `label()`.
        reward_terms: The episode's total of each term of its reward; the mean where several ended.
        info: The values of `info_keys` in the last info; the mean where several episodes ended.
        agent_returns: Each agent's return, in a multi-agent env.
        env_index: The sub-env that it shows.
        frames: The number of frames.
        run_id: The W&B run that it belongs to, or else its job under `wandb-rlvideo run`.
        run_name: That run's display name.
        run_path: "project/id", since an id is unique only within its project. With no run, it is
            "no-run/" and a name for the process that recorded the clip.
        config: That run's config, as it last was.
        id: Unique among all clips. Ids sort by age.

    Example:
        >>> import numpy as np, wandb_rlvideo
        >>> wandb_rlvideo.Recorder().episode(np.random.rand(3, 64, 64, 3), [1, 2, 3], step=500)
        >>> wandb_rlvideo.flush()
        >>> (clip,) = wandb_rlvideo.clips()
        >>> clip.global_step, clip.episode_return, clip.signals()["reward"].tolist()
        (500, 6.0, [1.0, 2.0, 3.0])
        >>> clip.fps, [frame.shape for frame in clip.read()]
        (30.0, [(256, 256, 3), (256, 256, 3), (256, 256, 3)])
    """

    path: Path
    key: str
    global_step: int | None = None
    start_step: int | None = None
    step_source: str | None = None
    iteration: int | None = None
    episode: int | None = None
    episode_return: float | None = None
    episode_length: float | None = None
    partial: bool = False
    terminated: bool | None = None
    truncated: bool | None = None
    is_success: bool | None = None
    success_once: bool | None = None
    labels: Mapping[str, str] = field(default_factory=dict, hash=False)
    reward_terms: Mapping[str, float] = field(default_factory=dict, hash=False)
    info: Mapping[str, float] = field(default_factory=dict, hash=False)
    agent_returns: Mapping[str, float] | None = field(default=None, hash=False)
    env_index: int | None = None
    frames: int | None = None
    run_id: str | None = None
    run_name: str | None = None
    run_path: str | None = None
    config: Mapping[str, Any] = field(default_factory=dict, compare=False, repr=False)
    id: str = field(default_factory=new_clip_id)

    @property
    def caption(self) -> str:
        """Such as "step 800 · episode 27 · return 9 · length 9 · task: reach · success"."""
        facts = {
            "step": self.global_step,
            "iteration": self.iteration,
            "env": self.env_index,
            "episode": self.episode,
            "return": self.episode_return,
            "length": self.episode_length,
        }
        parts = [f"{name} {format_number(n)}" for name, n in facts.items() if n is not None]
        parts += [f"{name}: {one_line(text)}" for name, text in self.labels.items()]
        if self.success_once and self.is_success is False:
            parts.append("mid-episode success")
        elif (verdict := has_succeeded(self)) is not None:
            parts.append("success" if verdict else "failure")
        return " · ".join([*parts, "partial"] if self.partial else parts)

    @property
    def fps(self) -> float | None:
        """The frames that the video plays in a second."""
        times = frame_times.read(self.path)
        return times.rate if times else None

    def read(self) -> Iterator[Frame]:
        """Decode the frames, one at a time, as RGB arrays of uint8. An overlay is part of them.

        Raises:
            FileNotFoundError: The video is gone.
            RuntimeError: It is damaged.
        """
        self.path.stat()
        return decoding.frames(self.path)

    def signals(self) -> dict[str, signal_file.Values]:
        """The reward, its terms and what `annotate()` was given, with an entry for each step.

        A gap is NaN. The dict is empty for a video whose frames we can't tie to steps, such as a
        hand-written loop's, and for a clip of a release that kept no signals.
        """
        found = signal_file.read(self.path)
        return found.by_name if found else {}


def run_of(clip: Clip) -> str:
    """What tells runs apart. Earlier releases knew clips with no run only by their folder."""
    path = clip.run_path or str(clip.path.parent)
    return clip.run_id if clip.run_id and not path.endswith(f"/{clip.run_id}") else path


def has_succeeded(clip: Clip) -> bool | None:
    """As benchmarks count it. A clip of an earlier release knows only its last step."""
    return clip.is_success if clip.success_once is None else clip.success_once


def step_order(clip: Clip) -> tuple[float, str]:
    return (math.inf if clip.global_step is None else clip.global_step, clip.id)
