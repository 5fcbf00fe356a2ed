"""A masked policy plays with its masks."""

import gymnasium as gym
import numpy as np
import pytest
from sb3_contrib import MaskablePPO
from sb3_contrib.common.maskable.evaluation import evaluate_policy
from stable_baselines3.common.monitor import Monitor

from support.painted import PaintedEnv
from support.runs import command, history, notices, stored, write_script
from wandb_rlvideo.sb3 import VideoCallback

ENV = """
class OneWay(PaintedEnv):
    def __init__(self):
        super().__init__([16])
        self.action_space = gym.spaces.Discrete(8)

    def action_masks(self):
        return np.arange(8) == self.steps % 8

    def step(self, action):
        reward = float(self.action_masks()[action])
        observation, _, *rest = super().step(action)
        return observation, reward, *rest
"""


@pytest.fixture
def one_way():
    names = {"PaintedEnv": PaintedEnv, "gym": gym, "np": np}
    exec(ENV, names)
    return names["OneWay"]


@pytest.fixture
def model(one_way):
    return MaskablePPO("MlpPolicy", one_way(), n_steps=16, batch_size=16, n_epochs=1, seed=0)


def test_the_callback(model, one_way):
    model.learn(16, callback=VideoCallback(Monitor(one_way())))
    own, _ = evaluate_policy(model, Monitor(one_way()), 1)
    assert {clip.episode_return for clip in stored()} == {own} == {16}


def test_rollout(model):
    model.save("model.zip")
    write_script(ENV, "task.py")
    command("rollout", "model.zip", "--env", "task:OneWay", "--episodes", 1)
    assert history().numbers() == [(0, 0, 16, 16)]


def test_an_env_with_no_masks_is_mentioned(model, capsys):
    env = PaintedEnv()
    env.action_space = model.action_space
    VideoCallback(env).film(model)
    assert "has no action_masks()" in notices(capsys.readouterr().err)[0]
    assert len(stored()) == 1


@pytest.mark.parametrize("evaluates", [False, True])
def test_the_overlays_probabilities_are_masked(model, one_way, evaluates):
    model.learn(16, callback=VideoCallback(one_way() if evaluates else None, overlay=True))
    assert stored()[0].signals()["policy"] == pytest.approx(np.tile(np.eye(8), (2, 1)), abs=1e-6)
