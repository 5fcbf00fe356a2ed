"""Where a picture comes from, and that it shows what happened."""

import importlib

import gymnasium as gym
import numpy as np
import pytest

from support.painted import (
    Blind,
    PaintedEnv,
    decode,
    play,
    psnr,
    stamps,
    stream_info,
    whole_episode,
)
from support.runs import notices, stored
from wandb_rlvideo import Recorder, monitor, record


class NeedsItsMode(PaintedEnv):
    metadata = {"render_modes": ["human", "ansi", "rgb_array"], "render_fps": 32}

    def render(self):
        return super().render() if self.render_mode == "rgb_array" else None


@pytest.mark.parametrize("mode", [None, "human", "ansi"])
def test_an_env_is_asked_for_an_array_for_the_length_of_our_call(mode):
    env = record(gym.Wrapper(NeedsItsMode(render_mode=mode)))
    play(env)
    assert stamps(stored()[0].path) == whole_episode(0, 5)
    assert (env.render_mode, env.render()) == (mode, None)


def test_the_picture_outlasts_what_is_put_back_and_a_void_font_is_made_again():
    class Drawing(PaintedEnv):
        font, fonts, canvas = None, [], None

        def render(self):
            if self.font is None:
                self.fonts.append(font := ["valid"])
                self.font = font
            assert self.font == ["valid"]
            self.canvas[:] = super().render()
            return self.canvas

    env = Drawing(render_mode=None)
    env.canvas = np.zeros((64, 64, 3), np.uint8)
    play(record(env), after_step=lambda: env.steps == 2 and env.fonts[0].clear())
    assert stamps(stored()[0].path) == whole_episode(0, 5)
    assert (len(env.fonts), env.font, env.canvas.any()) == (2, None, False)


def test_beneath_a_wrapper_that_shows_a_window():
    play(record(gym.wrappers.HumanRendering(PaintedEnv())))
    assert stamps(stored()[0].path) == whole_episode(0, 5)


def test_observations_stand_in_for_a_render_that_never_works(capsys):
    class NoPygame(PaintedEnv):
        def render(self):
            return importlib.import_module("no pygame").picture()

    play(record(NoPygame(pixels=True, render_mode=None)))
    assert stamps(stored()[0].path) == whole_episode(0, 5)
    assert "no pygame" in notices(capsys.readouterr().err)[0]


def test_a_random_map_is_the_one_that_was_played():
    monitor(record=True)
    play(env := gym.make("FrozenLake-v1", map_name=None, max_episode_steps=2))
    twin = gym.make("FrozenLake-v1", desc=env.unwrapped.desc, render_mode="rgb_array")
    twin.reset()
    assert psnr(decode(stored()[0].path)[0], twin.render()) > 28


def stacked_features(env):
    space = gym.spaces.Box(0, 1, (12,))
    env = gym.wrappers.TransformObservation(env, lambda _: np.ones(12, np.float32), space)
    return gym.wrappers.FrameStackObservation(env, 8)


def test_a_stack_of_feature_vectors_is_no_picture():
    monitor(record=True)
    play(stacked_features(NeedsItsMode(render_mode=None)))
    assert stamps(stored()[0].path) == whole_episode(0, 5)
    with pytest.raises(ValueError, match="hold no image"):
        record(stacked_features(Blind()))


def halves(left, right, dtype, channels=()):
    picture = np.full((32, 32, *channels), left, dtype)
    picture[:, 16:] = right
    return picture


def shades_of_the_right_half(pictures):
    Recorder().episode(pictures)
    return decode(stored()[-1].path)[:, 128, 200].mean(axis=1)


@pytest.mark.parametrize("channels", [(), (3,)])
@pytest.mark.parametrize("odd_frame", [0, 1])
def test_one_pixel_that_overshoots_darkens_nothing(channels, odd_frame):
    pictures = [halves(0, 0.5, float, channels) for _ in range(3)]
    pictures[odd_frame][0, 0] = 2.1
    assert shades_of_the_right_half(pictures) == pytest.approx([128] * 3, abs=4)


@pytest.mark.parametrize("channels", [(), (3,)])
@pytest.mark.parametrize("dtype", [np.int64, np.uint8, np.float32])
def test_a_grid_of_small_numbers_has_one_scale_on_which_it_can_be_seen(dtype, channels):
    pictures = [halves(0, value, dtype, channels) for value in (0, 1, 3, 2)]
    assert shades_of_the_right_half(pictures) == pytest.approx([0, 85, 255, 170], abs=4)


@pytest.mark.parametrize("dtype", [np.int64, np.uint8, np.float32])
def test_a_fade_from_black_is_not_brightened(dtype):
    pictures = [halves(0, value, dtype, (3,)) for value in (1, 9, 200, 1)]
    assert shades_of_the_right_half(pictures) == pytest.approx([1, 9, 200, 1], abs=4)


def test_nor_does_a_fade_that_outlasts_our_look_ahead_leave_the_rest_white(monkeypatch):
    monkeypatch.setattr("wandb_rlvideo._video.encoder._LOOK_AHEAD_BYTES", 1)
    pictures = [halves(0, value, np.float32, (3,)) for value in (5, 100, 200, 20)]
    assert shades_of_the_right_half(pictures)[1:] == pytest.approx([100, 200, 20], abs=4)


def test_a_moving_pole_leaves_no_traces():
    env, pictures = gym.make("CartPole-v1", render_mode="rgb_array").unwrapped, []
    env.reset()
    for time in np.linspace(0, 8, 120):
        env.state = time / 8, 0, 0.06 * np.sin(3 * time), 0
        pictures.append(env.render())
    Recorder().episode(pictures)
    behind_the_pole = decode(stored()[0].path)[-1, 160:270, 280:400]
    assert pictures[-1][160:270, 280:400].min() == 255
    assert behind_the_pole.min() >= 250


@pytest.mark.parametrize(("declared", "dt", "fps"), [(None, 0.1, 5), (32, 0.1, 32), (None, 60, 30)])
def test_a_time_step_stands_in_for_a_rate_that_is_not_declared(declared, dt, fps):
    env = gym.make("Painted-v0", lengths=[8], render_mode="rgb_array", disable_env_checker=True)
    env.unwrapped.metadata, env.unwrapped.dt = {"render_fps": declared}, dt
    play(record(gym.wrappers.MaxAndSkipObservation(env, 2)))
    assert f" {fps} fps" in stream_info(stored()[0].path)
