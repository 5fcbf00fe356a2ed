"""Playing a policy on an env of its own, for the SB3 callback and the `rollout` command."""

from __future__ import annotations

import dataclasses
import sys
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from .._envs.adapter import five_values, observation_in
from .._envs.layers import Env
from .._envs.single import SingleAdapter
from .._envs.tally import Episode
from .._steps.sources import Answer
from .._wandb.destination import Destination
from .director import Director
from .plan import Plan
from .recording import Recording

Policy = Callable[[Any, Any], Any]  # from an observation, and whether it is an episode's first


class Evaluation:
    """`env` is a single env or an SB3 VecEnv. With `keep=`, each episode is a candidate."""

    def __init__(
        self,
        env: Env,
        plan: Plan,
        destination: Destination,
        framework: Callable[[], Answer],
        *,
        one_clip: bool,
    ) -> None:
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
        self.recording = Recording(env, plan, destination, framework)
        self._stops_at_cut = not separate
        self._just_ended: list[Director] = []

    def play(self, policy: Policy, **reset: Any) -> Iterator[Episode]:
        """Film the plan's number of episodes, and yield each of the first lane's as it ends."""
        env, recording, directors = self._env, self.recording, self.recording.directors
        try:
            observation, first = self._reset(**reset), None
            goals = {director: self._goal(director) for director in directors}
            while any(self._has_more(director, goal) for director, goal in goals.items()):
                seen = {director: director.episodes_seen for director in directors}
                recording.after_step(result := env.step(policy(observation, first)))
                observation, first = result[0], result[2]
                if isinstance(recording.adapter, SingleAdapter):
                    first = any(five_values(result)[2:4])
                    observation = self._reset() if first else observation
                self._just_ended = [d for d in directors if d.episodes_seen > seen[d]]
                if directors[0] in self._just_ended and directors[0].last_episode:
                    yield directors[0].last_episode
        finally:
            recording.wrap_up(None)

    def _reset(self, **keywords: Any) -> Any:
        self.recording.after_reset(result := self._env.reset(**keywords), {})
        return observation_in(result)

    def _goal(self, director: Director) -> int:
        """Under an episodic-life wrapper, a reset doesn't start a new game."""
        if director.recorder.take is None and director in self._just_ended:
            director.on_start(abandoned=False)  # but this one has only just begun
        unfilmed = director.recorder.take is None and director.schedule.requested
        return director.episodes_seen + self._episodes + unfilmed

    def _has_more(self, director: Director, goal: int) -> bool:
        is_done = director.recorder.take is None and not director.schedule.requested
        return director.episodes_seen < goal and not (self._stops_at_cut and is_done)


def sb3_policy(model: Any, deterministic: bool) -> Policy:
    """Act through SB3's `predict`, carrying a recurrent policy's state along."""
    state = None

    def act(observation: Any, first: Any) -> Any:
        nonlocal state
        starts = None if first is None else np.atleast_1d(first)
        action, state = model.predict(observation, state, starts, deterministic)
        return action

    return act
