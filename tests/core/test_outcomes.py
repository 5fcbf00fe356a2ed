"""How an episode went: its success, its last info, and returns that are easy to get wrong."""

from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest

import wandb_rlvideo
from support.painted import Clipped, PaintedEnv, made, paint, play
from support.runs import finish, notices, stored
from wandb_rlvideo import Recorder, monitor, record


class Task(PaintedEnv):
    """Its even episodes succeed."""

    def __init__(self, name="success", kind=float):
        super().__init__()
        self.name, self.kind = name, kind

    def step(self, action):
        *result, _ = super().step(action)
        is_met = self.kind(result[2] and self.episode % 2 == 0)
        return *result, {self.name: is_met, "cost": np.float32(self.steps + self.episode)}


class Bonus(gym.Wrapper):
    def step(self, action):
        *result, info = super().step(action)
        return *result, {**info, "bonus": 7}


def vector(kind):
    def two_episodes(**options):
        envs = record(kind([lambda: Bonus(Task())] * 2), **options)
        envs.reset()
        for _ in range(11):
            envs.step([0, 0])
        envs.close()

    return two_episodes


def by_hand(**options):
    env = Bonus(Task())
    with Recorder(**options) as recorder:
        for _ in range(2):
            env.reset()
            for _ in range(5):
                _, reward, done, _, info = env.step(0)
                recorder.add(env.render(), reward, done, info=info)


@pytest.mark.parametrize(
    "film",
    [
        lambda **options: play(record(Bonus(Task()), **options), 2),
        vector(gym.vector.SyncVectorEnv),
        vector(gym.vector.AsyncVectorEnv),
        by_hand,
    ],
    ids=["single", "sync", "async", "Recorder"],
)
def test_success_and_info_keys_are_logged(run, film):
    film(every_episodes=1, info_keys=("cost", "bonus"))
    first, second, *_ = finish(run).clips()
    assert [(c["is_success"], c["cost"], c["bonus"]) for c in (first, second)] == [
        (1, 5, 7),
        (0, 6, 7),
    ]
    assert type(first["is_success"]) is int
    assert first.caption.endswith("length 5 · success")
    assert second.caption.endswith("length 5 · failure")
    assert stored()[1].info == {"cost": 6, "bonus": 7}


@pytest.mark.parametrize("name", ["success", "is_success"])
@pytest.mark.parametrize("kind", [bool, float, lambda flag: np.array([flag])])
def test_the_failure_filter_keeps_failures(name, kind):
    play(record(Task(name, kind), keep=lambda clip: not clip.is_success), 4)
    assert [(clip.episode, clip.is_success) for clip in stored()] == [(1, False), (3, False)]


@pytest.mark.parametrize("value", ["no", float("nan"), None, {"goal": True}])
def test_what_is_no_flag_is_no_success(value):
    play(record(Task(kind=lambda _: value)))
    assert stored()[0].is_success is None


def test_success_under_a_stock_recorder(run):
    monitor()
    play(gym.wrappers.RecordVideo(Task(), "videos"))
    assert finish(run).clips()[0]["is_success"] == 1


def test_a_missing_info_key_is_mentioned_once(capsys):
    play(record(Task(), every_episodes=1, info_keys=["cots", "cost"]), 2)
    assert [clip.info for clip in stored()] == [{"cost": 5}, {"cost": 6}]
    (notice,) = notices(capsys.readouterr().err)
    assert "'cots'" in notice


@pytest.mark.parametrize(
    ("keys", "error"),
    [(5, TypeError), ([5], TypeError), (["episode"], ValueError), (["a*"], ValueError)],
)
def test_wrong_info_keys(keys, error):
    with pytest.raises(error, match="info_keys"):
        record(Task(), info_keys=keys)


class TwoGoals(PaintedEnv):
    def step(self, action):
        observation, _, *rest = super().step(action)
        return observation, np.array([self.episode % 3, 0.5]), *rest


class Weighted(gym.RewardWrapper):
    def reward(self, reward):
        return float(reward @ [1, 2])


@pytest.mark.parametrize("wrap", [Weighted, lambda env: Clipped(Weighted(Bonus(env)))])
def test_a_vector_reward_has_the_return_of_the_wrapper_that_makes_it_a_number(wrap):
    env = record(wrap(TwoGoals()), keep="best")
    play(env, 4)
    env.close()
    assert [(clip.episode, clip.episode_return) for clip in stored()] == [(2, 15)]


@pytest.mark.parametrize("recorder", [gym.wrappers.RecordVideo, wandb_rlvideo.RecordVideo])
def test_a_file_with_no_step_is_not_logged(run, recorder, capsys):
    monitor()
    env = recorder(made(), "videos", episode_trigger=lambda episode: True)
    for _ in range(2):
        env.reset()
        play(env)
    env.reset()
    env.close()
    assert [clip["episode_length"] for clip in finish(run).clips()] == [5, 5]
    unlogged = len(list(Path("videos").glob("*.mp4"))) - 2
    (account,) = notices(capsys.readouterr().err)
    assert account.startswith(f"2 clips recorded, 2 logged. {unlogged} file")
    assert "with no step" in account


def test_a_vector_env_that_resets_in_the_same_step_and_does_not_say_so():
    class Batch(gym.vector.VectorEnv):
        def __init__(self):
            self.num_envs, self.steps = 1, 0
            self.single_observation_space = PaintedEnv(pixels=True).observation_space

        def reset(self, **_):
            return paint(1, 0, 0)[None], {}

        def step(self, actions):
            self.steps += 1
            done = np.array([self.steps % 5 == 0])
            info = {"final_observation": [paint(1, 0, 5)], "_final_observation": done}
            picture = paint(1, 0, self.steps % 5)[None]
            return picture, np.ones(1), done, np.array([False]), info if done else {}

    envs = record(Batch(), every_episodes=1)
    envs.reset()
    for _ in range(15):
        envs.step([0])
    assert [(clip.episode_return, clip.frames) for clip in stored()] == [(5, 6)] * 3
