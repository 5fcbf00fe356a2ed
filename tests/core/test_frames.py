"""The forms that a frame can take, and the picture that comes out."""

import numpy as np
import pytest
from PIL import Image

from support.painted import (
    PaintedEnv,
    decode,
    paint,
    play,
    psnr,
    stamps,
    stream_info,
    whole_episode,
)
from support.runs import notices, stored
from wandb_rlvideo import record
from wandb_rlvideo._envs.pictures import PictureReader
from wandb_rlvideo._video.frames import to_frame

PICTURE = paint(5, 1234, 4321)[:48]


class Showing(PaintedEnv):
    def __init__(self, picture):
        super().__init__(lengths=[2])
        self.render = lambda: picture


def filmed(picture, **options):
    play(record(Showing(picture), **options))
    return decode(stored()[-1].path)


FORMS = {
    "HW": PICTURE[..., 0],
    "HW1": PICTURE[..., :1],
    "CHW": PICTURE.transpose(2, 0, 1),
    "RGBA": np.dstack([PICTURE, np.full(PICTURE.shape[:2], 255, np.uint8)]),
    "float 0-1": PICTURE / 255,
    "float 0-255": PICTURE.astype(np.float32),
    "int64": PICTURE.astype(np.int64),
    "bool": PICTURE > 0,
    "strided": PICTURE.repeat(2, axis=1)[:, ::2],
    "column-major": np.asfortranarray(PICTURE),
    "batch of one": PICTURE[None],
    "PIL": Image.fromarray(PICTURE),
    "PIL palette": Image.fromarray(PICTURE).convert("P"),
}


@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
def test_every_form_gives_the_same_picture(form):
    assert np.array_equal(to_frame(form), PICTURE)
    assert psnr(filmed(form, scale=1)[1], PICTURE) > 35


@pytest.mark.parametrize("bad", [np.zeros(5), np.zeros((9, 9, 9)), "text", np.zeros((0, 8, 3))])
def test_what_is_no_picture_is_named(bad):
    with pytest.raises(ValueError, match="HxW, HxWxC or CxHxW"):
        to_frame(bad)


def test_odd_sizes_are_padded_not_cut():
    picture = np.zeros((75, 101, 3), np.uint8)
    picture[-1] = picture[:, -1] = 255
    frames = filmed(picture, scale=1)
    assert frames.shape == (3, 76, 102, 3)
    assert min(frames[0, 74, :100].min(), frames[0, :74, 100].min()) > 200
    assert "yuv420p" in stream_info(stored()[0].path)


def test_auto_scale_keeps_the_colours_of_pixel_art():
    palette = np.array([[228, 111, 111], [0, 28, 136], [210, 164, 74]], np.uint8)
    art = palette[np.random.default_rng(0).integers(3, size=(64, 64))]
    enlarged, plain = filmed(art)[0], filmed(art, scale=1)[0]
    assert enlarged.shape == (256, 256, 3)
    assert psnr(enlarged[2::4, 2::4], art) > psnr(plain, art) + 8


def test_large_frames_are_not_enlarged_and_4k_works():
    assert filmed(np.full((2160, 3840, 3), 99, np.uint8)).shape == (3, 2160, 3840, 3)


@pytest.mark.parametrize(
    ("metadata", "options", "expected"),
    [
        ({}, {}, "30 fps"),
        ({"render_fps": None}, {}, "30 fps"),
        ({"render_fps": 50}, {}, "50 fps"),
        ({"render_fps": 50}, {"fps": 12.5}, "12.50 fps"),
    ],
)
def test_playback_rate(metadata, options, expected):
    env = PaintedEnv()
    env.metadata = metadata
    play(record(env, **options))
    assert expected in stream_info(stored()[0].path)
    assert stamps(stored()[0].path) == whole_episode(0, 5)


@pytest.mark.parametrize("fps", [125, 250])
def test_large_frames_at_a_rate_near_a_standard_one_are_all_kept(fps):
    env = Showing(PICTURE.repeat(10, 0).repeat(8, 1))
    env.lengths = [59]
    play(record(env, fps=fps))
    assert len(decode(stored()[0].path)) == 60
    assert f"{fps} fps" in stream_info(stored()[0].path)


GREY, OLDER = PICTURE[..., 0], np.zeros_like(PICTURE)


@pytest.mark.parametrize(
    "observation",
    [
        GREY,
        PICTURE.transpose(2, 0, 1),
        np.stack([OLDER[..., 0]] * 3 + [GREY]),
        np.dstack([OLDER, GREY]),
        np.stack([OLDER, PICTURE]),
        np.dstack([OLDER, OLDER, OLDER, PICTURE]),
        np.concatenate([OLDER, PICTURE], axis=2).transpose(2, 0, 1),
    ],
)
def test_the_newest_picture_of_an_observation_is_shown(observation):
    assert np.array_equal(to_frame(PictureReader(["a"]).newest({"a": observation})), PICTURE)


def test_the_alpha_channel_of_an_observation_is_not_taken_for_the_newest_of_a_stack():
    assert np.array_equal(PictureReader([]).newest(FORMS["RGBA"]), PICTURE)


def test_clips_that_are_blank_throughout_get_one_notice(capsys):
    filmed(PICTURE)
    assert notices(capsys.readouterr().err) == []
    for _ in range(2):
        filmed(np.zeros_like(PICTURE))
    (notice,) = notices(capsys.readouterr().err)
    assert "SDL_VIDEODRIVER" in notice
