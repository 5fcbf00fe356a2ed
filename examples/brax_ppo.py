"""Brax's own PPO on Hopper, with a clip of the policy at each evaluation.

Needs brax. Without a display, set MUJOCO_GL=egl, or MUJOCO_GL=osmesa if there is no GPU.
"""

from functools import partial

import jax
import wandb
from brax import envs
from brax.training.agents.ppo import train as ppo

import wandb_rlvideo

EPISODE_LENGTH = 200

env = envs.get_environment("hopper", backend="positional")
recorder = wandb_rlvideo.Recorder(wandb_rlvideo.mujoco.renderer(env.sys.mj_model), fps=1 / env.dt)


@partial(jax.jit, static_argnums=0)
def roll_out(make_policy, params, key):
    policy = make_policy(params, deterministic=True)

    def step(state, _):
        after = env.step(state, policy(state.obs, key)[0])
        return after, (state.pipeline_state.q, after.reward, after.done)

    return jax.lax.scan(step, env.reset(key), length=EPISODE_LENGTH)[1]


def film(step, make_policy, params):
    qpos, rewards, dones = roll_out(make_policy, params, jax.random.key(0))
    recorder.episode(qpos, rewards, dones=dones, step=step)


with wandb.init(project="examples"):
    ppo.train(
        env,
        num_timesteps=200_000,
        num_evals=3,
        episode_length=EPISODE_LENGTH,
        num_envs=128,
        num_eval_envs=16,
        batch_size=32,
        num_minibatches=8,
        learning_rate=1e-3,
        discounting=0.97,
        normalize_observations=True,
        progress_fn=lambda step, metrics: wandb.log({"global_step": step, **metrics}),
        policy_params_fn=film,
    )
