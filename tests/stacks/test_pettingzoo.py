import pytest
from mpe2 import simple_spread_v4
from pettingzoo import ParallelEnv
from pettingzoo.classic import rps_v2
from pettingzoo.utils.conversions import parallel_to_aec
from pettingzoo.utils.wrappers import RecordVideo, RecordVideoParallel

from support.contract import Contract
from support.painted import PaintedEnv
from support.runs import finish
from wandb_rlvideo import monitor, record


class Team(ParallelEnv):
    """Two agents who share a painted env's reward one to three."""

    metadata = {"render_modes": ["rgb_array"], "name": "team"}
    possible_agents = ["small", "large"]
    render_mode = "rgb_array"

    def __init__(self, painted):
        self.painted = painted

    def observation_space(self, agent):
        return self.painted.observation_space

    def action_space(self, agent):
        return self.painted.action_space

    def reset(self, seed=None, options=None):
        self.agents = list(self.possible_agents)
        return self.each(self.painted.reset()[0]), self.each({})

    def step(self, actions):
        observation, reward, done, _, _ = self.painted.step(0)
        self.agents = [] if done else self.agents
        rewards = {"small": reward / 4, "large": reward * 3 / 4}
        infos = {"small": {"cost": 1, "success": True}, "large": {"cost": 4, "success": False}}
        return self.each(observation), rewards, self.each(done), self.each(False), infos

    def render(self):
        return self.painted.render()

    def each(self, value):
        return dict.fromkeys(self.possible_agents, value)


def play_parallel(env):
    env.reset(seed=0)
    returns = dict.fromkeys(env.agents, 0.0)
    while env.agents:
        for agent, reward in env.step(dict.fromkeys(env.agents, 1))[1].items():
            returns[agent] += reward
    return returns


def play_turns(env):
    env.reset(seed=0)
    returns = dict.fromkeys(env.agents, 0.0)
    for agent in env.agent_iter():
        _, reward, terminated, truncated, _ = env.last()
        returns[agent] += reward
        env.step(None if terminated or truncated else env.possible_agents.index(agent) % 2)
    return returns


class TestParallel(Contract):
    def build(self, factories):
        return Team(factories[0]())

    def drive(self, env, steps):
        for step in range(steps):
            if not (step and env.agents):
                env.reset(seed=0)
            self.move(env)

    def move(self, env):
        env.step(dict.fromkeys(env.agents, 1))


class TestTurns(TestParallel):
    num_envs = calls_in_a_step = 2  # each agent's turn is a call of step, and so counts

    def build(self, factories):
        return parallel_to_aec(super().build(factories))

    def move(self, env):
        for _ in range(len(env.agents)):
            env.step(1)
        while any(env.terminations.values()):  # each finished agent takes a last, empty turn
            env.step(None)


def test_the_teams_return_and_each_agents_are_logged(run):
    play_parallel(record(Team(PaintedEnv())))
    (clip,) = finish(run).clips()
    returns = {name: value for name, value in clip.values.items() if "return" in name}
    assert returns == {
        "episode_return": 10,
        "episode_return/small": 2.5,
        "episode_return/large": 7.5,
    }


def test_a_team_succeeds_if_every_agent_does_and_has_the_mean_of_their_values(run):
    play_parallel(record(Team(PaintedEnv()), info_keys=["cost"]))
    (clip,) = finish(run).clips()
    assert (clip["is_success"], clip["cost"]) == (0, 2.5)


@pytest.mark.parametrize("ours", [True, False], ids=["record", "monitor"])
@pytest.mark.parametrize(
    ("make", "stock", "play"),
    [
        (simple_spread_v4.parallel_env, RecordVideoParallel, play_parallel),
        (simple_spread_v4.env, RecordVideo, play_turns),
        (rps_v2.env, RecordVideo, play_turns),
    ],
)
def test_real_games(run, make, stock, play, ours):
    monitor()
    env = make(max_cycles=6, render_mode="rgb_array")
    returns = play(record(env) if ours else stock(env, "videos"))
    (clip,) = finish(run).clips()
    assert clip["episode_length"] == 6
    assert clip["episode_return"] == pytest.approx(sum(returns.values()))
    assert {a: clip[f"episode_return/{a}"] for a in returns} == pytest.approx(returns)
    assert any(returns.values())


def test_a_team_succeeds_once_if_all_its_agents_do_at_one_step(run):
    class Meeting(Team):
        def step(self, actions):
            *result, _ = super().step(actions)
            steps = {"small": 2, "large": 2 + self.painted.episode % 2}
            return *result, {a: {"success": self.painted.steps == n} for a, n in steps.items()}

    env = record(Meeting(PaintedEnv()))
    for _ in range(4):
        play_parallel(env)
    assert finish(run).success_rates() == {"": 0.5}
