"""A program that was written against a release keeps working. Lists here may only grow."""

import dataclasses

import gymnasium as gym
import pytest

import wandb_rlvideo
from support.painted import PaintedEnv, play
from support.released import RELEASED, check_still_there, flags, released_names
from support.runs import finish, stored
from wandb_rlvideo._cli import cli


@pytest.mark.parametrize("name", released_names("wandb_rlvideo"))
def test_names_parameters_and_defaults(name):
    check_still_there(name)
    assert name.partition(":")[2].split(".")[0] in wandb_rlvideo.__all__


@pytest.mark.parametrize("name", RELEASED["commands"])
def test_commands_and_flags(name):
    current, released = flags(cli.commands[name] if name else cli), RELEASED["commands"][name]
    assert {flag: current.get(flag) for flag in released} == released
    assert not any(current[flag]["required"] for flag in current.keys() - released.keys())


def test_what_the_functions_return():
    with wandb_rlvideo.monitor() as handle, wandb_rlvideo.record(PaintedEnv()) as env:
        play(env, 2)
        env.request_clip()
        play(env)
        handle.close()
    assert [clip.episode for clip in stored()] == [0, 2]
    fields = {field.name for field in dataclasses.fields(stored()[0])}
    assert fields >= RELEASED["names"]["wandb_rlvideo:Clip"].keys()


def test_the_attributes_of_the_drop_in():
    attributes = """disable_logger episode_id episode_trigger frames_per_sec gc_trigger name_prefix
        recording step_id step_trigger video_folder video_length"""
    assert vars(wandb_rlvideo.RecordVideo(PaintedEnv(), "videos")).keys() >= {*attributes.split()}


def test_logged_keys(run):
    class Team(PaintedEnv):
        def step(self, action):
            observation, reward, *rest = super().step(action)
            return observation, {"left": reward, "right": 1}, *rest

    play(wandb_rlvideo.record(Team(), key="team"))
    envs = wandb_rlvideo.record(gym.vector.SyncVectorEnv([PaintedEnv] * 2), env_index=[0, 1])
    envs.reset()
    for _ in range(5):
        envs.step([0, 0])

    keys = """videos videos/clip_id videos/env_index videos/episode videos/episode_length
        videos/episode_return videos/global_step team/episode_return/left"""
    assert {key for row in finish(run).rows for key in row} >= {*keys.split()}
