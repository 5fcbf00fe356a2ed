"""Atari: whole games and raw scores, under life and clipping wrappers. Needs ale-py and SB3."""

import gymnasium as gym
import wandb
from stable_baselines3.common.atari_wrappers import AtariWrapper

import wandb_rlvideo

env = AtariWrapper(gym.make("ale_py:MsPacmanNoFrameskip-v4", render_mode="rgb_array"))
env = wandb_rlvideo.record(env, overlay=True)

with wandb.init(project="examples"):
    env.reset(seed=0)
    for _ in range(1500):
        _, _, terminated, truncated, _ = env.step(env.action_space.sample())
        if terminated or truncated:
            env.reset()
