"""Envs and libraries that lean on more than Gymnasium's plain API."""

import crafter
import gymnasium as gym
import imageio.v2 as imageio
import pytest
from minigrid.wrappers import ImgObsWrapper

import wandb_rlvideo
from support.differential import BASELINES, assert_that_we_change_nothing
from support.galleries import filmed
from support.painted import decode, stamps, stream_info, whole_episode
from support.runs import histories, history, notices, numbers, script, stored
from wandb_rlvideo import monitor, record

HIGHWAY = """
    import highway_env
    from wandb_rlvideo import RecordVideo, monitor, record
    wandb.init()
    env = gym.make("highway-v0", render_mode="rgb_array", config={{"vehicles_count": 3}})
    env = {}
    env.unwrapped.set_record_video_wrapper(env)
    env.reset(seed=0)
    for _ in range(4):
        env.step(1)
    env.close()
"""


@pytest.mark.parametrize(
    "wrap",
    [
        "monitor() and gym.wrappers.RecordVideo(env, 'videos')",
        "monitor(fast=True) and gym.wrappers.RecordVideo(env, 'videos')",
        "RecordVideo(env, 'videos')",
        "record(env)",
    ],
)
def test_highway_env_films_between_its_decisions(wrap):
    script(HIGHWAY.format(wrap), env={"SDL_VIDEODRIVER": "offscreen"})
    (clip,) = history().clips()
    frames = decode(clip.path)
    assert len(frames) == 61
    assert frames.std() > 5
    assert "30 fps" in stream_info(clip.path)


def test_a_stride_counts_the_frames_between_highway_envs_decisions():
    script(HIGHWAY.format("record(env, frame_stride=4)"), env={"SDL_VIDEODRIVER": "offscreen"})
    assert len(decode(history().clips()[0].path)) == 16


def test_highway_env_draws_nothing_under_sdls_dummy_driver_and_we_say_so():
    result = script(HIGHWAY.format("record(env)"), env={"SDL_VIDEODRIVER": "dummy"})
    notice, _ = notices(result.stderr)
    assert "blank" in notice
    assert "SDL_VIDEODRIVER" in notice


@pytest.mark.parametrize("closes", [True, False])
@pytest.mark.parametrize("wrap", ["gym.wrappers.RecordVideo", "wandb_rlvideo.record"])
def test_a_mujoco_env_made_before_monitor_is_quiet_at_exit(wrap, closes):
    source = f"""
        env = gym.make("Hopper-v5", render_mode="rgb_array", max_episode_steps=3, width=64)
        wandb_rlvideo.monitor(fast=True)
        wandb.init()
        env = {wrap}(env, "videos")
        env.reset()
        for _ in range(3):
            env.step(env.action_space.sample())
        if {closes}:
            env.close()
    """
    assert "Traceback" not in script(source, env={"MUJOCO_GL": "osmesa"}).stderr
    assert history().clips()[0]["episode_length"] == 3


@pytest.mark.parametrize(("mode", "width"), [("rgbd_tuple", 192), ("depth_array", 96)])
def test_mujocos_depth_is_coloured_so_that_the_robot_shows(mode, width):
    source = f"""
        env = gym.make("Hopper-v5", render_mode={mode!r}, width=96, height=96)
        env = wandb_rlvideo.record(env, scale=1)
        env.reset(seed=0)
        env.step(np.zeros(3))
    """
    script(source, env={"MUJOCO_GL": "osmesa"})
    frames = decode(stored()[0].path).astype(int)
    assert frames.shape[2] == width
    torso, sky = frames[0, -52, -48], frames[0, -90, -6]
    assert torso[0] > torso[2] + 80
    assert sky[2] > sky[0]


@pytest.mark.parametrize("backend", ["loky", "multiprocessing", "threading"])
def test_joblibs_workers_lose_no_clip_though_nothing_is_closed(backend):
    script(f"""
        from joblib import Parallel, delayed
        def work(lane):
            play(wandb_rlvideo.record(PaintedEnv([3 + lane], lane=lane)))
        wandb_rlvideo.monitor()
        with wandb.init():
            Parallel(2, backend={backend!r})(map(delayed(work), range(4)))
    """)
    lengths = [clip["episode_length"] for run in histories() for clip in run.clips()]
    assert sorted(lengths) == [3, 4, 5, 6]


