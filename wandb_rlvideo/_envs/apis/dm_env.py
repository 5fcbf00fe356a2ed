"""dm_env's Environment, as in dm_control."""

from __future__ import annotations

import os
import threading
import weakref
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

from ..._base.identity_map import IdentityMap
from ..._recorder.step import StepListener
from ..adapter import Adapter
from ..intercept import Method
from ..layers import Env, attribute, is_a
from ..pictures import space_of
from ..probe import Follow, Probe
from ..render_modes import has_render
from ..rendering import render
from ..results import five_values
from ..simulators import DM_ENVIRONMENT, dm_base
from ..sub_envs import SubEnv
from ..tracker import EpisodeTracker, ProbedTracker

_MID = 1  # of dm_env's StepType
_context_closers: IdentityMap[object] = IdentityMap()


def _five_values(step_result: Any) -> Any:
    return None if step_result.first() else five_values(step_result)


def _draw(env: Env) -> object:
    physics = attribute(dm_base(env), "physics")
    if physics is None:
        return render(env)
    picture = physics.render(camera_id=0 if physics.model.ncam else -1)
    if os.environ.get("MUJOCO_GL") == "osmesa" and threading.main_thread().is_alive():
        # Only now has OSMesa's thread got its own exit handler, and the later one runs first.
        _context_closers.setdefault(physics, partial(_free_context_at_exit, physics))
    return picture


def _free_context_at_exit(physics: Any) -> object:
    """dm_control does so only once OSMesa's thread has stopped, and prints three tracebacks."""

    def free() -> None:
        if (alive := reference()) and attribute(alive, "_contexts"):
            alive._free_rendering_contexts()

    reference = weakref.ref(physics)
    threading._register_atexit(free)  # type: ignore[attr-defined]
    return free


def can_draw(env: Env) -> bool:
    return hasattr(attribute(dm_base(env), "physics"), "render") or has_render(env)


def metadata_of(env: Env) -> Mapping[str, Any]:
    seconds = attribute(dm_base(env), "control_timestep")
    return {"render_fps": 1 / seconds()} if seconds else attribute(env, "metadata") or {}


class TimeStepProbe(Probe):
    base = staticmethod(dm_base)
    draw = staticmethod(_draw)
    spell = staticmethod(_five_values)


class DmEnvAdapter(Adapter):
    """A step that follows an episode's last one is a reset."""

    description = "a dm_env Environment, such as dm_control's"
    class_names = (DM_ENVIRONMENT,)
    base_classes = ("dm_env._environment:Environment",)
    is_heard_in_place = can_skip = True

    @classmethod
    def matches(cls, env: Env) -> bool:
        names = ("reset", "step", "observation_spec", "action_spec")
        has_shape = all(callable(getattr(env.__class__, name, None)) for name in names)
        return is_a(env, DM_ENVIRONMENT) or (has_shape and not is_a(env, "Env", "Wrapper"))

    @staticmethod
    def count(advance: Callable[[int], None], size: int, step: Method, /, *a: Any, **k: Any) -> Any:
        advance(size)
        if (time_step := step(*a, **k)).first():
            advance(-size)
        return time_step

    def on_reset(self, result: Any, options: Mapping[str, Any]) -> None:
        self.trackers[0].reset(result.observation)

    def is_quiet(self, result: Any) -> bool:
        return bool(result.step_type == _MID)

    def on_step(self, result: Any) -> None:
        if (values := _five_values(result)) is None:
            self.trackers[0].ignore_action()
            self.on_reset(result, {})
        else:
            self.trackers[0].step(values[0], values[1], values[2:] if result.last() else None)

    def can_render(self, indices: Sequence[int]) -> bool:
        return can_draw(self.env)

    def sub_env(self, index: int) -> SubEnv:
        return SubEnv(self.env)

    def observation_space(self) -> Any:
        return space_of(self.env.observation_spec())

    def base_fps(self, index: int) -> float:
        return self.fps()

    def _metadata(self) -> Mapping[str, Any]:
        return metadata_of(self.env)

    def _new_tracker(self, index: int, listener: StepListener, follow: Follow) -> EpisodeTracker:
        return ProbedTracker(listener, self.sub_env(index), follow, TimeStepProbe)
