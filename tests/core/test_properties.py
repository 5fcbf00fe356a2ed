"""Returns and schedules, over every order of events that hypothesis can think of."""

import itertools

import gymnasium as gym
from hypothesis import given
from hypothesis import strategies as st

from support.painted import Clipped, Lives, PaintedEnv
from wandb_rlvideo._envs.registry import adapter_for
from wandb_rlvideo._recorder.schedule import Schedule
from wandb_rlvideo._recorder.step import StepListener

PERIODS = st.none() | st.integers(1, 50)


@given(lengths=st.lists(st.integers(1, 40), max_size=40), steps=PERIODS, episodes=PERIODS)
def test_a_clip_is_due_exactly_when_a_threshold_has_been_crossed(lengths, steps, episodes):
    schedule, starts = Schedule(steps, episodes, None), [0, *itertools.accumulate(lengths)]
    for episode, step in enumerate(starts):
        by_steps = steps and any(n % steps == 0 for n in range(starts[episode - 1] + 1, step + 1))
        expected = episode == 0 or by_steps or (episodes and episode % episodes == 0)
        assert schedule.take_due(step, episode, time=0.0) == bool(expected)


class Endings(StepListener):
    wants_step = False

    def __init__(self, wants_step):
        self.seen, self.wants_step = [], wants_step

    def on_step(self, step):
        if step.episode.ended:
            self.seen.append((step.episode.score, step.episode.length))


class Scripted(PaintedEnv):
    """Plays back (reward, done), and keeps the true score of each game."""

    def __init__(self):
        super().__init__()
        self.rewards, self.games = [], []

    def reset(self, **kwargs):
        if self.rewards:  # the reset ends the game
            self.games.append((sum(self.rewards), len(self.rewards)))
        self.rewards = []
        return super().reset(**kwargs)

    def step(self, action):
        reward, done = action or (0, False)
        self.steps += 1
        self.rewards.append(reward)
        if done:
            self.games.append((sum(self.rewards), len(self.rewards)))
            self.rewards = []
        return self.observe(), reward, done, False, {"lives": 1}


STEPS = st.tuples(st.integers(-9, 9), st.sampled_from([False, False, False, True]))
WRAPPERS = [lambda env: env, Clipped, lambda env: Clipped(Lives(env, 3)), gym.Wrapper]


@given(
    events=st.lists(STEPS | st.just("reset"), max_size=60),
    wrap=st.sampled_from(WRAPPERS),
    watched=st.booleans(),
)
def test_any_sequence_of_resets_and_dones_gives_the_true_returns(events, wrap, watched):
    base = Scripted()
    env = wrap(base)
    adapter = adapter_for(env)
    adapter.follow(0, endings := Endings(watched))
    adapter.on_reset(env.reset(), {})
    for event in events:
        if event != "reset":
            adapter.on_step(result := env.step(event))
        if event == "reset" or result[2]:
            adapter.on_reset(env.reset(), {})
    adapter.trackers[0].settle()
    assert endings.seen == base.games
