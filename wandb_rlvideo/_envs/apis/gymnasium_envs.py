"""The single and vector envs of Gymnasium and gym, and any class of the same shape."""

from __future__ import annotations

import inspect
from collections.abc import Mapping
from typing import Any

from ..._recorder.infos import success_in
from ..._recorder.step import StepListener
from ..adapter import Adapter
from ..layers import Env, as_made, attribute, forwarded, is_a, wrapped
from ..pictures import space_of
from ..probe import NUMBERS_ONLY, Follow
from ..results import five_values, info_in, observation_in
from ..simulators import ROBOSUITE
from ..sub_envs import SubEnv, WorkerEnv, WorkerGone
from ..tracker import EpisodeTracker, ProbedTracker
from ..vector import VectorAdapter

_STATE_PARAMETERS = {"state", "env_state", "key", "rng"}


def has_env_shape(env: Env) -> bool:
    """Whether it can be reset and stepped as a gym env is, whatever it inherits."""
    base = wrapped(env)[-1]
    has_methods = hasattr(base.__class__, "step") and callable(forwarded(base, "reset"))
    return has_methods and why_not_heard(env) is None


def why_not_heard(env: Env) -> str | None:
    """For a thing with a `step` method."""
    base = wrapped(env)[-1]
    if (step := getattr(base.__class__, "step", None)) is None:
        return None
    name = base.__class__.__name__
    parameters = inspect.signature(step).parameters.values() if inspect.isfunction(step) else ()
    if any(each.name in _STATE_PARAMETERS and each.default is each.empty for each in parameters):
        return f"{name} keeps no state, and takes it as an argument of step()"
    if not (hasattr(base, "__dict__") and type(base).__weakrefoffset__):
        return f"{name} has __slots__, so we can't listen to it"
    return None


class GymnasiumAdapter(Adapter):
    description = "a Gymnasium or gym env, or any object with such a reset and step"
    can_skip = True
    class_names = ("Env", ROBOSUITE)
    base_classes = (
        "gymnasium.core:Env",
        "gym.core:Env",
        "crafter.env:Env",
        "robosuite.environments.base:MujocoEnv",
    )

    @classmethod
    def matches(cls, env: Env) -> bool:
        return (super().matches(env) or has_env_shape(env)) and cls.batch_size(env) == 1

    def on_reset(self, result: Any, options: Mapping[str, Any]) -> None:
        self.trackers[0].reset(observation_in(result), info_in(result))

    def is_quiet(self, result: Any) -> bool:
        if (result[-3] or result[-2]) if len(result) > 4 else result[2]:
            return False
        info = result[-1]
        flag = info.get("is_success", info.get("success")) if type(info) is dict else None
        if flag is not None:
            if flag is not False and success_in(info):
                return False
            self.trackers[0].verdicts += 1
        return True

    def on_step(self, result: Any) -> None:
        observation, reward, terminated, truncated, info = five_values(result)
        ending = (terminated, truncated, info) if terminated or truncated else None
        self.trackers[0].hear(info, reward)
        self.trackers[0].step(observation, reward, ending)

    def sub_env(self, index: int) -> SubEnv:
        return SubEnv(self.env)

    def observation_space(self) -> Any:
        space = super().observation_space()
        is_native = space is None and is_a(self.env, ROBOSUITE)
        return space_of(self.env.observation_spec()) if is_native else space

    def _new_tracker(self, index: int, listener: StepListener, follow: Follow) -> EpisodeTracker:
        # Under a stride, only a probe can still take the last picture once a reset has begun.
        if (
            follow != NUMBERS_ONLY
            or listener.needs_every_return
            or as_made(self.env) is not self.env
        ):
            return ProbedTracker(listener, self.sub_env(index), follow)
        return super()._new_tracker(index, listener, follow)


class GymnasiumVectorAdapter(VectorAdapter):
    description = "a Gymnasium or gym vector env"
    can_skip = True
    class_names = ("VectorEnv",)
    base_classes = ("gymnasium.vector.vector_env:VectorEnv",)
    monitored_resets = tuple(
        f"{gym}.vector.{method}"
        for gym in ("gymnasium", "gym")
        for method in ("vector_env:VectorEnv.reset", "async_vector_env:AsyncVectorEnv.reset_async")
    )

    def _autoreset_mode(self) -> str:
        return autoreset_mode(self.env, self.base)

    def _find_sub_envs(self) -> list[SubEnv]:
        if is_a(self.base, "SyncVectorEnv"):
            return [SubEnv(env) for env in self.base.envs]
        # gym's first AsyncVectorEnv can't call a method in a worker.
        if is_a(self.base, "AsyncVectorEnv") and hasattr(self.base.__class__, "call_async"):
            return [_AsyncWorker(self.base, index) for index in range(self.num_envs)]
        return []


def autoreset_mode(env: Env, base: Env) -> str:
    # The attribute first: some versions share one metadata dict between vector envs.
    metadata = attribute(env, "metadata") or {}
    if mode := attribute(env, "autoreset_mode") or metadata.get("autoreset_mode"):
        return str(getattr(mode, "value", mode))
    # From Gymnasium 1.0 on, a VectorEnv is no longer an Env, and resets at the next step.
    return "NextStep" if is_a(base, "VectorEnv") and not is_a(base, "Env") else "SameStep"


class _AsyncWorker(WorkerEnv):
    def _is_busy(self, vector: Env) -> bool:
        is_gone = vector.closed or vector.parent_pipes[self._index] is None
        return bool(is_gone or vector._state.value != "default")

    def _call(self, vector: Env, request: object) -> object:
        vector.parent_pipes[self._index].send(("_call", request))
        reply, success = vector.parent_pipes[self._index].recv()
        if not success:
            raise WorkerGone("the env's worker has failed")
        return reply
