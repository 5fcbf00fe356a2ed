"""Scripts that end their own episodes, and that log or throw away their own videos."""

import os
import shutil
import tempfile
from pathlib import Path

import gymnasium as gym
import imageio.v2 as imageio
import numpy as np
import pytest
import wandb

import wandb_rlvideo
from support.painted import PaintedEnv, filmed_by_hand, made, paint, play, stamps, whole_episode
from support.runs import command, finish, notices, numbers, stored, wait_until
from wandb_rlvideo import monitor, record
from wandb_rlvideo._wandb import scripts_videos


def episodes_of_four(env, action=0):
    for _ in range(3):
        env.reset()
        for _ in range(4):
            env.step(action)
    env.close()


def found(env):
    monitor(record={"every_episodes": 1})
    return env


def stock(env, **options):
    monitor(**options)
    return gym.wrappers.RecordVideo(env, "videos", lambda _: True)


WAYS = {
    "record": lambda env: record(env, every_episodes=1),
    "record, bare": lambda env: record(env.unwrapped, every_episodes=1),
    "found": found,
    "stock": stock,
    "fast": lambda env: stock(env, fast=True),
}


@pytest.mark.parametrize("way", WAYS)
def test_a_reset_ends_an_episode_as_truncated(way):
    episodes_of_four(WAYS[way](made(lengths=[99])))
    assert numbers(stored()) == [(4, 0, 8, 4), (8, 1, 8, 4), (12, 2, None, None)]
    assert [(c.truncated, c.partial) for c in stored()] == [(True, False)] * 2 + [(None, True)]
    assert stamps(stored()[1].path) == whole_episode(1, 4)


def test_a_reset_of_a_vector_env_and_a_clip_of_two_episodes():
    envs = gym.vector.SyncVectorEnv([lambda: PaintedEnv([99])] * 2)
    episodes_of_four(record(envs, episodes=2), [0, 0])
    assert numbers(stored()) == [(16, 0, 8, 4)]
    assert stamps(stored()[0].path) == whole_episode(0, 4) + whole_episode(1, 4)


def test_the_steps_that_a_reset_takes_are_no_episode():
    class NoOps(gym.Wrapper):
        def reset(self, **options):
            self.env.reset(**options)
            return self.env.step(0)[0], {}

    (env := record(NoOps(PaintedEnv()))).reset()
    play(env)
    assert [(clip.episode_length, clip.terminated) for clip in stored()] == [(5, True)]


@pytest.mark.parametrize("saves_first", [False, True])
def test_a_hand_written_file_of_such_an_episode(saves_first):
    monitor()
    (env := made(lengths=[99])).reset()
    frames = [(env.step(0), env.render())[1] for _ in range(4)]
    for act in [env.reset, lambda: imageio.mimsave("mine.mp4", frames)][
        :: -1 if saves_first else 1
    ]:
        act()
    assert numbers(stored()) == [(4, 0, 8, 4)]


def saved(env, name="mine.mp4"):
    imageio.mimsave(name, filmed_by_hand(env))
    return name


def as_array(frames):
    return wandb.Video(np.stack(frames).transpose(0, 3, 1, 2), format="mp4")


def videos_in(logged):
    return len(list(logged.folder.glob("files/media/videos/**/*.*")))


def returns_in(logged):
    return [row["videos/episode_return"] for row in logged.rows if "videos/episode_return" in row]


def by_recorder(env):
    with gym.wrappers.RecordVideo(env, "videos") as env:
        play(env)
    return "videos/rl-video-episode-0.mp4"


@pytest.mark.parametrize("options", [{}, {"record": True}, {"fast": True}], ids=str)
@pytest.mark.parametrize("write", [saved, by_recorder])
@pytest.mark.parametrize("key", ["mine", "videos"])
def test_a_file_that_the_script_logs_is_in_the_run_once_with_its_numbers(run, options, write, key):
    monitor(**options)
    path = write(made())
    wait_until(wandb_rlvideo.clips)
    run.log({"loss": 1})
    run.log({key: wandb.Video(shutil.copy(path, "renamed.mp4"), format="mp4")})
    logged = finish(run)
    assert (videos_in(logged), returns_in(logged)) == (1, [10])
    assert [clip.row_step for clip in logged.clips(key)] == [1]
    assert "Nothing to send" in command("sync").stdout


