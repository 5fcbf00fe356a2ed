"""Batched simulators, on a stand-in, under the real rsl-rl and skrl."""

import gc

import gymnasium as gym
import numpy as np
import pytest
import torch
from skrl.agents.torch.base import Agent, AgentCfg
from skrl.envs.wrappers.torch import wrap_env
from skrl.trainers.torch import SequentialTrainer
from skrl.utils.tensorboard import SummaryWriter
from tensordict import TensorDict
from torch.overrides import TorchFunctionMode

from support.contract import Contract, VectorContract
from support.painted import PaintedEnv, decode, made, stamps, stream_info, whole_episode
from support.rsl_rl import learn
from support.runs import finish, history, notices, numbers, stored
from support.simulator import ForRslRl, Simulator, simulator
from wandb_rlvideo import monitor, record


def step(env, steps):
    for _ in range(steps):
        env.step(torch.zeros(env.unwrapped.num_envs, 1))


class TestOneViewport(Contract):
    num_envs, has_last_frame = 3, False

    def build(self, factories):
        return Simulator([factory() for factory in factories])

    def drive(self, env, steps):
        env.reset()
        step(env, steps)


class TestOneEnv(TestOneViewport):
    num_envs = 1


class TestUnderSkrl(TestOneViewport):
    def build(self, factories):
        return wrap_env(super().build(factories), "isaaclab", verbose=False)

    def drive(self, env, steps):
        env.reset()
        for _ in range(steps):
            env.step(torch.zeros(self.num_envs, 1))


class TestAPictureForEachEnv(TestOneViewport, VectorContract):
    class Cameras(Simulator):
        def render(self):
            return torch.tensor(np.stack([lane.render() for lane in self.lanes]))

    def build(self, factories):
        return self.Cameras([factory() for factory in factories])


class OwnVecEnv(ForRslRl):
    """Written for rsl-rl, with no Gymnasium env in it."""

    def __init__(self, lanes):
        self._simulator = Simulator(lanes)
        super().__init__(self._simulator)
        del self.env

    unwrapped = property(lambda self: self)
    episode_length_buf = property(lambda self: self._simulator.episode_length_buf)

    def step(self, actions):
        observations, rewards, fell, timed_out, _ = self._simulator.step(actions)
        return observations, rewards, (fell | timed_out).long(), {"time_outs": timed_out}

    def render(self):
        return self._simulator.draw()


def test_an_env_written_for_rsl_rl_tells_a_time_out_from_a_fall():
    env = OwnVecEnv([gym.wrappers.TimeLimit(PaintedEnv([3, 9]), 4), PaintedEnv()])
    step(record(env, every_episodes=1), 7)
    assert numbers(stored()) == [(6, 0, 6, 3), (14, 1, 8, 4)]
    assert [(c.terminated, c.truncated) for c in stored()] == [(True, False), (False, True)]


@pytest.mark.parametrize(
    "wrap",
    [
        lambda env: record(ForRslRl(env), every_episodes=1),
        lambda env: ForRslRl(record(env, every_episodes=1)),
    ],
    ids=["outside", "inside"],
)
def test_the_real_rsl_rl_runner(wrap, capsys):
    runner = learn(wrap(simulator([6], [6], [6])), 3)
    clips = history().all_clips()  # it passes step=
    assert [c.numbers for c in clips] == [(18, 0, 12, 6), (runner.logger.tot_timesteps, 1, 12, 6)]
    assert [stamps(c.path) for c in clips] == [whole_episode(n, 5) for n in (0, 1)]
    assert [c["iteration"] for c in clips] == [1, 2]
    assert clips[0].caption.startswith("step 18 · iteration 1 · episode 0")
    rows = history().user_rows("Training/mean_reward")
    assert rows == [{"_step": n, "Training/mean_reward": 12} for n in (1, 2)]
    assert len(notices(capsys.readouterr().err)) == 1 + bool(history().extra_clips())


def test_a_resumed_runner_counts_on():
    learn(ForRslRl(simulator([6], [6])), 5)
    learn(ForRslRl(record(simulator([6], [6]))), 2, resume="logs/model_4.pt")
    assert [(clip.start_step, clip.global_step) for clip in stored()] == [(40, 52)]


