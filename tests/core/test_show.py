"""Players and the gallery, as far as they can be checked with no notebook and no browser."""

import base64
import dataclasses
import re
from pathlib import Path

import pytest
import wandb

from support.painted import PaintedEnv, play
from support.runs import command, stored
from wandb_rlvideo import record, show
from wandb_rlvideo._viewer import players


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
