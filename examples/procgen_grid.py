"""procgen: 16 games in one grid, from their observations. Needs procgen, on Python 3.10."""

import numpy as np
import wandb
from procgen import ProcgenEnv

import wandb_rlvideo

envs = wandb_rlvideo.record(ProcgenEnv(num_envs=16, env_name="starpilot"), env_index="all")

with wandb.init(project="examples"):
    envs.reset()
    for _ in range(1000):
        envs.step(np.random.randint(15, size=16))
