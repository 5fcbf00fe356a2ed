"""envpool in async mode: one sub-env's games, filmed from its observations. Needs envpool."""

import envpool
import numpy as np
import wandb

import wandb_rlvideo

envs = envpool.make_gymnasium("Breakout-v5", num_envs=4, batch_size=2, episodic_life=True)
envs = wandb_rlvideo.record(envs, every_steps=1000)

with wandb.init(project="examples"):
    envs.async_reset()
    for _ in range(1500):
        *_, info = envs.recv()
        envs.send(np.random.randint(envs.action_space.n, size=2), info["env_id"])
