"""An env is known by what it does, and not by what it inherits."""

import types
from collections import namedtuple

import gymnasium as gym
import numpy as np
import pytest

from support.contract import Contract
from support.painted import PaintedEnv, made, paint, stamps, whole_episode
from support.runs import finish, notices, numbers, stored
from wandb_rlvideo import monitor, record

TimeStep = namedtuple("TimeStep", "step_type reward discount observation")


class Plain:
    """Episodes of 3 steps. `spell` makes a step's result of its reward and whether it is over."""

    def __init__(self, spell=lambda reward, done: (0, reward, done, {})):
        self.spell, self.episode = spell, -1

    def reset(self):
        self.episode, self.steps = self.episode + 1, 0
        return 0

    def step(self, action):
        self.steps += 1
        return self.spell(2.0, self.steps == 3)

    def render(self):
        return paint(0, self.episode, self.steps)


def play(env, episodes=1):
    for _ in range(episodes):
        env.reset()
        for _ in range(3):
            env.step(0)


SHAPES = {
    "three values": (lambda r, d: (0, r, d), 6),
    "gym": (lambda r, d: (0, r, d, {}), 6),
    "a list": (lambda r, d: [0, r, d, None], 6),
    "Gymnasium": (lambda r, d: (0, r, d, False, {}), 6),
    "no info": (lambda r, d: (0, r, False, d), 6),
    "dm_env": (lambda r, d: TimeStep(1 + d, r, 1.0 - d, 0), 6),
    "lists": (lambda r, d: ([0, 0], [r, 1], [d, d], {}), 9),
    "lists of lists": (lambda r, d: ([0, 0], [[r], [1]], [d, d], [{}, {}]), 9),
    "arrays": (lambda r, d: (0, np.array([r, 1]), np.array([d, d]), np.zeros(2, bool), {}), 9),
    "one done": (lambda r, d: ((0, 0), [r, 1], d, False, {}), 9),
    "one reward": (lambda r, d: ([0, 0], r, [True, d], {}), 6),
    "one agent": (lambda r, d: ([0], [r], [d], {}), 6),
    "dicts": (lambda r, d: ({}, {0: r, 1: 1}, {0: True, "__all__": d}, {}), 9),
}


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("options", [{}, {"frame_stride": 2}], ids=["plain", "probed"])
def test_each_shape_of_step(shape, options):
    spell, score = SHAPES[shape]
    with record(Plain(spell), every_episodes=2, **options) as env:
        play(env, 3)
    assert numbers(stored()) == [(3, 0, score, 3), (9, 2, score, 3)]
    assert stamps(stored()[1].path)[-1] == (0, 2, 3)
    assert stored()[1].truncated == (shape == "no info")
    assert stored()[1].agent_returns == {9: {"0": 6, "1": 3}}.get(
        score, {"0": 6} if shape == "one agent" else None
    )


class TakesMode(Plain):
    def render(self, mode="human"):
        return super().render() if mode == "rgb_array" else None


class OverIt(gym.Env):
    """As robosuite's GymWrapper is."""

    def __init__(self):
        self.env = Plain()

    def reset(self, **_):
        return self.env.reset(), {}

    def step(self, action):
        return *self.env.step(action)[:3], False, {}


class Wrapped(gym.Wrapper):
    """As dreamerv3-torch's are, which gym's Wrapper allows."""

    def __init__(self):
        self.env = Plain()

    def reset(self):
        return self.env.reset()


class Forwarding:
    def __init__(self):
        self._inner = Plain()

    def step(self, action):
        return self._inner.step(action)

    def __getattr__(self, name):
        return getattr(self._inner, name)


class Inheriting(Plain, gym.Env):
    pass


@pytest.mark.parametrize("kind", [Plain, TakesMode, OverIt, Wrapped, Forwarding, Inheriting])
def test_each_way_to_write_the_class(kind):
    play(record(env := kind()))
    assert numbers(stored()) == [(3, 0, 6, 3)]
    assert stamps(stored()[0].path) == whole_episode(0, 3)
    assert "render_mode" not in vars(env)


@pytest.mark.parametrize("kind", [OverIt, Wrapped, Inheriting])
def test_monitor_finds_those_with_any_gym_class(kind):
    monitor(record=True)
    play(kind())
    assert [stamps(clip.path) for clip in stored()] == [whole_episode(0, 3)]


