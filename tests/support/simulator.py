"""Quick stand-ins for a batched simulator and for its rsl-rl wrapper.

They are shaped like Isaac Lab 2's, which test_isaac_lab.py runs: tensors whose buffers are reused,
a reset inside `step`, a viewport that starts out black, and a wrapper that resets as it is made.
"""

import gymnasium as gym
import numpy as np
import torch
from rsl_rl.env import VecEnv
from tensordict import TensorDict

from support.painted import PaintedEnv


class Simulator(gym.Env):
    is_vector_env = True
    metadata = {"render_modes": [None, "rgb_array"], "render_fps": 50.0}

    def __init__(self, lanes, render_mode="rgb_array"):
        self.lanes, self.num_envs, self.render_mode = lanes, len(lanes), render_mode
        self.single_observation_space = gym.spaces.Dict(policy=lanes[0].observation_space)
        self.single_action_space = gym.spaces.Box(-1, 1, (1,))
        self.observation_space, self.action_space = (
            gym.vector.utils.batch_space(space, self.num_envs)
            for space in (self.single_observation_space, self.single_action_space)
        )
        self.device, self.extras, self._has_drawn = "cpu", {}, False
        self.episode_length_buf = torch.zeros(self.num_envs, dtype=torch.long)
        self.common_step_counter = 0
        self._rewards, self._ended = torch.zeros(self.num_envs), torch.zeros(2, len(lanes)).bool()

    def reset(self, seed=None, env_ids=None, options=None):
        for index in range(self.num_envs) if env_ids is None else env_ids:
            self._restart(index)
        return self.observe(), self.extras

    def step(self, action):
        self.episode_length_buf += 1
        self.common_step_counter += 1
        for index, lane in enumerate(self.lanes):
            _, self._rewards[index], *ended, _ = lane.step(0)
            self._ended[:, index] = torch.tensor(ended)
            if any(ended):
                self._restart(index)
        return self.observe(), self._rewards, *self._ended, self.extras

    def render(self, recompute=False):
        picture, is_warm, self._has_drawn = self.draw(), self._has_drawn, True
        return picture if is_warm else picture * 0

    def draw(self):
        return self.lanes[0].render()

    def observe(self):
        return {"policy": torch.tensor(np.stack([lane.unwrapped.observe() for lane in self.lanes]))}

    def _restart(self, index):
        self.lanes[index].reset()
        self.episode_length_buf[index] = 0


gym.register("Simulator-v0", Simulator, disable_env_checker=True)


def simulator(*lengths):
    lanes = [PaintedEnv(each, lane=lane) for lane, each in enumerate(lengths)]
    return gym.make("Simulator-v0", lanes=lanes)


class ForRslRl(VecEnv):
    def __init__(self, env):
        self.env, self.num_envs, self.device = env, env.unwrapped.num_envs, "cpu"
        self.num_actions, self.max_episode_length, self.cfg = 1, 50, {}
        env.reset()

    @property
    def unwrapped(self):
        return self.env.unwrapped

    @property
    def episode_length_buf(self):
        return self.unwrapped.episode_length_buf

    @episode_length_buf.setter
    def episode_length_buf(self, lengths):
        self.unwrapped.episode_length_buf = lengths

    def get_observations(self):
        return TensorDict(self.unwrapped.observe(), [self.num_envs])

    def step(self, actions):
        observations, rewards, terminated, truncated, extras = self.env.step(actions)
        dones = (terminated | truncated).long()
        extras["time_outs"] = truncated
        return TensorDict(observations, [self.num_envs]), rewards, dones, extras

    def close(self):
        self.env.close()
