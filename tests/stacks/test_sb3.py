"""Stable-Baselines3: its VecEnvs, its recorder, our callback, and `rollout`."""

import inspect

import cloudpickle
import gymnasium as gym
import imageio.v2 as imageio
import numpy as np
import pytest
import torch
import wandb
from stable_baselines3 import A2C, DQN, PPO, SAC
from stable_baselines3.common.callbacks import BaseCallback, EvalCallback, EveryNTimesteps
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.vec_env import (
    DummyVecEnv,
    SubprocVecEnv,
    VecCheckNan,
    VecEnv,
    VecMonitor,
    VecNormalize,
    VecVideoRecorder,
)

from support.contract import SubEnvsContract, steps_in
from support.docstrings import assert_that_its_example_runs
from support.painted import Blind, Chore, Lives, decode, made, stamps, whole_episode
from support.released import RELEASED, check_still_there, released_names
from support.runs import command, finish, histories, history, numbers, script, stored, write_script
from support.slow import JumpingClock, said
from wandb_rlvideo import label, monitor, record
from wandb_rlvideo.sb3 import VideoCallback


class TestDummy(SubEnvsContract):
    build = DummyVecEnv

    def drive(self, env, steps):
        env = VecMonitor(env)
        env.reset()
        for _ in range(steps):
            env.step(np.zeros(self.num_envs, int))


class TestSubproc(TestDummy):
    def build(self, factories):
        return SubprocVecEnv(factories, "fork")


def painted_vector(count=2, **options):
    return make_vec_env(lambda: made(**options), count)


def ppo(env, **options):
    return PPO("MlpPolicy", env, n_steps=16, batch_size=16, n_epochs=1, seed=0, **options)


def test_record_outside_vec_normalize_gives_the_raw_score_and_stays_invisible():
    env = VecCheckNan(record(VecNormalize(painted_vector())))
    model = ppo(env).learn(32)
    env.request_clip()
    model.learn(32, reset_num_timesteps=False)
    assert numbers(stored()) == [(10, 0, 10, 5), (50, 4, 10, 5)]
    model.get_vec_normalize_env().save("statistics.pkl")


def test_monitor_on_vec_video_recorder_after_a_resume():
    ppo(painted_vector()).learn(64).save("model")
    monitor()
    env = VecNormalize(painted_vector(lengths=[3, 4, 9]))
    env = VecVideoRecorder(env, "videos", lambda step: step == 0, video_length=8)
    PPO.load("model", env).learn(32, reset_num_timesteps=False)
    assert numbers(stored()) == [(64 + 16, 0, 7, 3.5)]


def test_monitor_gives_a_video_after_training_the_models_step():
    monitor()
    model = ppo(painted_vector()).learn(64, callback=VideoCallback(key="training"))
    env = VecVideoRecorder(model.get_env(), "videos", lambda step: step == 0, video_length=6)
    env.reset()
    for _ in range(6):
        env.step(np.zeros(2, int))
    assert [(clip.key, clip.global_step) for clip in stored()] == [("training", 10), ("videos", 64)]


@pytest.mark.parametrize("method", ["fork", "forkserver", "spawn"])
def test_monitor_reaches_recorders_in_subproc_workers(method):
    script(f"""
        from stable_baselines3.common.vec_env import SubprocVecEnv
        if __name__ == "__main__":
            wandb_rlvideo.monitor()
            wandb.init()
            first = lambda: gym.wrappers.RecordVideo(made(), "videos")
            envs = SubprocVecEnv([first, lambda: made()], "{method}")
            envs.reset()
            for _ in range(12):
                envs.step([0, 0])
    """)
    assert history().numbers() == [(10, 0, 10, 5), (20, 1, 10, 5)]


