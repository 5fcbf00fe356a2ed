"""gym3's envs."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from ..adapter import Adapter
from ..layers import Env, wrapped
from ..pictures import space_of
from ..vector import row_of


class Gym3Adapter(Adapter):
    """gym3's interface: `act` returns nothing, and there is no reset."""

    description = "a gym3 env"
    base_classes = ("gym3.env:Env",)
    reset_methods = ()
    counted_methods = result_methods = ("act",)
    resets_itself = can_join = True

    def __init__(self, env: Env) -> None:
        super().__init__(env)
        self.num_envs = int(env.num)

    @classmethod
    def matches(cls, env: Env) -> bool:
        base = wrapped(env)[-1]
        return all(hasattr(base.__class__, name) for name in ("act", "observe", "get_info"))

    @classmethod
    def batch_size(cls, env: Env) -> int:
        return int(env.num)

    def on_reset(self, result: Any, options: Mapping[str, Any]) -> None:
        _, observations, firsts = self.env.observe()
        for index, tracker in self.trackers.items():
            if firsts[index]:
                tracker.reset(row_of(observations, index))

    def on_step(self, result: Any) -> None:
        rewards, observations, firsts = self.env.observe()
        for index, tracker in self.trackers.items():
            observation = row_of(observations, index)
            if firsts[index]:
                # It is the next episode's first, in which procgen tells how the last level went.
                info = self.env.get_info()[index] if tracker.listener.info_keys else None
                tracker.step_and_reset(None, rewards[index], (True, False, info), observation)
            else:
                tracker.step(observation, rewards[index])

    def observation_space(self) -> Any:
        return space_of(row_of(self.env.observe()[1], 0))
