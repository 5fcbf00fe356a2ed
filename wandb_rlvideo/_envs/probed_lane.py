"""A lane that believes the base env, whatever the wrappers around it say."""

from __future__ import annotations

import dataclasses
from functools import partial
from typing import Any

from .lane import Lane
from .probe import Probe, Reading
from .sub_envs import SubEnv
from .tally import Episode
from .tape import Tape


class ProbedLane(Lane):
    """An episode is a whole game: it lasts from one reset of the base env to the next.

    A wrapper that says "terminated" while the base env plays on may mean a lost life or the end.
    What follows tells which: another step of the base env, or its reset.
    """

    def __init__(self, sub_env: SubEnv, replay: bool) -> None:
        super().__init__(lambda: self._probe("render"))
        self._attach = partial(sub_env.attach, Probe, replay)
        self._probe = self._attach()
        self._tape: Tape | None = None  # of the episode that the last reading saw end
        self._resets = 0
        self._last_picture: Any = None
        self._claimed_end: Episode | None = None  # a wrapper's word, not yet confirmed
        self._has_lives = False

    def render(self) -> Any:
        return self._last_picture if self.moved_on else self._render()

    def tape(self) -> Tape | None:
        return self._tape or self._probe("tape")

    def stop_taping(self) -> None:
        self._probe("stop_taping")

    def join(self, observation: Any) -> None:
        self._probe("join")
        self.reset(observation)

    def reset(self, observation: Any) -> None:
        self._catch_up(None, observation, False, False, None)

    def step(
        self, observation: Any, reward: Any, terminated: Any, truncated: Any, info: Any
    ) -> None:
        self.observation = observation
        if terminated or truncated or not self.is_quiet():
            self._catch_up(None, observation, terminated, truncated, info)

    def step_and_reset(
        self, last: Any, reward: Any, terminated: Any, truncated: Any, info: Any, first: Any
    ) -> None:
        self._catch_up(last, first, terminated, truncated, info, was_reset=True)

    def is_quiet(self) -> bool:
        return self.tally.running and not self.watched and self._claimed_end is None

    def skip(self, steps: int) -> None:
        pass  # the probe has seen them

    def settle(self) -> None:
        if self._claimed_end and not self._has_lives:
            self._end(self._claimed_end)

    def close(self) -> None:
        self._probe.close()

    def reopen(self) -> None:
        self._probe, self._resets, self._claimed_end = self._attach(), 0, None

    def _catch_up(
        self,
        last: Any,
        observation: Any,
        terminated: Any,
        truncated: Any,
        info: Any,
        was_reset: bool = False,
    ) -> None:
        done = bool(terminated or truncated)
        reading: Reading = self._probe("read", done and not was_reset)
        said = self.tally.so_far(terminated, truncated, info)
        self._tape = reading.tape
        if reading.resets != self._resets:
            self._resets = reading.resets
            if self.tally.running and reading.previous:
                self._close_previous(reading.previous, reading.last_picture, last, said)
                self.tally.copy_from(reading.previous)
            abandoned = self.tally.running
            self.observation, self.moved_on, self._claimed_end = observation, False, None
            self.tally.start()
            self.tally.copy_from(reading.current)
            self.audience.on_start(abandoned)
            self._tape = None
        elif self.tally.running:
            self.observation = observation
            self._has_lives |= reading.has_lives or self._claimed_end is not None
            self._advance(reading.current, announce=done)
            episode = _merge(reading.current, said)
            if reading.current.terminated or episode.truncated:
                self._end(episode)
            elif done and not was_reset:
                self._claimed_end = episode

    def _close_previous(self, game: Episode, picture: Any, observation: Any, said: Episode) -> None:
        episode = _merge(game, self._claimed_end or said)
        if episode.terminated or episode.truncated:
            self.observation, self.moved_on, self._last_picture = observation, True, picture
            self._advance(game, announce=True)
            self._last_picture = None
            self._end(episode)

    def _advance(self, game: Episode, announce: bool) -> None:
        if game.length > self.tally.length:
            self._claimed_end = None
            self.tally.copy_from(game)
            if self.watched or announce:
                self.audience.on_step()

    def _end(self, episode: Episode) -> None:
        self.tally.running, self._claimed_end = False, None
        self.audience.on_end(dataclasses.replace(episode, index=self.tally.index))


def _merge(game: Episode, said: Episode) -> Episode:
    """The base env's numbers, and how either it or its wrappers say that the game ended."""
    return dataclasses.replace(
        game,
        terminated=game.terminated or said.terminated,
        truncated=game.truncated or said.truncated,
        is_success=game.is_success if said.is_success is None else said.is_success,
    )
