"""Playing a policy on an env of its own, for the SB3 callback and the `rollout` command."""

from __future__ import annotations

import dataclasses
import sys
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from .._clips.destination import Destination
from .._envs.adapter import five_values, observation_in
from .._envs.layers import Env
from .._envs.single import SingleAdapter
from .._envs.tally import Episode
from .plan import Plan
from .recording import Recording

Policy = Callable[[Any, Any], Any]  # from an observation, and whether it is an episode's first


class Evaluation:
    """`env` is a single env or an SB3 VecEnv. With `keep=`, each episode is a candidate."""

    def __init__(self, env: Env, plan: Plan, destination: Destination, *, one_clip: bool) -> None:
        self._env, self._episodes = env, plan.episodes
        separate = plan.keep is not None or not one_clip
        films_all = callable(plan.keep) or (plan.keep is None and not one_clip)
        plan = dataclasses.replace(
            plan,
            every_steps=None,
            every_seconds=None,
            every_episodes=1 if films_all else sys.maxsize,
            episodes=1 if separate else plan.episodes,
        )
        self.recording = Recording(env, plan, destination)
        self._stops_at_cut = not separate

    def play(self, policy: Policy, **reset: Any) -> Iterator[Episode]:
        """Film the plan's number of episodes, and yield each as it ends."""
        env, recording, directors = self._env, self.recording, self.recording.directors
        is_single = isinstance(recording.adapter, SingleAdapter)
        goals = [director.episodes_seen + self._episodes for director in directors]
        try:
            recording.after_reset(result := env.reset(**reset), {})
            observation, first = observation_in(result), None
            while any(d.episodes_seen < goal for d, goal in zip(directors, goals, strict=True)):
                if self._stops_at_cut and not any(d.recorder.take for d in directors):
                    break
                seen = directors[0].episodes_seen
                recording.after_step(result := env.step(policy(observation, first)))
                observation, first = result[0], result[2]
                if is_single and (first := any(five_values(result)[2:4])):
                    recording.after_reset(result := env.reset(), {})
                    observation = observation_in(result)
                if directors[0].episodes_seen > seen and directors[0].last_episode:
                    yield directors[0].last_episode
        finally:
            recording.wrap_up(None)


def sb3_policy(model: Any, deterministic: bool) -> Policy:
    """Act through SB3's `predict`, carrying a recurrent policy's state along."""
    state = None

    def act(observation: Any, first: Any) -> Any:
        nonlocal state
        starts = None if first is None else np.atleast_1d(first)
        action, state = model.predict(observation, state, starts, deterministic)
        return action

    return act
