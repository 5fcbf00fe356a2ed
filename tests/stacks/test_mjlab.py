"""The real mjlab, on a CPU."""

import dataclasses
import os

os.environ["MUJOCO_GL"] = "osmesa"

import mjlab.tasks
import numpy as np
import pytest
import torch
import wandb
from mjlab.envs import ManagerBasedRlEnv
from mjlab.rl import MjlabOnPolicyRunner, RslRlVecEnvWrapper
from mjlab.utils.wrappers import VideoRecorder
from torchrl.envs import MJLabWrapper

from support.painted import decode, psnr, stream_info
from support.runs import finish, numbers, stored
from wandb_rlvideo import monitor, record

TASK = "Mjlab-Cartpole-Swingup"


def cartpole(render_mode=None, shown=0):
    """Three envs, with episodes of 6 steps."""
    config = mjlab.tasks.registry.load_env_cfg(TASK)
    config.scene.num_envs, config.episode_length_s = 3, 0.29
    config.viewer.env_idx, config.viewer.max_extra_envs = shown, 0
    return ManagerBasedRlEnv(config, "cpu", render_mode)


def play(env, steps):
    env.reset()
    return [env.step(torch.tensor([[1.0], [0], [-1]]))[1].clone() for _ in range(steps)]


def learn(env, iterations):
    """Its rsl-rl can't start a run of today's wandb, so it logs to TensorBoard."""
    config = dataclasses.asdict(mjlab.tasks.registry.load_rl_cfg(TASK))
    config |= {"logger": "tensorboard", "num_steps_per_env": 4}
    MjlabOnPolicyRunner(RslRlVecEnvWrapper(env), config, "logs").learn(iterations)


def test_a_clip_has_the_envs_own_picture_with_its_randomised_colours():
    env = cartpole("rgb_array", shown=2)
    env.sim.expand_model_fields(("geom_rgba", "geom_matid"))
    env.sim.model.geom_matid[2], env.sim.model.geom_rgba[2, :, 1] = -1, 1.0
    for index in (0, 2):
        record(env, env_index=index, key=f"env{index}", draft=False, scale=1, max_frames=5)
    play(env, 4)
    picture = env.render()
    env.close()
    other, own = (decode(clip.path)[-1] for clip in sorted(stored(), key=lambda clip: clip.key))
    assert psnr(own, picture) > 35 > 25 > psnr(other, picture)


@pytest.mark.parametrize("is_found", [False, True], ids=["record", "monitor"])
def test_a_bare_env_with_no_render_mode(is_found):
    monitor(record={"every_episodes": 1}) if is_found else None
    env = cartpole()
    rewards = np.array(play(env if is_found else record(env, every_episodes=1), 12))[:, 0]
    assert [(step, number, length) for step, number, _, length in numbers(stored())] == [
        (18, 0, 6),
        (36, 1, 6),
    ]
    assert [c.episode_return for c in stored()] == pytest.approx(
        [rewards[:6].sum(), rewards[6:].sum()]
    )
    assert " 20 fps" in stream_info(stored()[0].path)


def test_its_training_is_found(run):
    monitor(record={"every_episodes": 1})
    learn(cartpole(), 3)
    clips = finish(run).clips()
    assert [(c["global_step"], c["iteration"], c["episode_length"]) for c in clips] == [
        (18, 1, 6),
        (36, 2, 6),
    ]


def test_its_own_recorder_under_monitor():
    monitor(record=True)
    wandb.init()
    env = VideoRecorder(
        cartpole("rgb_array"), "videos", step_trigger=lambda n: n % 12 == 0, video_length=8
    )
    learn(env, 6)
    clips = finish(wandb.run).clips()
    assert [(c["global_step"], c["episode"], c["episode_length"]) for c in clips] == [
        (24, 0, 6),
        (60, 2, 6),
    ]


@pytest.mark.parametrize("is_native", [False, True])
def test_under_torchrl(is_native):
    env = record(MJLabWrapper(cartpole(), native_autoreset=is_native), every_episodes=1)
    now, rewards = env.reset(), torch.zeros(3, 6)
    for step in range(18):
        after, now = env.step_and_maybe_reset(env.rand_action(now))
        rewards[divmod(step, 6)] = after["next", "reward"][0]
    assert [clip.episode_length for clip in stored()] == [6, 6, 6]
    assert [clip.episode_return for clip in stored()] == pytest.approx(rewards.sum(1).tolist())
    assert [clip.frames for clip in stored()] == [7 - is_native] * 3
