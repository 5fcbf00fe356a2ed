"""A single-file actor-critic in the shape of a CleanRL script. It never mentions wandb_rlvideo.

    wandb-rlvideo run examples/cleanrl_style.py --track --capture-video

As in CleanRL, RecordVideo is the innermost wrapper of sub-env 0, metrics go through TensorBoard,
and `monitor_gym=True` is hard-coded. Needs torch and tensorboard, and Gymnasium 0.29 or 1.x.
"""

import argparse

import gymnasium as gym
import numpy as np
import torch
import wandb

parser = argparse.ArgumentParser()
parser.add_argument("--env-id", default="CartPole-v1")
parser.add_argument("--seed", type=int, default=1)
parser.add_argument("--num-envs", type=int, default=4)
parser.add_argument("--total-timesteps", type=int, default=40_000)
parser.add_argument("--track", action="store_true")
parser.add_argument("--capture-video", action="store_true")
args = parser.parse_args()
name = f"{args.env_id}__actor_critic__{args.seed}"

if args.track:
    wandb.init(project="examples", name=name, sync_tensorboard=True, monitor_gym=True)
from torch.utils.tensorboard import SummaryWriter  # noqa: E402

writer = SummaryWriter(f"runs/{name}")


def build(folder):
    if folder and args.capture_video:
        return gym.wrappers.RecordVideo(gym.make(args.env_id, render_mode="rgb_array"), folder)
    return gym.make(args.env_id)


folders = [f"videos/{name}"] + [None] * (args.num_envs - 1)
envs = gym.vector.SyncVectorEnv([lambda folder=folder: build(folder) for folder in folders])

torch.manual_seed(args.seed)
inputs, actions = envs.single_observation_space.shape[0], envs.single_action_space.n
network = torch.nn.Sequential(
    torch.nn.Linear(inputs, 64), torch.nn.Tanh(), torch.nn.Linear(64, actions + 1)
)
optimizer = torch.optim.Adam(network.parameters(), lr=3e-3)


def think(observation):
    output = network(torch.as_tensor(observation, dtype=torch.float32))
    return torch.distributions.Categorical(logits=output[..., :-1]), output[..., -1]


observation, _ = envs.reset(seed=args.seed)
returns, global_step = np.zeros(args.num_envs), 0
while global_step < args.total_timesteps:
    rollout = []
    for _ in range(16):
        global_step += args.num_envs
        policy, value = think(observation)
        action = policy.sample()
        observation, reward, terminated, truncated, _ = envs.step(action.numpy())
        done = terminated | truncated
        rollout.append((policy.log_prob(action), value, torch.tensor(reward), torch.tensor(done)))
        returns += reward
        for index in np.flatnonzero(done):
            print(f"global_step={global_step}, env={index}, episodic_return={returns[index]}")
            writer.add_scalar("charts/episodic_return", returns[index], global_step)
            returns[index] = 0

    target, loss = think(observation)[1].detach(), 0
    for log_prob, value, reward, done in reversed(rollout):
        target = 0.05 * reward + 0.98 * target * ~done
        advantage = target - value
        loss += (advantage.square() - log_prob * advantage.detach()).mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()

evaluation = build(f"videos/{name}-eval")
observation, _ = evaluation.reset(seed=args.seed)
score, done = 0.0, False
while not done:
    action = think(observation)[0].probs.argmax().item()
    observation, reward, terminated, truncated, _ = evaluation.step(action)
    score, done = score + reward, terminated or truncated
print(f"global_step={global_step}, evaluation, episodic_return={score}")

envs.close()
writer.close()
