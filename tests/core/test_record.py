"""record() on a single Gymnasium env."""

import copy
import dataclasses
import pickle

import gymnasium as gym
import numpy as np
import pytest
import wandb

import wandb_rlvideo
from support.painted import (
    SIDE,
    Blind,
    Clipped,
    PaintedEnv,
    Skip,
    made,
    play,
    play_steps,
    stamps,
    stream_info,
    whole_episode,
)
from support.runs import finish, notices, numbers, stored
from support.slow import JumpingClock
from wandb_rlvideo import record


def test_501_frames_in_the_same_501_out(run):
    env = record(PaintedEnv(lengths=[500], reward=0.5))
    play(env)

    (clip,) = finish(run).clips()
    assert stamps(clip.path) == whole_episode(0, 500)
    assert clip.numbers == (500, 0, 250.0, 500)
    assert clip.caption == "step 500 · episode 0 · return 250 · length 500"
    assert "h264" in stream_info(clip.path)
    assert "yuv420p" in stream_info(clip.path)
    data = clip.path.read_bytes()
    assert data.index(b"moov") < data.index(b"mdat")


def test_renders_only_while_a_clip_is_open():
    env = record(PaintedEnv(lengths=[200]))
    play(env, 10)
    assert env.renders == 201


@pytest.mark.parametrize(
    ("schedule", "episodes"),
    [
        ({}, [0]),
        ({"every_episodes": 1}, list(range(10))),
        ({"every_episodes": 4}, [0, 4, 8]),
        ({"every_steps": 20}, [0, 3, 6, 9]),  # episodes start at multiples of 7
        ({"every_steps": 2e1, "every_episodes": 5}, [0, 3, 5, 6, 9]),
    ],
)
def test_schedules(schedule, episodes):
    play(record(PaintedEnv(lengths=[7]), **schedule), 10)
    assert numbers(stored()) == [(7 * (n + 1), n, 14.0, 7) for n in episodes]
    assert [clip.start_step for clip in stored()] == [7 * n for n in episodes]


@pytest.mark.parametrize(("schedule", "seconds"), [({}, 10), ({"every_seconds": 60}, 60)])
def test_schedule_by_time(monkeypatch, schedule, seconds):
    env, clock = record(PaintedEnv(), **schedule), JumpingClock(monkeypatch)
    for skipped in (0, seconds - 5, seconds + 1, seconds + 2):
        clock.seconds = skipped
        play(env)
    assert [clip.episode for clip in stored()] == [0, 2]


def test_a_requested_clip_starts_with_the_next_episode():
    env = gym.Wrapper(record(PaintedEnv()))
    play(env, 2)
    env.reset()
    env.step(0)
    env.get_wrapper_attr("request_clip")()
    play(env, 3)
    assert [stamps(clip.path) for clip in stored()] == [whole_episode(0, 5), whole_episode(3, 5)]


def test_several_episodes_in_a_clip_log_their_mean():
    play(record(PaintedEnv(lengths=[3, 6]), episodes=2), 3)
    (clip,) = stored()
    assert stamps(clip.path) == whole_episode(0, 3) + whole_episode(1, 6)
    assert numbers([clip]) == [(9, 0, 9.0, 4.5)]


@pytest.mark.parametrize(("most", "expected"), [(4, (3, 0, None, None)), (6, (5, 0, 10.0, 5))])
def test_max_frames(most, expected):
    env = record(PaintedEnv(), max_frames=most)
    play(env, 2)
    (clip,) = stored()
    assert stamps(clip.path) == whole_episode(0, most - 1)
    assert numbers([clip]) == [expected]
    assert clip.partial == (most == 4)
    assert env.renders == most


@pytest.mark.parametrize("ending", ["close", "finish", "drop"])
def test_an_open_clip_is_logged_as_partial(run, ending):
    env = record(PaintedEnv(lengths=[50]))
    play_steps(env, 3)
    if ending == "drop":
        del env
        assert len(stored()) == 1
    elif ending != "finish":
        getattr(env, ending)()

    (clip,) = finish(run).clips()
    assert stamps(clip.path) == whole_episode(0, 3)
    assert clip.caption == "step 3 · episode 0 · partial"
    assert clip.values.keys() == {"global_step", "episode", "clip_id"}


def test_a_reset_frame_alone_is_no_clip(run, capsys):
    env = record(PaintedEnv())
    env.reset()
    assert finish(run).clips() == []
    assert notices(capsys.readouterr().err) == [
        "0 clips recorded, 0 logged: no step followed the recorded env's reset."
    ]


def test_a_reset_for_seeding_does_not_use_up_the_first_clip():
    env = record(PaintedEnv())
    env.reset(seed=1)
    play(env, 2)
    assert numbers(stored()) == [(5, 0, 10.0, 5)]


def test_an_env_that_reuses_its_buffer():
    class Reusing(PaintedEnv):
        buffer = np.zeros((SIDE, SIDE, 3), np.uint8)

        def render(self):
            self.buffer[:] = super().render()
            return self.buffer

    play(record(Reusing(lengths=[70])))
    assert stamps(stored()[0].path) == whole_episode(0, 70)


def test_a_time_limit_truncates():
    play(record(made(lengths=[3, 9], max_episode_steps=4), every_episodes=1), 2)
    ends = [(clip.episode_length, clip.terminated, clip.truncated) for clip in stored()]
    assert ends == [(3, True, False), (4, False, True)]


def test_a_list_render_mode_keeps_the_users_frames():
    env = record(made(render_mode="rgb_array_list"))
    play(env)
    assert stamps(stored()[0].path) == whole_episode(0, 5)
    assert len(env.render()) == 6


