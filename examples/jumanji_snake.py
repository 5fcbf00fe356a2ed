"""Jumanji's Snake: 16 games in one `jit`, with the first one filmed. Needs jumanji and dm-tree."""

import jax
import jax.numpy as jnp
import jumanji
import matplotlib
import wandb
from jumanji.environments.routing.snake.viewer import SnakeViewer
from jumanji.wrappers import AutoResetWrapper

import wandb_rlvideo

NUM_ENVS, ROLLOUT, ROLLOUTS = 16, 64, 10
MOVES = jnp.array([[-1, 0], [0, 1], [1, 0], [0, -1]])

matplotlib.use("agg")  # the viewer draws on another thread, where no window can be opened
env = AutoResetWrapper(jumanji.make("Snake-v1"))
viewer = SnakeViewer(render_mode="rgb_array")
viewer.figure_size = (5, 5)
recorder = wandb_rlvideo.Recorder(viewer.render, num_envs=NUM_ENVS, every_steps=4000, fps=15)


def towards_the_fruit(state):
    gap = jnp.array(state.fruit_position) - jnp.array(state.head_position)
    return jnp.where(state.action_mask, MOVES @ gap, -jnp.inf).argmax()


def step(states, _):
    after, timesteps = jax.vmap(env.step)(states, jax.vmap(towards_the_fruit)(states))
    return after, jax.tree.map(lambda x: x[0], (states, timesteps.reward, timesteps.last()))


def rollout(states, number):
    states, first_game = jax.lax.scan(step, states, length=ROLLOUT)
    recorder.extend(*first_game, step=number * ROLLOUT * NUM_ENVS)
    return states, first_game


@jax.jit
def play(key):
    states, _ = jax.vmap(env.reset)(jax.random.split(key, NUM_ENVS))
    return jax.lax.scan(rollout, states, jnp.arange(ROLLOUTS) + 1)[1]


with wandb.init(project="examples"):
    states, rewards, dones = jax.block_until_ready(play(jax.random.key(0)))