@pytest.mark.parametrize("algorithm", [ppo, lambda env: DQN("MlpPolicy", env, buffer_size=99)])
def test_the_callback_films_training_and_goes_on_after_a_resume(run, algorithm):
    model = algorithm(painted_vector())
    model.learn(32, callback=VideoCallback(every_steps=20)).save("model")
    resumed = type(model).load("model", painted_vector())
    resumed.learn(32, callback=VideoCallback(), reset_num_timesteps=False)

    clips = finish(run).clips()
    assert [clip.numbers[::2] for clip in clips] == [(10, 10), (30, 10), (32 + 20, 10)]
    assert [stamps(clip.path) for clip in clips] == [whole_episode(n, 5) for n in (0, 2, 1)]
    assert {clip.step_source for clip in stored()} == {"sb3"}


def test_learning_in_chunks_keeps_the_schedule_and_the_episode_count():
    model, video = ppo(painted_vector()), VideoCallback(every_steps=70)
    for _ in range(4):
        model.learn(32, callback=video, reset_num_timesteps=False)
    assert numbers(stored()) == [(10, 0, 10, 5), (80, 7, 10, 5)]


def test_eval_env_is_filmed_on_the_schedule_and_at_the_end():
    callback = VideoCallback(eval_env=made(lengths=[7], lane=1), every_steps=40, episodes=2)
    ppo(painted_vector()).learn(96, callback=callback)
    clips = stored()
    assert [(c.global_step, c.episode_length, c.frames) for c in clips] == [
        (step, 7, 16) for step in (2, 40, 80, 96)
    ]
    assert {lane for lane, _, _ in stamps(clips[-1].path)} == {1}


@pytest.mark.parametrize("wrap", [VecNormalize, lambda env: env])
def test_the_policy_sees_observations_normalised_as_in_training(wrap):
    training = VecNormalize(painted_vector())
    model = ppo(training).learn(64)
    seen, predict = [], model.predict
    model.predict = lambda observation, *rest: (seen.append(observation), predict(observation))[1]
    VideoCallback(eval_env=wrap(painted_vector(1))).film(model)
    assert np.allclose(
        np.concatenate(seen), training.normalize_obs(np.array([[0, n] for n in range(5)]))
    )


@pytest.mark.parametrize("eval_env", [False, True])
@pytest.mark.parametrize(
    "algorithm",
    [ppo, lambda env: DQN("MlpPolicy", env, seed=0, buffer_size=999, learning_starts=9)],
)
def test_a_seeded_training_is_identical_with_and_without_the_callback(algorithm, eval_env):
    def cartpole():
        return gym.make("CartPole-v1", render_mode="rgb_array")

    def train(callback):
        model = algorithm(make_vec_env(cartpole, 2, seed=0)).learn(128, callback=callback)
        return torch.nn.utils.parameters_to_vector(model.policy.parameters())

    options = {"eval_env": cartpole(), "deterministic": False} if eval_env else {}
    assert torch.equal(train(VideoCallback(every_steps=50, max_frames=9, **options)), train(None))
    assert len(stored()) >= 2


@pytest.mark.parametrize("max_frames", [None, 4])
def test_each_filming_under_a_life_wrapper_starts_with_a_game(max_frames):
    class Fire(gym.Wrapper):
        def reset(self, **kwargs):
            self.env.reset(**kwargs)
            return self.env.step(0)[0], {}

    video = VideoCallback(eval_env=Fire(Lives(made(lengths=[30]), 10)), max_frames=max_frames)
    model = ppo(painted_vector())
    for _ in range(3):
        video.film(model)
    assert [stamps(clip.path)[0][1] for clip in stored()] == [0, 1, 2]
    assert all(stamps(clip.path)[0][2] <= 3 for clip in stored())
    assert {clip.episode_length for clip in stored()} == {None if max_frames else 30}


def test_a_clip_for_each_new_best():
    video = VideoCallback(eval_env=made())
    evaluation = painted_vector(1, lengths=[3, 1, 2, 1, 9, 1])  # each evaluation resets once more
    best = EvalCallback(evaluation, video, n_eval_episodes=1, eval_freq=5, verbose=0)
    ppo(painted_vector()).learn(32, callback=best)
    assert [clip.global_step for clip in stored()] == [10, 30]


