"""`frame_stride=`. What it does on each env API is in the contract."""

import gymnasium as gym
import imageio_ffmpeg
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from support.contract import Goal, steps_in
from support.painted import (
    SIDE,
    Lives,
    PaintedEnv,
    Skip,
    decode,
    paint,
    play,
    play_steps,
    read_stamp,
    stamps,
)
from support.runs import command, history, numbers, stored, write_script
from wandb_rlvideo import Recorder, record


def rate(clip):
    reader = imageio_ffmpeg.read_frames(str(clip.path))
    fps = next(reader)["fps"]
    reader.close()
    return fps


@settings(max_examples=25)
@given(
    lengths=st.lists(st.integers(1, 14), min_size=1, max_size=3),
    stride=st.integers(1, 5),
    wrapper=st.sampled_from(["none", "skip", "substeps", "lives"]),
    is_vector=st.booleans(),
)
def test_it_renders_what_it_shows_and_no_more(
    tmp_path_factory, lengths, stride, wrapper, is_vector
):
    def film(**options):
        base, folder = PaintedEnv(lengths), tmp_path_factory.mktemp("store")
        env = {"none": base, "lives": Lives(base, 50)}.get(wrapper) or Skip(base)
        if is_vector:
            env = gym.vector.SyncVectorEnv([lambda env=env: env])
        frames = "substeps" if wrapper == "substeps" else "render"
        env = record(env, folder, frames=frames, episodes=len(lengths), **options)
        env.reset()
        while base.episode < len(lengths):
            if any(env.step([0] if is_vector else 0)[2:4]) and not is_vector:
                env.reset()
        env.close()
        (clip,) = stored(folder)
        return clip, base.renders

    (full, _), (clip, renders) = film(), film(frame_stride=stride)
    episodes = [[s for s in stamps(full.path) if s[1] == n] for n in range(len(lengths))]
    wanted = [stamp for each in episodes for stamp in sorted({*each[::stride], each[-1]})]
    assert stamps(clip.path) == wanted
    assert renders == clip.frames == len(wanted)
    assert numbers([clip]) == numbers([full])


def test_the_clip_plays_as_long_unless_a_rate_is_given():
    play(record(PaintedEnv([64]), frame_stride=4))
    stored()
    play(record(PaintedEnv([64]), frame_stride=4, fps=20))
    assert [rate(clip) for clip in stored()] == [32 / 4, 20]


def test_a_lost_life_adds_no_frame():
    env = record(Lives(base := PaintedEnv([21]), 5), frame_stride=4)
    play(env, 5)
    (clip,) = stored()
    assert steps_in(clip) == [0, 4, 8, 12, 16, 20, 21]
    assert base.renders == 7


@pytest.mark.parametrize("ending", ["reset", "close"])
def test_a_clip_that_is_cut_off_ends_on_its_last_step(ending):
    play_steps(env := record(PaintedEnv([99]), frame_stride=4), 6)
    getattr(env, ending)()
    (clip,) = stored()
    assert (steps_in(clip), clip.global_step, clip.partial) == ([0, 4, 6], 6, ending == "close")


def test_a_grid_that_is_reset_shows_no_tile_of_the_next_episode():
    envs = gym.vector.SyncVectorEnv([lambda: PaintedEnv([99])] * 2)
    envs = record(envs, env_index="all", frame_stride=4, scale=1)
    envs.reset()
    for _ in range(7):
        envs.step([0, 0])
    envs.reset()
    frames = decode(stored()[0].path)
    assert [read_stamp(frame[:, SIDE:]) for frame in frames] == [(0, 0, 0), (0, 0, 4)]


def test_an_observation_that_the_next_reset_overwrites():
    class OneBuffer(PaintedEnv):
        buffer = paint(0, 0, 0)

        def observe(self):
            self.buffer[:] = super().observe()
            return self.buffer

    play(record(Goal(OneBuffer(pixels=True)), frames="obs", frame_stride=3), 2)
    assert stamps(stored()[0].path) == [(0, 0, 0), (0, 0, 2)]


def test_max_frames_counts_those_that_are_shown():
    env = record(
        base := PaintedEnv([99]), frame_stride=4, max_frames=3, mid_episode=True, every_steps=30
    )
    play_steps(env, 50)
    assert [(steps_in(c), c.global_step) for c in stored()] == [([0, 4, 8], 8), ([30, 34, 38], 38)]
    assert base.renders == 6


@pytest.mark.parametrize("options", [{}, {"max_frames": 3}, {"episodes": 2}])
def test_a_replay_shows_the_same_frames(options):
    for folder, mode in (("live", "rgb_array"), ("replayed", None)):
        env = gym.make("Walk-v0", render_mode=mode)
        env.reset(seed=0)
        env = record(env, folder, frame_stride=4, replay=not mode, **options)
        play(env, 2)
        env.close()
    (live,), (replayed,) = stored("live"), stored("replayed")
    assert (replayed.caption, replayed.frames, rate(replayed)) == (live.caption, live.frames, 8)
    assert np.array_equal(decode(replayed.path), decode(live.path))


@pytest.mark.parametrize("way", ["add", "add with last", "extend", "episode", "episode with last"])
def test_a_recorder_renders_only_what_it_shows(way):
    drawn, last = [], 10 if "last" in way else None
    with Recorder(lambda n: drawn.append(n) or paint(0, 0, n), frame_stride=4) as recorder:
        if way == "extend":
            recorder.extend([0, 1, 2], [1] * 3, [False] * 3)
            recorder.extend(list(range(3, 10)), [1] * 7, [False] * 6 + [True])
        elif "episode" in way:
            recorder.episode(list(range(10 + bool(last))), [1] * 10)
        else:
            for n in range(10):
                recorder.add(n, 1, n == 9, last=last)
    (clip,) = stored()
    assert steps_in(clip) == drawn == [0, 4, 8, last or 9]
    assert (clip.episode_return, clip.episode_length, rate(clip)) == (10, 10, 30 / 4)


def test_the_flag():
    name = write_script("wandb.init(); play(made(lengths=[9]))")
    command("run", "--record", "--frame-stride", 4, name)
    (clip,) = history().clips()
    assert (steps_in(clip), clip.numbers) == ([0, 4, 8, 9], (9, 0, 18, 9))


@pytest.mark.parametrize("stride", [0, -1, 2.5, "4", None, True])
def test_a_wrong_stride_is_refused(stride):
    with pytest.raises((TypeError, ValueError), match="frame_stride"):
        record(PaintedEnv(), frame_stride=stride)