@pytest.mark.parametrize("is_early", [True, False], ids=["before the reset", "after it"])
@pytest.mark.parametrize("fast", [False, True])
def test_a_stock_recorder_under_monitor(is_early, fast):
    if is_early:
        monitor(fast=fast)
    env = simulator([6], [4], [9])
    env = gym.wrappers.RecordVideo(
        env, "videos", step_trigger=lambda n: n % 12 == 0, video_length=8
    )
    env = ForRslRl(env)
    monitor(fast=fast)
    learn(env, 6)
    clips = history().all_clips()  # it passes step=
    assert [clip.numbers[2:] for clip in clips] == [(12, 6), (12, 6)]
    assert [clip["episode"] for clip in clips] == [stamps(c.path)[0][1] for c in clips] == [0, 2]
    last_steps = [6 * episode + n for _, episode, n in (stamps(c.path)[-1] for c in clips)]
    assert [clip["global_step"] for clip in clips] == [3 * n for n in last_steps]


def test_a_wrapper_that_was_reset_under_monitor_is_counted_once(run, capsys):
    monitor()
    step(record(ForRslRl(simulator([5], [3]))), 6)
    assert finish(run).numbers() == [(10, 0, 10, 5)]
    assert len(notices(capsys.readouterr().err)) == 1


def test_an_episode_that_is_joined_late_gets_no_numbers():
    env = ForRslRl(simulator([5], [3]))
    step(env, 2)
    env.unwrapped.render()
    step(record(env, key="whole"), 0)
    step(record(env, key="late", mid_episode=True, max_frames=9), 8)
    by_key = {clip.key: clip for clip in stored()}
    assert (by_key["late"].episode_return, by_key["late"].episode_length) == (None, None)
    assert stamps(by_key["late"].path) == [(0, 0, 3), (0, 0, 4)]
    assert (by_key["whole"].episode_return, by_key["whole"].episode_length) == (10, 5)


def test_resetting_other_envs_leaves_the_clip():
    env = record(simulator([5], [9]))
    env.reset()
    step(env, 2)
    env.unwrapped.reset(env_ids=torch.tensor([1]))
    step(env, 3)
    assert numbers(stored()) == [(10, 0, 10, 5)]


def test_the_return_is_from_beneath_a_wrapper_that_scales_it():
    class Scaled(gym.Wrapper):
        def step(self, action):
            observations, rewards, *rest = self.env.step(action)
            return observations, rewards.mul_(0.01), *rest

    env = record(Scaled(simulator([5], [9])))
    env.reset()
    step(env, 5)
    assert numbers(stored()) == [(10, 0, 10, 5)]


def test_between_clips_one_small_value_leaves_the_device_at_each_step():
    leaving = {"tolist", "item", "cpu", "numpy", "__bool__", "__float__", "__int__", "__array__"}

    class Transfers(TorchFunctionMode):
        sizes = []

        def __torch_function__(self, function, types, args=(), kwargs=None):
            if function.__name__ in leaving:
                self.sizes.append(args[0].numel())
            return function(*args, **(kwargs or {}))

    env = record(ForRslRl(simulator(*[[3]] * 64)))
    step(env, 4)
    with Transfers():
        for _ in range(10):
            env.annotate(value=torch.zeros(64, 1), policy=torch.zeros(64, 4))
            step(env, 1)
    assert Transfers.sizes == [3] * 10


def test_recording_again_replaces_the_recorder_and_a_dropped_env_ends_its_clip():
    env = ForRslRl(simulator([5], [3]))
    record(env)
    step(record(env, every_episodes=1), 7)
    del env
    gc.collect()
    assert numbers(stored()) == [(10, 0, 10, 5), (14, 1, None, None)]


def test_skrl_around_a_single_env():
    env = record(wrap_env(made(), verbose=False))
    env.reset()
    for _ in range(5):
        env.step(torch.zeros(1, 1, dtype=torch.long))
    assert numbers(stored()) == [(5, 0, 10, 5)]


class Idle(Agent):
    def act(self, observations, states, **_):
        return torch.zeros(len(observations), 1), {}

    def pre_interaction(self, **_):
        pass

    def post_interaction(self, **when):
        super().post_interaction(**when)

    def update(self, **_):
        pass


def test_under_skrls_trainer_the_step_counts_calls(run, capsys):
    env = record(wrap_env(simulator([5], [3]), "isaaclab"), every_steps=10)
    agent = Idle(models={}, cfg=AgentCfg())
    options = {"timesteps": 16, "headless": True, "close_environment_at_exit": False}
    SequentialTrainer(env=env, agents=agent, cfg=options).train()
    assert finish(run).numbers() == [(5, 0, 10, 5), (15, 2, 10, 5)]
    assert [clip.start_step for clip in stored()] == [0, 10]
    assert len(notices(capsys.readouterr().err)) == 1


def with_cameras(names):
    env = simulator([5], [3])
    if names:
        env.unwrapped.render = lambda: dict.fromkeys(names, env.unwrapped.draw())
    return ForRslRl(env)


