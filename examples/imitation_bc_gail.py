"""imitation: clips of BC and GAIL, during training and after it. Needs imitation."""

import itertools

import gymnasium as gym
import numpy as np
import torch
import wandb
from imitation.algorithms.adversarial.gail import GAIL
from imitation.algorithms.bc import BC
from imitation.data import rollout
from imitation.data.wrappers import RolloutInfoWrapper
from imitation.rewards.reward_nets import BasicRewardNet
from imitation.util.util import make_vec_env
from stable_baselines3 import PPO

from wandb_rlvideo.sb3 import VideoCallback

rng = np.random.default_rng(0)
torch.manual_seed(0)
envs = make_vec_env(
    "CartPole-v1", rng=rng, n_envs=2, post_wrappers=[lambda e, _: RolloutInfoWrapper(e)]
)
spaces = {"observation_space": envs.observation_space, "action_space": envs.action_space}


def expert(observations, state, starts):
    """Push the cart towards where the pole is falling."""
    return (observations[:, 2] + observations[:, 3] > 0).astype(int), None


def camera(key):
    env = gym.make("CartPole-v1", render_mode="rgb_array", max_episode_steps=200)
    env.reset(seed=0)
    return VideoCallback(eval_env=env, key=key)


demonstrations = rollout.rollout(expert, envs, rollout.make_sample_until(min_episodes=4), rng=rng)

with wandb.init(project="examples"):
    # BC takes no env steps, so its clips are tagged with the epoch.
    video, epochs = camera("bc"), itertools.count(1)
    bc = BC(demonstrations=demonstrations, rng=rng, **spaces)
    video.film(bc.policy, step=0)
    bc.train(n_epochs=3, on_epoch_end=lambda: video.film(bc.policy, step=next(epochs)))

    # GAIL's clips carry the generator's num_timesteps, and the true return, not the learned one.
    video, learner = camera("gail"), PPO("MlpPolicy", envs, n_steps=256, n_epochs=2, seed=0)
    gail = GAIL(
        demonstrations=demonstrations,
        demo_batch_size=256,
        venv=envs,
        gen_algo=learner,
        reward_net=BasicRewardNet(**spaces),
        allow_variable_horizon=True,
    )
    gail.train(2560, callback=lambda round_: video.film(learner) if round_ % 2 else None)
    video.film(learner)
