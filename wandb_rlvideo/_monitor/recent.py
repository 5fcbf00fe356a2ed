"""The latest episodes of envs that have no recorder, for files that hand-written loops save."""

from __future__ import annotations

import time
import weakref
import zlib
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from .._base import forks
from .._base.messages import guard
from .._envs.counting import EnvClock
from .._envs.intercept import Interceptions, Method
from .._envs.layers import (
    Env,
    as_made,
    attribute,
    call_stack,
    frames_in,
    is_a,
    is_proxy,
    weak_env,
    wrapped,
)
from .._envs.pictures import PictureReader, picture_path
from .._envs.rendering import is_rendering_for_clip
from .._envs.results import five_values
from .._envs.tap import Game, Tap, is_one_envs, sum_rewards
from .._recorder.clock import Moment
from .._recorder.episode import Endings, Episode, count_success
from .._recorder.infos import success_in
from .._store.successes import LOOPS
from .._video.frames import to_frame
from .._video.thumbnails import Thumbnail, thumbnail

MOST_THUMBNAILS = 2048  # of one episode, at 1 kB each
_MOST_THUMBNAILS_IN_ALL = 8 * MOST_THUMBNAILS


@dataclass(eq=False)
class RecentEpisode:
    """One that could have been filmed, as far as it has come."""

    number: int
    game: Game
    has_pictures: bool  # whether its observations could have been the frames
    fixed: Episode | None = None  # once it has ended, and in a snapshot
    end: Moment | None = None
    key: str | None = None  # for its video; known at its end
    loops: str | None = None  # the name under which its success is counted; likewise
    renders: int = 0
    thumbnails: list[Thumbnail] = field(default_factory=list)  # of what it rendered
    last_observation: Thumbnail | None = None
    rendered_at: int = 0  # its length at the last render
    widest_gap: int = 0  # in steps, between two renders
    ended_time: int = 0
    rendered_time: int = 0
    is_taken: bool = False  # whether a file has been given its numbers
    filmed: list[str] = field(default_factory=list)  # the ids of our own clips of it
    outer: Game | None = None  # as the script sees it, through its wrappers

    @property
    def episode(self) -> Episode:
        episode, outer = self.fixed or self.game.noted(self.number), self.outer
        if outer is None or (once := outer.notes.success_once) is None:
            return episode
        is_hidden = outer.length < episode.length and episode.success_once  # by frame skip
        is_success = success_in({"success": outer.success}) if episode.ended else None
        return replace(episode, success_once=bool(once or is_hidden), is_success=is_success)


episodes: deque[RecentEpisode] = forks.emptied_after_fork(deque(maxlen=64))
_files_written = 0


def snapshots() -> dict[RecentEpisode, RecentEpisode]:
    """Call as a file is written. Returns each recent episode by a copy of it as it is now."""
    global _files_written
    _files_written += 1
    return {replace(each, fixed=each.episode): each for each in episodes.copy()}


