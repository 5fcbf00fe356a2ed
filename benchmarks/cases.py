"""One measurement, in a process of its own. `run.py` starts it, and reads its result.json."""

import json
import os
import sys
import time
from pathlib import Path

import gymnasium as gym
import imageio_ffmpeg
import measure
import numpy as np
import wandb
from hopper import hopper_clip, long_job  # noqa: F401  # cases too
from large_store import large_store, pull  # noqa: F401  # a case too
from turns import wait_for_the_start
from workloads import GAMES, LongEpisode, first, log_files

import wandb_rlvideo


def episode(game, length, contender):
    """Record and log one long episode."""
    import moviepy.video.io.ImageSequenceClip  # noqa: F401  # so that no one pays for its import

    env, run = LongEpisode(game, length), wandb.init()
    env.render()
    if contender in ("ours", "ours, scale=1"):
        env = wandb_rlvideo.record(env, scale="auto" if contender == "ours" else 1)
    elif contender == "our RecordVideo":
        env = wandb_rlvideo.RecordVideo(env, "ours", first)
    elif contender == "RecordVideo":
        env = gym.wrappers.RecordVideo(env, "videos", first)

    clock = wait_for_the_start()
    memory, cpu, start = measure.reset_peak(), os.times(), clock()
    env.reset()
    for _ in range(length - 1):
        env.step(0)
        if contender == "rendering alone":
            env.render()
    ending = clock()
    env.step(0)
    env.reset()
    ended = clock()
    log_files(run)
    wandb_rlvideo.flush()
    result = {
        "total": clock() - start,
        "freeze": ended - ending,
        "memory": measure.megabytes("VmHWM") - memory,
        "encoder cpu": sum(os.times()[2:4]) - sum(cpu[2:4]),
    }
    for file in Path(run.dir).glob("media/videos/*.mp4"):
        result["kB"] = file.stat().st_size / 1000
        if game == "MsPacman" and contender in ("ours", "RecordVideo"):
            result["psnr"] = psnr(file, LongEpisode(game, length))
    return result


def psnr(file, env):
    """Over every tenth frame. Each is set against the likest of its neighbours in the original,
    so that a recorder's repeated frames don't count against its picture."""
    env.reset()
    originals, done = [env.render()], False
    while not done:
        done = env.step(0)[3]
        originals.append(env.render())
    reader = imageio_ffmpeg.read_frames(
        str(file), output_params=["-vf", "select=not(mod(n\\,10))", "-fps_mode", "passthrough"]
    )
    width, height = next(reader)["size"]
    factor, errors = height // len(originals[0]), []
    for number, data in enumerate(reader):
        frame = np.frombuffer(data, np.uint8).reshape(height, width, 3).astype(np.float32)
        nearby = originals[max(0, 10 * number - 1) : 10 * number + 2]
        enlarged = (picture.repeat(factor, 0).repeat(factor, 1) for picture in nearby)
        errors.append(min(np.mean((frame - picture) ** 2) for picture in enlarged))
    return float(10 * np.log10(255**2 / np.mean(errors)))


def many_clips(count):
    """Memory and handles after `count` short clips, against those after the first ten."""
    run = wandb.init()
    env = wandb_rlvideo.record(LongEpisode("MsPacman", 10), every_episodes=1, scale=1)
    memory = measure.reset_peak()
    handles = []
    for number in range(count):
        env.reset()
        while not env.step(0)[3]:
            pass
        run.log({"clip": number})
        if number in (9, count - 1):
            wandb_rlvideo.flush()
            time.sleep(1.5)  # idle threads take a moment to leave
            handles.append(measure.handles())
    leaks = [after - before for before, after in zip(*handles, strict=True)]
    return {"memory": measure.megabytes("VmHWM") - memory, "leaks": sum(map(abs, leaks))}


def ppo(game, steps, contender):
    """SB3's PPO, with its default settings on one thread."""
    import torch
    from stable_baselines3 import PPO
    from stable_baselines3.common.atari_wrappers import AtariWrapper
    from stable_baselines3.common.vec_env import DummyVecEnv

    def build():
        env = gym.make(GAMES[game])
        return AtariWrapper(env) if game == "MsPacman" else env

    torch.set_num_threads(1)
    wandb.init()
    env = DummyVecEnv([build])
    if contender == "ours":
        env = wandb_rlvideo.record(env)
    elif contender == "first":
        env = wandb_rlvideo.record(env, every_seconds=1e6)
    elif contender == "best":
        env = wandb_rlvideo.record(env, keep="best", every_steps=steps // 2)
    is_atari = game == "MsPacman"
    options = {"n_steps": 256, "n_epochs": 4} if is_atari else {}
    model = PPO("CnnPolicy" if is_atari else "MlpPolicy", env, seed=0, **options)
    clock = wait_for_the_start()
    start = clock()
    model.learn(steps)
    trained = clock()
    env.close()
    wandb_rlvideo.flush()
    return {"steps/s": steps / (trained - start), "drain": clock() - trained}


def unfilmed_steps(steps, contender):
    """CartPole after its first clip, with the resets of a policy that lasts 40 steps or so."""
    wandb.init()
    options = {"every_seconds": 1e6}
    if contender in ("monitor()", "--record"):
        wandb_rlvideo.monitor(record=contender == "--record" and options)
    env = gym.make("CartPole-v1")
    env = wandb_rlvideo.record(env, **options) if contender == "record()" else env

    def play(steps):
        observation, _ = env.reset(seed=0)
        for _ in range(steps):
            observation, _, terminated, truncated, _ = env.step(int(observation[2] > 0))
            if terminated or truncated:
                observation, _ = env.reset()

    play(100)
    wandb_rlvideo.flush()
    clock = wait_for_the_start()
    start = clock()
    play(steps)
    return {"step": 1e6 * (clock() - start) / steps}


def jitted_ppo(updates, num_envs, options):
    """The PPO of examples/gymnax_ppo.py. Its compilation is left out."""
    import jax

    sys.path.append(str(Path(__file__).parent.parent / "examples"))
    import gymnax_ppo

    wandb.init()
    recorder = None
    if options is not None:
        recorder = wandb_rlvideo.Recorder(gymnax_ppo.draw, num_envs=num_envs, **options)
    train = jax.jit(lambda key: gymnax_ppo.train(key, updates, num_envs, recorder))
    train = train.lower(key := jax.random.key(0)).compile()
    clock = wait_for_the_start()
    start = clock()
    jax.block_until_ready(train(key))
    trained = clock()
    wandb_rlvideo.flush()
    return {
        "steps/s": updates * num_envs * gymnax_ppo.ROLLOUT / (trained - start),
        "update": 1000 * (trained - start) / updates,
        "drain": clock() - trained,
    }


def procgen(steps, contender):
    """64 games of starpilot under random actions."""
    from procgen import ProcgenEnv

    wandb.init()
    options = {"render_mode": "rgb_array"} if contender == "render mode" else {}
    env = ProcgenEnv(num_envs=64, env_name="starpilot", rand_seed=0, **options)
    if contender.startswith("ours"):
        env = wandb_rlvideo.record(env, every_episodes=1 if "every" in contender else None)
    actions = np.random.default_rng(0).integers(15, size=(steps, 64))
    env.reset()
    clock = wait_for_the_start()
    start = clock()
    for action in actions:
        env.step(action)
    env.close()
    wandb_rlvideo.flush()
    return {"steps/s": 64 * steps / (clock() - start)}


if __name__ == "__main__":
    case, *arguments = json.loads(sys.argv[1])
    Path("result.json").write_text(json.dumps(globals()[case](*arguments)))
