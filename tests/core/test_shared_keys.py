"""The script logs under the same names as we do. Both survive."""

import io

import pytest
import wandb
from hypothesis import given, settings
from hypothesis import strategies as st

from support.painted import PaintedEnv, play, stamps, whole_episode
from support.runs import command, finish, histories, notices
from wandb_rlvideo import flush, record


def film(env):
    play(env)
    flush()


@pytest.mark.parametrize("style", ["plain", "step=", "in two calls", "before the clip"])
def test_the_scripts_own_return_survives(run, style, capsys):
    env = record(PaintedEnv(), key="eval", every_episodes=1, step=lambda: 0)
    for step in range(3):
        if style == "before the clip":
            run.log({"eval/episode_return": 1000}, commit=False)
        film(env)
        if style != "before the clip":
            options = {"step=": {"step": step}, "in two calls": {"commit": False}}.get(style, {})
            run.log({"eval/episode_return": 1000}, **options)
        if style not in ("plain", "step="):
            run.log({"loss": 0})

    logged = finish(run)
    assert logged.user_rows("eval/episode_return") == [
        {"_step": step, "eval/episode_return": 1000} for step in range(3)
    ]
    assert [clip["clip_episode_return"] for clip in logged.clips("eval")] == [10] * 3
    assert stamps(logged.clips("eval")[2].path) == whole_episode(2, 5)
    notice, account = notices(capsys.readouterr().err)
    assert "'eval/episode_return'" in notice
    assert "key=" in notice
    assert account == "3 clips recorded, 3 logged."


@pytest.mark.parametrize("explicit_steps", [False, True])
def test_the_scripts_own_video_survives(run, explicit_steps, capsys):
    env = record(PaintedEnv(), every_episodes=1)
    for step in range(2):
        film(env)
        run.log({"videos": wandb.Html(f"mine {step}")}, step=step if explicit_steps else None)

    logged = finish(run)
    theirs = [row for row in logged.rows if "videos" in row]
    assert [(row["_step"], row["videos"]["_type"]) for row in theirs] == [
        (step, "html-file") for step in range(2)
    ]
    assert all(row.get("videos/episode_return") is None for row in theirs)
    assert logged.numbers("videos_clips") == [(5, 0, 10, 5), (10, 1, 10, 5)]
    notice, _ = notices(capsys.readouterr().err)
    assert "key=" in notice


@pytest.mark.parametrize("name", ["videos", "videos/episode_return"])
def test_a_value_that_the_script_sets_in_the_summary_survives(run, name):
    env = record(PaintedEnv(), every_episodes=1)
    for _ in range(2):
        film(env)
        run.log({"loss": 0})
        if run.step == 1:
            run.summary[name] = 1000
    assert run.summary[name] == 1000


def test_a_video_that_the_script_put_in_the_summary_before_we_came_survives(run):
    run.summary["videos"] = wandb.Video(io.BytesIO(b"mine"), format="mp4", caption="mine")
    film(record(PaintedEnv()))
    run.log({"loss": 0})
    assert run.summary["videos"]["caption"] == "mine"


def test_a_rule_for_all_names_makes_up_no_step_in_our_rows(run):
    run.define_metric("*", step_metric="epoch")
    play(record(PaintedEnv(), every_episodes=1), 2)
    logged = finish(run)
    assert len(logged.clips()) == 2
    assert logged.user_rows("epoch") == []


@pytest.mark.parametrize("clips_before", [0, 1])
@pytest.mark.parametrize(
    ("name", "ours"),
    [("videos", "videos_clips/episode_return"), ("videos/episode", "videos/clip_episode")],
)
def test_sync_makes_way_for_the_scripts_names_too(run, name, ours, clips_before):
    for _ in range(clips_before):
        film(record(PaintedEnv()))
    run.log({name: 1000})
    finish(run)
    film(record(PaintedEnv(), run=run))
    command("sync")
    (row,) = histories()[-1].rows
    assert ours in row
    assert name not in row


NAMES = st.sampled_from(["videos", "videos/episode_return", "videos/global_step", "loss"])


@settings(max_examples=15)
@given(events=st.lists(st.just("clip") | st.tuples(NAMES, st.booleans()), max_size=10))
def test_in_any_order_no_value_of_the_scripts_and_no_clip_is_lost(tmp_path_factory, events):
    run = wandb.init(dir=tmp_path_factory.mktemp("run"))
    env, rows = record(PaintedEnv(), every_episodes=1), [{}]
    for number, event in enumerate(events, start=1000):
        if event == "clip":
            film(env)
        else:
            name, commit = event
            run.log({name: number}, commit=commit)
            rows[-1][name] = number
            rows += [{}] * commit

    logged = finish(run).rows
    for step, row in enumerate(rows):
        assert {name: logged[step][name] for name in row} == row
    ids = [value for row in logged for name, value in row.items() if name.endswith("/clip_id")]
    assert len(set(filter(None, ids))) == len(list(filter(None, ids))) == events.count("clip")
