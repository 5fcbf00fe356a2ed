"""The signals that the SB3 callback adds by itself."""

import gymnasium as gym
import numpy as np
import pytest
import torch
from sb3_contrib import RecurrentPPO
from stable_baselines3 import DQN, PPO, SAC
from stable_baselines3.common.callbacks import EvalCallback
from stable_baselines3.common.vec_env import DummyVecEnv, VecMonitor

from support.painted import PaintedEnv
from support.runs import stored
from wandb_rlvideo.sb3 import VideoCallback

SEEN = torch.tensor([[0.0, step] for step in range(5)])  # in the first episode
FROZEN = {"learning_rate": 0, "seed": 0}
ROLLOUTS = {"n_steps": 16, "batch_size": 16, "n_epochs": 1, **FROZEN}


def painted(space=None):
    env = PaintedEnv()
    env.action_space = space or env.action_space
    return env


def two(space=None):
    return VecMonitor(DummyVecEnv([lambda: painted(space)] * 2))


def signals_of(model, evaluates, space=None):
    model.learn(16, callback=VideoCallback(painted(space) if evaluates else None, overlay=True))
    return stored()[0].signals()


def close_to(tensor):
    return pytest.approx(tensor.detach().squeeze().numpy(), abs=1e-5)


@pytest.mark.parametrize("evaluates", [False, True])
class TestInTrainingAndInEvaluation:
    def test_an_actor_critic(self, evaluates):
        model = PPO("MlpPolicy", two(), **ROLLOUTS)
        with torch.no_grad():
            model.policy.action_net.weight *= 300  # so that the steps' probabilities differ
        signals = signals_of(model, evaluates)
        assert signals["value"] == close_to(model.policy.predict_values(SEEN))
        assert signals["policy"] == close_to(model.policy.get_distribution(SEEN).distribution.probs)

    def test_q_learning(self, evaluates):
        signals = signals_of(model := DQN("MlpPolicy", two(), buffer_size=99, **FROZEN), evaluates)
        assert signals["q"] == close_to(model.q_net(SEEN))
        assert signals["value"] == close_to(model.q_net(SEEN).amax(1))

    @pytest.mark.parametrize(
        ("algorithm", "space", "names"),
        [
            (PPO, gym.spaces.Box(-2, 2, (3,)), {"value"}),
            (PPO, gym.spaces.MultiBinary(3), {"value", "policy"}),
            (PPO, gym.spaces.MultiDiscrete([2, 3]), {"value", "policy/0", "policy/1"}),
            (SAC, gym.spaces.Box(-2, 2, (3,)), {"value"}),
        ],
    )
    def test_other_actions(self, evaluates, algorithm, space, names):
        options = ROLLOUTS if algorithm is PPO else {"buffer_size": 99}
        signals = signals_of(algorithm("MlpPolicy", two(space), **options), evaluates, space)
        assert signals.keys() == {"reward", *names}
        assert all(np.isfinite(each).all() and len(each) == 5 for each in signals.values())

    def test_a_recurrent_critic_is_read_only_where_its_state_is_known(self, evaluates):
        signals = signals_of(RecurrentPPO("MlpLstmPolicy", two(), **ROLLOUTS), evaluates)
        assert signals.keys() == {"reward", "policy", *["value"] * (not evaluates)}

    def test_training_is_the_same_without_them(self, evaluates):
        weights = []
        for overlay in (True, False):
            model = PPO("MlpPolicy", two(), **ROLLOUTS | {"learning_rate": 0.01})
            model.learn(64, VideoCallback(painted() if evaluates else None, overlay=overlay))
            weights.append(model.policy.parameters_to_vector())
        assert np.array_equal(*weights)
        assert stored()[-1].signals().keys() == {"reward"}


@pytest.mark.parametrize("envs", [1, 2])
def test_an_evaluation_in_between_leaves_a_gap_and_no_wrong_number(envs):
    others = VecMonitor(DummyVecEnv([lambda: PaintedEnv([9])] * envs))
    callbacks = [EvalCallback(others, eval_freq=3, verbose=0), VideoCallback(overlay=True)]
    PPO("MlpPolicy", two(), **ROLLOUTS).learn(16, callbacks)
    assert np.isnan(stored()[0].signals()["policy"][:, 0]).nonzero()[0].tolist() == [2]


def test_a_policy_with_no_algorithm_gives_no_value():
    VideoCallback(painted(), overlay=True).film(PPO("MlpPolicy", two()).policy)
    assert stored()[0].signals().keys() == {"reward", "policy"}


def test_a_replay_begins_with_the_first_episode_whose_reset_it_saw():
    model = PPO("MlpPolicy", VecMonitor(DummyVecEnv([lambda: gym.make("Walk-v0")])), **ROLLOUTS)
    model.learn(48, VideoCallback(replay=True, overlay=True))
    (clip,) = stored()
    assert (clip.episode, clip.frames) == (1, clip.episode_length + 1)
    assert np.isfinite(clip.signals()["policy"]).sum() == 2 * clip.episode_length
