"""The jitted PPO on the real gymnax, as a script and as a notebook."""

import importlib
from functools import partial

import jax
import numpy as np

from support.notebooks import returns, shipped
from support.painted import decode
from support.runs import ROOT, finish
from wandb_rlvideo import Recorder


def test_clips_have_gymnaxs_numbers_and_the_parameters_are_the_same(run, monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "examples")
    ppo = importlib.import_module("gymnax_ppo")

    def train(recorder):
        jitted = jax.jit(partial(ppo.train, updates=4, num_envs=8, recorder=recorder))
        return jax.block_until_ready(jitted(jax.random.key(0)))

    plain, _ = train(None)
    filmed, reports = train(Recorder(ppo.draw, num_envs=8, every_episodes=4))
    bits = partial(jax.tree.map, lambda array: np.asarray(array).tobytes())
    assert bits(filmed) == bits(plain)

    ended, scores, lengths = (
        np.ravel(reports[f"returned_episode{name}"]) for name in ("", "_returns", "_lengths")
    )
    episodes = [(8 * (t + 1), n, scores[t], lengths[t]) for n, t in enumerate(*ended.nonzero())]
    clips = [clip for clip in finish(run).clips() if "partial" not in clip.caption]
    assert len(clips) > 2
    assert [clip.numbers for clip in clips] == episodes[::4]
    frames = decode(clips[0].path).astype(int)
    assert len(frames) == clips[0]["episode_length"]
    assert np.abs(frames[0] - frames[-1]).max() > 100


def test_the_notebook():
    (row,) = shipped("jax_ppo")
    assert returns(row[:1])[0] < 100 < returns(row[1:2])[0]
