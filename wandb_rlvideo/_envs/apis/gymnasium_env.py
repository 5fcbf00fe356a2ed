"""A single env of Gymnasium or gym."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from ..._recorder.step import StepListener
from ..adapter import Adapter
from ..gym_versions import five_values, observation_in
from ..layers import Env, as_made
from ..probe import Follow
from ..probed_tracker import ProbedTracker
from ..sub_envs import SubEnv
from ..tracker import EpisodeTracker


class GymnasiumAdapter(Adapter):
    description = "a Gymnasium or gym env"
    class_names = ("Env",)
    base_classes = ("gymnasium.core:Env", "gym.core:Env", "crafter.env:Env")

    @classmethod
    def matches(cls, env: Env) -> bool:
        return super().matches(env) and cls.batch_size(env) == 1

    def on_reset(self, result: Any, options: Mapping[str, Any]) -> None:
        self.trackers[0].reset(observation_in(result))

    def on_step(self, result: Any) -> None:
        observation, reward, terminated, truncated, info = five_values(result)
        ending = (terminated, truncated, info) if terminated or truncated else None
        self.trackers[0].step(observation, reward, ending)

    def sub_env(self, index: int) -> SubEnv:
        return SubEnv(self.env)

    def _new_tracker(self, index: int, listener: StepListener, follow: Follow) -> EpisodeTracker:
        # Under a stride, only a probe can still take the last picture once a reset has begun.
        if follow.replay or follow.stride > 1 or as_made(self.env) is not self.env:
            return ProbedTracker(listener, self.sub_env(index), follow)
        return super()._new_tracker(index, listener, follow)
