"""gym's old Monitor wrapper, which 0.22 is the last to have."""

import gym

from support.old_gym import cartpole, play_gym
from support.runs import finish
from wandb_rlvideo import monitor


def test_monitor_wrapper(run):
    monitor()
    env = gym.wrappers.Monitor(cartpole(), "videos", video_callable=lambda n: n != 1)
    a, b, c = (play_gym(env) for _ in range(3))
    assert finish(run).numbers() == [(a, 0, a, a), (a + b + c, 2, c, c)]
    env.close()
