"""The real TorchRL."""

import os
from functools import partial

os.environ["MUJOCO_GL"] = "osmesa"

import gymnasium as gym
import pytest
import torch
from tensordict import TensorDict
from torchrl.collectors import Collector
from torchrl.data import Composite, Unbounded
from torchrl.envs import (
    Compose,
    DMControlEnv,
    EnvBase,
    EnvCreator,
    GymEnv,
    GymWrapper,
    ObservationNorm,
    ParallelEnv,
    PendulumEnv,
    RewardScaling,
    SerialEnv,
    StepCounter,
    TransformedEnv,
    check_env_specs,
)
from torchrl.record.loggers import WandbLogger

from support.contract import SubEnvsContract, WrappersContract
from support.painted import made, paint, stamps, whole_episode
from support.runs import finish, notices, numbers, stored
from support.simulator import simulator
from wandb_rlvideo import monitor, record


class TestSingle(WrappersContract):
    an_attribute = "transform"

    def build(self, factories):
        return TransformedEnv(wrapped(factories[0]), RewardScaling(0, 0.1))

    def drive(self, env, steps):
        now = env.reset()
        for _ in range(steps):
            _, now = env.step_and_maybe_reset(now.update(env.full_action_spec.zero()))


def wrapped(factory):
    env = GymWrapper(factory(), categorical_action_encoding=True)
    env._env.unwrapped.episode = -1  # it resets the env as it is made
    return env


class TestSerial(TestSingle, SubEnvsContract):
    kind, an_attribute = SerialEnv, "meta_data"

    def build(self, factories):
        return self.kind(len(factories), [partial(wrapped, factory) for factory in factories])

    def renders(self, env):
        return list(env.renders)


class TestParallel(TestSerial):
    kind = partial(ParallelEnv, mp_start_method="fork")


def collect(env, frames, **options):
    collector = Collector(env, None, frames_per_batch=6, total_frames=frames, **options)
    batches = [batch.clone() for batch in collector]
    collector.shutdown()
    return torch.cat(batches, -1)


def cartpole():
    return TransformedEnv(GymEnv("CartPole-v1", render_mode="rgb_array"), StepCounter())


@pytest.mark.parametrize(
    "build",
    [cartpole, partial(SerialEnv, 2, cartpole), partial(TestParallel.kind, 2, cartpole)],
    ids=["single", "serial", "parallel"],
)
def test_a_collector_gets_the_same_data_and_the_clip_has_its_numbers(build, run, capsys):
    def collected(wrap):
        env = wrap(build())
        env.set_seed(0)
        torch.manual_seed(0)
        check_env_specs(env)
        return collect(env, 120, env_device="cpu")

    plain, filmed = collected(lambda env: env), collected(record)
    assert (plain == filmed).all()
    first = filmed.reshape(-1, filmed.shape[-1])[0]["next"]
    length = first["step_count"][first["done"]][0].item()
    assert finish(run).numbers() == [(length * filmed.shape[:-1].numel(), 0, length, length)]
    assert stored()[0].frames == length + 1
    assert len(notices(capsys.readouterr().err)) == 1


def test_transforms_that_are_added_later():
    env = TransformedEnv(
        record(wrapped(partial(made, lengths=[9]))), ObservationNorm(in_keys=["observation"])
    )
    env.transform.init_stats(4, reduce_dim=0, cat_dim=0)
    collect(env, 12, max_frames_per_traj=4)
    assert numbers(stored()) == [(4, 0, 8, 4)]
    assert stored()[0].truncated
    assert [step for *_, step in stamps(stored()[0].path)] == [0, 1, 2, 3, 4]


def test_an_evaluation_beside_a_collector_moves_no_step():
    env = record(wrapped(partial(made, lengths=[6])), every_episodes=1)
    for _ in Collector(env, None, frames_per_batch=6, total_frames=12):
        env.rollout(99)
        env.reset()
    assert [clip.global_step for clip in stored()] == [6, 6, 12, 12]


def test_the_step_of_torchrls_logger(run):
    logger = WandbLogger("test", offline=True)
    env = record(wrapped(partial(made, lengths=[9])))
    for number, _ in enumerate(Collector(env, None, frames_per_batch=6, total_frames=18), 1):
        logger.log_scalar("train/reward", 1.0, step=4 * 6 * number)  # as under a frame skip
    assert finish(logger.experiment).numbers() == [(36, 0, 18, 9)]


