"""A run holds everything about its clips, and `pull` makes a store of it again."""

import dataclasses
import getpass
import io
import os
import shutil
import signal
import socket
import threading
import zipfile
from pathlib import Path

import numpy as np
import psutil
import pytest
import wandb
from hypothesis import given, settings
from hypothesis import strategies as st

import wandb_rlvideo
from support.fake_wandb_server import ENTITY, FakeWandbServer, ReceivedRun
from support.painted import stamps
from support.runs import command, histories, history, python, script, start, wait, wait_until
from support.stores import everything, gallery_of, runs_in
from wandb_rlvideo._store.format import ClipRecord, RunRef
from wandb_rlvideo._wandb import side_files

STORE = "wandb/rlvideo"
TRAIN = """
class Judged(gym.Wrapper):
    def step(self, action):
        *rest, info = self.env.step(action)
        return *rest, info | {"success": episode % 2, "reward_ctrl": -0.25, "cost": 1.5}

run = wandb.init(
    id=sys.argv[1], name="first try", project="p", resume="allow",
    config={"lr": 0.5, "net": {"width": 64}, "note": "größe </script>"},
)
env = wandb_rlvideo.record(Judged(PaintedEnv()), every_episodes=1, info_keys=["cost"])
step = 1000
for episode in range(int(sys.argv[2])):
    env.label(task="抽屉" if episode else "door")
    env.reset()
    done = False
    while not done:
        env.annotate(value=step / 7, policy=[0.25, float("nan")])
        done, step = any(env.step(0)[2:4]), step + 4
    wandb_rlvideo.flush()  # so that the first clips are uploaded before their steps are known
    run.log({"global_step": step})
run.config.update({"late": True})
"""


def pull(source, *, output="pulled", **options):
    return command("pull", source, "--output", output, **options)


def side_files_of(folder):
    return list(Path(folder).glob("files/rlvideo/*"))


@pytest.fixture
def server():
    with FakeWandbServer() as server:
        yield server


def test_a_runs_folder_gives_the_same_store_and_gallery():
    script(TRAIN, "job", 4)
    folder = shutil.move(history().folder, "on another machine")
    assert "Pulled 4 new clips of 1 run" in pull(folder).stdout
    assert everything("pulled") == everything()
    assert gallery_of("pulled") == gallery_of(STORE)
    first, *_ = wandb_rlvideo.clips("pulled")
    assert (first.global_step, first.start_step, first.step_source) == (1020, 1000, "logged")
    assert first.config == {
        "lr": 0.5,
        "net": {"width": 64},
        "note": "größe </script>",
        "late": True,
    }
    assert first.signals().keys() == {"reward", "reward/ctrl", "value", "policy"}
    assert len(runs_in(gallery_of("pulled"))[0]["episodes"]) == 2
    command("reel", "pulled")
    assert "Nothing to send" in command("sync", "pulled").stdout


def test_side_files_are_few_and_hold_nothing_of_the_machine():
    script(TRAIN, "job", 12)
    assert [row["global_step"] > 1000 for row in history().rows] == [True] * 12
    (file,) = side_files_of(history().folder)
    with zipfile.ZipFile(file) as archive:
        text = b" ".join(map(archive.read, archive.namelist())).decode(errors="replace")
    assert "first try" in text
    private = (os.getcwd(), Path.cwd().name, os.environ["HOME"], socket.gethostname(), ".wandb")
    assert [
        each for each in (*private, f"/{getpass.getuser()}") if len(each) > 4 and each in text
    ] == []


