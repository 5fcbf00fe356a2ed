"""Players and the gallery, as far as they can be checked with no notebook and no browser."""

import base64
import dataclasses
import os
import re
from pathlib import Path

import pytest
import wandb
from click.testing import CliRunner

from support.galleries import add_signals, copies, filmed
from support.painted import PaintedEnv, play
from support.runs import command, script, stored
from support.stores import gallery_of, runs_in
from wandb_rlvideo import Clip, record, show
from wandb_rlvideo._base import signal_file
from wandb_rlvideo._cli import cli
from wandb_rlvideo._video import frame_times
from wandb_rlvideo._view import players
from wandb_rlvideo._view.gallery import write_gallery
from wandb_rlvideo._view.pages import full_and_short


def embedded(html):
    return [base64.b64decode(data) for data in re.findall(r'mp4;base64,([^"]*)"', html)]


def test_a_clip_displays_as_a_player_with_its_caption():
    play(record(PaintedEnv()))
    (clip,) = stored()
    assert embedded(clip._repr_html_()) == [clip.path.read_bytes()]
    assert clip.caption in clip._repr_html_()
    clip.path.unlink()
    assert "no longer on disk" in clip._repr_html_()


def test_the_size_is_bounded_and_what_is_left_out_is_said(monkeypatch):
    play(record(PaintedEnv([1]), every_episodes=1, scale=1), 15)
    clips = stored()
    html = players.players(clips)
    assert len(embedded(html)) == 12
    assert "3 clips left out" in html

    monkeypatch.setattr(players, "MOST_BYTES", 3.5 * clips[0].path.stat().st_size)
    assert embedded(players.players(clips)) == [clips[n].path.read_bytes() for n in (0, 7, 14)]
    monkeypatch.setattr(players, "MOST_BYTES", 10)
    assert "1 clip left out" in clips[0]._repr_html_()


def test_names_stay_text():
    play(record(PaintedEnv()))
    other = dataclasses.replace(stored()[0], id="b", run_id="x", run_name="<img src=x>")
    html = players.players([stored()[0], other])
    assert "&lt;img src=x&gt;" in html
    assert "<img" not in html


def test_show_waits_and_takes_the_latest_run_in_step_order(capsys):
    show()
    assert f"There are no clips in {Path('wandb/rlvideo').absolute()}" in capsys.readouterr().out
    play(record(PaintedEnv()))
    wandb.init()
    for step in (30, 20):
        play(record(PaintedEnv(), step=lambda step=step: step))
    show()
    *lines, note = capsys.readouterr().out.splitlines()
    assert [line[:7] for line in lines] == ["step 20", "step 30"]
    assert "1 more clip" in note


def test_show_refuses_what_is_no_clip():
    with pytest.raises(TypeError, match=r"clips\(\)"):
        show("videos")


def test_with_no_clips_the_gallery_says_where_it_looked():
    assert str(Path("wandb/rlvideo").absolute()) in command("gallery", code=1).stderr
    assert str(Path("elsewhere").absolute()) in command("gallery", "elsewhere", code=1).stderr
    assert list(Path().iterdir()) == []


def gallery(*arguments):
    return CliRunner().invoke(cli, ["gallery", *map(str, arguments)])


@pytest.mark.parametrize(
    ("output", "page"),
    [
        ("site/", "site/index.html"),
        ("new/site.v2/", "new/site.v2/index.html"),
        ("there", "there/index.html"),
        (".", "index.html"),
        ("site", "site.html"),
        ("exp.v1", "exp.v1.html"),
        ("there/old.htm", "there/old.htm"),
    ],
)
def test_the_output_is_a_page_that_a_browser_opens(output, page):
    filmed(1)
    Path("there").mkdir()
    for _ in range(2):
        assert Path(page).absolute().as_uri() + "\n" in gallery("-o", output).output
    assert "<video" in Path(page).read_text()


@pytest.mark.parametrize(
    ("output", "page"), [(".", "index.html"), ("a", "a.html"), ("a.html",) * 2]
)
def test_a_page_of_the_users_is_kept(output, page):
    filmed(1)
    Path(page).write_text("mine")
    assert f"{page} is not a gallery" in gallery("-o", output).output
    assert (Path(page).read_text(), sorted(os.listdir())) == ("mine", [page, "wandb"])


def test_each_video_is_in_the_folder_once_under_its_runs_name():
    for name in ("seed 1", "../größe/" + "é" * 200):
        with wandb.init(name=name):
            play(record(PaintedEnv()))
    (earlier := Path("gallery_files/downloads")).mkdir(parents=True)
    (earlier / f"videos-{'0' * 22}.mp4.").touch()
    gallery()
    first, second = sorted(file.name for file in Path("gallery_files").rglob("*.mp4*"))
    assert (first[:9], second) == ("_größe_éé", f"seed_1-videos-step-5-{stored()[0].id}.mp4")


