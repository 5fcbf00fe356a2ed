"""The adapter for gym3's envs."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from .adapter import Adapter
from .layers import Env
from .vector import row_of


class Gym3Adapter(Adapter):
    """gym3's interface: `act` returns nothing, and there is no reset."""

    step_method = "act"

    def __init__(self, env: Env) -> None:
        super().__init__(env)
        self.num_envs = int(env.num)

    def on_reset(self, result: Any, options: Mapping[str, Any]) -> None:
        _, observations, firsts = self.env.observe()
        for index, lane in self.lanes.items():
            if firsts[index]:
                lane.reset(row_of(observations, index))

    def on_step(self, result: Any) -> None:
        rewards, observations, firsts = self.env.observe()
        for index, lane in self.lanes.items():
            observation = row_of(observations, index)
            if firsts[index]:
                lane.step_and_reset(None, rewards[index], True, False, None, observation)
            else:
                lane.step(observation, rewards[index], False, False, None)

    def observation_space(self) -> Any:
        return _space_of(row_of(self.env.observe()[1], 0))


def _space_of(observation: Any) -> Any:
    from gymnasium import spaces

    if isinstance(observation, Mapping):
        return spaces.Dict({key: _space_of(value) for key, value in observation.items()})
    return spaces.Box(0, 2, observation.shape, observation.dtype)
