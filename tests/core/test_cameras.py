"""Several cameras in one clip, and depth."""

import gymnasium as gym
import numpy as np
import pytest

from support.painted import SIDE, PaintedEnv, decode, paint, play, read_stamp, whole_episode
from support.runs import notices, stored
from wandb_rlvideo import Recorder, record

NO_PICTURES = [(64, 64, 2), (2, 5, 7), (8, 8, 8, 2), (1, 512, 3)]


def tiles(clip, count):
    """Each camera's frames, without the title above them."""
    return np.split(decode(clip.path)[:, -SIDE:], count, axis=2)


def cameras(group):
    class Cameras(PaintedEnv):
        def render(self):
            return group([paint(lane, self.episode, self.steps) for lane in range(3)])

    return Cameras()


@pytest.mark.parametrize(
    "group",
    [
        list,
        tuple,
        lambda views: dict(zip(("front", "side", "wrist"), views, strict=True)),
        lambda views: {"front": views[0], "arm": {"a": views[1], "b": views[2]}, "joints": [0.5]},
        lambda views: dict(enumerate([*views, *map(np.ones, NO_PICTURES)])),
    ],
    ids=["list", "tuple", "dict", "nested, with numbers", "beside other arrays"],
)
def test_cameras_are_tiles_under_their_titles(group):
    play(record(cameras(group), scale=1))
    (clip,) = stored()
    seen = [[read_stamp(frame) for frame in tile] for tile in tiles(clip, 3)]
    assert seen == [whole_episode(0, 5, lane) for lane in range(3)]
    titles = np.split(decode(clip.path)[0, :-SIDE].astype(int), 3, axis=1)
    assert all(np.ptp(title) > 100 for title in titles)
    assert np.abs(titles[0] - titles[1]).max() > 60


def test_a_vector_env_gives_the_cameras_of_the_followed_sub_env():
    envs = gym.vector.SyncVectorEnv([PaintedEnv, lambda: cameras(tuple)])
    envs = record(envs, env_index=1, scale=1)
    envs.reset()
    envs.step([0, 0])
    envs.close()
    assert [read_stamp(tile[1]) for tile in tiles(stored()[0], 3)] == [(n, 0, 1) for n in range(3)]


def test_a_camera_that_misses_a_frame_keeps_its_place_and_a_small_one_is_enlarged():
    small = paint(1, 0, 0)[::2, ::2]
    with Recorder(lambda views: views, scale=1) as recorder:
        recorder.episode([{"a": paint(0, 0, 1), "b": small}, {"b": small}])
    first, second = tiles(stored()[0], 2)
    assert [read_stamp(frame) for frame in first] == [(0, 0, 1), (0, 0, 0)]
    assert [read_stamp(frame) for frame in second] == [(1, 0, 0)] * 2


@pytest.mark.parametrize(
    ("picture", "words"),
    [({"joints": np.zeros(3)}, "must hold a picture"), ([paint(0, 0, 0)] * 65, "limit of 64")],
)
def test_no_camera_or_too_many(picture, words, as_for_users, capsys):
    play(record(PaintedEnv(), frames=lambda _: picture))
    assert stored() == []
    assert words in notices(capsys.readouterr().err)[0]


def scene(near, far, ball):
    """A floor that falls away upwards, and a ball in the lower left corner."""
    depth = np.linspace(far, near, SIDE, dtype=np.float32)[:, None].repeat(SIDE, 1)
    depth[-16:, :16] = ball
    return depth


def filmed(pictures):
    with Recorder(lambda picture: picture, scale=1) as recorder:
        recorder.episode(pictures)
    return decode(stored()[0].path).astype(int)[:, -SIDE:, -SIDE:]


@pytest.mark.parametrize(
    ("near", "far", "form"),
    [
        (1.5, 9, np.asarray),
        (2, 90, lambda depth: depth[..., None]),
        (0.97, 0.999, np.asarray),
        (600, 4000, np.uint16),
        (0.2, 0.8, lambda depth: {"wrist_depth": depth}),
        (30, 200, lambda depth: (paint(0, 0, 0), depth)),
    ],
    ids=["metres", "a far horizon", "OpenGL's buffer", "millimetres", "named", "beside colour"],
)
def test_a_depth_keeps_its_colour_through_the_clip(near, far, form):
    first, second = filmed([form(scene(near, far, ball)) for ball in (near, 1.001 * far)])
    floor = np.s_[:, 32:]
    assert np.abs(first[floor] - second[floor]).mean() < 4
    assert first[-4, 48].sum() - first[4, 48].sum() > 300  # near is bright
    assert first[32, 48, 0] - first[32, 48, 2] > 80  # and it is not grey
    assert first[-8, 8].sum() - second[-8, 8].sum() > 300


@pytest.mark.parametrize("miss", [0, np.inf, np.nan])
def test_a_miss_is_black_and_leaves_the_stretch(miss):
    (frame,) = filmed([{"depth": scene(1, 3, miss)}])
    assert frame[-8, 8].max() < 12
    assert frame[-4, 48].sum() - frame[4, 48].sum() > 300


@pytest.mark.parametrize(("low", "high"), [(0, 1), (0, 140.5), (20.5, 255)])
def test_a_grey_picture_of_floats_stays_grey(low, high):
    (frame,) = filmed([scene(low, high, low)])
    assert np.ptp(frame, axis=-1).max() < 10