@pytest.mark.parametrize("films_too", [False, True])
def test_the_gym_env_inside_a_plain_class_is_not_counted_again(films_too):
    class Holder:
        def __init__(self):
            self.env = made(lengths=[3])

        def reset(self):
            return self.env.reset()[0]

        def step(self, action):
            return self.env.step(action)[:3]

    monitor(record=films_too)
    play(record(Holder(), every_episodes=1), 2)
    assert numbers(stored()) == [(3, 0, 6, 3), (6, 1, 6, 3)]
    assert stamps(stored()[1].path) == whole_episode(1, 3)


def test_an_image_observation_goes_before_a_render_that_promises_nothing():
    env = Plain(lambda r, d: ({"image": paint(7, 0, 0)}, r, d, {}))
    env.reset = lambda: Plain.reset(env) or {"image": paint(7, 0, 0)}
    env.observation_space = gym.spaces.Dict(image=PaintedEnv(pixels=True).observation_space)
    play(record(env))
    assert stamps(stored()[0].path) == [(7, 0, 0)] * 4


class Printing(Plain):
    def render(self):
        print(self.steps)


class Slotted:
    __slots__ = ()
    reset, step, render = Plain.reset, Plain.step, Plain.render


class Functional(Plain):
    def step(self, key, state, action):
        return state


class OfTrajectories(Plain):
    def render(self, trajectory):
        return trajectory


@pytest.mark.parametrize(
    ("env", "reason"),
    [
        (Printing(), r"does not render to arrays.*Give it a render\(\) that returns a picture"),
        (OfTrajectories(), "does not render to arrays"),
        (Slotted(), "has __slots__"),
        (Functional(), r"takes it as an argument of step\(\)"),
        (Plain, "must be one of these"),
        (types.SimpleNamespace(reset=print, step=print), "must be one of these"),
    ],
)
def test_what_can_not_be_filmed_is_refused_with_its_reason(env, reason):
    with pytest.raises((TypeError, ValueError), match=reason):
        record(env)


def test_a_step_of_no_known_shape_is_named(run, as_for_users, capsys):
    play(record(Plain(lambda r, d: {"points": r})))
    finish(run)
    first, last = notices(capsys.readouterr().err)
    assert "but it gave {'points': 2.0}" in first
    assert last == "1 clip recorded, 0 logged. 1 lost: following the env's step failed."


class Batch:
    """A vector env with no base class and one picture."""

    def __init__(self, factories):
        self._lanes, self.num_envs = [factory() for factory in factories], len(factories)
        self.observation_space, self.metadata = self._lanes[0].observation_space, {}

    @property
    def unwrapped(self):
        raise NotImplementedError

    def reset(self):
        return np.stack([lane.reset()[0] for lane in self._lanes])

    def step(self, actions):
        results = [lane.step(0) for lane in self._lanes]
        firsts = [
            lane.reset()[0] if r[2] else r[0] for lane, r in zip(self._lanes, results, strict=True)
        ]
        return (
            np.stack(firsts),
            [r[1] for r in results],
            [r[2] for r in results],
            [{}] * len(results),
        )

    def render(self):
        return self._lanes[0].render()


class TestBatch(Contract):
    num_envs, has_last_frame, build = 3, False, Batch
    test_monitor_finds_it_and_films_it_as_record_does = None  # it has no class to listen in

    def drive(self, env, steps):
        env.reset()
        for _ in range(steps):
            env.step([0] * self.num_envs)


class Embodied:
    """Like the envs of DreamerV3's library, whose wrappers raise ValueError for unknown names."""

    act_space = {}

    def __init__(self, factories):
        self._painted, self._is_over = factories[0](), True
        self.obs_space = {"image": self._painted.observation_space, "is_first": None}

    def step(self, action):
        is_first = action["reset"] or self._is_over
        result = (self._painted.reset()[0], 0, False) if is_first else self._painted.step(0)
        flags = dict.fromkeys(("is_last", "is_terminal"), result[2])
        self._is_over = result[2]
        return {"image": result[0], "reward": result[1], "is_first": is_first, **flags}

    def __getattr__(self, name):
        raise (AttributeError if name.startswith("__") else ValueError)(name)


def test_an_env_of_dreamer():
    with record(Embodied([lambda: PaintedEnv([3], pixels=True)]), every_episodes=2) as env:
        for _ in range(12):
            env.step({"reset": False})
    assert numbers(stored()) == [(4, 0, 6, 3), (12, 2, 6, 3)]
    assert stamps(stored()[1].path) == whole_episode(2, 3)