def test_a_clip_for_each_event():
    ppo(painted_vector()).learn(32, callback=EveryNTimesteps(12, VideoCallback(eval_env=made())))
    assert [clip.global_step for clip in stored()] == [12, 24]


def test_keep_chooses_among_training_or_evaluation_episodes():
    lengths = [3, 6, 4, 2]
    callbacks = [
        VideoCallback(keep="best", key="train"),
        VideoCallback(eval_env=made(lengths=[5, 2, 8]), keep="worst", episodes=3, key="eval"),
    ]
    ppo(painted_vector(lengths=lengths)).learn(32, callback=callbacks)
    found = sorted((clip.key, clip.global_step, clip.episode_length) for clip in stored())
    assert found == [("eval", 2, 2), ("eval", 32, 2), ("train", 18, 6)]


def test_replay_in_the_callback():
    ppo(make_vec_env("CartPole-v1", 1, seed=0)).learn(
        80, callback=VideoCallback(keep="best", replay=True)
    )
    (clip,) = stored()
    assert len(decode(clip.path)) == clip.episode_length + 1


@pytest.mark.parametrize("evaluates", [False, True])
def test_the_callback_takes_a_stride_and_stretches_its_default_schedule(
    monkeypatch, capsys, evaluates
):
    clock = JumpingClock(monkeypatch)
    eval_env = clock.env(render=20, step=0) if evaluates else None
    ppo(clock.env(render=20)).learn(320, VideoCallback(eval_env, frame_stride=4))

    clips = stored()  # each takes 60 s, so one is due about every 128 steps
    assert [steps_in(clip) for clip in clips[:3]] == [[0, 4, 5]] * 3
    assert 125 <= clips[1].global_step - clips[0].global_step <= 130
    assert len(said(capsys.readouterr().err, "less often than every five minutes")) == 1


def test_filming_after_each_of_many_short_trainings_is_reported(monkeypatch, capsys):
    clock = JumpingClock(monkeypatch)
    model, callback = ppo(clock.env(render=0, step=1)), VideoCallback(clock.env(render=20, step=0))
    for _ in range(3):
        model.learn(16, callback, reset_num_timesteps=False)
    assert len(said(capsys.readouterr().err, "that you asked for has taken")) == 1


def test_wrong_set_ups_raise():
    with pytest.raises(TypeError, match=r"unknown keyword 'every_step'.*every_steps"):
        VideoCallback(every_step=5)
    with pytest.raises(ValueError, match="rgb_array"):
        VideoCallback(eval_env=Blind())
    with pytest.raises(ValueError, match="eval_env="):
        VideoCallback().film()
    with pytest.raises(ValueError, match="under EveryNTimesteps"):
        ppo(painted_vector()).learn(32, callback=EveryNTimesteps(8, VideoCallback()))


@pytest.mark.parametrize(("algorithm", "env"), [(A2C, "CartPole-v1"), (SAC, "Pendulum-v1")])
def test_rollout_of_a_saved_model(algorithm, env):
    algorithm("MlpPolicy", env, seed=0).learn(20).save("model")
    result = command("rollout", "model.zip", "--env", env, "--episodes", 2)
    clips = history().clips()
    assert [clip.numbers[:2] for clip in clips] == [(20, 0), (20, 1)]
    assert all(len(decode(clip.path)) == clip["episode_length"] + 1 for clip in clips)
    assert "mean" in result.stdout


def test_rollout_names_a_mismatch():
    ppo(gym.make("CartPole-v1")).save("model")
    error = command("rollout", "model.zip", "--env", "Acrobot-v1", code=1).stderr
    assert (
        "does not fit Acrobot-v1: its observation space is Box(4,), and the env's is Box(6,)"
        in error
    )
    assert histories() == []


@pytest.mark.parametrize("name", released_names("wandb_rlvideo.sb3"))
def test_what_was_released_is_still_there(name):
    check_still_there(name)


def test_the_callback_takes_every_released_keyword_of_record():
    keywords = RELEASED["names"]["wandb_rlvideo:record"].keys() - {"env"}
    defaults = inspect.signature(record).parameters
    video = VideoCallback(**{name: defaults[name].default for name in keywords})
    ppo(painted_vector()).learn(32, callback=video)
    assert numbers(stored()) == [(10, 0, 10, 5)]


