"""monitor() with Gymnasium's own RecordVideo."""

import copy
import gc
from pathlib import Path

import gymnasium as gym
import pytest
import wandb

from support.painted import Clipped, PaintedEnv, Skip, made, play, play_steps
from support.runs import finish, notices, numbers, python, stored
from wandb_rlvideo import monitor

THREE_CLIPS = [(5, 0, 10.0, 5), (13, 1, 16.0, 8), (16, 2, 6.0, 3)]


def recorded(env=None, folder="videos", **options):
    options = options or {"episode_trigger": lambda episode: True}
    return gym.wrappers.RecordVideo(env or made(lengths=[5, 8, 3]), folder, **options)


def files(folder="videos"):
    return sorted(Path(folder).glob("*.mp4"))


@pytest.mark.parametrize(
    "steps",
    [
        "monitor init",
        "init monitor",
        "monitor monitor init monitor",
        "monitor init_gym",
        "init_gym monitor",
        "monitor init gym_monitor",
        "monitor touch close monitor init_gym",
    ],
)
def test_each_file_is_logged_once_whatever_the_order(steps, monkeypatch):
    from wandb.integration import gym as wandb_gym

    monkeypatch.setitem(wandb.patched, "gym", [])
    actions = {
        "monitor": monitor,
        "init": lambda: wandb.init(),
        "init_gym": lambda: wandb.init(monitor_gym=True),
        "touch": lambda: wandb.gym.monitor,
        "close": lambda: monitor().close(),
        "gym_monitor": lambda: wandb_gym.monitor(),
    }
    for step in steps.split():
        actions[step]()
    env = recorded()
    play(env, 3)
    env.close()

    logged = finish(wandb.run)
    assert logged.numbers() == THREE_CLIPS
    assert [c.path.read_bytes() for c in logged.clips()] == [f.read_bytes() for f in files()]
    assert {path.suffix for path in Path("videos").iterdir()} <= {".mp4", ".json"}


@pytest.mark.parametrize("dropped", [False, True])
def test_an_episode_that_ended_is_logged_with_no_reset_or_close(run, dropped):
    monitor()
    env = recorded()
    play(env, 3)
    if dropped:
        del env
        gc.collect()
    assert finish(run).numbers() == THREE_CLIPS
    assert len(files()) == 3


def test_an_episode_under_way_at_finish_is_partial(run):
    monitor()
    env = recorded()
    play_steps(env, 7)
    clips = finish(run).clips()
    env.close()
    assert clips[1].caption == "step 7 · episode 1 · partial"
    assert len(clips) == len(files()) == 2


def test_closing_the_handle_ends_its_effect(run):
    with monitor():
        env = recorded()
        play(env)
        env.reset()
    play(env, 2)
    env.close()
    assert finish(run).numbers() == THREE_CLIPS[:1]
    assert not {"step", "reset", "close"} & vars(env).keys()


def test_an_env_made_before_the_monitor(run):
    env = recorded()
    monitor(key="agent", step=lambda: 77)
    play(env)
    assert finish(run).numbers("agent") == [(77, 0, 10.0, 5)]


def test_only_triggered_episodes_are_attached():
    monitor()
    env = recorded(episode_trigger=lambda episode: episode in (1, 4))
    play(env, 6)
    env.close()
    assert numbers(stored()) == [(13, 1, 16.0, 8), (29, 4, 16.0, 8)]


def test_fixed_length_videos():
    monitor()
    env = recorded(made(lengths=[30]), step_trigger=lambda step: step == 3, video_length=10)
    play(env)
    (clip,) = stored()
    assert (clip.partial, clip.episode_return, clip.episode) == (True, None, 0)
    assert clip.global_step == clip.start_step + 10


def test_a_subclass():
    class Mine(gym.wrappers.RecordVideo):
        def step(self, action):
            return super().step(action)

    monitor()
    env = Mine(made(), "videos")
    play(env)
    env.close()
    assert numbers(stored()) == [(5, 0, 10.0, 5)]


def test_cleanrls_wrapper_order_gives_whole_games_at_the_scripts_step():
    monitor()
    first = lambda: Clipped(Skip(recorded(made(lengths=[20], reward=5))))  # noqa: E731
    envs = gym.vector.SyncVectorEnv([first, lambda: made(), lambda: made()])
    envs.reset()
    global_step, printed = 0, []
    for _ in range(12):
        global_step += 3
        if envs.step([0] * 3)[2][0]:
            printed.append(global_step)
    ended = [clip for clip in stored() if not clip.partial]
    assert numbers(ended) == [(step, n, 100.0, 20) for n, step in enumerate(printed)]
    assert len(printed) == 2


def test_the_return_is_raw_when_the_recorder_is_outside_a_reward_wrapper():
    monitor()
    env = recorded(Clipped(made(reward=5)))
    play(env)
    env.close()
    assert numbers(stored()) == [(5, 0, 25.0, 5)]


@pytest.mark.parametrize("make", [made, PaintedEnv])
def test_evaluation_clips_carry_the_step_of_an_unfilmed_training_env(make):
    monitor()
    training, evaluation = make(lengths=[50]), recorded(made(lengths=[30]))
    for _ in range(2):
        play(training, 100)
        play(evaluation)  # its file is closed only by the next evaluation's reset
    evaluation.close()
    assert numbers(stored()) == [(5000, 0, 60.0, 30), (10000, 1, 60.0, 30)]


def test_a_long_final_evaluation_carries_the_last_training_step():
    monitor()
    play(made(), 2)
    evaluation = recorded(made(lengths=[40]), "videos/run-eval")
    play(evaluation)
    evaluation.close()
    assert numbers(stored()) == [(10, 0, 80.0, 40)]


def test_a_copy_of_a_watched_env_steps_on_its_own():
    monitor()
    env = made()
    play_steps(env, 2)
    clone = copy.deepcopy(env)
    clone.step(0)
    assert (env.unwrapped.steps, clone.unwrapped.steps) == (2, 3)


def test_a_recorder_that_never_films_is_mentioned(run, capsys):
    monitor()
    env = recorded(episode_trigger=lambda episode: False)
    play(env)
    finish(run)
    assert notices(capsys.readouterr().err) == [
        "0 clips recorded, 0 logged: RecordVideo wrote no video. See whether its trigger fires."
    ]


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"include": 5}, "path glob"),
        ({"exclude": [None]}, "path glob"),
        ({"fast": 1}, "True or False"),
        ({"step": lambda episode: 0}, "lambda: global_step"),
    ],
)
def test_wrong_arguments_raise_and_patch_nothing(options, words):
    before = gym.wrappers.RecordVideo.reset
    with pytest.raises(TypeError, match=words):
        monitor(**options)
    assert gym.wrappers.RecordVideo.reset is before


def test_importing_patches_nothing_and_monitor_imports_nothing_heavy():
    Path("check.py").write_text("""
import multiprocessing, sys
import gymnasium as gym
state = lambda: (gym.Env.reset, gym.wrappers.RecordVideo.reset, multiprocessing.Process.start, list(sys.meta_path))
before, imported = state(), set(sys.modules)
import wandb_rlvideo
assert state() == before
wandb_rlvideo.monitor()
assert state()[:3] != before[:3]
print(sorted({"wandb", "torch", "ray", "cv2", "av", "stable_baselines3"} & sys.modules.keys() - imported))
""")  # noqa: E501
    assert python("check.py").stdout == "[]\n"