def test_a_rollout_before_the_collector_moves_none_of_its_steps(capsys):
    env = record(wrapped(partial(made, lengths=[6])))
    env.rollout(3)
    collect(env, 6)
    assert numbers(stored()) == [(3, 0, 6, 3), (6, 1, 12, 6)]
    assert "has taken 3 steps" in notices(capsys.readouterr().err)[0]


def test_the_trial_step_of_an_env_creator_is_no_clip():
    collect(EnvCreator(lambda: record(wrapped(made))), 6)
    assert numbers(stored()) == [(5, 0, 10, 5)]


def test_monitor_counts_for_a_recorder_in_a_worker(run):
    monitor()
    lanes = [lambda: record(wrapped(made), every_steps=10), partial(wrapped, made)]
    collect(TestParallel.kind(2, lanes), 24)
    assert finish(run).numbers()[:2] == [(10, 0, 10, 5), (20, 1, 10, 5)]


@pytest.mark.parametrize("batch", [[], [5]])
def test_an_env_of_torchrls_own_gives_one_raw_return(batch):
    env = TransformedEnv(PendulumEnv(), Compose(StepCounter(4), RewardScaling(0, 0.1)))
    env = record(env, frames=lambda td: paint(0, 0, int(td["step_count"])))
    start = env.reset(env.gen_params(batch_size=batch))
    steps = env.rollout(9, tensordict=start, auto_reset=False)
    score = 10 * steps["next", "reward"].reshape(-1, 4)[0].sum().item()
    assert numbers(stored()) == [(steps.numel(), 0, pytest.approx(score), 4)]
    assert stamps(stored()[0].path) == whole_episode(0, 4)


def test_a_gymnasium_vector_env_gives_a_raw_return_and_no_frame_of_the_next_episode():
    vector = gym.vector.SyncVectorEnv([made] * 2, autoreset_mode="SameStep")
    env = GymWrapper(vector, categorical_action_encoding=True)
    collect(record(TransformedEnv(env, RewardScaling(0, 0.1))), 12)
    assert numbers(stored()) == [(10, 0, 10, 5)]
    assert [step for *_, step in stamps(stored()[0].path)] == [0, 1, 2, 3, 4]


def test_dm_control_under_torchrl():
    env = record(TransformedEnv(DMControlEnv("cartpole", "balance"), StepCounter(3)))
    score = env.rollout(9)["next", "reward"].sum().item()
    assert numbers(stored()) == [(3, 0, pytest.approx(score), 3)]
    assert stored()[0].frames == 2  # at 100 steps a second, every fourth


def test_unasked_only_a_collectors_steps_are_filmed_as_training(run, capsys):
    monitor(record={"every_episodes": 1})
    env = TransformedEnv(wrapped(partial(made, lengths=[6])), StepCounter())
    check_env_specs(env)
    env.rollout(3)
    eval_env = wrapped(partial(made, lengths=[50]))
    eval_env.rollout(99)
    ended = []
    for batch in Collector(env, None, frames_per_batch=6, total_frames=12):
        ended.append(int(batch["next", "observation"][-1, 0]))
        env.rollout(99)
        env.reset()
    clips = finish(run).clips()
    assert [(c["global_step"], stamps(c.path)[-1][1]) for c in clips] == [
        (6, ended[0]),
        (12, ended[1]),
    ]
    assert "is not filmed" not in capsys.readouterr().err


class Native(EnvBase):
    """It resets within its step and says so, as MJLabWrapper can."""

    def __init__(self):
        super().__init__(batch_size=[2])
        self._lanes, self._torchrl_native_autoreset = simulator([3], [4]).unwrapped, True
        self.observation_spec = Composite(policy=Unbounded((2, 2)), shape=(2,))

    def _reset(self, tensordict):
        return TensorDict(self._lanes.reset()[0], [2])

    def _step(self, tensordict):
        observations, rewards, done, *_ = self._lanes.step(None)
        ends = {"reward": rewards[:, None].clone(), "done": done[:, None].clone()}
        return TensorDict(observations | ends, [2])

    def _set_seed(self, seed):
        pass

    def render(self):
        return self._lanes.draw()


def test_an_env_that_resets_natively():
    record(Native(), every_episodes=1).rollout(9, break_when_any_done=False)
    assert numbers(stored()) == [(6 * n + 6, n, 6, 3) for n in range(3)]
    assert [stamps(clip.path) for clip in stored()] == [whole_episode(n, 2) for n in range(3)]
