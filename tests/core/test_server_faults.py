"""The real wandb client, online against a loopback server that misbehaves."""

import os
import signal
from contextlib import suppress
from pathlib import Path

import pytest

from support.fake_wandb_server import FakeWandbServer
from support.runs import (
    command,
    processes_here,
    script,
    start,
    stored,
    wait,
    wait_for_orphans,
    wait_until,
    write_script,
)

TRAIN = """
run = wandb.init(id="job", project="p", resume="allow")
env = wandb_rlvideo.record(PaintedEnv(), every_episodes=1)
"""


def received_clips(server):
    run = server.runs["p/job"]
    return [run.files.get(row["videos"]["path"]) for row in run.history if "videos" in row]


def stored_bytes():
    return [clip.path.read_bytes() for clip in stored()]


@pytest.mark.parametrize("status", [500, 429])
def test_uploads_that_fail_at_first_are_retried(status):
    with FakeWandbServer(fail_uploads=2, fail_status=status) as server:
        script(TRAIN + "play(env, 2)", env=server.env)
        assert received_clips(server) == stored_bytes()
    assert [code for _, code in server.requests].count(status) == 2


def test_after_a_403_sync_sends_the_file_and_no_second_row():
    with FakeWandbServer(fail_uploads=1, fail_status=403) as server:
        script(TRAIN + "play(env, 3)", env=server.env)
        assert received_clips(server).count(None) == 1
        assert "Sent 1 clip to run job" in command("sync", env=server.env).stdout
        assert "Nothing to send" in command("sync", env=server.env).stdout
        assert received_clips(server) == stored_bytes()


def test_training_goes_on_while_the_server_is_down_and_sync_catches_up():
    source = f"""{TRAIN}
open("started", "w").close()
while not os.path.exists("down"):
    time.sleep(0.05)
for _ in range(3):
    play(env)
    wandb_rlvideo.flush()
    run.log({{"loss": 1}})
print("trained", flush=True)
time.sleep(200)
"""
    with FakeWandbServer() as server:
        process = start(write_script(source), env=server.env)
        wait_until(Path("started").exists)
    Path("down").touch()
    assert process.stdout.readline() == "trained\n"
    for other in processes_here():  # as a scheduler ends a whole job
        with suppress(ProcessLookupError):
            os.kill(other.pid, signal.SIGKILL)
    wait(process, -signal.SIGKILL)

    with FakeWandbServer() as restarted:
        restarted.runs = server.runs
        for _ in range(2):
            command("sync", env=restarted.env)
    assert len(stored()) == 3
    assert received_clips(restarted) == stored_bytes()


def test_a_resumed_run_takes_over_its_waiting_clips_and_sends_none_twice():
    killed = f"""{TRAIN}
play(env, 3)
wandb_rlvideo.flush()
run.log({{"loss": 1}})  # closes the first clip's row
while not os.path.exists("received"):
    time.sleep(0.05)
os.kill(os.getpid(), signal.SIGKILL)
"""
    with FakeWandbServer() as server:
        variables = server.env | {"WANDB_X_FILE_STREAM_TRANSMIT_INTERVAL": "0.2"}
        process = start(write_script(killed), env=variables)
        wait_until(lambda: "p/job" in server.runs and any(received_clips(server)))
        Path("received").touch()
        wait(process, -signal.SIGKILL)
        wait_for_orphans()

        result = script(TRAIN + "play(env, 2)", env=server.env)
        assert "If you resume this run" in result.stderr
        command("sync", env=server.env)
    ids = [row["videos/clip_id"] for row in server.runs["p/job"].history if "videos" in row]
    assert sorted(ids) == [clip.id for clip in stored()]
    assert len(ids) == 5


def test_one_waiting_clip_does_not_move_the_step_that_a_resumed_run_starts_from():
    source = """
for step in range({}, {}):
    run.log({{"loss": step}}, step=step)
play(env)
"""
    with FakeWandbServer() as server:
        for steps in ((0, 3), (3, 6)):
            script(TRAIN + source.format(*steps), env=server.env)
    rows = [(row["_step"], row["loss"], "videos" in row) for row in server.runs["p/job"].history]
    assert rows == [(step, step, step in (2, 5)) for step in range(6)]