def test_runs_with_one_id_and_jobs_with_no_run_are_kept_apart():
    for project in "pq":
        with wandb.init(project=project, id="same"):
            play(record(PaintedEnv()))
        script("play(wandb_rlvideo.record(PaintedEnv(), every_episodes=1), 2)")
    names = [run["name"] for run in runs_in(gallery_of("wandb"))]
    assert (names[0], names[2], len(set(names))) == ("same (p/same)", "same (q/same)", 4)
    assert re.fullmatch(r"no run \(\d{8}-\d{6}-\w{4}\)", names[1])
    assert "Wrote 2 clips" in command("reel", "--length", "0.1").stdout


def test_show_keeps_the_order_that_it_is_given(capsys):
    show(sorted(filmed(2, 3, 1), key=lambda clip: -clip.episode_return))
    assert re.findall(r"return (\d)", capsys.readouterr().out) == ["6", "4", "2"]


def test_galleries_with_similar_names_stay_intact():
    names = ["exp.v1", "exp.v2", "exp.html", "exp.htm", "exp/"]
    for number, name in enumerate(names):
        play(record(PaintedEnv(), f"store{number}"))
        stored()
        assert gallery(f"store{number}", "-o", name).exit_code == 0
    pages = [file for file in Path().rglob("*.htm*") if file.is_file()]
    assert len(pages) == len(names)
    for page in pages:
        (source,) = re.findall(r'"source": "([^"]*)"', page.read_text())
        assert (page.parent / source).is_file()


def test_writing_again_changes_only_what_has_changed():
    kept, changed, dropped = clips = filmed(1, 1, 1)
    for clip in clips:
        add_signals(clip, {"reward": [1]})
    folder = write_gallery(clips, Path("gallery.html"))
    (folder / "notes.js").touch()
    scripts = [folder / f"clip-{clip.id}.js" for clip in (kept, changed)]
    before = [(script.stat().st_ino, script.read_text()) for script in scripts]
    add_signals(changed, {"reward": [2]})
    os.utime(scripts[1], (0, 0))  # file times may be coarser than this test is quick

    write_gallery([kept, changed], Path("gallery.html"))
    assert scripts[0].stat().st_ino == before[0][0]
    assert scripts[1].read_text() != before[1][1]
    assert list(folder.rglob(f"*{dropped.id}*")) == []
    assert (folder / "notes.js").exists()


def test_missing_and_damaged_files_are_named_and_the_gallery_is_written(capsys):
    gone, damaged = filmed(1, 1)
    gone.path.unlink()
    signal_file.path_beside(damaged.path).write_text("cut short")
    write_gallery([gone, damaged], Path("gallery.html"))
    said = capsys.readouterr().err
    assert f"{gone.path} is missing" in said
    assert f"skipped the signals in {signal_file.path_beside(damaged.path)}" in said
    assert damaged.id in Path("gallery.html").read_text()


def test_frame_times_come_from_the_video_or_not_at_all():
    (clip,) = filmed(5, fps=8)
    per_second, start, [(frames, duration)] = frame_times.read(clip.path)
    assert (start, frames, per_second / duration) == (0, 6, 8)
    whole = clip.path.read_bytes()
    for size in range(0, whole.index(b"stts") + 12, 7):
        clip.path.write_bytes(whole[:size])
        assert frame_times.read(clip.path) is None


@pytest.mark.parametrize(
    "labels",
    [
        {"CartPole-v1__ppo__1__1700000000": "CartPole-v1__ppo__1__1700000000"},
        {"sunny-dawn-1": "sunny-dawn-1", "sunny-dawn-2": "sunny-dawn-2"},
        {
            "ALE/Pong-v5__ppo__1__1700000000": "ppo · seed 1 · 1700000000",
            "ALE/Pong-v5__ppo__1__1700000009": "ppo · seed 1 · 1700000009",
            "ALE/Pong-v5__dqn_atari__1__1700000000": "dqn_atari · seed 1",
            "baseline": "baseline",
        },
        {
            "humanoid_walk_sac_lr=1e-4_large_seed_1": "…lr=1e-4…seed_1",
            "humanoid_walk_sac_lr=3e-4_large_seed_2": "…lr=3e-4…seed_2",
        },
    ],
)
def test_long_run_names_are_cut_to_what_differs(labels):
    clips = copies(Clip(path=Path(), key="videos"), run_id=labels, run_name=labels)
    assert dict(full_and_short(clips).values()) == labels


def test_runs_with_one_name_are_told_apart():
    clips = copies(Clip(path=Path(), key="videos"), run_id="ab", run_name=["ppo", "ppo"])
    assert [short for _, short in full_and_short(clips).values()] == ["ppo (a)", "ppo (b)"]