@settings(max_examples=60)
@given(
    st.lists(st.tuples(st.sampled_from([0, 10, 90_000, 300_000]), st.integers(0, 30)), max_size=30)
)
def test_the_last_word_on_each_clip_wins_however_files_fill(tmp_path_factory, plan):
    """Each clip has signals of some size, and is settled so many clips later."""
    folder, expected = tmp_path_factory.mktemp("run"), {}
    writer = side_files.SideWriter(lambda name, data: (folder / Path(name).name).write_bytes(data))
    clips = [wandb_rlvideo.Clip(path=Path("a.mp4"), key="k", global_step=0) for _ in plan]
    for number, (clip, (size, _)) in enumerate(zip(clips, plan, strict=True)):
        side = side_files.SideRecord(ClipRecord(clip, RunRef("r")), "0" * 64, is_settled=False)
        writer.add(side, bytes([number]) * size)
        expected[clip.id] = 0, False, bytes([number]) * size or None
        for earlier in (n for n in range(number + 1) if n + plan[n][1] == number):
            writer.settle(dataclasses.replace(clips[earlier], global_step=7), True)
            expected[clips[earlier].id] = 7, True, expected[clips[earlier].id][2]
    writer.write(now=True)
    found = side_files.SideFiles.read(files := list(folder.iterdir()))
    assert expected == {
        id_: (side.record.clip.global_step, side.is_settled, found.signals(id_))
        for id_, side in found.records.items()
    }
    assert len(files) <= 1 + len(plan) / 5


def test_a_second_machine_needs_only_the_runs_path(server):
    script(TRAIN, "job", 4, env=server.env)
    server.longest_page = 2
    result = pull(f"{ENTITY}/p/job", env=server.env | {"WANDB_MODE": "offline"})
    assert "4/4" in result.stderr
    assert everything("pulled") == everything()
    assert gallery_of("pulled") == gallery_of(STORE)
    assert ("HistoryPage", 200) not in server.requests

    server.downloads.clear()
    assert "0 new clips" in pull("p/job", env=server.env).stdout
    assert server.downloads == []

    script(TRAIN, "job", 1, env=server.env)
    address = f"https://wandb.example/{ENTITY}/p/runs/job/overview?nw=1"
    assert "1 new clip " in pull(address, env=server.env).stdout
    assert sorted(Path(name).suffix for name in server.downloads) == [".mp4", ".zip"]
    assert everything("pulled") == everything()

    before = {file: file.read_bytes() for file in Path(STORE).glob("*/logged/*")}
    pull("p/job", output=STORE, env=server.env)
    assert {file: file.read_bytes() for file in Path(STORE).glob("*/logged/*")} == before


def test_an_offline_run_that_is_uploaded_later(server):
    drops_late_config = wandb.__version__.startswith("0.18.")  # in its own `wandb sync`
    script(TRAIN.partition("run.config.update")[0] if drops_late_config else TRAIN, "job", 2)
    python("-m", "wandb", "sync", history().folder, env=server.env)
    pull("p/job", env=server.env)
    assert everything("pulled") == everything()


def test_a_sweep_and_a_project(server):
    script(
        """
        for number in range(4):
            with wandb.init(id=f"r{number}", project="p", config={"lr": number}):
                play(wandb_rlvideo.record(PaintedEnv()))
        """,
        env=server.env,
    )
    server.runs["p/r1"].labels["sweep"] = server.runs["p/r3"].labels["sweep"] = "abc"
    server.runs["p/no-clips"], server.longest_page = ReceivedRun(), 3
    for number, source in enumerate([f"{ENTITY}/p/abc", f"{ENTITY}/p/sweeps/abc"]):
        pull(source, output=number, env=server.env)
        assert [clip.config for clip in wandb_rlvideo.clips(str(number))] == [{"lr": 1}, {"lr": 3}]
    assert "4 new clips of 4 runs" in pull(f"{ENTITY}/p", env=server.env).stdout
    assert everything("pulled") == everything()
    assert not Path("pulled/run-no-clips").exists()
    assert "no clips in the 1 run" in pull("p/no-clips", env=server.env, code=1).stderr


@pytest.mark.parametrize("passes_step", [False, True])
@pytest.mark.parametrize("is_online", [False, True])
def test_a_run_with_no_side_files_gives_what_its_history_holds(server, is_online, passes_step):
    """That is how earlier releases left it. With step=, some clips are only in the summary."""
    code = TRAIN.replace("step})", "step}, step=step)") if passes_step else TRAIN
    env = server.env if is_online else None
    script(
        code + "env.reset(); env.step(0); play(env, 1); env.reset(); env.step(0)", "job", 2, env=env
    )
    if is_online:
        run = server.runs["p/job"]
        run.files = {name: data for name, data in run.files.items() if "rlvideo/" not in name}
    else:
        shutil.rmtree(history().folder / "files/rlvideo")
    pull("p/job" if is_online else "wandb", env=env)
    lost = dict.fromkeys(["start_step", "step_source", "terminated", "truncated"]) | {"signals": {}}
    assert everything("pulled") == [clip | lost for clip in everything()]
    assert [clip.partial for clip in wandb_rlvideo.clips("pulled")] == [False] * 4 + [True]


