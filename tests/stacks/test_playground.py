"""The real MuJoCo Playground, through its wrapper for rsl-rl."""

import os

os.environ["MUJOCO_GL"] = "osmesa"

import jax
import numpy as np
import pytest
import torch
from mujoco_playground import registry, wrapper_torch

from support.painted import decode, psnr
from support.rsl_rl import learn
from support.runs import history, stored
from wandb_rlvideo import monitor, record


def cartpole(**options):
    """Three envs, with episodes of 6 steps."""
    inner = registry.load("CartpoleSwingup", config_overrides={"impl": "jax"})
    env = wrapper_torch.RSLRLBraxWrapper(inner, 3, 0, 6, 1, **options)
    env.cfg, env.device = {}, "cpu"
    return env


def test_a_clip_has_the_envs_own_picture_with_its_randomised_sizes():
    def thicken(model, rng):
        sizes = model.geom_size * np.array([1, 1, 1.5])[:, None, None]
        axes = jax.tree.map(lambda _: None, model).tree_replace({"geom_size": 0})
        return model.tree_replace({"geom_size": sizes}), axes

    env = record(
        cartpole(randomization_fn=thicken), env_index=[1, 2], draft=False, frame_stride=1, scale=1
    )
    env.reset()
    rewards, pictures = [], []
    for _ in range(6):
        state = jax.tree.map(lambda batch: batch[1], env.env_state)
        pictures.append(env.env.unwrapped.render([state])[0])
        rewards.append(env.step(torch.ones(3, 1))[1][1].item())
    own, thick = sorted(stored(), key=lambda clip: clip.env_index)
    assert (own.episode_length, own.truncated, own.frames) == (6, True, 6)
    assert own.episode_return == pytest.approx(sum(rewards))
    assert psnr(decode(own.path), pictures) > 35 > psnr(decode(thick.path), pictures)


def test_its_training_is_found():
    monitor(record={"every_episodes": 1})
    learn(cartpole(), 3, group="state", randomises=False)
    clips = history().all_clips()
    assert [(c["global_step"], c["iteration"], c["episode_length"]) for c in clips] == [
        (18, 1, 6),
        (36, 2, 6),
    ]


def test_the_jitted_env_itself_is_refused():
    with pytest.raises(TypeError, match=r"takes it as an argument of step\(\).*Recorder"):
        record(registry.load("CartpoleSwingup", config_overrides={"impl": "jax"}))


def test_a_camera_is_chosen_by_its_name():
    with pytest.raises(ValueError, match="Its cameras are 'fixed'"):
        record(cartpole(), camera="absent")
    env = record(cartpole(), camera="lookatcart", draft=False, scale=1, max_frames=1)
    env.reset()
    state = jax.tree.map(lambda batch: batch[0], env.env_state)
    (picture,) = env.env.unwrapped.render([state], camera="lookatcart")
    env.step(torch.ones(3, 1))
    assert psnr(decode(stored()[0].path)[0], picture) > 33
