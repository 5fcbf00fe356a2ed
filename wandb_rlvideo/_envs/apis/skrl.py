"""skrl's wrappers, around an env of any other API."""

from __future__ import annotations

from ..adapter import Adapter
from ..layers import Env, is_a


class SkrlAdapter(Adapter):
    """They flatten observations and pass over resets, so the env beneath is the one to hear."""

    description = "an skrl wrapper around one of these"

    @classmethod
    def matches(cls, env: Env) -> bool:
        return is_a(env, "skrl.Wrapper", "skrl.MultiAgentEnvWrapper")

    @classmethod
    def beneath(cls, env: Env) -> Env:
        return env._env
