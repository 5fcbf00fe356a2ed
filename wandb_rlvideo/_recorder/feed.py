"""Making Steps of the plain numbers that a Recorder is given."""

from __future__ import annotations

import threading
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from .._base.background import TaskQueue
from .._step.counts import names_evaluation
from .._wandb import lifecycle
from .._wandb.session import Session
from . import labels
from .annotations import Annotations
from .clock import CallClock, Moment
from .episode import Episode, Notes
from .labels import Given, Labels
from .options import RecordOptions
from .rendered_video import RenderedVideo, count_skipped, is_behind, render_queue
from .step import Step
from .step_recorder import StepRecorder
from .video import LiveVideo, Video, observing


class Call(NamedTuple):
    """The steps that one call of a Recorder has given it."""

    states: Sequence[object] | None  # None if they were dropped, since rendering is behind
    rewards: Sequence[object]
    dones: Sequence[object]
    annotations: Annotations | None = None
    last: object = None
    infos: Sequence[object] = ()  # one for each step, if there are any
    is_length_known: bool = True


class Feed(StepRecorder):
    """A Recorder has one for training's steps and one for rollouts, since they may interleave."""

    _WHY_UNUSED = "the Recorder was given no steps"

    def __init__(
        self,
        options: RecordOptions,
        render: Callable[[Any], object] | None,
        clock: CallClock,
        own_labels: Labels,
        training: Feed | None = None,  # for the feed of rollouts
    ) -> None:
        self._queue = render_queue if render else TaskQueue()
        new_video: Callable[[Path], Video]
        if render:
            new_video = partial(RenderedVideo, options, render)
        else:
            form, camera = options.video_format(), observing(lambda state: state)
            new_video = partial(LiveVideo, form, self._queue, camera, options.overlay)
        super().__init__(options, clock, new_video)
        self._clock, self._training = clock, training
        self._may_skip, self._has_states = training is None and render is not None, True
        self._is_traced = False  # whether the latest call came from JAX, on a thread of ours
        self.episode: Episode | None = None  # the one under way
        self._notes, self._own_labels = Notes(), own_labels
        self._thread: threading.Thread | None = None  # that gave the latest steps
        self.episodes_begun, self._last_step = 0, -1
        lifecycle.register(self)

    def feed(self, call: Call, step: int | None, end: Moment | None = None) -> None:
        states, rewards, dones, annotations, last, infos, is_length_known = call
        with self._lock:
            if end is None:
                self._check_thread()
            self._has_states, self._is_traced = states is not None, end is not None
            if rewards and step is not None and not self._training:
                self._notice_restart(step)
            self._clock.begin_call(len(rewards), step, end)
            if states is None and self.clip:
                count_skipped(self.session())
                self._discard_clip()
            if self._training:
                if not self._selection.ranks:
                    self.request_clip()
                number = self._training.episodes_begun + self.episodes_begun
                self.episode = self._begin_episode(number, call, 0, infos[-1] if infos else None)
            self._notes.given = self._labels()
            for index, reward in enumerate(rewards):
                info = infos[index] if infos else None
                episode = self.episode or self._begin_episode(
                    self.episodes_begun, call, index, info
                )
                if states is not None and self.wants_step:
                    is_last = bool(dones[index]) and last is None
                    noted = self._notes.add_to(episode)
                    self.on_step(Step(noted, states[index], is_last_picture=is_last))
                if self.clip:
                    self.on_action(annotations and annotations._replace(row=index))
                self._clock.tick()
                if info is not None:
                    self._hear(info, is_first=not episode.length, is_last=bool(dones[index]))
                episode = episode.plus(reward)
                self.episode = None if dones[index] else episode
                if dones[index]:
                    length = episode.length if is_length_known else 0
                    episode = replace(episode, ended=True, length=length)
                    episode = self._notes.add_to(episode.with_info(info, self.info_keys))
                    self.count(episode)
                    self.on_step(Step(episode, last))
                elif self.is_filming:
                    self.on_step(Step(self._notes.add_to(episode)))

    def close(self) -> None:
        session = self.session()
        self.end_clips()
        session.await_clips(self._queue)

    def resume(self, episode: Episode | None, episodes_begun: int) -> None:
        self.episode, self.episodes_begun = episode, episodes_begun

    def _charge(self, session: Session, seconds: float) -> None:
        if not self._is_traced:
            super()._charge(session, seconds)

    def _films_on_demand(self) -> bool:
        return self._training is not None or super()._films_on_demand()

    def _check_thread(self) -> None:
        """JAX calls back from any of its own threads, which Python knows as dummies."""
        earlier, thread = self._thread, threading.current_thread()
        if not thread.name.startswith("Dummy"):
            if self.episode and earlier and earlier is not thread and earlier.is_alive():
                raise ValueError(
                    f"this Recorder is in an episode of the thread {earlier.name!r}, so it can't "
                    f"take steps from {thread.name!r}. Give each thread a Recorder of its own."
                )
            self._thread = thread

    def _notice_restart(self, step: int) -> None:
        """As for the next seed, or after a call whose only purpose was to compile."""
        last, self._last_step = self._last_step, step
        must_rise = self._is_traced and not names_evaluation(self._options.key)
        if (must_rise and step <= last) or (self.episode and step < last):
            self.episode = None
            self.request_clip()

    def _begin_episode(self, number: int, call: Call, index: int, info: object) -> Episode:
        lifecycle.register(self)  # a forked child may have made it its own
        self.episodes_begun += 1
        self._notes = Notes()
        self._notes.given = self._labels()
        # Taking a row out of arrays could cost a transfer from their device.
        state = call.states[index] if isinstance(call.states, list | tuple) else None
        self._notes.hear_text((state, info), self.info_keys)
        self.on_step(Step(self._notes.add_to(episode := Episode(number)), first=True))
        return episode

    def _hear(self, info: object, *, is_first: bool, is_last: bool) -> None:
        """Terms count as the whole episode's only if its first step came with an info."""
        self._notes.hear_success(info)
        self._notes.gather_terms(None, self.wants_details, is_at_start=is_first)
        self._notes.hear_terms(info, None)
        if is_last or self.wants_details:
            self._notes.hear_text([info], self.info_keys)

    def _labels(self) -> tuple[Given, ...]:
        given = labels.in_force(self._own_labels)
        return (labels.of_row(given, lambda: (0, 1)),) if given else ()

    def _has_room(self, session: Session) -> bool:
        if not self._has_states or (self._may_skip and is_behind()):
            count_skipped(session)
            return False
        return super()._has_room(session)