@pytest.mark.parametrize("cameras", [(), ("front", "wrist")])
def test_we_say_so_if_several_sub_envs_share_the_one_viewport(cameras, capsys):
    step(record(with_cameras(cameras), env_index=[0, 1]), 1)
    assert "one picture for all" in notices(capsys.readouterr().err)[0]


@pytest.mark.parametrize("cameras", [(), ("front", "wrist")])
def test_a_viewport_of_all_sub_envs_is_shown_once(cameras):
    for env_index in (0, "all"):
        step(record(with_cameras(cameras), env_index=env_index, max_frames=4, scale=1), 5)
    of_one, of_all = (decode(clip.path) for clip in stored())
    assert of_all.shape == of_one.shape


def test_the_step_is_that_of_skrls_curves(run):
    env, writer = record(wrap_env(simulator([5], [3]), "isaaclab")), SummaryWriter("runs")
    env.reset()
    for timestep in range(1, 9):
        step(env, 1)
        if timestep % 2 == 0:
            writer.add_scalar(tag="Reward / Total reward (mean)", value=1, timestep=timestep)
    writer.close()
    assert finish(run).numbers() == [(6, 0, 10, 5)]  # the next value, with no trainer to count by


def test_unasked_an_env_that_has_no_reset():
    monitor(record=True)
    step(OwnVecEnv([PaintedEnv(), PaintedEnv()]), 7)
    assert numbers(stored()) == [(10, 0, 10, 5)]


def test_unasked_under_rsl_rl():
    learn(record(ForRslRl(simulator([5], [3])), "by hand", every_steps=16), 3)
    wanted = numbers(stored("by hand"))
    monitor(record={"every_steps": 16, "directory": "found"})
    learn(ForRslRl(simulator([5], [3])), 3)
    assert numbers(stored("found")) == wanted != []


class Plain:
    """As Genesis's examples write one: no base class, no `unwrapped` and no render modes."""

    num_actions, max_episode_length, device, cfg, dt = 1, 50, "cpu", {}, 0.05

    def __init__(self, *lengths):
        self._simulator, self.num_envs = simulator(*lengths).unwrapped, len(lengths)
        self.episode_length_buf = torch.zeros(self.num_envs, dtype=torch.long)
        self._simulator.reset()

    def reset(self):
        return self._simulator.reset()[0]

    def get_observations(self):
        return TensorDict(self._simulator.observe(), [self.num_envs])

    def step(self, actions):
        _, rewards, fell, timed_out, _ = self._simulator.step(actions)
        return self.get_observations(), rewards, fell | timed_out, {"time_outs": timed_out}

    def render(self):
        return self._simulator.draw()


@pytest.mark.parametrize("is_found", [False, True], ids=["record", "monitor"])
def test_a_plain_class_under_rsl_rl(is_found):
    monitor(record={"every_episodes": 1}) if is_found else None
    env = Plain([6], [6], [6])
    learn(env if is_found else record(env, every_episodes=1), 5)
    clips = history().all_clips()[:3]
    assert [clip.numbers for clip in clips] == [(18, 0, 12, 6), (36, 1, 12, 6), (54, 2, 12, 6)]
    assert [stamps(c.path) for c in clips] == [whole_episode(n, 5) for n in range(3)]
    assert " 20 fps" in stream_info(clips[0].path)


def test_a_plain_class_with_no_render_is_refused():
    class Blind(Plain):
        def render(self):
            self._simulator.draw()

    with pytest.raises(ValueError, match=r"does not render.*Give it a render\(\) that returns"):
        record(Blind([6], [6]))


def test_the_five_values_of_the_first_rsl_rl():
    class Old(Plain):
        def get_privileged_observations(self):
            return None

        def step(self, actions):
            observations, *rest = super().step(actions)
            return observations, None, *rest

    env = record(Old([3], [6]))
    for _ in range(3):
        env.step(torch.zeros(2, 1))
    assert numbers(stored()) == [(6, 0, 6, 3)]


def test_success_between_clips_and_terms_within_them(run):
    class Judged(Simulator):
        def step(self, action):
            lengths = self.episode_length_buf + 1
            self.extras.update(success=lengths == 2, reward_ctrl=-lengths, log={"reward_x": 1})
            return super().step(action)

    env = record(Judged([PaintedEnv([4, 1, 3]), PaintedEnv([2])]))
    env.reset()
    step(env, 8)
    logged = finish(run)
    assert logged.success_rates() == {"": 2 / 3}
    (clip,) = logged.clips()
    assert (clip["success_once"], clip["is_success"], clip["reward/ctrl"]) == (1, 0, -10)
