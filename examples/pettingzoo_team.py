"""PettingZoo: a clip with the team's return and each agent's. Needs pettingzoo and pygame."""

import wandb
from pettingzoo.butterfly import cooperative_pong_v6

import wandb_rlvideo

env = wandb_rlvideo.record(cooperative_pong_v6.parallel_env(render_mode="rgb_array"))

with wandb.init(project="examples"):
    env.reset(seed=0)
    while env.agents:
        env.step({agent: env.action_space(agent).sample() for agent in env.agents})
