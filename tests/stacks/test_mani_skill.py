"""The real ManiSkill, with one env on a CPU. It draws through Vulkan."""

import gymnasium as gym
import mani_skill.envs
import numpy as np
import pytest
from mani_skill.utils.wrappers import CPUGymWrapper, RecordEpisode
from mani_skill.vector.wrappers.gymnasium import ManiSkillVectorEnv
from mani_skill.vector.wrappers.sb3 import ManiSkillSB3VectorEnv

from support.painted import decode
from support.runs import stored
from wandb_rlvideo import monitor, record

gym.register_envs(mani_skill.envs)


def push_cube(**options):
    small = {"human_render_camera_configs": {"width": 160, "height": 160}}
    return gym.make("PushCube-v1", max_episode_steps=4, render_backend="cpu", **small, **options)


def for_sb3(env):
    env.single_observation_space = env.unwrapped.single_observation_space
    env.single_action_space, env.num_envs = env.unwrapped.single_action_space, 1
    return ManiSkillSB3VectorEnv(env)


def play(env, resets):
    """Returns the two episodes' returns."""
    action, rewards = np.ones_like(env.action_space.sample()), []
    env.reset()
    for step in range(8):
        rewards.append(np.asarray(env.step(action)[1]).item())
        env.reset() if resets and step % 4 == 3 else None
    return [sum(rewards[:4]), sum(rewards[4:])]


@pytest.mark.parametrize("is_found", [False, True], ids=["record", "monitor"])
@pytest.mark.parametrize(
    ("wrap", "resets"),
    [(lambda env: env, True), (CPUGymWrapper, True), (ManiSkillVectorEnv, False), (for_sb3, False)],
    ids=["bare", "single", "vector", "sb3"],
)
def test_with_no_render_mode(wrap, resets, is_found):
    monitor(record={"every_episodes": 1}) if is_found else None
    env = wrap(push_cube())
    returns = play(env if is_found else record(env, every_episodes=1), resets)
    clips = stored()
    assert [(c.global_step, c.episode_length, c.truncated) for c in clips] == [
        (4, 4, True),
        (8, 4, True),
    ]
    assert [clip.episode_return for clip in clips] == pytest.approx(returns)
    frames = decode(clips[0].path)
    assert len(frames) == 4 + resets
    assert np.abs(frames[0].astype(int) - frames[-1]).max() > 50


def test_its_own_recorder_under_monitor():
    monitor()
    returns = play(RecordEpisode(push_cube(render_mode="rgb_array"), "videos", False), True)
    assert [clip.episode_return for clip in stored()] == pytest.approx(returns)


def test_one_with_no_renderer_is_refused():
    with pytest.raises(ValueError, match="Give it a render_backend"):
        record(gym.make("PushCube-v1", render_mode="rgb_array", render_backend="none"))
