"""The latest episodes of envs that have no recorder, for files that hand-written loops save."""

from __future__ import annotations

import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from .._envs.dispatcher import Method
from .._envs.gym_versions import five_values
from .._envs.intercept import Interceptions
from .._envs.layers import Env, attribute, wrapped
from .._envs.pictures import PictureReader, picture_path
from .._messages import guard
from .._process import process
from .._recorder.episode import Episode
from .._steps.clock import Moment
from .._video.frames import to_frame
from .._video.thumbnails import Thumbnail, thumbnail

MOST_THUMBNAILS = 2048  # of one episode, at 1 kB each
_MOST_THUMBNAILS_IN_ALL = 8 * MOST_THUMBNAILS


@dataclass(eq=False)
class RecentEpisode:
    """One that could have been filmed, as far as it has come."""

    episode: Episode
    has_pictures: bool  # whether its observations could have been the frames
    end: Moment | None = None
    key: str | None = None  # for its video; known at its end
    renders: int = 0
    thumbnails: list[Thumbnail] = field(default_factory=list)  # of what it rendered
    last_observation: Thumbnail | None = None
    rendered_at: int = 0  # its length at the last render
    widest_gap: int = 0  # in steps, between two renders
    ended_time: int = 0
    rendered_time: int = 0
    is_taken: bool = False  # whether a file has been given its numbers


class EpisodeLog:
    """Follows one env's episodes."""

    def __init__(
        self,
        made: Env,
        now: Callable[[], Moment],
        key: Callable[[], str],
        interceptions: Interceptions,
    ) -> None:
        self._now = now
        self._current: RecentEpisode | None = None
        self._key = key
        self._unsaved = self._files_seen = (
            0  # frames rendered since the last file, and which that was
        )
        path = picture_path(attribute(made, "observation_space"))
        self._reader = None if path is None else PictureReader(path)
        interceptions.add(made, "step", self._step)
        if hasattr(type(base := wrapped(made)[-1]), "render"):
            interceptions.add(base, "render", self._render)

    def start(self) -> None:
        episode = self._current.episode.next() if self._current else Episode()
        self._current = RecentEpisode(episode, self._reader is not None)

    def _step(self, step: Method, /, *args: Any, **kwargs: Any) -> Any:
        result = step(*args, **kwargs)
        if (current := self._current) and not current.end and _is_one_envs(result):
            current.episode = current.episode.plus(result[1])
            if current.renders or current.has_pictures:
                with guard("following an env's step"):
                    self._note_step(current, *five_values(result))
        return result

    def _note_step(
        self, current: RecentEpisode, observation: object, _: object, *ending: Any
    ) -> None:
        if ending[0] or ending[1]:
            current.episode = current.episode.with_ending(*ending)
            current.end, current.ended_time = self._now(), time.perf_counter_ns()
            current.key = self._key()
            if reader := self._reader:
                current.last_observation = _thumbnail_of(lambda: reader.newest(observation))
        if current.end or current.episode.length == 1:
            _remember(current)

    def _render(self, render: Method, /, *args: Any, **kwargs: Any) -> Any:
        picture = render(*args, **kwargs)
        if (current := self._current) is None:
            return picture
        if not current.renders:
            _remember(current)
        length = current.episode.length
        current.widest_gap = max(current.widest_gap, length - current.rendered_at)
        current.renders, current.rendered_at = current.renders + 1, length
        current.rendered_time = time.perf_counter_ns()
        if self._files_seen != process.hand_written_files:
            self._unsaved, self._files_seen = 0, process.hand_written_files
        self._unsaved += 1
        # An env that renders on and on while nothing is saved does so for its observations.
        has_use = self._unsaved <= _MOST_THUMBNAILS_IN_ALL
        is_kept = has_use and len(current.thumbnails) == current.renders - 1 < MOST_THUMBNAILS
        if is_kept and (small := _thumbnail_of(lambda: picture)) is not None:
            current.thumbnails.append(small)
        return picture


def _is_one_envs(result: Any) -> bool:
    """An env that `gym.make` didn't build may step a batch, or have an API of its own."""
    return (
        type(result) is tuple
        and len(result) >= 4
        and isinstance(result[-1], Mapping)
        and not (hasattr(result[-2], "__len__") and getattr(result[-2], "shape", None) != ())
    )


def _thumbnail_of(picture: Callable[[], object]) -> Thumbnail | None:
    with suppress(Exception):  # it may be text, or None, and the script need not mean to save it
        return thumbnail(to_frame(picture()))
    return None


def _remember(recent: RecentEpisode) -> None:
    episodes = process.recent_episodes.copy()
    if recent not in episodes:
        process.recent_episodes.append(recent)
    room = _MOST_THUMBNAILS_IN_ALL
    for earlier in reversed(episodes) if recent.thumbnails or not recent.has_pictures else ():
        if (room := room - len(earlier.thumbnails)) < 0:
            earlier.thumbnails = []
