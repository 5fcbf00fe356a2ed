"""RLlib: env runners film, and the driver logs. Needs ray[rllib], torch and pygame."""

import os

import ray
import wandb
from ray.rllib.algorithms.ppo import PPOConfig

from wandb_rlvideo.rllib import VideoCallback

ray.init(num_cpus=2, include_dashboard=False, _node_ip_address="127.0.0.1")
config = (
    PPOConfig()
    .environment("CartPole-v1", env_config={"render_mode": "rgb_array"})
    .env_runners(num_env_runners=2)
    .training(train_batch_size_per_learner=1000, num_epochs=5)
    .evaluation(evaluation_interval=1, evaluation_duration=1)
    .callbacks(VideoCallback.using(every_steps=1000))
)

with wandb.init(project="examples") as run:
    algorithm = config.build_algo()
    for _ in range(2):
        run.log({"return": algorithm.train()["env_runners"]["episode_return_mean"]})
    algorithm.save_to_path(os.path.abspath("checkpoint"))
    algorithm.stop()
