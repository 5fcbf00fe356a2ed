"""An env that paints its lane, episode and step into each frame, and the way to read them back."""

import random
import subprocess
from hashlib import sha256
from pathlib import Path

import gymnasium as gym
import imageio_ffmpeg
import numpy as np

ROWS, COLUMNS = 4, 8
SIDE = 64
_stamps = {}


def paint(lane, episode, step):
    number = lane << 28 | episode << 16 | step
    bits = (number >> np.arange(32) & 1).reshape(ROWS, COLUMNS).astype(np.uint8) * 255
    picture = bits.repeat(SIDE // ROWS, axis=0).repeat(SIDE // COLUMNS, axis=1)
    return np.stack([picture] * 3, axis=-1)


def read_stamp(frame):
    """(lane, episode, step), from a frame of any size."""
    height, width, _ = frame.shape
    rows = ((np.arange(ROWS) + 0.5) * height / ROWS).astype(int)
    columns = ((np.arange(COLUMNS) + 0.5) * width / COLUMNS).astype(int)
    bits = (frame[rows][:, columns, 1] > 127).reshape(-1)
    number = sum(int(bit) << place for place, bit in enumerate(bits))
    return number >> 28, number >> 16 & 0xFFF, number & 0xFFFF


def decode(path):
    """Every frame of a video, as stored: none dropped and none repeated."""
    command = [imageio_ffmpeg.get_ffmpeg_exe(), "-v", "error", "-r", "1", "-i", f"file:{path}"]
    command += ["-f", "image2pipe", "-c:v", "ppm", "-"]
    data = subprocess.run(command, capture_output=True, check=True).stdout
    header = b"\n".join(data[:40].split(b"\n")[:3]) + b"\n"
    width, height = map(int, header.split()[1:3])
    frames = np.frombuffer(data, np.uint8).reshape(-1, len(header) + height * width * 3)
    return frames[:, len(header) :].reshape(-1, height, width, 3)


def stamps(path):
    """Many tests film the same episodes, so the same bytes are decoded only once."""
    digest = sha256(Path(path).read_bytes()).digest()
    if digest not in _stamps:
        _stamps[digest] = [read_stamp(frame) for frame in decode(path)]
    return list(_stamps[digest])


def whole_episode(episode, length, lane=0):
    return [(lane, episode, step) for step in range(length + 1)]


def stream_info(path):
    command = [imageio_ffmpeg.get_ffmpeg_exe(), "-hide_banner", "-i", f"file:{path}"]
    report = subprocess.run(command, capture_output=True, text=True).stderr
    return next(line for line in report.splitlines() if "Video:" in line)


def psnr(a, b):
    error = np.mean((np.asarray(a, np.float32) - np.asarray(b, np.float32)) ** 2)
    return 10 * np.log10(255**2 / max(error, 1e-9))


class PaintedEnv(gym.Env):
    """Episode n lasts `lengths[n % len(lengths)]` steps, and each step earns `reward`."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 32}

    def __init__(self, lengths=(5,), reward=2.0, lane=0, pixels=False, render_mode="rgb_array"):
        self.lengths, self.reward, self.lane, self.pixels = lengths, reward, lane, pixels
        self.render_mode = render_mode
        self.episode, self.steps, self.renders = -1, 0, 0
        self.action_space = gym.spaces.Discrete(2)
        self.observation_space = (
            gym.spaces.Box(0, 255, (SIDE, SIDE, 3), np.uint8)
            if pixels
            else gym.spaces.Box(-np.inf, np.inf, (2,), np.float32)
        )

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.episode, self.steps = self.episode + 1, 0
        return self.observe(), {}

    def step(self, action):
        self.steps += 1
        done = self.steps >= self.lengths[self.episode % len(self.lengths)]
        return self.observe(), self.reward, done, False, {}

    def render(self):
        self.renders += 1
        return paint(self.lane, self.episode, self.steps)

    def observe(self):
        if self.pixels:
            return paint(self.lane, self.episode, self.steps)
        return np.array([self.episode, self.steps], np.float32)


gym.register("Painted-v0", PaintedEnv)


class Blind(PaintedEnv):
    """It offers no way to render."""

    metadata = {}

    def __init__(self, **options):
        super().__init__(render_mode=None, **options)


def made(**options):
    """A painted env from `gym.make`, without the checker that renders a frame of its own."""
    options.setdefault("render_mode", "rgb_array")
    return gym.make("Painted-v0", disable_env_checker=True, **options)


def play(env, episodes=1, after_step=lambda: None):
    for _ in range(episodes):
        env.reset()
        done = False
        while not done:
            done = any(env.step(0)[2:4])
            after_step()


def play_steps(env, steps):
    env.reset()
    for _ in range(steps):
        if any(env.step(0)[2:4]):
            env.reset()


class Lives(gym.Wrapper):
    """Ends an episode every `span` steps, as Atari's episodic-life wrappers do."""

    def __init__(self, env, span):
        super().__init__(env)
        self.span, self.game_over = span, True

    def step(self, action):
        observation, reward, terminated, truncated, info = self.env.step(action)
        self.game_over = terminated or truncated
        lost_life = self.unwrapped.steps % self.span == 0
        return observation, reward, terminated or lost_life, truncated, info

    def reset(self, **kwargs):
        if self.game_over:
            return self.env.reset(**kwargs)
        observation, _, _, _, info = self.env.step(0)
        return observation, info


class Clipped(gym.RewardWrapper):
    def reward(self, reward):
        return float(np.sign(reward))


class Skip(gym.Wrapper):
    """Repeats each action four times."""

    def step(self, action):
        for _ in range(4):
            result = self.env.step(action)
            if any(result[2:4]):
                break
        return result


def filmed_by_hand(env):
    """One episode's frames, collected the way that a hand-written loop does."""
    env.reset()
    frames, done = [env.render()], False
    while not done:
        done = any(env.step(0)[2:4])
        frames.append(env.render())
    return frames


class PaintedForRay(PaintedEnv):
    def __init__(self, config):
        super().__init__(**config)


class Walk(PaintedEnv):
    """A random walk that the actions push along, painted with its position."""

    def __init__(self, render_mode=None, hidden=None):
        super().__init__(render_mode=render_mode)
        self.hidden = hidden

    def reset(self, *, seed=None, options=None):
        gym.Env.reset(self, seed=seed)
        self.episode = int(self.np_random.integers(4000)) + (options or {}).get("shift", 0)
        self.steps = 0
        return self.observe(), {}

    def step(self, action):
        self.steps += 1 + int(action) + int(self.np_random.integers(3))
        reward = random.random() if self.hidden == "reward" else 1.0
        observation = self.observe() + (random.random() if self.hidden == "observation" else 0)
        return observation, reward, self.steps > 40, False, {}


gym.register("Walk-v0", Walk)


class Counting(PaintedEnv):
    """Each step's reward is a tenth of its number."""

    def step(self, action):
        observation, _, *rest = super().step(action)
        return observation, self.steps / 10, *rest


gym.register("Counting-v0", Counting)


class Chore(PaintedEnv):
    """It tells its `tasks` in turn. "easy" succeeds at the end, and "lucky" only at step 2."""

    def __init__(self, tasks=("easy", "hard"), key="task", **options):
        super().__init__(**options)
        self.tasks, self.key = tasks, key

    @property
    def chore(self):
        return self.tasks[self.episode % len(self.tasks)]

    def reset(self, **keywords):
        return super().reset(**keywords)[0], {self.key: self.chore}

    def step(self, action):
        *result, _ = super().step(action)
        is_met = {"easy": result[2], "lucky": self.steps == 2}.get(self.chore, False)
        return *result, {"success": float(is_met), "reward_ctrl": -self.steps, "run_reward": 0.5}


gym.register("Chore-v0", Chore)
