"""The env APIs that we know."""

from __future__ import annotations

from .adapter import Adapter
from .apis import (
    batched,
    dm_env,
    embodied,
    envpool,
    gym3,
    gymnasium_envs,
    isaac_lab,
    mjlab,
    pettingzoo,
    playground,
    skrl,
    supersuit,
    tianshou,
    torchrl,
    vec_env,
)
from .layers import Env

# The first that matches is used, so an API goes before those whose classes it inherits from.
APIS: tuple[type[Adapter], ...] = (
    skrl.SkrlAdapter,
    torchrl.TorchRLAdapter,
    tianshou.TianshouAdapter,
    dm_env.DmEnvAdapter,
    embodied.EmbodiedAdapter,
    pettingzoo.ParallelAdapter,
    pettingzoo.TurnAdapter,
    envpool.PoolAdapter,
    supersuit.SuperSuitAdapter,
    isaac_lab.IsaacLabAdapter,
    mjlab.MjlabAdapter,
    playground.PlaygroundAdapter,
    batched.BatchedAdapter,
    gymnasium_envs.GymnasiumVectorAdapter,
    vec_env.VecEnvAdapter,
    gym3.Gym3Adapter,
    gymnasium_envs.GymnasiumAdapter,
)


def api_of(env: Env) -> type[Adapter] | None:
    return next((api for api in APIS if api.matches(env)), None)


def heard_env(env: Env) -> Env:
    """`env`, or the env beneath it that tells more of what happens."""
    inner = (api_of(env) or Adapter).beneath(env)
    return env if inner is None else heard_env(inner)


def adapter_for(env: Env) -> Adapter:
    if (api := api_of(env)) is None:
        known = "; ".join(dict.fromkeys(api.description for api in reversed(APIS)))
        why = gymnasium_envs.why_not_heard(env)
        what = (
            f"the env can't be filmed: {why}"
            if why
            else f"env must be one of these: {known}; got {env!r:.200}"
        )
        raise TypeError(
            f"{what}. To film anything else, pass its states and rewards to a "
            "wandb_rlvideo.Recorder, which also works inside jax.jit."
        )
    adapter = api(env)
    for inner in adapter.inner_envs():
        if (api := api_of(inner)) and api.batch_size(inner) == adapter.num_envs:
            adapter.use_viewer(api(inner))
            break
    return adapter
