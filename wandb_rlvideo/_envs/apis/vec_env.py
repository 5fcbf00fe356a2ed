"""The VecEnvs of SB3 and of baselines, such as procgen's."""

from __future__ import annotations

import weakref
from collections.abc import Iterable, Sequence
from typing import Any

from ..layers import Env, frames_in, is_a, is_ours, layers, wrapped
from ..render_modes import layer_that_answers, may_offer_arrays
from ..rendering import render
from ..sub_envs import SubEnv, WorkerEnv
from ..vector import VectorAdapter, unwrap

_SB3_CALLS = ("collect_rollouts", "on_rollout_start", "on_step", "on_rollout_end")


class VecEnvAdapter(VectorAdapter):
    description = "an SB3 or baselines VecEnv, such as procgen"
    can_skip = True
    class_names = ("VecEnv", "ToBaselinesVecEnv")
    base_classes = (
        "stable_baselines3.common.vec_env.base_vec_env:VecEnv",
        "baselines.common.vec_env.vec_env:VecEnv",
        "gym3.interop:ToBaselinesVecEnv",
    )
    monitored_resets = (
        "stable_baselines3.common.vec_env.subproc_vec_env:SubprocVecEnv.reset",
        "gym3.interop:ToBaselinesVecEnv.reset",
    )

    @classmethod
    def matches(cls, env: Env) -> bool:
        base = wrapped(env)[-1]  # baselines' envs need not have a base class
        return hasattr(base.__class__, "step_wait") and hasattr(base, "num_envs")

    @classmethod
    def trains(cls, env: Env) -> bool | None:
        return any(frames_in(("_setup_learn",))) or None

    @classmethod
    def stepping_methods(cls, env: Env, names: Sequence[str]) -> Sequence[str]:
        """A DummyVecEnv does all its work in `step_wait`, so one tap there is enough."""
        is_dummy = is_a(unwrap(env), "DummyVecEnv") and hasattr(env.__class__, "step_wait")
        return ["step_wait"] if is_dummy else super().stepping_methods(env, names)

    def can_render(self, indices: Sequence[int]) -> bool:
        if is_a(self.base, "ToBaselinesVecEnv"):
            return "rgb" in self.base.env.get_info()[0]
        return super().can_render(indices)

    def may_render(self, indices: Sequence[int]) -> bool:
        if self._sub_envs or is_a(self.base, "ToBaselinesVecEnv"):
            return bool(self._sub_envs) and super().may_render(indices)
        return may_offer_arrays(self.base) and self._has_pictures()

    def inner_envs(self) -> Iterable[Env]:
        """Those of Isaac Lab and ManiSkill hold a simulator, and give no pictures themselves."""
        adapting = [each for each in layers(self.env) if hasattr(each.__class__, "step_wait")][-1]
        has_own = layer_that_answers(adapting, "render") is adapting or self._has_images()
        held = () if self._sub_envs or has_own else vars(adapting).values()
        return [each for each in held if hasattr(each.__class__, "step")]

    def _draw(self) -> Any:
        if is_a(self.base, "ToBaselinesVecEnv"):
            return [info["rgb"] for info in self.base.env.get_info()]
        if self._has_images():
            return self.env.get_images()
        return render(layer_that_answers(self.env, "render"))

    def _has_pictures(self) -> bool:
        return self._has_images() or super()._has_pictures()

    def _has_images(self) -> bool:
        return layer_that_answers(self.env, "get_images") is not None

    def _find_sub_envs(self) -> list[SubEnv]:
        if is_a(self.base, "DummyVecEnv"):
            return [SubEnv(env) for env in self.base.envs]
        # baselines' SubprocVecEnv can't call a method in a worker.
        if is_a(self.base, "SubprocVecEnv") and hasattr(self.base.__class__, "env_method"):
            return [_SubprocWorker(self.base, index) for index in range(self.num_envs)]
        return []


class _SubprocWorker(WorkerEnv):
    def _is_busy(self, vector: Env) -> bool:
        return bool(vector.closed or vector.waiting)

    def _call(self, vector: Env, request: object) -> object:
        vector.remotes[self._index].send(("env_method", request))
        return vector.remotes[self._index].recv()


class ModelSteps:
    """Reads an SB3 model's counter. That moves after the env's step, in which a video may end."""

    def __init__(self, model: Any) -> None:
        self._model, self._steps = weakref.ref(model), int(model.num_timesteps)

    def __call__(self) -> tuple[int, str]:
        if (model := self._model()) is None:
            return self._steps, "sb3"
        self._steps = int(model.num_timesteps)
        theirs = (f for f in frames_in(_SB3_CALLS) if not is_ours(f))
        within = next(theirs, None)
        is_stepping = within is not None and within.f_code.co_name == _SB3_CALLS[0]
        return self._steps + model.n_envs * is_stepping, "sb3"
