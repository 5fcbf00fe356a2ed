"""Evaluate a policy on several Meta-World tasks, and see which of them fail, and how.

    pip install metaworld
    python examples/metaworld_tasks.py
    wandb-rlvideo gallery

The gallery lists the tasks by their success rates. A click on one plays a failure of that task.
"""

import argparse

import gymnasium as gym
import numpy as np
import wandb
from metaworld.evaluation import evaluation
from metaworld.policies import ENV_POLICY_MAP

import wandb_rlvideo

TASKS = ["reach-v3", "drawer-close-v3", "push-v3", "peg-insert-side-v3"]


class ShakyExperts:
    """Meta-World's scripted policies with noise, in the place of your agent."""

    def __init__(self, tasks):
        self.experts = [ENV_POLICY_MAP[task]() for task in tasks]
        self.rng = np.random.default_rng(0)

    def eval_action(self, observations):
        pairs = zip(self.experts, observations, strict=True)
        actions = np.array([expert.get_action(observation) for expert, observation in pairs])
        return (actions + self.rng.normal(0, 0.6, actions.shape)).clip(-1, 1).astype(np.float32)

    def reset(self, env_mask):
        pass


parser = argparse.ArgumentParser()
parser.add_argument("--tasks", nargs="+", default=TASKS)
parser.add_argument("--episodes", type=int, default=3)
parser.add_argument("--steps", type=int, default=120)
args = parser.parse_args()

sizes = {"max_episode_steps": args.steps, "width": 320, "height": 320}
envs = gym.make_vec(
    "Meta-World/custom-mt-envs", vector_strategy="sync", envs_list=args.tasks, seed=0, **sizes
)
# The one added line. Each clip is labelled with its task, which has a schedule of its own.
envs = wandb_rlvideo.record(envs, env_index=range(envs.num_envs), every_episodes=1, camera="corner")

with wandb.init(project="meta-world"):
    _, _, rates, _ = evaluation(ShakyExperts(args.tasks), envs, args.episodes)
    print(rates)
