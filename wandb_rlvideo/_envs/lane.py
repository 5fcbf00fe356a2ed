"""One env's, or one sub-env's, story as three events: start, step and end."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from .tally import Episode, Tally
from .tape import Tape


class Audience:
    """Hears a lane's events. By default it ignores them."""

    def on_start(self, abandoned: bool) -> None:
        """An episode has begun. `abandoned`: the one before it was reset before it ended."""

    def on_step(self) -> None:
        """The picture has moved on. Sent while `Lane.watched`, and for an episode's last step."""

    def on_end(self, episode: Episode) -> None:
        """The episode has ended."""


class Onlooker(Audience):
    """For a grid's other tiles, whose episodes only count towards the clip's mean."""

    def __init__(self, note: Callable[[Episode], None]) -> None:
        self._note = note

    def on_end(self, episode: Episode) -> None:
        self._note(episode)


class Lane:
    """Takes what the env's API returns for the truth."""

    def __init__(self, render: Callable[[], Any]) -> None:
        self.audience = Audience()
        self.tally = Tally()
        self.watched = False
        self.observation: Any = None
        self.moved_on = False  # the env has reset itself, and no longer shows this step
        self._render = render

    def render(self) -> Any:
        """The picture of the current event. None, with `moved_on`, if it is out of reach."""
        return None if self.moved_on else self._render()

    def tape(self) -> Tape | None:
        """For a replay: the episode that has just ended, or else the one under way."""
        return None

    def stop_taping(self) -> None:
        pass

    def join(self, observation: Any) -> None:
        """Start with an episode whose reset came just before we did."""
        self.reset(observation)

    def reset(self, observation: Any) -> None:
        abandoned = self.tally.running
        self.observation, self.moved_on = observation, False
        self.tally.start()
        self.audience.on_start(abandoned)

    def step(
        self, observation: Any, reward: Any, terminated: Any, truncated: Any, info: Any
    ) -> None:
        tally, self.observation = self.tally, observation  # a grid looks at unwatched lanes too
        if tally.running:
            tally.step(reward)
            if terminated or truncated:
                self.audience.on_step()
                self.audience.on_end(tally.end(terminated, truncated, info))
            elif self.watched:
                self.audience.on_step()

    def step_and_reset(
        self, last: Any, reward: Any, terminated: Any, truncated: Any, info: Any, first: Any
    ) -> None:
        """Same-step autoreset: one episode's `last` observation, and the next one's `first`."""
        self.moved_on = True
        self.step(last, reward, terminated, truncated, info)
        self.reset(first)

    def is_quiet(self) -> bool:
        """Whether, until the next done or reset, `skip` can stand in for `step`."""
        return self.tally.running and not self.watched

    def skip(self, steps: int) -> None:
        """Account for steps that we were not told of, at the price of the episode's return."""
        self.tally.length += steps
        self.tally.scored = False

    def settle(self) -> None:
        """No more events may come: end the episode if the env has said that it is over."""

    def close(self) -> None:
        """Leave the env as it was."""

    def reopen(self) -> None:
        """Undo `close`."""
