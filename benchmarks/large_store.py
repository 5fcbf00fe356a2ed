"""The operations whose time depends on the size of a store."""

import os
import sys
from contextlib import contextmanager
from pathlib import Path

import wandb
from turns import wait_for_the_start
from workloads import LongEpisode

import wandb_rlvideo
from wandb_rlvideo._base import signal_file
from wandb_rlvideo._cli import cli
from wandb_rlvideo._store.draft import Draft
from wandb_rlvideo._store.store import Store

NEW_CLIPS = 20


def play(env):
    env.reset()
    while not env.step(0)[3]:
        pass
    wandb_rlvideo.flush()


def fill_store(count):
    """With one real clip, and distinct copies of it that wait for its run. Returns megabytes."""
    with wandb.init():
        play(wandb_rlvideo.record(LongEpisode("CartPole", 2)))
    (entry,) = (store := Store.default()).entries()
    video, signals = entry.clip.path.read_bytes(), signal_file.read_bytes(entry.clip.path)
    for number in range(count - 1):
        with Draft(store) as draft:
            draft.fill(video + b"\0\0\0\x10free" + number.to_bytes(8, "big"))
            draft.add_signals(signals)
            draft.commit(entry.clip, entry.record.run)
    return count * len(video + signals) / 1e6


def large_store(count):
    megabytes, seconds = fill_store(count), {}
    env = LongEpisode("CartPole", 2)
    clock = wait_for_the_start()

    @contextmanager
    def timed(name, times=1):
        start = clock()
        yield
        seconds[name] = (clock() - start) / times

    with timed("clips()"):
        assert len(wandb_rlvideo.clips()) == count
    for name, arguments in {
        "gallery": ["gallery"],
        "sync --dry-run": ["sync", "--dry-run"],
        "sync, sending all": ["sync"],
        "sync, sending none": ["sync"],
    }.items():
        with timed(name):
            cli(arguments, standalone_mode=False)
    with wandb.init():
        with timed("max_disk_mb, first reset"):
            env = wandb_rlvideo.record(
                env, every_episodes=1, commit=True, max_disk_mb=megabytes / 2
            )
            env.reset()
        with timed("max_disk_mb, pruning"):
            play(env)
        with timed("max_disk_mb, each clip", NEW_CLIPS):
            for _ in range(NEW_CLIPS):
                play(env)
    assert NEW_CLIPS < len(wandb_rlvideo.clips()) < count / 2
    return seconds


def pull(count):
    """From the tests' stand-in for the server, in this process, and from the run's folder."""
    sys.path.append(str(Path(__file__).parent.parent / "tests"))
    from support.fake_wandb_server import FakeWandbServer

    with FakeWandbServer() as server:
        os.environ.update(server.env)
        fill_store(count)
        cli(["sync"], standalone_mode=False)
        ((path, run),) = server.runs.items()
        assert len(run.files) < 1.1 * count
        clock, seconds = wait_for_the_start(), {}
        for name, source, output in (
            ("pull, from the server", path, "pulled"),
            ("pull, with nothing new", path, "pulled"),
            ("pull, from folders", "wandb", "copied"),
        ):
            start = clock()
            cli(["pull", source, "--output", output], standalone_mode=False)
            seconds[name] = clock() - start
            assert sum(bool(clip.signals()) for clip in wandb_rlvideo.clips(output)) == count
    return seconds
