"""The contract, on Gymnasium's envs and on a baselines-style VecEnv."""

import gymnasium as gym
import numpy as np
import pytest

import wandb_rlvideo
from support.contract import SubEnvsContract, VectorContract, WrappersContract
from support.painted import (
    Clipped,
    Lives,
    PaintedEnv,
    paint,
    play,
    play_steps,
    stamps,
    whole_episode,
)
from support.runs import numbers, stored
from wandb_rlvideo import record


class TestSingle(WrappersContract):
    def build(self, factories):
        return factories[0]()

    def drive(self, env, steps):
        play_steps(env, steps)


class TestSync(SubEnvsContract):
    """In the installed version's default mode: same-step on 0.29, and next-step on 1.x."""

    def build(self, factories):
        return gym.vector.SyncVectorEnv(factories)

    def drive(self, env, steps):
        env.reset()
        for _ in range(steps):
            env.step([0] * self.num_envs)


class TestAsync(TestSync):
    def build(self, factories):
        return gym.vector.AsyncVectorEnv(factories)

    def drive(self, env, steps):
        env.reset()
        for _ in range(steps):
            env.step_async([0] * self.num_envs)
            env.step_wait()


class BaselinesVecEnv:
    """No base class, 4-tuples, and a reset within the step that ends an episode."""

    metadata = {"video.frames_per_second": 15}
    render_mode = "rgb_array"

    def __init__(self, factories):
        self._members = [factory() for factory in factories]
        self.num_envs = len(factories)
        self.observation_space = self._members[0].observation_space

    def reset(self):
        return np.stack([member.reset()[0] for member in self._members])

    def step_async(self, actions):
        self._results = [member.step(0) for member in self._members]

    def step_wait(self):
        pairs = zip(self._members, self._results, strict=True)
        observations = [member.reset()[0] if r[2] else r[0] for member, r in pairs]
        _, rewards, dones, _, infos = zip(*self._results, strict=True)
        return np.stack(observations), np.array(rewards), np.array(dones), infos

    def render(self):
        return [member.render() for member in self._members]

    def close(self):
        pass


class TestBaselines(VectorContract):
    has_last_frame = False
    build = BaselinesVecEnv
    drive = TestAsync.drive


def test_auto_falls_back_to_an_image_in_a_dict_observation():
    class InDict(gym.ObservationWrapper):
        def __init__(self, env):
            super().__init__(env)
            position = gym.spaces.Box(-1, 1, (3,))
            self.observation_space = gym.spaces.Dict(angle=position, camera=env.observation_space)

        def observation(self, observation):
            return {"angle": np.zeros(3, np.float32), "camera": observation}

    envs = gym.vector.SyncVectorEnv([lambda: InDict(PaintedEnv(pixels=True, render_mode=None))])
    envs = record(envs)
    envs.reset()
    for _ in range(5):
        envs.step([0])
    assert stamps(stored()[0].path) == whole_episode(0, 5)


def test_frames_from_a_function_of_the_observation():
    env = PaintedEnv(render_mode=None)
    play(record(env, frames=lambda observation: paint(7, *map(int, observation))))
    assert stamps(stored()[0].path) == whole_episode(0, 5, lane=7)


def test_a_game_that_is_closed_after_a_lost_life_is_partial():
    env = record(Lives(PaintedEnv([30]), 10))
    play(env, 2)
    env.close()
    assert [clip.partial for clip in stored()] == [True]


def test_too_many_separate_sub_envs_are_refused():
    with pytest.raises(ValueError, match=r'limit of 32.*"all"'):
        record(gym.vector.SyncVectorEnv([PaintedEnv] * 40), env_index=range(33))


def test_a_seeded_run_is_the_same_with_and_without_recording():
    def trajectory(wrap):
        np.random.seed(0)
        env = wrap(gym.wrappers.NormalizeReward(gym.make("CartPole-v1", render_mode="rgb_array")))
        seen = [env.reset(seed=0)[0].tolist()]
        for _ in range(60):
            observation, reward, terminated, _, _ = env.step(np.random.randint(2))
            seen += [observation.tolist(), reward, terminated and env.reset()[0].tolist()]
        return seen

    assert trajectory(lambda env: record(env, every_episodes=1)) == trajectory(lambda env: env)
    assert len(stored()) >= 2


class Unusual(PaintedEnv):
    """Its step has another argument and a sixth value, and it has names that gym3's envs have."""

    num = 10

    def act(self):
        raise AssertionError

    def step(self, move, cost=0.0):
        observation, reward, terminated, truncated, _ = super().step(move)
        return observation, reward, cost, terminated, truncated, {"is_success": np.ones(2)}


@pytest.mark.parametrize("wrapped", [False, True])
def test_an_env_with_an_unusual_step(wrapped):
    class Passing(gym.Wrapper):
        def step(self, *args, **kwargs):
            return self.env.step(*args, **kwargs)

    wandb_rlvideo.monitor()
    for wrap in (lambda env: env, lambda env: record(env, every_episodes=2)):
        env = wrap(Passing(Unusual()) if wrapped else Unusual())
        for _ in range(3):
            env.reset()
            assert [env.step(move=0, cost=3.0)[2] for _ in range(5)] == [3.0] * 5
    assert numbers(stored()) == [(5, 0, 10, 5), (15, 2, 10, 5)]
    assert all(clip.is_success for clip in stored())


def test_an_env_that_is_used_again_after_close():
    env = record(Clipped(PaintedEnv()), every_episodes=2)
    for _ in range(3):
        play(env)
        env.close()
    assert [n[1:] for n in numbers(stored())] == [(0, 10, 5), (2, 10, 5)]
