"""Isaac Lab's real classes, of version 2 or 3, over painted physics."""

import gymnasium as gym
import pytest
import torch

from support import isaac  # isort: split

from isaaclab_rl.rsl_rl import RslRlVecEnvWrapper
from isaaclab_rl.sb3 import Sb3VecEnvWrapper
from stable_baselines3 import PPO
from stable_baselines3.common.vec_env import VecNormalize

from support import read_run
from support.painted import stamps, whole_episode
from support.rsl_rl import learn
from support.runs import command, histories, history, notices, numbers, script, stored
from wandb_rlvideo import monitor, record


def step(env, steps):
    base = env.unwrapped
    action = torch.zeros(base.num_envs, int(isinstance(base, isaac.Direct)))
    for _ in range(steps):
        env.step(dict.fromkeys("ab", action) if isinstance(base, isaac.Team) else action)


def with_video(*lengths, folder="videos", **options):
    """As its scripts do for --video: 8 steps in every 12."""
    if isaac.VERSION == 2:
        env = isaac.make(*lengths, render_mode="rgb_array", **options)
        return gym.wrappers.RecordVideo(
            env, folder, step_trigger=lambda n: n % 12 == 0, video_length=8
        )
    return isaac.make(*lengths, recorders=[recorder_config(folder, 8)], **options)


def recorder_config(folder, length, **options):
    from isaaclab.envs.utils.video_recorder_cfg import VideoRecorderCfg

    return VideoRecorderCfg(output_dir=folder, video_length=length, video_interval=12, **options)


@pytest.mark.parametrize("kind", ["Direct", "Managed", "Team"])
@pytest.mark.parametrize("render_mode", [None, "rgb_array"])
def test_record(kind, render_mode):
    env = isaac.make([5, 3], [4], kind=kind, render_mode=render_mode)
    env.reset()
    env = record(env, every_episodes=1)
    env.reset()  # so that the first frame is not painted black
    step(env, 8)
    agents = 1 + (kind == "Team")
    assert numbers(stored()) == [(6, 0, 6 * agents, 3), (16, 1, 10 * agents, 5)]
    assert [stamps(clip.path) for clip in stored()] == [whole_episode(1, 2), whole_episode(2, 4)]


def test_one_that_can_not_capture_is_refused():
    advice = {2: "--enable_cameras", 3: "--viz kit"}[isaac.VERSION]
    with pytest.raises(ValueError, match=f"does not render to arrays.*{advice}"):
        record(isaac.make([5], [4], can_capture=False, render_mode="rgb_array"))


SUBSETS = {
    2: [lambda ids: ((None, torch.tensor(ids)), {}), lambda ids: ((), {"env_ids": ids})],
    3: [lambda ids: ((torch.tensor(ids),), {}), lambda ids: ((slice(ids[0], ids[0] + 1),), {})],
}


@pytest.mark.parametrize("spell", SUBSETS[isaac.VERSION])
@pytest.mark.parametrize("is_bare", [False, True])
def test_a_reset_of_some_envs_is_theirs_alone(spell, is_bare):
    env = isaac.make([9], [9], kind="Managed")
    env = record(env.unwrapped if is_bare else env, every_episodes=1)
    env.reset()
    for ids in ([1], [0]):
        step(env, 2)
        args, keywords = spell(ids)
        env.unwrapped.reset(*args, **keywords)
    assert [
        (*each[1:], c.truncated) for each, c in zip(numbers(stored()), stored(), strict=True)
    ] == [(0, 8, 4, True)]


@pytest.mark.parametrize("is_found", [False, True], ids=["record", "monitor"])
def test_under_rsl_rl(is_found):
    monitor(record={"every_episodes": 1}) if is_found else None
    env = RslRlVecEnvWrapper(isaac.make([6], [4], [9]))
    learn(env if is_found else record(env, every_episodes=1), 3)
    clips = history().all_clips()
    assert [(*c.numbers, c["iteration"]) for c in clips] == [(18, 0, 12, 6, 1), (36, 1, 12, 6, 2)]
    assert [stamps(clip.path) for clip in clips] == [whole_episode(n, 5) for n in (0, 1)]


@pytest.mark.parametrize("is_found", [False, True], ids=["record", "monitor"])
def test_under_sb3(is_found):
    monitor(record=True) if is_found else None
    env = VecNormalize(Sb3VecEnvWrapper(isaac.make([6], [4])))
    PPO("MlpPolicy", env if is_found else record(env), n_steps=8, batch_size=16).learn(16)
    assert numbers(stored()) == [(12, 0, 12, 6)]
    assert stamps(stored()[0].path)[:6] == whole_episode(0, 5)


@pytest.mark.parametrize("record_too", [False, True])
def test_its_own_video_under_monitor(record_too):
    monitor(record=record_too)
    learn(RslRlVecEnvWrapper(with_video([6], [4], [9])), 6)
    clips = history().all_clips()
    assert [clip.numbers[1:] for clip in clips] == [(0, 12, 6), (2, 12, 6)]
    last_steps = [6 * episode + n for _, episode, n in (stamps(c.path)[-1] for c in clips)]
    assert [clip["global_step"] for clip in clips] == [3 * n for n in last_steps]
    assert [clip["iteration"] for clip in clips] == [(n - 1) // 4 for n in last_steps]


def test_a_monitor_that_comes_after_the_env():
    (env := with_video([6], [4])).reset()
    monitor()
    step(env, 24)
    assert numbers(stored())[-1][2:] == (12, 6)


def test_each_video_is_in_the_run_once_though_rsl_rl_uploads_it():
    monitor()
    learn(RslRlVecEnvWrapper(with_video([6], [4], folder="logs/videos")), 6)
    run = history()
    assert len(list(run.folder.glob("files/media/videos/**/*.mp4"))) == 2
    rows = [
        *run.rows,
        *(
            {f"videos/{k}": v for k, v in each.items()}
            for each in read_run.summary(run.folder).get("videos/numbers", ())
        ),
    ]
    returns = [row["videos/episode_return"] for row in rows if "videos/episode_return" in row]
    assert returns + [clip["episode_return"] for clip in run.extra_clips()] == [12, 12]


if isaac.VERSION == 3:

    def test_two_recorders_on_one_env():
        monitor()
        recorders = [recorder_config("videos", n, output_filename_prefix=f"n{n}") for n in (4, 7)]
        (env := isaac.make([5], [4], kind="Managed", recorders=recorders)).reset()
        step(env, 8)
        assert numbers(stored()) == [(8, 0, None, None), (14, 0, 10, 5)]


@pytest.mark.parametrize("env", ["record(isaac.make([5], [4]))", "with_video([5], [4])"])
def test_the_simulator_ends_the_process(env):
    result = script(f"""
        from stacks.test_isaac_lab import isaac, record, step, with_video
        wandb_rlvideo.monitor()
        wandb.init()
        (env := {env}).reset()
        step(env, 6)
        env.close()
        os._exit(0)
    """)
    assert "wandb-rlvideo sync" in notices(result.stderr)[-1]
    command("sync")
    assert [c.numbers[2:] for run in histories() for c in run.all_clips()] == [(10, 5)]
