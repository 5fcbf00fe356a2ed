"""What happens at each of our stated limits."""

import shutil
import threading
from pathlib import Path

import gymnasium as gym
import imageio.v2 as imageio
import numpy as np
import pytest

from support.painted import PaintedEnv, decode, paint, play, play_steps
from support.runs import finish, notices, stored
from wandb_rlvideo import flush, monitor, record
from wandb_rlvideo._monitor import intake
from wandb_rlvideo._store.store import Store
from wandb_rlvideo._video import repair
from wandb_rlvideo._wandb import publisher

FRAMES = [paint(1, 1, step) for step in range(3)]


def megabytes(folder="wandb/rlvideo"):
    return sum(file.stat().st_size for file in Path(folder).rglob("*") if file.is_file()) / 1e6


def test_a_huge_file_is_refused_without_being_copied(run, capsys, monkeypatch):
    monitor()
    monkeypatch.setattr(shutil, "copyfile", None)
    with imageio.get_writer("huge.mp4") as writer:
        for frame in FRAMES:
            writer.append_data(frame)
        while not Path("huge.mp4").exists():
            writer.append_data(FRAMES[0])
        with open("huge.mp4", "r+b") as file:
            file.truncate(10**9)
    assert finish(run).clips() == []
    notice, account = notices(capsys.readouterr().err)
    assert "huge.mp4 was not logged" in notice
    assert account == "1 clip recorded, 0 logged. 1 lost: the file was over the limit of 250 MB."


@pytest.mark.parametrize("limit", ["backlog", "budget"])
def test_a_flood_of_files_is_bounded_and_accounted_for(run, limit, capsys, monkeypatch):
    go_on, make_playable = threading.Event(), repair.make_playable
    monkeypatch.setattr(repair, "make_playable", lambda *a: go_on.wait() and make_playable(*a))
    monkeypatch.setattr(intake, "MOST_WAITING", 5 if limit == "backlog" else 500)
    monitor(max_disk_mb=1 if limit == "backlog" else 0.015)
    for number in range(20):
        imageio.mimsave(f"{number}.mp4", FRAMES)
        assert megabytes() <= 0.015
    go_on.set()

    logged = len(finish(run).clips())
    assert 3 <= logged <= 6
    assert list(Path().rglob("*.part")) == []
    account = notices(capsys.readouterr().err)[-1]
    assert account.startswith(f"20 clips recorded, {logged} logged. {20 - logged} lost")


def test_an_episode_that_never_ends_is_cut_at_the_budget(run, capsys):
    class Noisy(PaintedEnv):
        def render(self):
            super().render()
            return self.np_random.integers(256, size=(64, 64, 3), dtype=np.uint8) + self.steps % 256

    env = record(Noisy([10**9]), max_disk_mb=2, scale=1, commit=True)
    play_steps(env, 12_000)
    (clip,) = stored()
    assert clip.partial
    assert clip.frames == len(decode(clip.path)) == clip.global_step + 1
    assert 0.5 < megabytes() <= 2
    assert env.renders < 12_000
    assert "max_frames=" in notices(capsys.readouterr().err)[0]


def test_the_tiles_of_a_large_grid_shrink_to_fit():
    class Large(PaintedEnv):
        def render(self):
            return np.full((400, 600, 3), self.lane, np.uint8)

    envs = gym.vector.SyncVectorEnv([lambda n=n: Large([1], lane=n) for n in range(256)])
    with record(envs, env_index="all") as envs:
        envs.reset()
        envs.step([0] * 256)
    frame = decode(stored()[0].path)[0]
    height, width, _ = frame.shape
    assert max(height, width) <= 4096
    centres = frame[height // 32 :: height // 16, width // 32 :: width // 16, 1]
    assert np.abs(centres.reshape(-1) - np.arange(256)).max() <= 3


def test_the_store_is_never_listed_on_the_training_thread(run, monkeypatch):
    threads, record_files = set(), Store.record_files
    monkeypatch.setattr(
        Store, "record_files", lambda *a: threads.add(threading.get_ident()) or record_files(*a)
    )
    env = record(PaintedEnv(), every_episodes=1, max_disk_mb=0.01, commit=True)
    for _ in range(8):
        play(env)
        flush()
    assert threads
    assert threading.get_ident() not in threads


def test_passing_the_number_of_files_that_wandb_advises_is_said_once(run, capsys, monkeypatch):
    monkeypatch.setattr(publisher, "_ADVISED_FILES", 3)
    env = record(PaintedEnv(), every_episodes=1, commit=True)
    for expected in (0, 1, 0):
        play(env, 2)
        flush()
        said = notices(capsys.readouterr().err)
        assert ["files that W&B advises" in notice for notice in said] == [True] * expected
    assert len(finish(run).clips()) == 6
