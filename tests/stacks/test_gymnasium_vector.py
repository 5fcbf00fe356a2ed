"""What only Gymnasium 1.x has: three autoreset modes, a vector RecordVideo, array wrappers."""

import gymnasium as gym
import jax.numpy as jnp
import numpy as np
import pytest
import torch
from gymnasium.vector import AutoresetMode

from support.contract import SubEnvsContract
from support.painted import PaintedEnv, decode, made, play, stamps, whole_episode
from support.runs import numbers, stored
from wandb_rlvideo import monitor, record


def drive(env, steps, manual=False):
    env.reset()
    for _ in range(steps):
        done = env.step(np.zeros(env.num_envs, int))[2]
        if manual and done.any():
            env.reset(options={"reset_mask": done})


class TestSameStep(SubEnvsContract):
    mode, kind = AutoresetMode.SAME_STEP, gym.vector.SyncVectorEnv

    def build(self, factories):
        return self.kind(factories, autoreset_mode=self.mode)

    def drive(self, env, steps):
        drive(env, steps, self.mode is AutoresetMode.DISABLED)


class TestDisabled(TestSameStep):
    mode = AutoresetMode.DISABLED


class TestAsyncSameStep(TestSameStep):
    kind = gym.vector.AsyncVectorEnv


class TestAsyncDisabled(TestDisabled):
    kind = gym.vector.AsyncVectorEnv


@pytest.mark.parametrize("mode", AutoresetMode)
@pytest.mark.parametrize("first_only", [True, False])
def test_monitor_on_the_vector_recorder(mode, first_only):
    monitor()
    factories = [lambda: made(lengths=[5, 9]), lambda: made(lengths=[4, 99])]
    env = gym.vector.SyncVectorEnv(factories, autoreset_mode=mode)
    env = gym.wrappers.vector.RecordVideo(env, "videos", record_first_only=first_only)
    drive(env, 16, mode is AutoresetMode.DISABLED)
    env.close()
    second_end = 30 if mode is AutoresetMode.NEXT_STEP else 28
    first = (10, 0, 10, 5) if first_only else (10, 0, 9, 4.5)
    assert numbers(stored()) == [first, (second_end, 1, 18, 9)]


def test_a_native_vector_env_under_a_reward_wrapper_keeps_its_raw_score():
    env = gym.make_vec("CartPole-v1", 2, "vector_entry_point", render_mode="rgb_array")
    env = record(gym.wrappers.vector.TransformReward(env, lambda reward: reward * 0.01))
    drive(gym.wrappers.vector.RecordEpisodeStatistics(env), 15)
    (clip,) = stored()
    assert clip.episode_return == clip.episode_length == len(decode(clip.path)) - 1


@pytest.mark.parametrize(
    "convert",
    [lambda x: torch.tensor(x, dtype=torch.float32, requires_grad=True), jnp.asarray],
    ids=["torch", "jax"],
)
def test_tensor_rewards_and_frames(convert):
    class OnDevice(PaintedEnv):
        def step(self, action):
            observation, reward, done, _, info = super().step(action)
            return observation, convert([reward]), convert(done), convert(False), info

        def render(self):
            return convert(super().render().transpose(2, 0, 1) / 255)

    play(record(OnDevice()))
    assert numbers(stored()) == [(5, 0, 10, 5)]
    assert stamps(stored()[0].path) == whole_episode(0, 5)
