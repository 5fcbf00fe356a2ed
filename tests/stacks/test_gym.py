"""OpenAI gym, 0.22 to 0.26, beside Gymnasium."""

import gym
import gymnasium
import pytest
import wandb
from gym.wrappers.monitoring.video_recorder import VideoRecorder

from support.old_gym import cartpole, play_gym
from support.painted import decode, made, play
from support.runs import finish, notices, numbers, stored
from wandb_rlvideo import monitor, record


@pytest.mark.parametrize("monitor_first", [True, False])
def test_both_libraries_record_video_is_logged(monitor_first):
    if monitor_first:
        monitor()
    run = wandb.init(monitor_gym=True)
    monitor()
    old = gym.wrappers.RecordVideo(cartpole(), "old")
    lengths = [play_gym(old) for _ in range(2)]
    old.close()
    new = gymnasium.wrappers.RecordVideo(made(), "new")
    play(new)
    new.close()

    first, second = lengths
    total = first + second
    expected = [(first, 0, first, first), (total, 1, second, second), (total + 5, 0, 10, 5)]
    assert finish(run).numbers() == expected


@pytest.mark.parametrize(
    "stated", [[{"r": 3.0, "l": 30}, {"r": 5.0, "l": 40}], {"r": [3.0, 5.0], "l": [30, 40]}]
)
def test_video_recorder_takes_the_episodes_in_its_metadata(stated):
    monitor()
    env = cartpole()
    env.reset()
    recorder = VideoRecorder(env, path="mine.mp4")
    for _ in range(3):
        recorder.capture_frame()
    recorder.metadata["episodes"] = stated
    recorder.close()
    recorder.close()
    assert [(clip.episode_return, clip.episode_length) for clip in stored()] == [(4.0, 35)]


def test_video_recorder_with_no_frames_gets_one_warning(capsys):
    monitor()
    VideoRecorder(cartpole(), path="mine.mp4").close()
    assert stored() == []
    assert len(notices(capsys.readouterr().err)) == 1


def test_record():
    env = record(cartpole())
    assert isinstance(env, gym.Env)
    length = play_gym(gym.Wrapper(env))
    (clip,) = stored()
    assert numbers([clip]) == [(length, 0, length, length)]
    assert decode(clip.path).shape == (length + 1, 400, 600, 3)


def test_record_knows_a_time_limit():
    play_gym(record(gym.wrappers.TimeLimit(cartpole(), 3)))
    assert [(c.episode_length, c.terminated, c.truncated) for c in stored()] == [(3, False, True)]


def test_record_on_a_vector_env():
    envs = record(gym.vector.SyncVectorEnv([cartpole, cartpole]))
    envs.reset()
    length = 1
    while not envs.step([0, 0])[2][0]:
        length += 1
    assert numbers(stored()) == [(2 * length, 0, length, length)]
    assert len(decode(stored()[0].path)) == length + 1


def test_a_recorder_that_is_dropped_in_mid_episode_keeps_its_numbers():
    monitor()
    env = gym.wrappers.RecordVideo(cartpole(), "videos")
    length = play_gym(env)
    env.reset()
    env.step(0)
    del env
    assert numbers(stored()) == [(length, 0, length, length), (length + 1, 1, None, None)]


def test_unasked_with_no_render_mode():
    monitor(record=True)
    length = play_gym(gym.make("CartPole-v1"))
    (clip,) = stored()
    assert numbers([clip]) == [(length, 0, length, length)]
    assert len(decode(clip.path)) == length + 1
