import gym
import gym3
import numpy as np
import pytest
from procgen import ProcgenEnv, ProcgenGym3Env

from support.painted import decode, psnr
from support.runs import ROOT, finish, history, python, stored
from wandb_rlvideo import monitor, record

GAME = {"env_name": "starpilot", "rand_seed": 0}


class Unrewarding(gym.Wrapper):
    def reset(self):
        return self.env.reset()

    def step(self, actions):
        observations, rewards, dones, infos = self.env.step(actions)
        return observations, 0 * rewards, dones, infos


@pytest.mark.parametrize("wrap", [lambda env: env, Unrewarding])
def test_record_from_observations_with_the_raw_score(wrap):
    base, rng = ProcgenEnv(num_envs=4, **GAME), np.random.default_rng(0)
    env = record(wrap(base), env_index=2, scale=1, every_episodes=1)
    seen, score, steps = [env.reset()["rgb"][2]], 0, 0
    while True:
        observation, _, dones, _ = env.step(rng.integers(15, size=4))
        score, steps = score + base.env.observe()[0][2], steps + 4
        if dones[2] and score:
            break
        seen = [*([] if dones[2] else seen), observation["rgb"][2]]  # a done shows the next episode

    clip = stored()[-1]
    assert (clip.global_step, clip.episode_return, clip.episode_length) == (steps, score, len(seen))
    assert psnr(decode(clip.path), seen) > 24


def test_record_renders_where_procgen_was_told_to():
    env = record(ProcgenEnv(num_envs=2, render_mode="rgb_array", **GAME), max_frames=3)
    env.reset()
    for _ in range(3):
        env.step(np.zeros(2))
    assert decode(stored()[0].path).shape == (3, 512, 512, 3)


@pytest.mark.parametrize("ours", [True, False], ids=["record", "gym3's recorder"])
def test_gym3_envs(run, ours):
    monitor()
    env = ProcgenGym3Env(num=2, **GAME)
    if ours:
        env = record(env, env_index=1, every_episodes=1)
    else:
        env = gym3.VideoRecorderWrapper(env, "videos", env_index=1, ob_key="rgb")
    expected, steps, score, length = [], 0, 0, 0
    while len(expected) < 2:
        env.act(np.full(2, 9))
        reward, _, first = env.observe()
        steps, score, length = steps + 2, score + reward[1], length + 1
        if first[1]:
            expected.append((steps, len(expected), score, length))
            score = length = 0
    assert finish(run).numbers() == expected


def test_the_example():
    python(ROOT / "examples/procgen_grid.py")
    assert decode(history().clips()[0].path).shape[1:] == (512, 512, 3)


@pytest.mark.parametrize("api", ["gym3", "baselines"])
def test_unasked(api):
    def film(wrap):
        options = {"env_name": "starpilot", "rand_seed": 0}
        if api == "gym3":
            step = wrap(gym3.ExtractDictObWrapper(ProcgenGym3Env(2, **options), "rgb")).act
        else:
            (env := wrap(ProcgenEnv(2, **options))).reset()
            step = env.step
        for _ in range(300):
            step(np.zeros(2, np.int32))

    film(lambda env: record(env, "by hand"))
    monitor(record={"directory": "found"})
    film(lambda env: env)
    (wanted,), (found,) = stored("by hand"), stored("found")
    assert not found.partial
    assert (found.caption, found.frames) == (wanted.caption, wanted.frames)
