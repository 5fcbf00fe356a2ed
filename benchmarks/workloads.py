"""The envs that the benchmarks play, and what a user of Gymnasium's recorder adds to it."""

from pathlib import Path

import gymnasium as gym
import wandb

GAMES = {
    "CartPole": "CartPole-v1",
    "MsPacman": "ale_py:MsPacmanNoFrameskip-v4",
    "Hopper": "Hopper-v5",
}


def first(index):
    return index == 0


def log_files(run):
    for file in Path("videos").glob("*.mp4"):
        run.log({"videos": wandb.Video(str(file), format="mp4")})


class LongEpisode(gym.Env):
    """A real game under a fixed policy, restarted as needed to make one episode of `length`."""

    render_mode = "rgb_array"

    def __init__(self, name, length):
        self._game = gym.make(GAMES[name], render_mode="rgb_array").unwrapped
        self._name, self._length = name, length
        self._game.reset(seed=0)  # not in `reset`: seeding Atari reloads its ROM
        self._game.action_space.seed(0)
        self.metadata = self._game.metadata
        self.action_space = gym.spaces.Discrete(1)
        self.observation_space = gym.spaces.Discrete(1)

    def reset(self, *, seed=None, options=None):
        self._steps = 0
        self._observation, _ = self._game.reset()
        return 0, {}

    def step(self, action):
        self._steps += 1
        self._observation, reward, over, _, _ = self._game.step(self._act())
        if over:
            self._observation, _ = self._game.reset()
        return 0, reward, False, self._steps == self._length, {}

    def render(self):
        return self._game.render()

    def _act(self):
        if self._name == "CartPole":
            return int(self._observation[2] + self._observation[3] > 0)
        return self._game.action_space.sample()
