"""The real SuperSuit, by itself and under SB3."""

import numpy as np
import pytest
import supersuit
from mpe2 import simple_spread_v4
from stable_baselines3 import PPO
from stable_baselines3.common.vec_env import VecMonitor, VecNormalize, VecVideoRecorder
from stacks.test_pettingzoo import Team

from support.painted import PaintedEnv, decode, psnr, stamps, whole_episode
from support.runs import numbers, stored
from wandb_rlvideo import monitor, record
from wandb_rlvideo.sb3 import VideoCallback


def games(cpus=0, base_class="stable_baselines3", team=Team):
    """Two games of two agents. The first lasts 5 steps, and the second lasts 3 and pays more."""
    one = supersuit.pettingzoo_env_to_vec_env_v1(team(PaintedEnv(reward=4)))
    env = supersuit.concat_vec_envs_v1(one, 2, cpus, base_class)
    if not cpus:
        second = getattr(env, "venv", env).vec_envs[1].par_env.painted
        second.lengths, second.lane, second.reward = [3], 1, 400
    return env


def play(env, steps):
    env.reset()
    for _ in range(steps):
        env.step(np.zeros(env.num_envs, int))


@pytest.mark.parametrize("is_found", [False, True], ids=["record", "monitor"])
@pytest.mark.parametrize("cpus", [0, 2])
@pytest.mark.parametrize("base_class", ["gymnasium", "stable_baselines3"])
def test_every_episode_of_the_first_agent(base_class, cpus, is_found):
    monitor(record={"every_episodes": 1}) if is_found else None
    env = games(cpus, base_class)
    play(env if is_found else record(env, every_episodes=1), 10)
    assert numbers(stored()) == [(20, 0, 5, 5), (40, 1, 5, 5)]
    assert [stamps(clip.path) for clip in stored()] == [whole_episode(n, 4) for n in (0, 1)]


def test_an_agent_of_another_game_beneath_a_wrapper_that_scales_rewards():
    play(record(VecNormalize(games()), env_index=3), 3)
    assert numbers(stored()) == [(12, 0, 900, 3)]
    assert stamps(stored()[0].path) == whole_episode(0, 2, lane=1)


def test_an_agent_that_is_done_early_stays_until_its_game_ends():
    class Mortal(Team):
        def step(self, actions):
            *rest, terminations, truncations, infos = super().step(actions)
            terminations["small"] |= self.painted.steps == 2
            return *rest, terminations, truncations, infos

    play(record(games(team=Mortal)), 5)
    assert numbers(stored()) == [(20, 0, 5, 5)]


def test_workers_draw_only_the_first_game():
    with pytest.raises(ValueError, match="only the first game"):
        record(games(cpus=2), env_index=2)


def test_sb3s_recorder_gets_the_return_of_the_game_that_it_shows():
    monitor()
    play(VecVideoRecorder(games(), "videos", lambda step: step == 0, video_length=6), 7)
    assert numbers(stored()) == [(24, 0, (5 + 15) / 2, 5)]


@pytest.mark.parametrize("way", ["record", "monitor", "callback"])
def test_ppo_on_a_real_game_with_no_render_mode(way):
    monitor(record=True) if way == "monitor" else None
    one = supersuit.pettingzoo_env_to_vec_env_v1(simple_spread_v4.parallel_env(max_cycles=6))
    env = VecMonitor(supersuit.concat_vec_envs_v1(one, 2, base_class="stable_baselines3"))
    model = PPO("MlpPolicy", record(env) if way == "record" else env, n_steps=8, batch_size=48)
    model.learn(48, callback=VideoCallback() if way == "callback" else None)
    (clip,) = stored()
    assert (clip.global_step, clip.episode_length, clip.truncated) == (36, 6, True)
    assert clip.episode_return == pytest.approx(model.ep_info_buffer[0]["r"], abs=1e-4)
    first, *_, last = decode(clip.path)
    assert psnr(first, last) < 35
