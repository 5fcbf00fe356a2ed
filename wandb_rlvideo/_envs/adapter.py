"""What the file of an env API has to say: how to know the env, wrap it, count it and read it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import Any, ClassVar

from .._recorder.step import StepListener
from .._video.encoder import DEFAULT_FPS
from .gym_versions import can_render
from .layers import Env, attribute, is_a, weak_env, wrapped
from .rendering import render
from .sub_envs import SubEnv
from .tracker import EpisodeTracker


class Adapter:
    """Passes what an env's methods returned to a tracker for each sub-env that is followed."""

    description: ClassVar[str]  # for the message that refuses other envs
    class_names: ClassVar[
        tuple[str, ...]
    ] = ()  # of the API's base classes, since we don't import its library
    # The methods that reset the env, that move the global step, and that return a step's result.
    # Of several, the first that a class has must be one through which every step passes.
    reset_methods: ClassVar[tuple[str, ...]] = ("reset",)
    counted_methods: ClassVar[tuple[str, ...]] = ("step",)
    result_methods: ClassVar[tuple[str, ...]] = ("step",)
    # "module:Class.method" for each reset at which `monitor()` starts to count such an env.
    monitored_resets: ClassVar[tuple[str, ...]] = ()
    resets_itself: ClassVar[bool] = False
    has_workers = False

    def __init__(self, env: Env) -> None:
        self._env = weak_env(env)  # only the user keeps an env alive
        self.trackers: dict[int, EpisodeTracker] = {}
        self.num_envs = 1

    @property
    def env(self) -> Env:
        return self._env()

    @classmethod
    def matches(cls, env: Env) -> bool:
        return is_a(wrapped(env)[-1], *cls.class_names)  # scripts put gym.Wrappers around anything

    @classmethod
    def batch_size(cls, env: Env) -> int:
        """How far each step moves the global step."""
        return int(attribute(env, "num_envs") or 1)

    def on_reset(self, result: Any, options: Mapping[str, Any]) -> None:
        raise NotImplementedError

    def on_step(self, result: Any) -> None:
        raise NotImplementedError

    def can_render(self, indices: Sequence[int]) -> bool:
        return can_render(self.env)

    def render(self, index: int) -> object:
        return render(self.env)

    def one_render(self) -> AbstractContextManager[None]:
        """Within this, an env that draws all its sub-envs at once is asked only once."""
        return nullcontext()

    def sub_env(self, index: int) -> SubEnv | None:
        """The way to a sub-env's own object, if it has one."""
        return None

    def observation_space(self) -> Any:
        """That of one sub-env."""
        return getattr(self.env, "observation_space", None)

    def shown(self, observation: Any) -> object:
        """The part of a sub-env's observation that `observation_space` describes."""
        return observation

    def fps(self) -> float:
        metadata = self._metadata()
        fps = metadata.get("render_fps") or metadata.get("video.frames_per_second")
        return float(fps) if fps and 0 < fps < 1e4 else DEFAULT_FPS

    def follow(self, index: int, listener: StepListener, *, replay: bool = False) -> None:
        """Sub-envs hear of each step in the order in which they are followed."""
        self.trackers[index] = self._new_tracker(index, listener, replay)

    def close(self) -> None:
        """Leave the env as it was."""
        for tracker in self.trackers.values():
            tracker.close()

    def reopen(self) -> None:
        for tracker in self.trackers.values():
            tracker.reopen()

    def _metadata(self) -> Mapping[str, Any]:
        return attribute(self.env, "metadata") or {}

    def _new_tracker(self, index: int, listener: StepListener, replay: bool) -> EpisodeTracker:
        return EpisodeTracker(listener, partial(self.render, index))