@pytest.mark.parametrize(
    "pack",
    [lambda v: [v], lambda v: {"nested": v}, lambda v: wandb.Table(["v"], [[v]])],
    ids=["list", "dict", "table"],
)
def test_wherever_the_script_puts_it(run, pack):
    monitor()
    run.log({"mine": pack(wandb.Video(saved(made()), format="mp4"))}, step=7)
    logged = finish(run)
    assert (logged.all_clips(), returns_in(logged)) == ([], [10])


@pytest.mark.parametrize("length", [5, 99], ids=["ended", "cut"])
@pytest.mark.parametrize("is_found", [False, True], ids=["record", "found"])
def test_an_array_of_an_episode_that_we_film_too(run, length, is_found):
    monitor(record=is_found)
    (env := (lambda env: env if is_found else record(env))(made(lengths=[length]))).reset()
    frames = [(env.step(0), env.render())[1] for _ in range(5)]
    run.log({"mine": as_array(frames)})
    env.reset()
    logged = finish(run)
    assert (videos_in(logged), returns_in(logged)) == (1, [10])


def test_a_saved_file_of_an_episode_that_we_film_too(run):
    monitor(record=True)
    saved(made())
    assert finish(run).numbers() == [(5, 0, 10, 5)]


def test_a_video_of_another_episode_leaves_our_clip(run):
    monitor(record=True)
    filmed_by_hand(env := made())
    run.log({"mine": as_array(filmed_by_hand(env))})
    assert finish(run).numbers() == [(5, 0, 10, 5)]


def test_a_video_of_an_episodes_first_steps_leaves_our_clip(run):
    monitor(record=True)
    (env := made(lengths=[9])).reset()
    run.log({"mine": as_array([(env.step(0), env.render())[1] for _ in range(5)])})
    for _ in range(4):
        env.step(0)
    assert finish(run).numbers() == [(9, 0, 18, 9)]


def test_a_file_is_logged_once_the_script_has_logged_and_stepped_on(run, monkeypatch):
    monkeypatch.setattr(scripts_videos, "PATIENCE_SECONDS", 1000)
    monitor()
    saved(env := made())
    wait_until(lambda: (run.log({"loss": 1}), play(env), run.summary.get("videos"))[-1])
    assert finish(run).numbers() == [(5, 0, 10, 5)]


def test_a_file_of_a_silent_script_is_logged_after_a_while(run, monkeypatch):
    monkeypatch.setattr(scripts_videos, "PATIENCE_SECONDS", 0.1)
    monitor()
    saved(made())
    wait_until(lambda: run.summary.get("videos"))
    assert len(finish(run).clips()) == 1


def test_we_say_so_if_the_script_logs_its_file_after_we_have(run, capsys):
    monitor()
    path = saved(made())
    wandb_rlvideo.flush()
    run.log({"mine": wandb.Video(path, format="mp4")})
    assert "the run has it twice" in notices(capsys.readouterr().err)[0]


def in_a_named_file(write):
    with tempfile.NamedTemporaryFile(suffix=".mp4", prefix="probe") as file:
        write(file.name)


def in_a_folder(write):
    with tempfile.TemporaryDirectory() as folder:
        write(os.path.join(folder, "probe.mp4"))


def by_mkstemp(write):
    descriptor, name = tempfile.mkstemp(".mp4")
    os.close(descriptor)
    write(name)
    os.remove(name)


@pytest.mark.parametrize("place", [in_a_named_file, in_a_folder, by_mkstemp])
@pytest.mark.parametrize("include", [None, "*.mp4"])
def test_a_temporary_file_is_logged_only_if_it_is_asked_for(run, place, include, capsys):
    monitor(include=include)
    place(lambda name: imageio.mimsave(name, [paint(0, 0, 1)]))
    assert len(finish(run).clips()) == bool(include)
    assert include or "only temporary files" in notices(capsys.readouterr().err)[0]


def test_files_that_only_look_temporary_are_logged(monkeypatch):
    monitor()
    os.close((made_here := tempfile.mkstemp(".mp4", dir="."))[0])
    Path(saved(made(), made_here[1])).rename("final.mp4")
    with tempfile.TemporaryDirectory() as folder, monkeypatch.context() as patch:
        with gym.wrappers.RecordVideo(made(), folder) as env:
            play(env)
        patch.setenv("WANDB_DIR", os.getcwd())
        patch.chdir(folder)
        saved(made())
    assert len(stored()) == 3