class TestGlobalStep:
    def test_is_taken_when_the_clip_ends_not_when_it_is_encoded(self):
        step = 0
        env = record(PaintedEnv(lengths=[20]), step=lambda: step)
        step = 20
        play(env)
        step = 50
        assert [(clip.global_step, clip.step_source) for clip in stored()] == [(20, "step")]

    @pytest.mark.parametrize(("key", "step"), [("eval", 5000), ("test", 5000), ("stage 2", 5030)])
    def test_only_an_evaluation_carries_the_step_of_a_closed_env(self, run, key, step):
        training = record(PaintedEnv(lengths=[50]), key="train")
        play(training, 100)
        training.close()
        del training
        play(record(PaintedEnv(lengths=[30]), key=key))
        assert finish(run).numbers(key) == [(step, 0, 60.0, 30)]

    def test_a_long_evaluation_does_not_overtake_training(self):
        training, evaluation = record(PaintedEnv()), record(PaintedEnv([40]), key="eval/videos")
        play(training)
        play(evaluation)
        assert [clip.global_step for clip in stored()] == [5, 5]

    def test_an_evaluation_with_no_known_training_says_so(self, run, capsys):
        play(record(PaintedEnv(), key="eval"), 2)
        finish(run)
        assert "since no training env was seen" in capsys.readouterr().err

    def test_is_counted_outside_a_frame_skip(self):
        play(Skip(record(PaintedEnv(lengths=[12]))))
        assert numbers(stored()) == [(3, 0, 24.0, 12)]

    def test_is_counted_at_a_vector_env_that_holds_the_recorder(self):
        envs = gym.vector.SyncVectorEnv([lambda: record(PaintedEnv()), PaintedEnv, PaintedEnv])
        envs.reset()
        for _ in range(5):
            envs.step([0, 0, 0])
        assert numbers(stored()) == [(15, 0, 10.0, 5)]

    def test_starts_over_for_a_new_training_with_no_run(self):
        play(record(PaintedEnv(lengths=[30])))
        play(record(PaintedEnv()))
        assert [clip.global_step for clip in stored()] == [30, 5]


class TestWrapper:
    def test_passes_for_the_env(self):
        base = PaintedEnv(lane=3)
        with record(base) as env:
            assert isinstance(env, PaintedEnv)
            assert (env.lane, env.unwrapped, env.action_space) == (3, base, base.action_space)
            play_steps(gym.wrappers.RecordEpisodeStatistics(env), 2)
        assert [clip.partial for clip in wandb_rlvideo.clips()] == [True]

    @pytest.mark.parametrize("clone", [copy.deepcopy, lambda env: pickle.loads(pickle.dumps(env))])
    def test_copies_are_independent_and_not_filmed(self, clone):
        env = Clipped(record(Clipped(made())))
        play_steps(env, 2)
        play(clone(env), 2)
        for _ in range(3):
            env.step(0)
        assert [stamps(clip.path) for clip in stored()] == [whole_episode(0, 5)]
        assert numbers(stored()) == [(5, 0, 10.0, 5)]

    def test_close_leaves_the_env_as_it_was(self):
        inner = made()
        before = set(vars(inner))
        env = record(Clipped(inner))
        play(env)
        env.close()
        assert set(vars(inner)) == before

    def test_clips_are_frozen(self):
        play(record(PaintedEnv()))
        with pytest.raises(dataclasses.FrozenInstanceError):
            stored()[0].episode = 3


@pytest.mark.parametrize(
    ("options", "error", "words"),
    [
        ({"every_steps": 0}, ValueError, "every_steps must be a whole number of at least 1, got 0"),
        ({"every_steps": 2.5}, ValueError, "got 2.5"),
        ({"every_episodes": "5"}, TypeError, "every_episodes .* got '5'"),
        ({"every_seconds": float("nan")}, ValueError, "every_seconds .* above 0"),
        ({"episodes": True}, TypeError, "episodes"),
        ({"max_frames": -1}, ValueError, "max_frames"),
        ({"frames": "rgb"}, ValueError, "'render', 'obs', 'substeps' or a function"),
        ({"frames": "obs"}, ValueError, "hold no image"),
        ({"frames": lambda: 0}, TypeError, "lambda obs"),
        ({"env_index": 1}, ValueError, "from 0 to 0, got 1"),
        ({"env_index": "every"}, ValueError, '"all"'),
        ({"fps": 0}, ValueError, "fps"),
        ({"scale": 1.5}, ValueError, "scale"),
        ({"overlay": "yes"}, ValueError, "overlay"),
        ({"keep": "good"}, ValueError, "'best', 'worst'"),
        ({"step": 5}, TypeError, "lambda: global_step"),
        ({"run": "abc123"}, TypeError, "wandb.init"),
        ({"run": wandb}, TypeError, "wandb.init"),
        ({"commit": "no"}, TypeError, "True or False"),
        ({"max_disk_mb": 0}, ValueError, "max_disk_mb"),
        ({"directory": 3}, TypeError, "directory must be a path"),
        ({"directory": __file__}, ValueError, "not a writable folder"),
        *[({"key": key}, ValueError, "key must") for key in ("", "a[0]", "a*", "../a", "_step")],
        ({"key": "a" * 500}, ValueError, "at most 160 bytes"),
    ],
)
def test_wrong_arguments_raise_at_set_up(options, error, words):
    with pytest.raises(error, match=words):
        record(PaintedEnv(), **options)


def test_an_env_that_cannot_render_names_the_fix():
    with pytest.raises(ValueError, match='render_mode="rgb_array"'):
        record(Blind())


def test_an_unknown_object_lists_what_is_supported():
    with pytest.raises(TypeError, match=r"Gymnasium.*SB3.*envpool.*PettingZoo.*got 'CartPole-v1'"):
        record("CartPole-v1")