@pytest.mark.parametrize("baseline", BASELINES)
def test_their_programs_see_the_same_with_and_without_us(baseline):
    variables = {"MUJOCO_GL": "osmesa", "SDL_VIDEODRIVER": "offscreen"}
    assert_that_we_change_nothing("support.stack_programs", baseline, variables=variables)


@pytest.mark.parametrize(
    ("wrap", "earlier"),
    [
        ("record(env)", ""),
        ("record(env)", "torch.compile(lambda x: x + 1, backend='eager')(torch.ones(()))"),
        ("gym.wrappers.RecordVideo(env, 'videos')", ""),
    ],
)
def test_a_step_that_torch_could_inline_is_still_compiled_and_filmed(wrap, earlier):
    script(f"""
        import torch
        from support.stack_programs import TensorEnv
        from wandb_rlvideo import monitor, record
        monitor(fast=True)
        wandb.init()
        {earlier}
        env, graphs = TensorEnv(), []
        env = {wrap}
        env.reset()
        @torch.compile(backend=lambda graph, inputs: graphs.append(graph) or graph.forward)
        def act(action):
            return env.step(action)
        for _ in range(5):
            act(torch.ones(()))
        assert "add_" in graphs[0].code
    """)
    (clip,) = history().clips()
    assert (clip.numbers, stamps(clip.path)) == ((5, 0, 10, 5), whole_episode(0, 5))


def test_crafters_own_recorder():
    monitor()
    env, played = crafter.Recorder(crafter.Env(length=8, seed=1), "logs", video_size=(64, 64)), []
    for _ in range(2):
        env.reset()
        played.append(sum(env.step(action)[1] for action in (1, 2, 3, 4, 5, 5, 1, 5)))
    assert numbers(stored()) == [(8, 0, played[0], 8), (16, 1, played[1], 8)]


@pytest.mark.parametrize("suffix", ["mp4", "gif"])
@pytest.mark.parametrize("name", ["CartPole-v1", "Pendulum-v1"])
def test_real_episodes_that_a_time_limit_makes_equally_long(name, suffix):
    monitor()
    env, videos = gym.make(name, render_mode="rgb_array", max_episode_steps=8), []
    env.action_space.seed(0)
    for seed in range(4):
        env.reset(seed=seed)
        videos.append([(env.step(env.action_space.sample()), env.render())[1] for _ in range(8)])
    for index in (2, 0, 3, 1):
        imageio.mimsave(f"{index}.{suffix}", videos[index])
    found = [clip.episode for clip in stored()]
    # CartPole's episodes 1 and 2 lie within a few pixels of each other, which may leave a tie.
    assert found == [2, 0, 3, 1] or (name, found) == ("CartPole-v1", [None, 0, 3, 1])


def test_minigrids_mission_is_a_label_beneath_the_wrapper_that_drops_it():
    envs = gym.vector.AsyncVectorEnv(
        [lambda: ImgObsWrapper(gym.make("MiniGrid-Fetch-5x5-N2-v0", max_steps=3))] * 2
    )
    with_missions = gym.vector.SyncVectorEnv(
        [lambda: gym.make("MiniGrid-Fetch-5x5-N2-v0", max_steps=3)] * 2
    )
    for each in (envs, with_missions):
        each = record(each, env_index=1)
        observations, _ = each.reset(seed=0)
        for _ in range(3):
            each.step([0, 0])
        each.close()
    assert [clip.labels for clip in stored()] == [{"mission": observations["mission"][1]}] * 2


def test_a_data_frame_of_clips_is_shown_in_its_order(capsys):
    import pandas as pd

    clips = filmed(2, 3, 1)
    for frame in (pd.DataFrame(clips), pd.DataFrame({"clip": clips})):
        wandb_rlvideo.show(frame.iloc[[1, 0]])
        assert capsys.readouterr().out.splitlines() == [
            f"{c.caption}  {c.path}" for c in clips[1::-1]
        ]
    with pytest.raises(TypeError, match='column "path"'):
        wandb_rlvideo.show(pd.DataFrame(clips)[["episode"]])
