"""PPO on gymnax's CartPole, with all of training in one `jit`, as in PureJaxRL.

The lines marked "video" are all that recording adds. Needs gymnax, optax and pygame-ce.
"""

import argparse
from functools import partial

import gymnax
import jax
import jax.numpy as jnp
import optax
import wandb
from gymnax.visualize.vis_gym import render_gym_frame  # video
from gymnax.wrappers.purerl import LogWrapper

import wandb_rlvideo  # video

ROLLOUT, EPOCHS, MINIBATCHES = 128, 4, 4
GAMMA, LAMBDA, CLIP = 0.99, 0.95, 0.2

env, env_params = gymnax.make("CartPole-v1")
env = LogWrapper(env)
optimizer = optax.chain(optax.clip_by_global_norm(0.5), optax.adam(3e-3))


def draw(state):  # video
    return render_gym_frame("CartPole-v1", state.env_state, env_params)  # video


def think(params, observation):
    """The log-probability of each action, and the value."""
    logits, value = (jnp.tanh(observation @ w[1:] + w[0]) @ out for w, out in params)
    return jax.nn.log_softmax(logits), value[..., 0]


def start(key, num_envs):
    actor, critic, envs = jax.random.split(key, 3)
    params = [
        (jax.random.normal(key, (1 + 4, 64)), jnp.zeros((64, outputs)))
        for key, outputs in ((actor, 2), (critic, 1))
    ]
    keys = jax.random.split(envs, num_envs)
    return params, optimizer.init(params), jax.vmap(env.reset, (0, None))(keys, env_params)


def collect(params, envs, key):
    """Step all envs ROLLOUT times. Each array in the result has the axes (time, env, ...)."""

    def step(envs, key):
        observation, state = envs
        keys = jax.random.split(key, len(observation) + 1)
        log_probs, value = think(params, observation)
        action = jax.random.categorical(keys[0], log_probs)
        *envs, reward, terminated, truncated, info = jax.vmap(env.step, (0, 0, 0, None))(
            keys[1:], state, action, env_params
        )
        row = {"observation": observation, "action": action, "log_probs": log_probs, "value": value}
        row |= {"reward": reward, "terminated": terminated, "done": terminated | truncated, **info}
        row["state"] = state  # video: the state before the action
        return tuple(envs), row

    return jax.lax.scan(step, envs, jax.random.split(key, ROLLOUT))


def loss(params, batch):
    log_probs, value = think(params, batch["observation"])
    chosen = jax.nn.one_hot(batch["action"], 2)
    ratio = jnp.exp((chosen * (log_probs - batch["log_probs"])).sum(-1))
    advantage = jax.nn.standardize(batch["advantage"])
    gain = jnp.minimum(ratio * advantage, ratio.clip(1 - CLIP, 1 + CLIP) * advantage)
    return (0.5 * (value - batch["value"] - batch["advantage"]) ** 2 - gain).mean()


def learn(params, optimizer_state, rollout, key):
    def look_back(later, row):
        error, done = row
        return (error + GAMMA * LAMBDA * later * ~done,) * 2

    def descend(carry, indices):
        params, optimizer_state = carry
        gradient = jax.grad(loss)(params, jax.tree.map(lambda x: x[indices], data))
        change, optimizer_state = optimizer.update(gradient, optimizer_state)
        return (optax.apply_updates(params, change), optimizer_state), None

    ahead = think(params, rollout["final_observation"])[1] * ~rollout["terminated"]
    errors = 0.05 * rollout["reward"] + GAMMA * ahead - rollout["value"]  # keeps values small
    _, advantage = jax.lax.scan(look_back, 0 * errors[0], (errors, rollout["done"]), reverse=True)
    data = jax.tree.map(lambda x: jax.lax.collapse(x, 0, 2), rollout | {"advantage": advantage})
    shuffle = jax.vmap(lambda key: jax.random.permutation(key, errors.size))
    order = shuffle(jax.random.split(key, EPOCHS)).reshape(EPOCHS * MINIBATCHES, -1)
    return jax.lax.scan(descend, (params, optimizer_state), order)[0]


def log(step, episodes, total):
    if episodes:
        wandb.log({"global_step": int(step), "episode_return": float(total) / int(episodes)})


def train(key, updates, num_envs, recorder):
    """Returns the final parameters, and what gymnax reported of env 0's episodes at each step."""

    def update(carry, number):
        params, optimizer_state, envs = carry
        collect_key, learn_key = jax.random.split(jax.random.fold_in(key, number))
        envs, rollout = collect(params, envs, collect_key)
        step, done = number * ROLLOUT * num_envs, rollout["done"]
        first = jax.tree.map(lambda x: x[:, 0], rollout)
        if recorder:  # video
            recorder.extend(first["state"], first["reward"], first["done"], step=step)  # video
        jax.debug.callback(
            log, step, done.sum(), (rollout["returned_episode_returns"] * done).sum()
        )
        report = {name: first[name] for name in first if name.startswith("returned_")}
        return (*learn(params, optimizer_state, rollout, learn_key), envs), report

    key, start_key = jax.random.split(key)
    (params, *_), reports = jax.lax.scan(
        update, start(start_key, num_envs), jnp.arange(updates) + 1
    )
    return params, reports


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--updates", type=int, default=60)
    parser.add_argument("--num-envs", type=int, default=16)
    parser.add_argument("--no-video", action="store_true")
    args = parser.parse_args()

    with wandb.init(project="examples"):
        recorder = None
        if not args.no_video:  # video
            recorder = wandb_rlvideo.Recorder(
                draw, num_envs=args.num_envs, every_steps=50_000, fps=50
            )
        run = partial(train, updates=args.updates, num_envs=args.num_envs, recorder=recorder)
        params, reports = jax.block_until_ready(jax.jit(run)(jax.random.key(0)))