def test_a_row_overrules_a_record_that_a_kill_has_left_unsettled(server):
    script(TRAIN, "job", 1, env=server.env)
    files = server.runs["p/job"].files
    (name,) = (name for name in files if name.endswith(".zip"))
    with (
        zipfile.ZipFile(io.BytesIO(files[name])) as whole,
        zipfile.ZipFile(new := io.BytesIO(), "w") as stale,
    ):
        for member in whole.namelist():
            data = whole.read(member).replace(b'"settled": true', b'"settled": false')
            stale.writestr(member, data.replace(b'"global_step": 1020', b'"global_step": 5'))
    files[name] = new.getvalue()
    pull("p/job", env=server.env)
    (clip,) = wandb_rlvideo.clips("pulled")
    assert (clip.global_step, clip.start_step, len(clip.signals())) == (1020, None, 4)


def test_a_killed_job_and_its_sync_come_back_as_one_run():
    kill = "play(env, 2); wandb_rlvideo.flush(); os.kill(os.getpid(), signal.SIGKILL)"
    script(TRAIN + kill, "job", 2, code=-signal.SIGKILL)
    pull("wandb", output="before")
    assert [clip.episode for clip in wandb_rlvideo.clips("before")] == [0, 1, 2, 3]
    command("sync")
    assert len(histories()) == 2
    assert "of 1 run" in pull("wandb").stdout
    assert wandb_rlvideo.clips("pulled")[0].config["lr"] == 0.5
    ours = [{**clip, "config": None, "run_name": None} for clip in everything()]
    assert [{**clip, "config": None, "run_name": None} for clip in everything("pulled")] == ours


def test_sync_sends_records_whose_upload_failed_and_pull_then_adds_them():
    with FakeWandbServer(fail_uploads=1000, fail_status=403, fail_prefix="rlvideo/") as server:
        script(TRAIN, "job", 2, env=server.env)
        server.fail_uploads, rows = 0, len(server.runs["p/job"].history)
        pull("p/job", env=server.env)
        assert [clip.signals() for clip in wandb_rlvideo.clips("pulled")] == [{}, {}]
        assert "Sent the records of 2 clips" in command("sync", env=server.env).stdout
        assert "Nothing to send" in command("sync", env=server.env).stdout
        assert len(server.runs["p/job"].history) == rows
        server.downloads.clear()
        pull("p/job", env=server.env)
        assert [Path(name).suffix for name in server.downloads] == [".zip"]
    assert everything("pulled") == everything()
    assert gallery_of("pulled") == gallery_of(STORE)


def test_clips_that_max_disk_mb_removed_keep_their_signals():
    script(TRAIN.replace("every_episodes=1", "every_episodes=1, max_disk_mb=0.03"), "job", 12)
    assert len(wandb_rlvideo.clips()) < 12
    command("sync", "--again", "--run", "copy")
    pull(histories()[-1].folder)
    pulled = wandb_rlvideo.clips("pulled", run="copy")
    assert [len(clip.signals()) for clip in pulled] == [4] * 12


def test_a_video_that_the_script_logs_itself_comes_back_with_our_record():
    script("""
        import imageio
        wandb_rlvideo.monitor()
        run = wandb.init()
        env = gym.wrappers.RecordVideo(made(), "videos", lambda n: n == 0)
        play(env)
        env.close()
        run.log({"mine": wandb.Video("videos/rl-video-episode-0.mp4", format="mp4")})
    """)
    assert history().clips() == []
    pull("wandb")
    assert everything("pulled") == everything() != []


