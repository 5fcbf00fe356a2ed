"""wandb_rlvideo.RecordVideo, and `fast=True`."""

import copy
import inspect
import pickle
from pathlib import Path

import cloudpickle
import gymnasium as gym
import pytest

from support.painted import (
    Clipped,
    PaintedEnv,
    Skip,
    decode,
    made,
    play,
    play_steps,
    read_stamp,
    stamps,
    stream_info,
    whole_episode,
)
from support.runs import finish, notices
from wandb_rlvideo import RecordVideo, monitor


def videos(folder="videos"):
    return {file.name: stamps(file) for file in Path(folder).iterdir()}


def test_its_default_schedule_names_and_frames():
    env = RecordVideo(PaintedEnv(lengths=[3]), "videos")
    play(env, 10)
    env.close()
    assert videos() == {f"rl-video-episode-{n}.mp4": whole_episode(n, 3) for n in (0, 1, 8)}
    assert not Path("wandb").exists()


def test_step_triggers_and_a_fixed_length_run_across_episodes():
    env = RecordVideo(
        PaintedEnv(), "videos", step_trigger=lambda n: n == 3, video_length=3, name_prefix="a"
    )
    play(env, 3)
    env.close()
    assert videos() == {"a-step-3.mp4": [(0, 0, 4), (0, 0, 5), (0, 1, 0), (0, 1, 1)]}


def test_starting_and_stopping_by_hand():
    env = RecordVideo(PaintedEnv(lengths=[9]), "videos", episode_trigger=lambda n: False)
    play_steps(env, 2)
    for name in ("-y 50% 'odd': näme", "second"):
        env.start_recording(name)
        assert env.recording
        env.step(0)
        env.step(0)
    env.stop_recording()
    assert not env.recording
    env.step(0)
    env.close()
    assert videos() == {
        "-y 50% 'odd': näme.mp4": [(0, 0, 3), (0, 0, 4)],
        "second.mp4": [(0, 0, 5), (0, 0, 6)],
    }


def test_it_takes_every_argument_that_gymnasiums_does():
    theirs = inspect.signature(gym.wrappers.RecordVideo.__init__).parameters
    assert theirs.keys() <= inspect.signature(RecordVideo.__init__).parameters.keys()
    with pytest.raises(ValueError, match='render_mode="rgb_array"'):
        RecordVideo(PaintedEnv(render_mode=None), "videos")


@pytest.mark.parametrize("monitored", [True, False])
def test_its_files_are_logged_once(run, monitored):
    if monitored:
        monitor()
    env = RecordVideo(Clipped(made(lengths=[5, 8])), "videos")
    play(env, 2)
    logged = finish(run)
    assert logged.numbers() == [(5, 0, 10, 5), (13, 1, 16, 8)]
    on_disk = [file.read_bytes() for file in sorted(Path("videos").iterdir())]
    assert [clip.path.read_bytes() for clip in logged.clips()] == on_disk


def test_fast_substitutes_it_until_the_handle_is_closed(run):
    stock = gym.wrappers.RecordVideo
    with monitor(fast=True, key="agent", exclude="*episode-1*"):
        env = Skip(gym.wrappers.RecordVideo(made(lengths=[500, 4]), "videos"))
        assert isinstance(env.env, RecordVideo)
        play(env, 2)
        env.close()
    assert gym.wrappers.RecordVideo is stock
    (clip,) = finish(run).clips("agent")
    assert clip.numbers == (125, 0, 1000, 500)
    assert stamps(clip.path) == whole_episode(0, 500)
    assert len(videos()) == 2


def test_a_copy_does_not_disturb_the_video():
    env = RecordVideo(made(), "videos")
    play_steps(env, 2)
    copy.deepcopy(env).step(0)
    env.step(0)
    env.close()
    assert videos() == {"rl-video-episode-0.mp4": whole_episode(0, 3)}


def test_it_takes_an_env_that_record_refuses():
    batched = PaintedEnv()
    batched.num_envs = 8
    with RecordVideo(batched, "videos") as env:
        play(env)
    assert videos() == {"rl-video-episode-0.mp4": whole_episode(0, 5)}


def play_and_move_the_files(env):
    for episode in range(2):
        play(env)
        env.reset()
        for file in Path("videos").glob("rl-video*"):
            file.rename(f"videos/moved-{episode}-{file.name}")


def play_and_read_the_counters(env):
    seen = []
    note = lambda: seen.append((env.recording, env.episode_id, env.step_id))  # noqa: E731
    play(env, 3, after_step=note)
    return seen


def play_and_capture_between_steps(env):
    capture = getattr(env, "_capture_frame", None) or (lambda: env.video_recorder.capture_frame())
    play(env, after_step=lambda: env.unwrapped.steps == 2 and capture())
    env.reset()


def play_and_count_the_frames(env):
    play_steps(env, 3)
    frames = env.recorded_frames
    count = frames if isinstance(frames, int) else len(frames)
    env.step(0), env.step(0), env.reset()
    return count


def play_and_copy(env):
    play(env)
    env.reset()
    env.reset()
    return [type(each) for each in (copy.deepcopy(env), pickle.loads(cloudpickle.dumps(env)))]


def play_and_rename_the_video(env):
    play(env)
    env._video_name = "won"
    env.reset()


def play_and_drop_a_frame(env):
    play(env)
    if isinstance(env.recorded_frames, list):
        del env.recorded_frames[0]
    env.reset()


@pytest.mark.parametrize(
    "use",
    [
        play_and_move_the_files,
        play_and_read_the_counters,
        play_and_capture_between_steps,
        play_and_count_the_frames,
        play_and_copy,
        play_and_rename_the_video,
        play_and_drop_a_frame,
    ],
)
def test_what_scripts_do_with_the_stock_class_gives_the_same_with_fast(use):
    def outcome(name):
        env = gym.wrappers.RecordVideo(made(), "videos", disable_logger=True)
        result = use(env)
        env.close()
        files = Path("videos").rename(name).glob("*.mp4")
        return result, {file.name: stamps(file) for file in files}, isinstance(env, RecordVideo)

    *stock, _ = outcome("stock")
    monitor(fast=True)
    *fast, is_ours = outcome("fast")
    assert is_ours
    assert fast == stock
    assert stock[1]


def test_a_subclass_keeps_the_stock_class_and_is_logged(run, capsys):
    monitor(fast=True)

    class Mine(gym.wrappers.RecordVideo):
        pass

    with Mine(made(), "videos") as env:
        assert not isinstance(env, RecordVideo)
        play(env)
    assert finish(run).numbers() == [(5, 0, 10, 5)]
    assert "its subclass Mine" in notices(capsys.readouterr().err)[0]


def test_a_subclass_of_ours_may_change_the_frames_and_the_rate():
    class Upturned(RecordVideo):
        def _capture_frame(self):
            self.recorded_frames.append(self.env.render()[::-1])

    with Upturned(made(), "videos") as env:
        play(env)
        env.frames_per_sec = 8
    (file,) = Path("videos").iterdir()
    assert [read_stamp(frame[::-1]) for frame in decode(file)] == whole_episode(0, 5)
    assert "8 fps" in stream_info(file)
