"""Craftax-Classic: 16 worlds under random actions in one `jit`, with the first one filmed.

Needs craftax, which takes a while to build its textures on first use.
"""

import jax
import jax.numpy as jnp
import wandb
from craftax.craftax_classic.renderer import make_craftax_pixel_renderer
from craftax.craftax_env import make_craftax_env_from_name

import wandb_rlvideo

NUM_ENVS, ROLLOUT, ROLLOUTS = 16, 64, 10

env = make_craftax_env_from_name("Craftax-Classic-Symbolic-v1", auto_reset=True)
pixels = jax.jit(make_craftax_pixel_renderer(16))
recorder = wandb_rlvideo.Recorder(
    lambda state: pixels(state).astype("uint8"), num_envs=NUM_ENVS, every_steps=4000, fps=10
)


def step(states, key):
    keys = jax.random.split(key, NUM_ENVS + 1)
    actions = jax.random.randint(keys[0], NUM_ENVS, 0, env.num_actions)
    _, after, rewards, dones, _ = jax.vmap(env.step)(keys[1:], states, actions)
    return after, jax.tree.map(lambda x: x[0], (states, rewards, dones))  # one world is enough


@jax.jit
def play(key):
    def rollout(states, number):
        keys = jax.random.split(jax.random.fold_in(key, number), ROLLOUT)
        states, first_world = jax.lax.scan(step, states, keys)
        recorder.extend(*first_world, step=number * ROLLOUT * NUM_ENVS)
        return states, first_world

    key, reset_key = jax.random.split(key)
    _, states = jax.vmap(env.reset)(jax.random.split(reset_key, NUM_ENVS))
    return jax.lax.scan(rollout, states, jnp.arange(ROLLOUTS) + 1)[1]


with wandb.init(project="examples"):
    states, rewards, dones = jax.block_until_ready(play(jax.random.key(0)))
