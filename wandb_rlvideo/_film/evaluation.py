"""Playing a policy on an env of its own, for the SB3 callback and the `rollout` command."""

from __future__ import annotations

import dataclasses
import inspect
import sys
from collections.abc import Callable, Iterator
from typing import Any

from .._base.lazy_numpy import np
from .._base.messages import say_once
from .._envs.layers import Env, attribute, is_a
from .._envs.results import five_values, observation_in
from .._envs.tracker import EpisodeTracker
from .._recorder.episode import Episode
from .._recorder.options import RecordOptions
from .._recorder.step_recorder import StepRecorder
from .._step.rule import Framework
from .._wandb.session import Session
from .env_recorder import EnvRecorder

# Given an observation, whether it is an episode's first, and the env, it returns an action.
Policy = Callable[[Any, Any, Env], Any]

_MASKS = "action_masks"  # sb3-contrib's name for the env's method, and for `predict`'s keyword


def sb3_policy(model: Any, deterministic: bool) -> Policy:
    """Act through SB3's `predict`, with a recurrent policy's state and a masked one's masks."""
    state = None
    is_masked = _MASKS in inspect.signature(model.predict).parameters

    def act(observation: Any, first: Any, env: Env) -> Any:
        nonlocal state
        starts = None if first is None else np.atleast_1d(first)
        masks = {_MASKS: _masks(env)} if is_masked else {}
        action, state = model.predict(observation, state, starts, deterministic, **masks)
        return action

    return act


def _masks(env: Env) -> object:
    if is_a(env, "VecEnv"):
        if env.has_attr(_MASKS):  # asking a worker for a method that it lacks would end it
            return np.stack(env.env_method(_MASKS))
    elif method := attribute(env, _MASKS):
        return method()
    say_once(
        _MASKS,
        f"the policy takes action masks, but the env that it is filmed in has no {_MASKS}(), so "
        "it plays without them. Wrap that env in ActionMasker, as for training.",
    )
    return None


class _UnchargedRecorder(StepRecorder):
    """Playing the episodes is part of the cost, so whoever has them played times it all."""

    def _charge(self, session: Session, seconds: float) -> None:
        pass


class Evaluation:
    """`env` is a single env or an SB3 VecEnv. With `keep=`, each episode is a candidate."""

    def __init__(
        self, env: Env, options: RecordOptions, framework: Framework, *, one_clip: bool
    ) -> None:
        self._env, self._episodes = env, options.episodes
        separate = options.keep is not None or not one_clip
        films_all = callable(options.keep) or (options.keep is None and not one_clip)
        options = dataclasses.replace(
            options,
            every_steps=None,
            every_seconds=None,
            every_episodes=1 if films_all else sys.maxsize,
            episodes=1 if separate else options.episodes,
        )
        self._recorder = EnvRecorder(env, options, framework, _UnchargedRecorder)
        self.annotate = self._recorder.annotate
        self._stops_at_cut = not separate
        self._just_ended: list[EpisodeTracker] = []

    def play(self, policy: Policy, **reset: object) -> Iterator[Episode]:
        """Film the chosen number of episodes, and yield each of the first sub-env's as it ends."""
        binding, trackers = self._recorder, self._recorder.trackers
        try:
            observation, first = self._reset(**reset), None
            goals = [
                (*each, self._goal(*each)) for each in zip(trackers, binding.recorders, strict=True)
            ]
            while any(self._has_more(*goal) for goal in goals):
                seen = {tracker: tracker.episodes_ended for tracker in trackers}
                action = policy(observation, first, self._env)
                binding.after_step(result := self._env.step(action))
                observation, first = result[0], result[2]
                if not binding.adapter.resets_itself:
                    first = any(five_values(result)[2:4])
                    observation = self._reset() if first else observation
                self._just_ended = [each for each in trackers if each.episodes_ended > seen[each]]
                if trackers[0] in self._just_ended and trackers[0].last_ended:
                    yield trackers[0].last_ended
        finally:
            binding.wrap_up(None)

    def _reset(self, **keywords: object) -> object:
        self._recorder.after_reset(result := self._env.reset(**keywords), {})
        return observation_in(result)

    def _goal(self, tracker: EpisodeTracker, recorder: StepRecorder) -> int:
        """Under an episodic-life wrapper, a reset doesn't start a new game."""
        if recorder.clip is None and tracker in self._just_ended:
            tracker.tell(first=True)  # but this one has only just begun
        unfilmed = recorder.clip is None and recorder.schedule.requested
        return tracker.episodes_ended + self._episodes + unfilmed

    def _has_more(self, tracker: EpisodeTracker, recorder: StepRecorder, goal: int) -> bool:
        is_done = recorder.clip is None and not recorder.schedule.requested
        return tracker.episodes_ended < goal and not (self._stops_at_cut and is_done)
