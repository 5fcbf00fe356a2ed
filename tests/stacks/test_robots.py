"""Meta-World and robosuite, drawn from their states."""

import ast
import os

os.environ["MUJOCO_GL"] = "osmesa"
os.environ["NUMBA_DISABLE_JIT"] = "1"  # robosuite would compile for longer than it runs here

import gymnasium as gym
import metaworld
import numpy as np
import robosuite
from robosuite.wrappers import GymWrapper

from support.painted import decode, psnr, stream_info
from support.runs import ROOT, history, python, stored
from wandb_rlvideo import monitor, record

gym.register_envs(metaworld)


def test_meta_world_with_its_goal_and_its_camera():
    options = {"render_mode": "rgb_array", "camera_name": "corner3", "width": 320, "height": 320}
    env = gym.make("Meta-World/MT1", env_name="reach-v3", seed=0, **options)
    with record(env, draft=False) as env:
        env.reset(seed=0)
        env.unwrapped.model.site("goal").size = 0.15
        env.step(np.ones(4, np.float32))
        picture = env.render()
    first, last = decode(stored()[0].path)
    assert psnr(last, picture) > 30 > psnr(first, picture)


def test_robosuite_is_upright_and_plays_at_its_control_rate():
    monitor(record=True)
    sizes = {"camera_heights": 480, "camera_widths": 480}
    env = GymWrapper(robosuite.make("Lift", "Panda", horizon=2, **sizes), flatten_obs=False)
    for wrap in (lambda env: env, lambda env: record(env, key="observed", frames="obs")):
        each = wrap(env)
        each.reset()
        observation = [each.step(np.zeros(7)) for _ in range(2)][-1][0]["agentview_image"]
        clip = stored()[-1]
        assert (clip.episode_length, clip.frames) == (2, 3)
        assert psnr(decode(clip.path)[-1], observation[::-1]) > 27
        assert " 20 fps" in stream_info(clip.path)
    assert [clip.key for clip in stored()] == ["videos", "observed"]


def test_a_chosen_camera_of_meta_world_is_upright():
    options = {"render_mode": "rgb_array", "camera_name": "corner", "width": 160, "height": 160}
    env = gym.make("Meta-World/MT1", env_name="reach-v3", seed=0, **options)
    with record(env, camera="corner", draft=False, scale=1) as env:
        env.reset(seed=0)
        env.step(np.ones(4, np.float32))
        upside_down = env.render()
    assert psnr(decode(stored()[0].path)[-1], upside_down[::-1, ::-1]) > 27


def test_the_example_has_the_rates_that_meta_worlds_own_evaluation_gives():
    options = [
        "--tasks",
        "handle-press-v3",
        "peg-insert-side-v3",
        "--episodes",
        "1",
        "--steps",
        "40",
    ]
    printed = python(ROOT / "examples/metaworld_tasks.py", *options).stdout
    rates = {"handle-press-v3": 1, "peg-insert-side-v3": 0}
    assert ast.literal_eval(printed.splitlines()[-1]) == rates
    assert history().success_rates() == {"": 0.5, **rates}
    clips = {c["label/task"]: c for c in history().clips() if "episode_return" in c.values}
    assert {task: clip["success_once"] for task, clip in clips.items()} == rates
    assert clips["peg-insert-side-v3"]["reward/grasp"] > 0
