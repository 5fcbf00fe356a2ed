"""The cases of MuJoCo on a CPU, where a frame costs a thousand times what a step does."""

import os
import time

import gymnasium as gym
import wandb
from turns import wait_for_the_start
from workloads import first, log_files

import wandb_rlvideo
from wandb_rlvideo._video.mujoco_quality import lower_quality

CHEAP = {"replay": True, "draft": True, "frame_stride": 4}
LEARNING_SECONDS = 0.02  # for each step of `long_job`


def hopper(length):
    """Its episodes last `length` steps, as a trained agent's do, even under random actions."""
    options = {"terminate_when_unhealthy": False, "render_mode": "rgb_array"}
    env = gym.make("Hopper-v5", max_episode_steps=length, disable_env_checker=True, **options)
    env.reset(seed=0)
    env.action_space.seed(0)
    return env


def hopper_clip(length, contender):
    """The CPU time of one logged episode, in this process and in all its helpers."""
    import moviepy.video.io.ImageSequenceClip  # noqa: F401  # so that no one pays for its import

    env, run = hopper(length), wandb.init()
    if contender == "ours":
        env = wandb_rlvideo.record(env, **CHEAP)
    elif contender == "RecordVideo":
        env = gym.wrappers.RecordVideo(env, "videos", first)
    else:
        lower_quality(env.unwrapped.model)

    clock = wait_for_the_start()
    cpu, start = sum(os.times()[:4]), clock()
    env.reset()
    for step in range(length + 1):
        if contender == "drafts alone" and step % CHEAP["frame_stride"] == 0:
            env.render()
        if step < length:
            env.step(env.action_space.sample())
    env.close()
    training = clock() - start
    log_files(run)
    wandb_rlvideo.flush()
    return {"cpu": sum(os.times()[:4]) - cpu, "training": training}


def long_job(length, schedule):
    """The share of the time from one clip's start to the next that the filmed episode takes.

    Rendering is real. So that an hour passes in minutes, learning only moves the clock on.
    """
    real_time, learning, renders = time.monotonic, 0.0, 0
    time.monotonic = lambda: real_time() + learning

    class Counted(gym.Wrapper):
        def render(self):
            nonlocal renders
            renders += 1
            return super().render()

    wandb.init()
    env, start, filming = wandb_rlvideo.record(Counted(hopper(length)), **schedule), real_time(), 0
    while True:
        episode_start, period = real_time(), time.monotonic() - start
        env.reset()
        if renders > length + 1:
            return {"share": filming / period}
        for _ in range(length):
            env.step(env.action_space.sample())
            learning += LEARNING_SECONDS
        filming = filming or real_time() - episode_start
