"""Which adapter suits an env."""

from __future__ import annotations

from .adapter import Adapter
from .gym3 import Gym3Adapter
from .layers import Env, attribute, is_a, is_gym3, wrapped
from .multi_agent import ParallelAdapter, TurnAdapter
from .pools import PoolAdapter
from .single import SingleAdapter
from .vector import VectorAdapter, unwrap

_SUPPORTED = (
    "a Gymnasium or gym env or vector env, an SB3 or baselines VecEnv, procgen, envpool, "
    "ale-py's AtariVectorEnv, or a PettingZoo parallel or AEC env"
)


def adapter_for(env: Env) -> Adapter:
    base = wrapped(env)[-1]  # scripts put gym.Wrappers around vector envs too
    if is_a(base, "ParallelEnv", "MultiAgentEnv"):
        return ParallelAdapter(env)
    if is_a(base, "AECEnv"):
        return TurnAdapter(env)
    is_vec_env = hasattr(base.__class__, "step_wait") and hasattr(base, "num_envs")
    if is_vec_env or is_a(base, "VectorEnv", "EnvPoolMixin"):
        is_pool = is_a(unwrap(env), "EnvPoolMixin", "AtariVectorEnv")
        return PoolAdapter(env) if is_pool else VectorAdapter(env)
    if is_gym3(base):
        return Gym3Adapter(env)
    if is_a(base, "Env") and (attribute(base, "num_envs") or 1) == 1:
        return SingleAdapter(env)
    raise TypeError(f"env must be {_SUPPORTED}, got {env!r}")