def test_a_new_callback_can_be_sent_to_another_process():
    video = cloudpickle.loads(cloudpickle.dumps(VideoCallback(every_steps=100)))
    ppo(painted_vector()).learn(32, callback=video)
    assert numbers(stored()) == [(10, 0, 10, 5)]


def test_unasked_training_and_each_kind_of_evaluation(run):
    def train():
        model = ppo(painted_vector(lengths=[7]))
        evaluate_policy(model, model.get_env(), 2)
        model.learn(64, EvalCallback(painted_vector(1, lane=9), n_eval_episodes=1, eval_freq=16))
        return model.policy.parameters_to_vector().tolist()

    plain = train()
    monitor(record={"every_steps": 28})
    assert train() == plain
    history = finish(run)
    assert [numbers[::2] for numbers in history.numbers()] == [(14, 14), (42, 14), (64, None)]
    seen = [(c["global_step"], stamps(c.path)[0][0]) for c in history.clips("eval/videos")]
    assert seen == [(0, 0), (32, 9), (64, 9)]


def test_unasked_a_callbacks_env_is_left_to_it():
    monitor(record=True)
    ppo(painted_vector()).learn(32, VideoCallback())
    assert numbers(stored()) == [(10, 0, 10, 5)]


def test_switched_off(monkeypatch):
    monkeypatch.setenv("WANDB_RLVIDEO_DISABLED", "1")
    callbacks = [VideoCallback(), VideoCallback(env := made())]
    model = ppo(painted_vector()).learn(32, callbacks)
    for callback in callbacks:
        callback.request_clip()
        callback.film(model)
    assert (stored(), env.unwrapped.episode) == ([], -1)


def test_sampling_in_the_eval_env_leaves_sbxs_random_keys():
    import sbx  # with JAX, whose threads would make forks unsafe in the other tests

    model = sbx.PPO("MlpPolicy", "CartPole-v1", seed=0)
    observations = np.zeros((64, 4), np.float32)
    keys = model.policy.key, model.policy.noise_key
    expected = [model.predict(observations)[0] for _ in range(2)]
    model.policy.key, model.policy.noise_key = keys
    VideoCallback(gym.make("CartPole-v1"), deterministic=False).film(model)
    assert np.array_equal([model.predict(observations)[0] for _ in range(2)], expected)
    assert stored()[0].episode_length > 5


def test_the_docstrings_example():
    assert_that_its_example_runs(VideoCallback)


def test_an_unfilmed_step_adds_few_calls():
    """In a process of its own, since steps cost more once torch has compiled anything."""
    result = script("""
        import numpy as np
        from stable_baselines3 import PPO
        from stable_baselines3.common.env_util import make_vec_env
        from support.steps import calls_in_a_step
        from wandb_rlvideo import monitor, record

        def calls(wrap=lambda env: env):
            env = make_vec_env(lambda: made(lengths=[3, 1000]))
            return calls_in_a_step(wrap(env), np.zeros(1, int))

        PPO("MlpPolicy", made())  # its optimizer imports torch's compiler
        plain = calls()
        print(calls(record) - plain)
        for films in (False, True):
            with monitor(record=films):
                print(calls() - plain)
    """)
    assert [0 < int(added) <= 8 for added in result.stdout.split()] == [True] * 3, result.stdout


class OnlyRenders(VecEnv):
    """Its `get_images` is SB3's, which raises, and so does its `unwrapped`."""

    def __init__(self, make=made):
        self._inner = DummyVecEnv([make] * 2)
        super().__init__(2, self._inner.observation_space, self._inner.action_space)

    @property
    def unwrapped(self):
        raise NotImplementedError

    def get_attr(self, name, indices=None):
        return [None] * 2

    def reset(self):
        return self._inner.reset()

    def step_async(self, actions):
        self._inner.step_async(actions)

    def step_wait(self):
        return self._inner.step_wait()

    def render(self, mode=None):
        return self._inner.envs[0].render()

    close = set_attr = env_method = env_is_wrapped = None


