"""The Clip, and how it describes itself."""

from __future__ import annotations

import math
import secrets
import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from .._base import signal_file
from .._base.messages import format_number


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
        info: The values of `info_keys` in the last info; the mean where several episodes ended.
        agent_returns: Each agent's return, in a multi-agent env.
        env_index: The sub-env that it shows.
        frames: The number of frames.
        run_id: The W&B run that it belongs to.
        run_name: That run's display name.
        id: Unique among all clips. Ids sort by age.

    Example:
        >>> import numpy as np, wandb_rlvideo
        >>> wandb_rlvideo.Recorder().episode(np.random.rand(3, 64, 64, 3), [1, 2, 3], step=500)
        >>> wandb_rlvideo.flush()
        >>> (clip,) = wandb_rlvideo.clips()
        >>> clip.global_step, clip.episode_return, clip.signals()["reward"].tolist()
        (500, 6.0, [1.0, 2.0, 3.0])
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
    info: Mapping[str, float] = field(default_factory=dict, hash=False)
    agent_returns: Mapping[str, float] | None = field(default=None, hash=False)
    env_index: int | None = None
    frames: int | None = None
    run_id: str | None = None
    run_name: str | None = None
    id: str = field(default_factory=new_clip_id)

    @property
    def caption(self) -> str:
        """Such as "step 12,800 · episode 27 · return 212 · length 212"."""
        facts = {
            "step": self.global_step,
            "iteration": self.iteration,
            "env": self.env_index,
            "episode": self.episode,
            "return": self.episode_return,
            "length": self.episode_length,
        }
        parts = [f"{name} {format_number(n)}" for name, n in facts.items() if n is not None]
        if self.is_success is not None:
            parts.append("success" if self.is_success else "failure")
        return " · ".join([*parts, "partial"] if self.partial else parts)

    def signals(self) -> dict[str, signal_file.Values]:
        """The rewards and what `annotate()` was given, by name, with an entry for each step.

        A gap is NaN. The dict is empty for a video that someone else encoded, and for a clip of
        a release that kept no signals.
        """
        found = signal_file.read(self.path)
        return found.by_name if found else {}


def step_order(clip: Clip) -> tuple[float, str]:
    return (math.inf if clip.global_step is None else clip.global_step, clip.id)
