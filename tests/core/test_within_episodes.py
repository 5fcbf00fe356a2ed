"""`frames="substeps"` and `mid_episode=True`. The contract has both for each env API."""

import gymnasium as gym
import imageio_ffmpeg
import numpy as np
import pytest

from support.painted import PaintedEnv, made, paint, play, play_steps, stamps, whole_episode
from support.runs import finish, numbers, stored
from wandb_rlvideo import Recorder, record


class Chunks(gym.Wrapper):
    def __init__(self, env):
        super().__init__(env)
        self.metadata = env.metadata | {"render_fps": env.metadata["render_fps"] / 8}

    def step(self, action):
        results = [self.env.step(action) for _ in range(8)]
        return results[-1][0], sum(result[1] for result in results), *results[-1][2:]


class At30Hz(PaintedEnv):
    metadata = PaintedEnv.metadata | {"render_fps": 30}


def test_substeps_play_in_real_time(run):
    play(record(Chunks(At30Hz([96])), frames="substeps"))
    (clip,) = finish(run).clips()
    assert clip.numbers == (12, 0, 192, 96)
    assert stamps(clip.path) == whole_episode(0, 96)
    assert imageio_ffmpeg.count_frames_and_secs(str(clip.path))[1] == pytest.approx(3.2, abs=0.04)


def test_substeps_are_not_rendered_between_clips():
    env = record(Chunks(made(lengths=[16])), frames="substeps")
    play(env, 3)
    assert env.unwrapped.renders == 17


def test_max_frames_counts_substeps():
    play(record(Chunks(made(lengths=[32])), frames="substeps", max_frames=11))
    (clip,) = stored()
    assert (stamps(clip.path), clip.partial) == (whole_episode(0, 10), True)


def test_a_task_that_never_ends_gives_partial_clips_on_schedule(run):
    play_steps(record(made(lengths=[999]), every_steps=20, mid_episode=True, max_frames=4), 50)
    clips = finish(run).clips()
    assert [stamps(c.path) for c in clips] == [whole_episode(0, n + 3)[n:] for n in (0, 20, 40)]
    assert [clip.numbers for clip in clips] == [(n + 3, 0, None, None) for n in (0, 20, 40)]
    assert all(clip.caption.endswith("partial") for clip in clips)


def test_an_episode_that_ends_in_the_clip_gives_it_its_whole_numbers():
    env = record(made(lengths=[12]), mid_episode=True, max_frames=6)
    play(env, after_step=lambda: env.unwrapped.steps == 8 and env.request_clip())
    first, second = stored()
    assert (first.partial, second.partial) == (True, False)
    assert numbers([second]) == [(12, 0, 24, 12)]
    assert stamps(second.path) == whole_episode(0, 12)[9:]


def test_a_recorder_starts_in_mid_call():
    with Recorder(every_steps=10, mid_episode=True, max_frames=3) as recorder:
        for start in range(0, 24, 8):
            pictures = [paint(0, 0, n) for n in range(start, start + 8)]
            recorder.extend(pictures, np.ones(8), np.zeros(8))
    assert [stamps(c.path) for c in stored()] == [whole_episode(0, n + 2)[n:] for n in (0, 10, 20)]


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"mid_episode": True}, "max_frames"),
        ({"mid_episode": True, "max_frames": 9, "keep": "best"}, "keep"),
        ({"mid_episode": True, "max_frames": 9, "replay": True}, "replay"),
        ({"frames": "substeps", "replay": True}, "replay"),
    ],
)
def test_what_cannot_be_combined_is_refused(options, words):
    with pytest.raises(ValueError, match=words):
        record(made(), **options)
