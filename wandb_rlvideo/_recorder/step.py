"""The one thing that a recorder is told, and whoever listens for it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

from .._wandb.lifecycle import ClipSource
from .._wandb.session import Session
from .annotations import Annotations
from .episode import Episode


class Step(NamedTuple):
    """What an env shows after a reset or an action, and the episode up to there."""

    episode: Episode
    observation: object = None  # None if the env has reset itself and kept no copy
    render: Callable[[], object] | None = None  # None likewise, or if there is no env
    first: bool = False  # whether the episode begins here
    moved: bool = True  # False if the only news is that the step before this one was the last
    is_last_picture: bool = False  # whether the episode will end with no other

    @property
    def has_picture(self) -> bool:
        return self.render is not None or self.observation is not None


class StepListener(ClipSource):
    """Hears each episode's first and last step, and those in between while it `wants_step`."""

    info_keys: Sequence[str] = ()  # to be read from an episode's last info
    needs_every_return = False  # even of an episode during which it is idle

    @property
    def wants_step(self) -> bool:
        return False

    @property
    def is_idle(self) -> bool:
        """Whether it can do without the rest of this episode's steps, but for the last."""
        return False

    @property
    def wants_details(self) -> bool:
        """Whether the reward's terms, and text in each step's info, are worth their cost."""
        return False

    @property
    def has_skipped_frame(self) -> bool:
        """Whether it has passed over the latest picture, which it wants if no other follows."""
        return False

    def on_action(self, annotations: Annotations | None) -> None:
        """The Steps that come next are the result of one of the agent's actions."""

    def on_step(self, step: Step) -> None:
        raise NotImplementedError

    def on_relabel(self, first: Step) -> None:
        """The episode that has just begun has been given other labels, before its first step."""

    def on_other_episode(self, episode: Episode) -> None:
        """An episode has ended in another sub-env that shows in the same picture."""

    def count(self, episode: Episode) -> None:
        """Add it to the success rate. This is called once for each episode, filmed or not."""

    def charge(self, seconds: float) -> None:
        """The training thread has just spent this long on the open clip."""

    def lose_clip(self, doing: str, error: Exception) -> None:
        """A step could not be read, so the open clip would be a false one."""

    def request_clip(self) -> None:
        """Have the next episode filmed."""

    def session(self) -> Session | None:
        """The session that its open clip belongs to, or else the one that the next would."""
        return None

    def end_clips(self) -> None:
        """Hand in whatever is open."""

    def wrap_up(self, session: Session | None) -> None:
        if session in (None, self.session()):
            self.end_clips()
