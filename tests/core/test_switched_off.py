"""WANDB_RLVIDEO_DISABLED=1."""

import pickle
import subprocess
from pathlib import Path

import gymnasium as gym
import pytest

import wandb_rlvideo
from support.painted import PaintedEnv, made, paint, play
from support.runs import command, finish, history, write_script


@pytest.fixture(autouse=True)
def switched_off(monkeypatch):
    monkeypatch.setenv("WANDB_RLVIDEO_DISABLED", "1")
    monkeypatch.setenv("IMAGEIO_FFMPEG_EXE", "absent")


def test_every_entry_point_does_nothing(run, capsys):
    plain = gym.Env.reset, subprocess.Popen.wait, PaintedEnv.step
    with wandb_rlvideo.monitor(record=True), wandb_rlvideo.record(made(render_mode=None)) as env:
        env.request_clip()
        env.annotate(value=1)
        env.label(task=object())
        wandb_rlvideo.label(task=object())
        wandb_rlvideo.annotate(value=1)
        wandb_rlvideo.request_clip()
        play(gym.wrappers.RecordEpisodeStatistics(env))
        assert isinstance(env, gym.Env)
        assert env.get_wrapper_attr("steps") == 5
        assert plain == (gym.Env.reset, subprocess.Popen.wait, PaintedEnv.step)

    with wandb_rlvideo.RecordVideo(made(), "videos") as drop_in:
        drop_in.start_recording("mine")
        play(drop_in, 2)
        drop_in.stop_recording()
        assert (drop_in.episode_id, drop_in.step_id, drop_in.unwrapped.renders) == (1, 9, 0)

    with pickle.loads(pickle.dumps(wandb_rlvideo.Recorder())) as recorder:
        recorder.request_clip()
        recorder.annotate(value=1)
        recorder.label(task=object())
        recorder.add(paint(0, 0, 0), 1, True)
        recorder.extend([paint(0, 0, 0)], [1], [True])
        recorder.episode([paint(0, 0, 0)] * 2)

    wandb_rlvideo.flush()
    wandb_rlvideo.show()
    assert finish(run).rows == []
    assert capsys.readouterr() == ("", "")
    assert [*Path().rglob("rlvideo"), *Path().glob("videos")] == []


def test_commands():
    write_script("wandb.init(); play(made()); wandb.log({'done': 1})")
    assert command("run", "--record", "script.py").stderr == ""
    assert (history().clips(), len(history().rows)) == ([], 1)
    for arguments in (["demo"], ["rollout", "absent.zip", "--env", "CartPole-v1"]):
        assert "WANDB_RLVIDEO_DISABLED is set" in command(*arguments).stdout


@pytest.mark.parametrize("value", ["0", ""])
def test_other_values_leave_it_on(value, monkeypatch):
    monkeypatch.setenv("WANDB_RLVIDEO_DISABLED", value)
    with pytest.raises(ValueError, match="every_steps"):
        wandb_rlvideo.record(made(), every_steps=0)
