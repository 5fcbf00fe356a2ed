"""Choosing episodes by their outcome, live and by replay."""

import threading
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import wandb_rlvideo
from support.painted import (
    Clipped,
    PaintedEnv,
    Skip,
    Walk,
    decode,
    play,
    play_steps,
    stamps,
    whole_episode,
)
from support.runs import finish, history, notices, numbers, python, script, stored, wait_for_orphans
from wandb_rlvideo import record
from wandb_rlvideo._film import replay as replay


class Task(gym.Wrapper):
    def step(self, action):
        *result, _ = self.env.step(action)
        return *result, {"is_success": self.unwrapped.episode not in (2, 3, 7)}


def files_in_store():
    return sorted(path.suffix for path in Path("wandb").rglob("*") if path.is_file())


def test_ten_episodes_three_of_them_failures():
    play(record(Task(PaintedEnv([40])), keep=lambda clip: not clip.is_success), 10)
    assert [stamps(clip.path) for clip in stored()] == [whole_episode(n, 40) for n in (2, 3, 7)]
    counts = [""]  # of successes
    assert files_in_store() == counts + [".json"] * 3 + [".mp4"] * 3 + [".npz"] * 3


def test_a_predicate_sees_only_scheduled_clips_with_their_numbers():
    seen = []
    env = record(PaintedEnv(), keep=seen.append, every_episodes=2)
    play_steps(env, 22)
    env.close()
    assert numbers(seen) == [(5, 0, 10, 5), (15, 2, 10, 5)]
    assert stored() == files_in_store() == []


@settings(max_examples=15)
@given(
    lengths=st.lists(st.integers(1, 45), min_size=1, max_size=9),
    window=st.integers(1, 5),
    keep=st.sampled_from(["best", "worst"]),
)
def test_one_episode_is_kept_from_each_window(tmp_path_factory, lengths, window, keep):
    store = tmp_path_factory.mktemp("store")
    env = record(PaintedEnv(lengths), store, keep=keep, every_episodes=window, scale=1)
    play(env, len(lengths))
    env.close()
    choose, indices = max if keep == "best" else min, range(len(lengths))
    chosen = [choose(indices[n : n + window], key=lengths.__getitem__) for n in indices[::window]]
    assert [stamps(c.path) for c in stored(store)] == [whole_episode(n, lengths[n]) for n in chosen]
    assert [c.global_step for c in stored(store)] == [sum(lengths[: n + 1]) for n in chosen]
    assert list(store.rglob("*.part")) == []


def test_the_last_window_closes_with_the_run_and_an_open_episode_is_no_candidate(run):
    env = record(PaintedEnv([4, 6, 90]), keep="best")
    play_steps(env, 50)
    assert finish(run).numbers() == [(10, 1, 12, 6)]


def test_with_max_frames_the_whole_episode_is_judged():
    env = record(PaintedEnv([9, 30, 12]), keep="best", max_frames=4)
    play(env, 3)
    env.close()
    (clip,) = stored()
    assert (clip.episode_return, clip.partial, env.renders) == (60, True, 12)
    assert stamps(clip.path) == whole_episode(1, 3)


def test_when_nothing_is_kept_the_account_says_so(run, capsys):
    env = record(PaintedEnv(), keep=lambda clip: False)
    play(env)
    finish(run)
    assert "rejected every episode" in capsys.readouterr().err


def walk(**options):
    return gym.make("Walk-v0", disable_env_checker=True, **options)


def wander(env, episodes):
    rng = np.random.default_rng(0)
    for episode in range(episodes):
        env.reset(seed=None if episode else 1, options={"shift": episode})
        while not env.step(rng.integers(2))[2]:
            pass
    env.close()


@pytest.mark.parametrize(
    ("wrap", "options"),
    [
        (lambda env: env, {"every_episodes": 3}),
        (lambda env: Clipped(Skip(env)), {"keep": "best"}),
        (lambda env: env, {"keep": lambda clip: clip.episode == 2, "max_frames": 5}),
        (lambda env: env, {"episodes": 2}),
        (Skip, {"max_frames": 3}),
    ],
)
def test_replayed_clips_are_the_live_ones(wrap, options):
    wander(record(wrap(walk(render_mode="rgb_array")), "live", **options), 4)
    env = wrap(walk())
    wander(record(env, "replayed", replay=True, **options), 4)

    live, replayed = stored("live"), stored("replayed")
    assert live
    assert [(c.caption, c.frames) for c in replayed] == [(c.caption, c.frames) for c in live]
    assert [stamps(clip.path) for clip in replayed] == [stamps(clip.path) for clip in live]
    assert env.unwrapped.renders == 0


def test_an_open_episode_is_replayed_as_partial():
    env = record(walk(), replay=True)
    play_steps(env, 3)
    env.close()
    assert [(c.caption, len(decode(c.path))) for c in stored()] == [
        ("step 3 · episode 0 · partial", 4)
    ]


