"""`wandb-rlvideo sync`, and the store's format."""

import dataclasses
import json
import shutil
import signal
from pathlib import Path

import imageio_ffmpeg
import pytest
import wandb

from support.painted import SIDE, PaintedEnv, decode, paint, play, stamps, whole_episode
from support.runs import (
    TESTS,
    History,
    command,
    finish,
    histories,
    history,
    notices,
    script,
    stored,
    wait_for_orphans,
)
from wandb_rlvideo import flush, record
from wandb_rlvideo._store.store import Store
from wandb_rlvideo._wandb.receipts import read_log

THREE = [(5, 0, 10, 5), (10, 1, 10, 5), (15, 2, 10, 5)]


def record_three(**options):
    play(record(PaintedEnv(), every_episodes=1, **options), 3)
    flush()


def all_numbers(key="videos"):
    return [n for run in histories() for n in run.numbers(key)]


def test_clips_with_no_run_go_to_a_new_one_once():
    record_three()
    dry = command("sync", "--dry-run").stdout
    assert "Would send 3 clips to a new run" in dry
    assert "step 10 · episode 1" in dry
    assert histories() == []

    result = command("sync", fresh=True)
    assert "3/3" in result.stderr
    assert "wandb sync wandb/offline-run" in result.stdout
    assert "Nothing to send: 3 clips" in command("sync").stdout
    assert history().numbers() == THREE
    assert stamps(history().clips()[2].path) == whole_episode(2, 5)


def test_to_a_named_run_from_a_named_store():
    record_three(directory="my clips", key="eval/videos")
    command("sync", "my clips", "--run", "target")
    assert history().id == "target"
    assert history().numbers("eval/videos") == THREE
    assert {clip.run_id for clip in stored("my clips")} == {"target"}


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_what_a_killed_run_never_wrote_is_recovered_once(number):
    source = f"""
        wandb.init(id="victim")
        play(wandb_rlvideo.record(PaintedEnv(), every_episodes=1), 3)
        wandb_rlvideo.flush()
        os.kill(os.getpid(), {int(number)})
    """
    script(source, code=-number)
    wait_for_orphans()
    for _ in range(2):
        command("sync")
    assert sorted(all_numbers()) == THREE
    assert all(run.id == "victim" for run in histories())


def test_a_folder_that_was_moved_is_checked_where_it_now_lies():
    source = """
        wandb.init(dir="scratch")
        play(wandb_rlvideo.record(PaintedEnv(), every_episodes=1, commit=True), 3)
        wandb_rlvideo.flush()
        wandb.finish()
    """
    Path("scratch").mkdir()
    script(source)
    Path("scratch").rename("home")
    (log,) = Path("home").glob("wandb/offline-run-*/*.wandb")
    log.write_bytes(log.read_bytes()[:7])  # as a kill can leave it
    assert "Would send 3 clips" in command("sync", "home", "--dry-run").stdout

    shutil.rmtree(log.parent)
    (notice,) = notices(command("sync", "home").stderr)
    assert "is gone" in notice


def test_wherever_a_kill_cuts_the_log_the_clips_without_a_row_count_as_missing(run):
    record_three()
    folder = finish(run).folder
    entries = Store.default().entries()
    reference = entries[0].record.run
    log = Path(reference.log_file)
    whole, counts = log.read_bytes(), set()
    for length in range(7, len(whole), 50):
        log.write_bytes(whole[:length])
        arrived = [clip["clip_id"] for clip in History(folder).clips()]
        found = read_log(reference, Store.default()).clip_ids
        missing = [entry.clip.id for entry in entries if entry.clip.id not in found]
        assert arrived + missing == [entry.clip.id for entry in entries]
        counts.add(len(missing))
    assert counts >= {1, 2, 3}


def test_a_finished_run_gets_nothing_unless_asked_again(run):
    record_three()
    finish(run)
    assert "Nothing to send" in command("sync").stdout
    command("sync", "--again", "--run", "copy")
    assert all_numbers() == THREE * 2


def test_a_live_run_is_left_alone(run):
    record_three()
    result = command("sync")
    assert f"run {run.id} is still going" in result.stderr
    assert finish(run).numbers() == all_numbers() == THREE


def test_a_damaged_record_is_named_and_skipped():
    play(record(PaintedEnv(), every_episodes=1), 6)
    stored()[4].path.unlink()
    files = sorted(Path().rglob("*.json"))
    files[0].write_text('{"format": 1, "vid')
    for file, change in zip(
        files[1:4], [{"format": 2}, {"video": "../../x"}, {"clip": []}], strict=True
    ):
        file.write_text(json.dumps(json.loads(file.read_text()) | change))

    warnings = notices(command("sync").stderr)
    assert [file.name in text for file, text in zip(files, warnings, strict=False)] == [True] * 5
    assert "this release reads 1" in warnings[1]
    assert history().numbers() == [(30, 5, 10, 5)]


def test_a_folder_of_plain_videos():
    Path("old/deep").mkdir(parents=True)
    for name, frames in (("old/a.mp4", 3), ("old/deep/b c.avi", 4)):
        writer = imageio_ffmpeg.write_frames(name, (SIDE, SIDE))
        for frame in [None, *(paint(0, 0, step) for step in range(frames))]:
            writer.send(frame)
        writer.close()
    Path("old/broken.mp4").write_text("not a video")
    Path("old/dangling.mp4").symlink_to("gone.mp4")
    before = sorted(Path("old").rglob("*"))

    assert "Would send 3 clips" in command("sync", "old", "--dry-run").stdout
    assert not Path("wandb").exists()
    errors = command("sync", "old", "--key", "archive").stderr
    assert "skipped old/broken.mp4" in errors
    assert "skipped old/dangling.mp4" in errors
    Path("old/a.mp4").touch()
    assert "Nothing to send" in command("sync", "old", "--key", "archive").stdout
    assert [len(decode(clip.path)) for clip in history().clips("archive")] == [3, 4]
    assert sorted(Path("old").rglob("*")) == before


