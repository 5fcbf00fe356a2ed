"""Stable-Baselines3: clips of training, of each new best model, and of each checkpoint."""

import gymnasium as gym
import wandb
from stable_baselines3 import PPO
from stable_baselines3.common.callbacks import CheckpointCallback, EvalCallback, EveryNTimesteps
from stable_baselines3.common.env_util import make_vec_env
from wandb.integration.sb3 import WandbCallback

from wandb_rlvideo.sb3 import VideoCallback


def cartpole():
    return gym.make("CartPole-v1", render_mode="rgb_array")


with wandb.init(project="examples"):
    callbacks = [
        WandbCallback(),
        VideoCallback(every_steps=1000),
        EvalCallback(
            make_vec_env(cartpole),
            callback_on_new_best=VideoCallback(eval_env=cartpole(), key="best"),
            eval_freq=512,
        ),
        CheckpointCallback(save_freq=512, save_path="checkpoints"),  # in calls: 2 steps each
        EveryNTimesteps(1024, VideoCallback(eval_env=cartpole(), key="checkpoint")),
    ]
    model = PPO("MlpPolicy", make_vec_env(cartpole, n_envs=2), n_steps=256, seed=0)
    model.learn(2048, callback=callbacks)