@pytest.mark.parametrize("hidden", ["reward", "observation"])
@pytest.mark.parametrize("render_mode", [None, "rgb_array"])
def test_hidden_randomness_is_caught(hidden, render_mode, as_for_users, capsys):
    env = record(walk(hidden=hidden, render_mode=render_mode), replay=True, every_episodes=1)
    for _ in range(2):
        play(env)
        wandb_rlvideo.flush()
    assert [clip.episode for clip in stored()] == [1]
    (warning,) = notices(capsys.readouterr().err)
    assert "diverged from the episode at step 1" in warning
    assert list(Path().rglob("*.part")) == []


def test_a_change_that_only_the_picture_shows_is_caught(as_for_users, capsys):
    env = record(walk(), replay=True, every_episodes=1)
    for _ in range(2):
        env.reset()
        env.unwrapped.lane = 5
        while not env.step(0)[2]:
            pass
        wandb_rlvideo.flush()
    assert "the replay's picture differs" in capsys.readouterr().err
    assert [(clip.episode, stamps(clip.path)[-1][0]) for clip in stored()] == [(1, 5)]


def test_a_change_made_behind_the_tapes_back_is_caught(as_for_users):
    env = record(walk(), replay=True)
    env.reset()
    env.unwrapped.steps = 30
    while not env.step(0)[2]:
        pass
    assert stored() == []


def test_the_script_is_not_run_again_and_an_aborting_renderer_costs_one_clip(as_for_users):
    result = script("""
        print("the script runs")
        class Fragile(PaintedEnv):
            def reset(self, **kwargs):
                self.episode = -1
                return super().reset(**kwargs)
            def render(self):
                if "worker" in sys.argv[0] and not os.path.exists("aborted"):
                    os.mkdir("aborted")
                    os.abort()
                return super().render()

        gym.register("Fragile-v0", "__main__:Fragile")
        wandb.init()
        play(wandb_rlvideo.record(gym.make("Fragile-v0"), replay=True, every_episodes=1), 2)
    """)
    assert result.stdout.count("the script runs") == 1
    assert "the replay worker exited with code -6" in result.stderr
    assert history().numbers() == [(10, 1, 10, 5)]


def test_a_replay_outlasts_the_end_of_a_script_that_never_imports_wandb():
    Path("script.py").write_text("""
import os, sys, time
import gymnasium as gym, wandb_rlvideo
from support.painted import PaintedEnv, play

class Slow(PaintedEnv):
    def render(self):
        if "worker" in sys.argv[0]:
            os.makedirs("rendering", exist_ok=True)
        time.sleep(0.2)
        return super().render()

gym.register("Slow-v0", Slow)
play(wandb_rlvideo.record(gym.make("Slow-v0"), replay=True))
while not os.path.exists("rendering"):
    time.sleep(0.01)
""")
    python("script.py")
    assert [stamps(clip.path) for clip in stored()] == [whole_episode(0, 5)]


def test_the_backlog_is_bounded(as_for_users, monkeypatch, capsys):
    monkeypatch.setattr(replay, "MOST_WAITING", 1)
    wander(record(walk(), replay=True, every_episodes=1), 5)
    assert [clip.episode for clip in stored()] == [0]
    assert "replays are waiting already" in capsys.readouterr().err


def test_the_wait_at_finish_is_bounded_and_shows_progress(as_for_users):
    result = script(
        """
        class Slow(PaintedEnv):
            def render(self):
                time.sleep(0.2)
                return super().render()

        gym.register("Slow-v0", Slow)
        env = wandb_rlvideo.record(gym.make("Slow-v0", lengths=[5000]), replay=True)
        wandb.init()
        os.environ["WANDB_RLVIDEO_TIMEOUT"] = "0.3"
        from wandb_rlvideo._video import helper
        helper._START_PATIENCES = 200
        play(env)
        wandb.finish()
        print("finished", file=sys.stderr)
        """
    )
    assert "finishing" not in result.stderr.partition("finished")[2]  # as a second wait would say
    assert "wandb_rlvideo: finishing" in result.stderr
    assert notices(result.stderr)[-1].endswith("1 not encoded before the wait ran out.")
    wait_for_orphans()


def holding_a_lock():
    env = walk()
    env.unwrapped.spec.kwargs["hidden"] = threading.Lock()
    return env


@pytest.mark.parametrize(
    ("make", "options", "words"),
    [
        (Walk, {}, r"can't rebuild Walk: it has no spec.*gymnasium.make"),
        (holding_a_lock, {}, "can't rebuild Walk in another process.*lock"),
        (walk, {"frames": "obs"}, "frames from observations"),
        (walk, {"overlay": lambda observation: ""}, "an overlay function"),
    ],
)
def test_what_cannot_be_replayed_is_refused_at_set_up(make, options, words):
    with pytest.raises(ValueError, match=words):
        record(make(), replay=True, **options)


@pytest.mark.parametrize("replay", [False, True])
def test_a_draft_of_what_is_not_mujoco_is_mentioned(capsys, replay):
    play(record(gym.make("Walk-v0"), replay=replay, draft=True))
    assert len(stored()) == 1
    assert capsys.readouterr().err.count("draft=True has no effect here") == 1
