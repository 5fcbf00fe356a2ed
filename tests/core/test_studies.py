"""What a study needs of its clips: their config, rate and frames, filters, and a table."""

import json
from pathlib import Path

import numpy as np
import pytest
import wandb

import wandb_rlvideo
from support.galleries import copies, filmed
from support.painted import PaintedEnv, play, read_stamp, whole_episode
from support.runs import TESTS, finish, processes_here, stored
from wandb_rlvideo import clips, record, table
from wandb_rlvideo._view.pages import full_and_short


def train(id_, project="p", **config):
    with wandb.init(id=id_, name=f"name of {id_}", project=project, config=config):
        play(record(PaintedEnv()))
        play(record(PaintedEnv(), key="eval/videos"))


def test_clips_are_chosen_by_run_and_key_and_know_the_config():
    train("a", lr=np.float32(0.5), folder=Path("x")), train("b", lr=2), train("a", "q", lr=3)
    assert [clip.config["lr"] for clip in clips(key="videos")] == [0.5, 2, 3]
    assert [clip.config for clip in clips(run="p/a", key="videos")] == [{"lr": 0.5, "folder": "x"}]
    assert clips(run="b") == clips(run="name of b") == clips()[2:4]
    assert (len(clips(run="a")), clips(run="c"), clips(key="other")) == (4, [], [])
    with pytest.raises(TypeError, match="run must be a string, got 3"):
        clips(run=3)


def test_a_keep_function_sees_the_config_and_a_damaged_one_costs_no_clip(capsys):
    wandb.init(config={"least": 7})
    env = PaintedEnv([3, 5])
    play(record(env, every_episodes=1, keep=lambda c: c.episode_return > c.config["least"]), 2)
    assert [clip.episode for clip in stored()] == [1]
    wandb.finish()
    next(Path("wandb/rlvideo").glob("*/config-*")).write_text("[")
    assert [clip.config for clip in clips()] == [{}]
    assert "skipped the config in" in capsys.readouterr().err


@pytest.mark.parametrize("fps", [0.5, 12.5, 30, 125])
def test_the_rate_and_the_frames(fps):
    (clip,) = filmed(4, fps=fps)
    frames = list(clip.read())
    assert clip.fps == fps
    assert [read_stamp(frame) for frame in frames] == whole_episode(0, 4)
    assert (len(frames), frames[0].dtype, frames[0].flags.writeable) == (5, np.uint8, True)


def test_reading_can_stop_early_and_names_a_bad_file():
    (clip,) = filmed(200)
    next(clip.read())
    assert [each for each in processes_here() if "ffmpeg" in each.name()] == []
    clip.path.write_bytes(clip.path.read_bytes()[:-5000])
    with pytest.raises(RuntimeError, match=clip.path.name):
        list(clip.read())
    clip.path.unlink()
    assert clip.fps is None
    with pytest.raises(FileNotFoundError):
        clip.read()


def test_clips_of_a_released_store_have_them_too():
    found = clips(TESTS / "data/store-format-1")
    assert [(clip.config, len(list(clip.read()))) for clip in found] == [({}, 6)] * 2
    assert all(clip.fps > 0 for clip in found)


def test_a_table_is_logged_with_its_videos_and_no_row(monkeypatch, tmp_path):
    monkeypatch.setenv("WANDB_DATA_DIR", str(tmp_path))
    train("earlier")
    run = wandb.init()
    wandb_rlvideo.monitor()
    assert table().data == []
    env = record(PaintedEnv([5, 3]), every_episodes=1)
    play(env)
    env.label(task="<b>door")
    play(env)
    run.summary["clips"] = table()
    done = finish(run)
    assert [row["videos/episode"] for row in done.rows] == [0, 1]
    logged = json.loads(next(done.folder.glob("files/media/table/*")).read_text())
    rows = [dict(zip(logged["columns"], row, strict=True)) for row in logged["data"]]
    names = "global_step", "episode_return", "label/task", "partial"
    assert [[row[name] for name in names] for row in rows] == [
        [5, 10, None, False],
        [8, 6, "<b>door", False],
    ]
    staged = {file.read_bytes() for file in tmp_path.glob("artifacts/staging/*")}
    assert staged >= {clip.path.read_bytes() for clip in clips(run=run.id)}


def test_a_table_of_several_runs_has_their_config_whatever_its_types():
    train("a", lr=1, net=[1], same=0), train("b", lr=0.5, net="big", same=0)
    chosen = table(clips(key="videos")[::-1])
    assert [name for name in chosen.columns if "config" in name] == ["config/lr", "config/net"]
    assert (chosen.get_column("config/lr"), chosen.get_column("config/net")) == (
        [0.5, 1],
        ["big", "[1]"],
    )
    assert table().get_column("run") == ["name of b"] * 2
    with pytest.raises(TypeError, match="clips must be"):
        table(["a.mp4"])


@pytest.mark.parametrize(
    ("configs", "names"),
    [
        ([{"lr": 1, "env": "a"}, {"lr": 2.0, "env": "a"}], ["lr=1", "lr=2"]),
        ([{"ppo": {"clip": 0.1}}, {"ppo": {"clip": 0.2}}], ["ppo.clip=0.1", "ppo.clip=0.2"]),
        ([{"lr": 1}, {"lr": 1}, {"lr": 2}], ["lr=1 · run0", "lr=1 · run1", "lr=2"]),
        ([{"lr": 1, "gae": True}, {"lr": 1}, {}], ["gae=true", "run1", "run2"]),
        ([{"lr": 1}, {}], ["run0", "run1"]),
        (
            [
                {"seed": n, "log": f"/data/{n}", "hf_token": f"x{n}", "name": f"ppo__170000000{n}"}
                for n in (1, 2)
            ],
            ["seed=1", "seed=2"],
        ),
        (
            [dict.fromkeys("abcde", n // 2) | {"seed": n % 2} for n in range(4)],
            [f"a={n // 2} · b={n // 2} · seed={n % 2}" for n in range(4)],
        ),
    ],
)
def test_runs_are_named_by_the_entries_that_differ(configs, names):
    clip = wandb_rlvideo.Clip(path=Path("a.mp4"), key="videos")
    study = copies(clip, config=configs, run_id=[f"run{n}" for n in range(len(configs))])
    assert [short for _, short in full_and_short(study).values()] == names