def test_a_runs_own_media_and_a_virtual_environment_are_no_plain_videos(run):
    record_three()
    video = finish(run).clips()[0].path
    shutil.rmtree("wandb/rlvideo")
    for folder in ("env", ".cache"):
        Path(folder).mkdir()
        shutil.copy(video, folder)
    Path("env/pyvenv.cfg").touch()
    for folder in (".", "wandb"):
        assert "Nothing to send: 0 clips" in command("sync", folder).stdout


def test_disabled_wandb_sends_nothing_and_says_so():
    record_three()
    assert "disabled" in command("sync", env={"WANDB_MODE": "disabled"}, code=1).stderr
    assert "Would send 3" in command("sync", "--dry-run").stdout


def test_a_crash_between_the_record_and_the_videos_move_is_mended():
    record_three()
    clip = stored()[1]
    clip.path.rename(f"wandb/rlvideo/unfinished/{clip.id}.part")
    assert stamps(stored()[1].path) == whole_episode(1, 5)


def test_format_1_opens_whole():
    shutil.copytree(TESTS / "data/store-format-1", "store")
    first, second = stored("store")
    assert dataclasses.asdict(first) == {
        "config": {},
        "run_path": "project/abc",
        "path": Path("store/run-abc/videos-step-12800-06636dae612ff697e1eb00.mp4").absolute(),
        "id": "06636dae612ff697e1eb00",
        "key": "videos",
        "global_step": 12800,
        "start_step": 12795,
        "step_source": "env",
        "iteration": None,
        "episode": 27,
        "episode_return": 10.0,
        "episode_length": 5,
        "partial": False,
        "terminated": True,
        "truncated": False,
        "is_success": True,
        "success_once": None,
        "labels": {},
        "reward_terms": {},
        "info": {},
        "agent_returns": {"left": 4.0, "right": 6.0},
        "env_index": 1,
        "frames": 6,
        "run_id": "abc",
        "run_name": "brave-sun-1",
    }
    assert (second.run_id, second.episode_return) == (None, float("-inf"))
    assert stamps(first.path) == whole_episode(0, 5)
    assert "Would send 1 clip to a new run" in command("sync", "store", "--dry-run").stdout


@pytest.mark.parametrize("store", ["as written today", "as format 1 was first written"])
def test_two_projects_that_share_a_run_id_each_get_their_own_clips(store):
    source = """
        run = wandb.init(id="seed1", project="{}")
        run.finish()
        play(wandb_rlvideo.record(PaintedEnv(reward={}), run=run))
    """
    if store == "as written today":
        script(source.format("A", 1))
        script(source.format("B", 2))
    else:
        shutil.copytree(TESTS / "data/store-format-1-two-projects", "wandb/rlvideo")
    assert [(clip.run_id, clip.episode_return) for clip in stored()] == [
        ("seed1", 5),
        ("seed1", 10),
    ]

    script('wandb.init(id="seed1", project="B")\nplay(wandb_rlvideo.record(PaintedEnv(reward=3)))')
    assert [clip["episode_return"] for clip in histories()[-1].clips()] == [10, 15]
    assert command("sync").stdout.count("Sent") == 1
    assert [clip["episode_return"] for clip in histories()[-1].clips()] == [5]
    assert {e.clip.episode_return: e.record.run.project for e in Store.default().entries()} == {
        5: "A",
        10: "B",
        15: "B",
    }


def test_a_live_run_is_left_alone_on_a_disk_without_locks():
    source = """
        import portalocker
        portalocker.lock = lambda *_: None
        wandb.init(id="job")
        play(wandb_rlvideo.record(PaintedEnv(), every_episodes=1), 3)
        wandb_rlvideo.flush()
        import subprocess
        subprocess.run([sys.executable, "-m", "wandb_rlvideo", "sync"], check=True)
    """
    assert "run job is still going" in script(source).stderr
    assert all_numbers() == THREE


def test_one_runs_folder_and_a_folder_far_above_the_store():
    for job in ("0", "1"):
        Path("multirun/2026-01-01/12-00-00", job).mkdir(parents=True)
        with wandb.init(dir=f"multirun/2026-01-01/12-00-00/{job}", id=f"job{job}"):
            record_three()
    wandb.teardown()
    one = "multirun/2026-01-01/12-00-00/1/wandb/rlvideo/run-job1"
    for folder, clips in ((one, 3), ("multirun", 6)):
        assert f"Nothing to send: {clips} clips" in command("sync", folder).stdout
        assert f"Wrote {clips} clips" in command("gallery", folder).stdout


@pytest.mark.parametrize("run", [{}, {"id": None}, {"id": 7}, {"id": "a", "log_file": 7}, "a"])
def test_a_record_with_a_senseless_run_is_named_and_skipped(run):
    record_three()
    file = min(Path().rglob("*.json"))
    file.write_text(json.dumps(json.loads(file.read_text()) | {"run": run}))
    result = command("sync", "--dry-run")
    (warning,) = notices(result.stderr)
    assert file.name in warning
    assert "Would send 2 clips" in result.stdout
