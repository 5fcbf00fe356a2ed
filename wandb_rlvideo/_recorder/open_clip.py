"""A clip in the making, from its first step to the store."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from .._steps.clock import Moment
from .._store.clip import Clip
from .._store.draft import Draft
from .._wandb.destination import Destination
from .episode import Episode, with_outcome
from .step import Step
from .video import Video


class OpenClip:
    """It ends in `keep` or `discard`, unless a fault of its own loses it first."""

    def __init__(
        self,
        destination: Destination,
        start: Moment,
        new_video: Callable[[Path], Video],
        episode: int,
        env_index: int | None = None,
    ) -> None:
        self._draft = Draft(destination.store(start.session))
        self._destination = destination
        self._start, self._episode, self._env_index = start, episode, env_index
        self._is_cut = False  # whether its frames stop short of its episodes' end
        self.video = new_video(self._draft.path)
        self.end = start
        self.episodes: list[Episode] = []  # those that ended in it
        self.is_lost = False
        self.has_steps = False  # whether it holds more than a reset

    def add_step(self, step: Step, now: Moment, *, past_limit: bool = False) -> None:
        self.end = now
        self._is_cut |= past_limit
        if self.video.error:
            self.lose(self.video.activity, self.video.error)
        elif not self._is_cut:
            with self._losing("taking a frame"):
                self.video.add(step, now.step)
        self.has_steps |= not step.first

    def add_episode(self, episode: Episode) -> None:
        self.episodes.append(episode)

    def end_episode(self, now: Moment | None = None) -> None:
        """`now` says how far an episode has come whose steps the video had no need of."""
        if now:
            self.end = now._replace(session=self.end.session)
        with self._losing(self.video.activity):
            self.video.end_episode(self.end.step)
        self.has_steps |= self.video.frames > 1

    def describe(self) -> Clip:
        run = self.end.session.reference
        clip = Clip(
            id=self._draft.id,
            path=self._draft.path,
            key=self._destination.key,
            global_step=self.end.step,
            step_source=self.end.source,
            frames=self.video.frames,
            run_id=run.id if run else None,
            run_name=run.name if run else None,
            start_step=self._start.step,
            episode=self._episode,
            env_index=self._env_index,
            partial=self._is_cut,
        )
        return self._draft.store.place(with_outcome(clip, self.episodes), run)

    def keep(self) -> None:
        """Send the clip to the store, in the background."""
        self.end.session.account.expect(self._draft.id)
        with self._losing(self.video.activity):
            self.video.close()
            self.video.then(partial(self._store, self.describe()))

    def discard(self) -> None:
        self.video.discard()

    def lose(self, doing: str, error: Exception) -> None:
        self.is_lost = True
        self.video.discard()
        self.end.session.account.settle(self._draft.id)
        self.end.session.account.lose(doing, error)

    @contextmanager
    def _losing(self, doing: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self.lose(doing, error)

    def _store(self, clip: Clip) -> None:
        with self._losing(self.video.activity):
            self.video.complete()
        if not self.is_lost:
            complete = partial(self._complete, clip)
            self.end.session.store(self._draft, complete, own_row=self._destination.commit)

    def _complete(self, clip: Clip) -> Clip | None:
        return dataclasses.replace(clip, frames=self.video.frames)