class HoldsOne(OnlyRenders):
    """As ManiSkill's does, it has no way to draw but the env within."""

    render = VecEnv.render


@pytest.mark.parametrize("kind", [OnlyRenders, HoldsOne])
def test_a_vec_env_with_no_get_images(kind):
    env = record(VecNormalize(kind()))
    env.reset()
    for _ in range(5):
        env.step(np.zeros(2, int))
    assert numbers(stored()) == [(10, 0, 10, 5)]
    assert stamps(stored()[0].path) == whole_episode(0, 4)


def test_mujoco_within_such_a_vec_env_is_drawn_from_its_states():
    env = record(HoldsOne(lambda: gym.make("Reacher-v5", max_episode_steps=3, width=64, height=64)))
    env.reset()
    for _ in range(3):
        env.step(np.ones((2, 2)))
    (clip,) = stored()
    assert (clip.episode_length, decode(clip.path).std() > 10) == (3, True)
    assert env._inner.envs[0].unwrapped.mujoco_renderer.viewer is None


@pytest.mark.parametrize("logs_it", [False, True])
def test_a_video_from_evaluate_policy_ends_on_the_next_episodes_first_frame(run, logs_it):
    monitor(record=True)
    env, frames = made(), []
    evaluate_policy(
        A2C("MlpPolicy", made()),
        env,
        1,
        callback=lambda *_: frames.append(env.render()),
        warn=False,
    )
    if logs_it:
        run.log({"mine": wandb.Video(np.stack(frames).transpose(0, 3, 1, 2), format="mp4")})
    else:
        imageio.mimsave("mine.mp4", frames)
    logged = finish(run)
    assert len(list(logged.folder.glob("files/media/videos/**/*.mp4"))) == 1
    assert [v for row in logged.rows for k, v in row.items() if k.endswith("_return")] == [10]


@pytest.mark.parametrize("order", [1, -1])
def test_another_callback_labels_the_next_episode_whichever_comes_first(run, order):
    class Curriculum(BaseCallback):
        def _on_step(self):
            if self.locals["dones"][0]:
                label(task=self.num_timesteps // 5)
            return True

    label(task=0)
    model = A2C("MlpPolicy", DummyVecEnv([lambda: Chore(["lucky", "hard"])]))
    model.learn(15, callback=[Curriculum(), VideoCallback()][::order])
    assert [(clip.labels["task"], stamps(clip.path)) for clip in stored()] == [
        (str(n), whole_episode(n, 5)) for n in range(3)
    ]
    assert finish(run).success_rates() == {"": 2 / 3, "0": 1, "1": 0, "2": 1}


@pytest.mark.parametrize("kind", ["DummyVecEnv", "SubprocVecEnv"])
def test_the_curve_of_project_is_what_sb3s_monitor_saw(kind):
    name = write_script(f"""
        from stable_baselines3 import PPO
        from stable_baselines3.common.env_util import make_vec_env
        from stable_baselines3.common.evaluation import evaluate_policy
        from stable_baselines3.common.vec_env import {kind}
        if __name__ == "__main__":
            options = {{"start_method": "fork"}} if "Sub" in "{kind}" else None
            env = make_vec_env("CartPole-v1", 2, 0, vec_env_cls={kind}, vec_env_kwargs=options)
            model = PPO("MlpPolicy", env, n_steps=64, n_epochs=1).learn(256)
            evaluate_policy(model, make_vec_env("CartPole-v1"), 2)
            print(sorted(info["r"] for info in model.ep_info_buffer))
    """)
    result = command("run", "--record", "--project", "p", name, fresh=True)
    rows = [row for row in history().rows if "episode/return" in row]
    assert str(sorted(float(row["episode/return"]) for row in rows)) == result.stdout.strip()
    (clip,) = history().clips()
    points = [(row["global_step"], row["episode/return"]) for row in rows]
    assert (clip["global_step"], clip["episode_return"]) in points