class EpisodeLog:
    """Follows one env's episodes."""

    def __init__(
        self,
        made: Env,
        clock: EnvClock,
        key: Callable[[], str],
        interceptions: Interceptions,
    ) -> None:
        self._clock, self._now = clock, clock.now
        self._row = partial(clock.row_of, weak_env(made))
        self._is_counted = False  # the current episode
        self._began: int | None = None  # the env's count at its reset, while it is to be plotted
        self._endings, self._interceptions = Endings(), interceptions
        self._outer: Tap | None = None
        # Envs that the same code resets play one part, as do those of an evaluation's tasks.
        site = [(frame.f_code.co_filename, frame.f_lineno) for frame in call_stack()]
        self._loops = f"{LOOPS}{zlib.crc32(ascii(site).encode()):x}"
        self._base = weak_env(wrapped(made)[-1])
        self._current: RecentEpisode | None = None
        # One whose last picture the script could not take, since a vector env reset it at once.
        self._cut_off: RecentEpisode | None = None
        self._key = key
        self._unsaved = self._files_seen = 0  # frames since the last file, and which that was
        path = picture_path(attribute(made, "observation_space"))
        self._reader = None if path is None else PictureReader(path)
        self._tap = sum_rewards(made, interceptions, self._at_end)
        if hasattr(type(base := wrapped(made)[-1]), "render"):
            interceptions.add(base, "render", self._render)
        weakref.finalize(made, self.count_cut_off).atexit = False

    def start(self) -> None:
        current = self._current
        if current and current.game.length:  # unless it has ended, the script ends it now
            self._count(current, by_script=True)
            if (counter := self._clock.counter) and counter.steps != self._began:
                self._plot(current)  # or else only a wrapper's reset has stepped it
            if current.renders and not current.end:
                self._end(current, False, True, {"success": current.game.success})
        self._is_counted, counter = False, self._clock.counter
        self._began = counter.steps if counter and counter.is_training else None
        is_cut_off = current and current.renders and any(frames_in(("step", "step_wait")))
        self._cut_off = current if is_cut_off else None
        number = current.game.episode(current.number).next().number if current else 0
        self._tap.restart()
        self._current = RecentEpisode(number, self._tap.game, self._reader is not None)
        self._current.outer = self._restart_outer()
        if self._reader:
            _remember(self._current)

    def hear_reset(self, reset: Method, /, *args: Any, **kwargs: Any) -> Any:
        return self._tap.hear_reset(reset, *args, **kwargs)

    def count_cut_off(self) -> None:
        """The env has gone, or the run is ending."""
        current, counter = self._current, self._clock.counter
        if current and current.game.length and counter and not self._is_counted:
            with guard("counting an episode"):
                is_single = counter.size == 1 and self._row()[1] == 1
                if is_single and self._endings.is_over(current.episode):
                    self._count(current, by_script=True)

    def note_clip(self, clip_id: str) -> None:
        if current := self._current:
            current.filmed.append(clip_id)
            if current.has_pictures or current.renders:
                self._expect_video(current)

    def _expect_video(self, current: RecentEpisode) -> None:
        expected = self._now().session.scripts_videos.rendered_too
        expected.update(dict.fromkeys(current.filmed, current.renders > 0))

    def _restart_outer(self) -> Game | None:
        """A wrapper may judge success by itself. The tap that counts the env is there already."""
        env = self._clock.counter and self._clock.counter.env()
        is_new = self._outer is None and is_a(env, "Wrapper") and not is_proxy(env)
        if is_new and wrapped(env)[-1] is self._base() and as_made(env) is not env:
            self._outer = sum_rewards(env, self._interceptions, self._at_outer_end)
        if self._outer:
            self._outer.restart()
        return self._outer.game if self._outer else None

    def _at_outer_end(self, result: Any) -> None:
        if current := self._current:
            self._count(current, by_script=False)
            if current.outer and current.outer.flags[1:] and current.outer.flags[1]:
                self._plot(current)  # truncated. A wrapper's "terminated" may be a lost life.

    def _at_end(self, result: Any) -> None:
        if current := self._current:
            self._plot(current)
        if current and not current.outer:
            self._count(current, by_script=False)
        if (
            current
            and not current.end
            and (current.renders or self._reader)
            and is_one_envs(result)
        ):
            observation, _, *ending = five_values(result)
            if reader := self._reader:
                current.last_observation = _thumbnail_of(lambda: reader.newest(observation))
            self._end(current, *ending)

    def _count(self, current: RecentEpisode, *, by_script: bool) -> None:
        was_counted, self._is_counted = self._is_counted, True
        if (counter := self._clock.counter) and not (was_counted or counter.is_ignored):
            self._endings.note(by_script=by_script)
            session = self._clock.destination().session()
            count_success(session, self._loops, current.episode.of_row(self._row))

    def _plot(self, current: RecentEpisode) -> None:
        began, self._began = self._began, None
        if began is not None and self._clock.destination().session().curves:
            self._clock.plot(replace(current.game.episode(), ended=True))

    def _end(self, current: RecentEpisode, *ending: Any) -> None:
        current.fixed = current.episode.of_row(self._row).with_ending(*ending)
        current.key, current.loops = self._key(), self._loops
        current.end, current.ended_time = self._now(), time.perf_counter_ns()
        _remember(current)

    def _render(self, render: Method, /, *args: Any, **kwargs: Any) -> Any:
        picture = render(*args, **kwargs)
        if (current := self._current) is None or (current.filmed and is_rendering_for_clip()):
            return picture
        if self._cut_off and not current.game.length:  # the script's video ends on this one
            self._add_picture(self._cut_off, picture)
        self._cut_off = None
        self._add_picture(current, picture)
        return picture

    def _add_picture(self, current: RecentEpisode, picture: object) -> None:
        if not current.renders:
            _remember(current)
        length = current.game.length
        current.widest_gap = max(current.widest_gap, length - current.rendered_at)
        current.renders, current.rendered_at = current.renders + 1, length
        current.rendered_time = time.perf_counter_ns()
        if current.renders == 1 and current.filmed:
            self._expect_video(current)
        if self._files_seen != _files_written:
            self._unsaved, self._files_seen = 0, _files_written
        self._unsaved += 1
        # An env that renders on and on while nothing is saved does so for its observations.
        has_use = self._unsaved <= _MOST_THUMBNAILS_IN_ALL
        is_kept = has_use and len(current.thumbnails) == current.renders - 1 < MOST_THUMBNAILS
        if is_kept and (small := _thumbnail_of(lambda: picture)) is not None:
            current.thumbnails.append(small)


def _thumbnail_of(picture: Callable[[], object]) -> Thumbnail | None:
    with suppress(Exception):  # it may be text, or None, and the script need not mean to save it
        return thumbnail(to_frame(picture()))
    return None


def _remember(recent: RecentEpisode) -> None:
    known = episodes.copy()
    if recent not in known:
        episodes.append(recent)
    room = _MOST_THUMBNAILS_IN_ALL
    for earlier in reversed(known) if recent.thumbnails or not recent.has_pictures else ():
        if (room := room - len(earlier.thumbnails)) < 0:
            earlier.thumbnails = []