def test_a_failed_download_is_named_and_the_next_pull_fetches_the_rest(server):
    script(TRAIN, "job", 4, env=server.env)
    refused, busy, cut, _ = (name for name in server.runs["p/job"].files if name.endswith("mp4"))
    statuses = {refused: 403, busy: 500}
    server.on_download = lambda name, data: (
        (statuses[name], b"no") if name in statuses else (200, data[: -9 if name == cut else None])
    )
    result = pull("p/job", env=server.env, code=1)
    assert "could not be fetched" in result.stderr
    assert "So it was with 2 more. What was fetched is kept" in result.stderr
    assert "Traceback" not in result.stderr
    assert len(wandb_rlvideo.clips("pulled")) == 1
    server.on_download, server.downloads = lambda name, data: (200, data), []
    pull("p/job", env=server.env)
    assert sorted(server.downloads) == sorted([refused, busy, cut])
    assert everything("pulled") == everything()


@pytest.mark.parametrize(("ending", "code"), [(signal.SIGINT, 130), (signal.SIGKILL, -9)])
def test_downloads_overlap_and_can_be_interrupted(server, ending, code):
    script(TRAIN, "job", 4, env=server.env)
    _, *slow = (name for name in server.runs["p/job"].files if name.endswith("mp4"))
    released = threading.Event()
    server.on_download = lambda name, data: (
        200,
        data if name not in slow or released.wait() else b"",
    )
    process = start("-m", "wandb_rlvideo", "pull", "p/job", "-o", "pulled", env=server.env)
    try:
        wait_until(lambda: set(slow) <= set(server.downloads) and wandb_rlvideo.clips("pulled"))
        os.killpg(process.pid, ending)
        wait_until(lambda: not psutil.pid_exists(process.pid))
    finally:
        released.set()
    wait(process, code)
    assert "3 new clips" in pull("p/job", env=server.env).stdout
    assert everything("pulled") == everything()


def test_wrong_sources_are_told_apart(server):
    def error(source, env=server.env):
        stderr = pull(source, env=env, code=1).stderr
        assert "Traceback" not in stderr
        return stderr

    server.runs["p/job"] = ReceivedRun()
    assert "no run or sweep of that name" in error(f"{ENTITY}/p/jbo")
    assert "no project or run or sweep of that name" in error("somebody/else")
    assert "wandb login" in error("p/job", {"WANDB_BASE_URL": server.url})
    assert "there is no folder" in error("./wandb/offline-run-1")
    assert "there is no W&B run in" in error(".")
    assert not Path("pulled").exists()


def test_names_from_the_server_stay_inside_the_store(server, tmp_path):
    script(TRAIN, "job", 3, env=server.env | {"TMPDIR": str(tmp_path)})
    shutil.rmtree("wandb")
    run = server.runs["../up"] = server.runs["p/../../up"] = server.runs.pop("p/job")
    run.files = {name: data for name, data in run.files.items() if "rlvideo/" not in name}
    first, second, third = (row for row in run.history if "videos" in row)
    first["videos/clip_id"] = "../../../id"
    escape = f"{tmp_path}/path.mp4"
    run.files[escape], second["videos"]["path"] = run.files[second["videos"]["path"]], escape
    third.update({f"../../{name}": third.pop(name) for name in list(third) if "videos" in name})
    run.files["rlvideo/../../../side.zip"] = b"zip"
    before = set(tmp_path.rglob("*"))
    result = pull(f"{ENTITY}/p", output="a/b/c", env=server.env, code=1)
    assert "leads out of its folder" in result.stderr
    assert "skipped the clip '../../../id'" in result.stderr
    (clip,) = wandb_rlvideo.clips("a/b/c")
    assert (clip.key, len(stamps(clip.path))) == ("../../videos", clip.frames)
    new = {file for file in set(tmp_path.rglob("*")) - before if file.is_file()}
    assert [file for file in new if not file.is_relative_to(tmp_path / "a/b/c")] == []


def test_a_damaged_side_file_costs_only_what_it_held():
    script(TRAIN, "job", 2)
    (file,) = side_files_of(history().folder)
    with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("huge.json", np.zeros(10**7, np.uint8).tobytes())
    assert "unpacks to more than its own size" in pull("wandb").stderr
    assert [clip.episode for clip in wandb_rlvideo.clips("pulled")] == [0, 1]
