"""The adapter for a single Gymnasium or gym env."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from .adapter import Adapter, five_values, observation_in
from .lane import Lane
from .layers import as_made
from .probed_lane import ProbedLane
from .sub_envs import LocalEnv, SubEnv


class SingleAdapter(Adapter):
    def on_reset(self, result: Any, options: Mapping[str, Any]) -> None:
        self._lane.reset(observation_in(result))

    def on_step(self, result: Any) -> None:
        observation, reward, terminated, truncated, info = (
            result if len(result) == 5 else five_values(result)
        )
        self._lane.step(observation, reward, terminated, truncated, info)

    def sub_env(self, index: int) -> SubEnv:
        return LocalEnv(self.env)

    def _new_lane(self, index: int, replay: bool) -> Lane:
        if replay or as_made(self.env) is not self.env:
            self._lane: Lane = ProbedLane(self.sub_env(index), replay)
        else:
            self._lane = super()._new_lane(index, replay)
        return self._lane
