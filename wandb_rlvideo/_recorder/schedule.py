"""When a clip is due. Pure."""

from __future__ import annotations

import math

DEFAULT_SECONDS = 300.0


class Schedule:
    """The first clip is due at once."""

    def __init__(self, steps: int | None, episodes: int | None, seconds: float | None) -> None:
        self._every_steps, self._every_episodes = steps, episodes
        self.is_default = not (steps or episodes or seconds)
        self._every_seconds = DEFAULT_SECONDS if self.is_default else seconds
        self._next_step = self._next_episode = self._next_time = math.inf
        self._not_before = -math.inf
        self._due_time = 0.0  # of the latest clip
        self.requested, self.was_requested = True, False  # the next clip, and the latest

    def request(self) -> None:
        self.requested = True

    def restate(self, step: int) -> None:
        """The last clip has turned out to have fallen due at `step`."""
        self._next_step = _next_multiple(step, self._every_steps)

    def postpone(self, until: float, time: float) -> bool:
        """Let no clip fall due by the clock before `until`. Returns whether that is a delay."""
        self._not_before = until
        return until > max(self._next_time, time)

    def is_due(self, step: int, episode: int, time: float) -> bool:
        # The step may have gone back, as to a checkpoint.
        self._next_step = min(self._next_step, _next_multiple(step, self._every_steps))
        crossed = step >= self._next_step or episode >= self._next_episode
        return self.requested or crossed or time >= max(self._next_time, self._not_before)

    def take_due(self, step: int | None, episode: int, time: float) -> bool:
        """Whether a clip is due. If so, the schedule moves on to the next thresholds."""
        if not self.is_due(step := step or 0, episode, time):
            return False
        self.requested, self.was_requested, self._due_time = False, self.requested, time
        self._next_step = _next_multiple(step, self._every_steps)
        self._next_episode = _next_multiple(episode, self._every_episodes)
        self._next_time = time + (self._every_seconds or math.inf)
        return True


def _next_multiple(value: int, every: int | None) -> float:
    return math.inf if every is None else (value // every + 1) * every
