"""A tiny training with the real rsl-rl, in any version from 3.0 on."""

import importlib.metadata

import wandb
from rsl_rl.runners import OnPolicyRunner

VERSION = int(importlib.metadata.version("rsl-rl-lib")[0])


def learn(env, iterations, resume=None, group="policy", randomises=True):
    """It logs to W&B, and takes four steps in each iteration."""
    config = {
        "num_steps_per_env": 4,
        "save_interval": 99,
        "obs_groups": {name: [group] for name in ("actor" if VERSION > 3 else "policy", "critic")},
        "algorithm": {"class_name": "PPO", "num_learning_epochs": 1, "num_mini_batches": 1},
    }
    if VERSION > 3:
        network = {"class_name": "MLPModel", "hidden_dims": [4], "activation": "elu"}
        config["actor"] = {**network, "distribution_cfg": {"class_name": "GaussianDistribution"}}
        config["critic"] = network
        config["logger"] = {"class_name": "WandbLogWriter", "project_name": "test"}
    else:
        config["policy"] = {"class_name": "ActorCritic", "actor_hidden_dims": [4]}
        config |= {"logger": "wandb", "wandb_project": "test"}
    runner = OnPolicyRunner(env, config, "logs")
    if resume:
        runner.load(resume)
    runner.learn(iterations, init_at_random_ep_len=randomises)
    wandb.finish()  # which version 3 leaves undone
    wandb.teardown()
    return runner
