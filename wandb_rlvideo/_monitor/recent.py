"""The latest episodes of envs from `gym.make`, for files that hand-written loops save."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from .._envs.dispatcher import Method
from .._envs.gym_versions import five_values
from .._envs.intercept import Interceptions
from .._envs.layers import Env, wrapped
from .._envs.pictures import picture_path
from .._messages import guard
from .._process import process
from .._recorder.episode import Episode, with_outcome
from .._steps.clock import Moment
from .._store.clip import Clip
from .._wandb.session import Session

# Adds the numbers of its episodes to a file's clip. Returns None if no episode is known to fit.
AddEpisodes = Callable[[Clip], Clip | None]


@dataclass(eq=False)
class RecentEpisode:
    episode: Episode
    moment: Moment
    renders: int
    has_pictures: bool  # whether its observations could have been the frames
    taken: bool = False


class EpisodeLog:
    """Follows one env's episodes. Only those that could have been filmed are remembered."""

    def __init__(self, made: Env, now: Callable[[], Moment], interceptions: Interceptions) -> None:
        self._now = now
        self._episode = Episode()
        self._renders = 0
        self._ended: RecentEpisode | None = None
        self._has_pictures = picture_path(made.observation_space) is not None
        interceptions.add(made, "step", self._step)
        interceptions.add(wrapped(made)[-1], "render", self._render)

    def start(self) -> None:
        self._episode = self._episode.next()
        self._renders, self._ended = 0, None

    def _step(self, step: Method, /, *args: Any, **kwargs: Any) -> Any:
        result = step(*args, **kwargs)
        self._episode = self._episode.plus(result[1])
        if self._renders or self._has_pictures:
            with guard("following an env's step"):
                self._note_end(*five_values(result)[2:])
        return result

    def _note_end(self, terminated: object, truncated: object, info: object) -> None:
        if self._ended is None and (terminated or truncated):
            episode = self._episode.with_ending(terminated, truncated, info)
            self._ended = RecentEpisode(episode, self._now(), self._renders, self._has_pictures)
            process.recent_episodes.append(self._ended)

    def _render(self, render: Method, /, *args: Any, **kwargs: Any) -> Any:
        self._renders += 1
        if self._ended:
            self._ended.renders += 1
        return render(*args, **kwargs)


def matcher(session: Session, lossy: bool) -> AddEpisodes:
    """Find the one episode that fits a clip's frame count, among those that have ended by now."""
    candidates = [
        recent for recent in process.recent_episodes.copy() if recent.moment.session is session
    ]

    def match(clip: Clip) -> Clip | None:
        frames = clip.frames or 0
        # A frame for each step, with or without the reset's, less one that moviepy may drop.
        lengths = range(frames - 1, frames + 1 + lossy)
        fits = [r for r in candidates if not r.taken and r.episode.length in lengths]
        # Without a sign that it was filmed, an episode has to be the very last one as well.
        unfilmed = [r for r in fits if r.has_pictures] if candidates[-1:] == fits[-1:] else []
        fits = [r for r in fits if r.renders >= frames] or unfilmed
        if len(fits) != 1:
            return None
        (recent,) = fits
        recent.taken = True
        step, source, _ = recent.moment
        clip = replace(clip, episode=recent.episode.number, global_step=step, step_source=source)
        return with_outcome(clip, [recent.episode])

    return match
