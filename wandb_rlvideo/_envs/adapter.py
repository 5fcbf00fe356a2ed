"""What every adapter is, and what they all need to know of gym's versions."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import Any

from .lane import Lane
from .layers import Env, attribute, wrapped
from .sub_envs import SubEnv

_DEFAULT_FPS = 30


class Adapter:
    """Feeds what an env's `reset` and `step` returned to the lanes that are being followed."""

    step_method = "step"  # the one through which every step's result passes

    def __init__(self, env: Env) -> None:
        self.env = env
        self.lanes: dict[int, Lane] = {}
        self.num_envs = 1

    def follow(self, index: int, *, replay: bool = False) -> Lane:
        self.lanes[index] = self._new_lane(index, replay)
        # The first lane goes last, so that a grid sees every sub-env's new picture.
        self.lanes = dict(sorted(self.lanes.items(), reverse=True))
        return self.lanes[index]

    def on_reset(self, result: Any, options: Mapping[str, Any]) -> None:
        raise NotImplementedError

    def on_step(self, result: Any) -> None:
        raise NotImplementedError

    def batch_size(self) -> int:
        """How far each step moves the global step."""
        return self.num_envs

    def can_render(self) -> bool:
        return can_render(self.env)

    def render(self, index: int) -> Any:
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

    def fps(self) -> float:
        metadata = self._metadata()
        fps = metadata.get("render_fps") or metadata.get("video.frames_per_second")
        return float(fps) if fps and 0 < fps < 1e4 else _DEFAULT_FPS

    def close(self) -> None:
        for lane in self.lanes.values():
            lane.close()

    def reopen(self) -> None:
        for lane in self.lanes.values():
            lane.reopen()

    def _metadata(self) -> Mapping[str, Any]:
        return attribute(self.env, "metadata") or {}

    def _new_lane(self, index: int, replay: bool) -> Lane:
        return Lane(partial(self.render, index))


def can_render(env: Env) -> bool:
    return attribute(env, "render_mode") in ("rgb_array", "rgb_array_list") or _takes_mode(env)


def render(env: Env) -> Any:
    if _takes_mode(env):
        return env.render(mode="rgb_array")
    if attribute(env, "render_mode") != "rgb_array_list":
        return env.render()
    picture = env.unwrapped.render()  # asking the wrapper would empty the user's list
    return picture[-1] if isinstance(picture, list) else picture


def _takes_mode(env: Env) -> bool:
    """Whether this is gym before 0.26, where `render` is told the mode at each call."""
    base = wrapped(env)[-1]
    code = getattr(getattr(base.__class__, "render", None), "__code__", None)
    if code is None or "mode" not in code.co_varnames[: code.co_argcount]:
        return False
    metadata = getattr(base, "metadata", None) or {}
    modes = [*metadata.get("render.modes", ()), *metadata.get("render_modes", ())]
    return "rgb_array" in modes and getattr(base, "render_mode", None) is None


def reset_options(keywords: Mapping[str, Any]) -> Mapping[str, Any]:
    """Copy `options=` before the reset, which takes "reset_mask" out of it."""
    options = keywords.get("options")
    return dict(options) if isinstance(options, Mapping) else {}


def observation_in(reset_result: Any) -> Any:
    """Gymnasium's `reset` returns (observation, info), and older APIs the observation alone."""
    has_info = isinstance(reset_result, tuple) and len(reset_result) == 2
    return (
        reset_result[0] if has_info and isinstance(reset_result[1], dict | list) else reset_result
    )


def five_values(step_result: Any) -> Any:
    """Spell any result of a single env's `step` the way that Gymnasium does."""
    if len(step_result) >= 5:  # Safety-Gymnasium puts a cost after the reward
        return (*step_result[:2], *step_result[-3:])
    observation, reward, done, info = step_result
    truncated = bool(done) and bool(info.get("TimeLimit.truncated"))
    return observation, reward, bool(done) and not truncated, truncated, info
