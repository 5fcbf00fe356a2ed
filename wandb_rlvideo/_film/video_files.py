"""The videos of a drop-in `RecordVideo`: the user's files, of which the store gets copies."""

from __future__ import annotations

import dataclasses
import shutil
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Protocol

from .._base import shared_files
from .._base.background import TaskQueue
from .._base.messages import guard, say_once
from .._base.signal_file import Signals
from .._envs.apis.gymnasium_envs import GymnasiumAdapter
from .._envs.binding import Binding
from .._envs.counting import EnvClock
from .._envs.layers import Env
from .._recorder import labels
from .._recorder.annotations import Annotations
from .._recorder.clock import Moment, ShownStep
from .._recorder.episode import Episode, count_success
from .._recorder.open_clip import OpenClip
from .._recorder.schedule import Requests
from .._recorder.step import Step, StepListener
from .._recorder.timeline import Timeline
from .._recorder.video import LiveVideo, Video
from .._step.counts import StepCounter
from .._store.clip import Clip
from .._video.encoder import VideoFormat
from .._wandb import lifecycle
from .._wandb.destination import Destination
from .._wandb.session import Session
from .camera import rendered


class Monitoring(Protocol):
    """What the drop-in asks of the monitor."""

    destination: Destination

    def key_for(self, counter: StepCounter | None) -> str: ...
    def wants(self, file: Path) -> bool: ...


monitor: Monitoring | None = None  # set while there is one


class VideoFiles(StepListener):
    """Films when its RecordVideo says so, and listens only for how episodes end."""

    def __init__(self, env: Env, names: str) -> None:
        self.clip: _FileClip | None = None
        self.requests = Requests()
        self._listed: list[Any] | None = None  # once the script has used `recorded_frames`
        self._queue, unmonitored = TaskQueue(), Destination()
        self._clock = EnvClock(
            lambda: monitor.destination if monitor else unmonitored,
            name=names,
        )
        self.binding = Binding(GymnasiumAdapter(env), self._clock)
        self.binding.follow([0], self)

    def start(self, file: Path, fps: float, episode: int) -> None:
        lifecycle.register(self.binding)  # in a forked child, no reset need have come first
        if self.clip:  # the script has dropped it, by clearing `recording`
            self.clip.discard()
        destination, now = self._clock.destination(), self._clock.now()
        self.clip = _FileClip(destination, now, episode, file, fps, self._queue)
        if self._listed is not None:
            self.clip.use_list(self._listed)
        self.binding.trackers[0].update_gathering()

    def add(self, render: Callable[[], object]) -> None:
        """What `render` raises is the script's to see, as with Gymnasium's recorder."""
        if not (clip := self.clip):
            return
        with self._timed():
            picture = render()
            step = Step(self.binding.trackers[0].current().episode, render=lambda: picture)
            try:
                clip.add_frame(step, self._clock.now())
            finally:
                self.clip = None if clip.is_lost else self.clip

    def note_step(self, *, first: bool) -> None:
        if self.clip and first:  # which the clip may have begun too late to hear
            self.clip.video.timeline.add_step(self.binding.trackers[0].current(first=True))
        elif self.clip:
            self.clip.note_step(self._clock.now())

    def listed_frames(self) -> list[Any]:
        if self._listed is None:
            self.list_frames(self.clip.read_back() if self.clip else [])
        assert self._listed is not None
        return self._listed

    def list_frames(self, frames: list[Any]) -> None:
        if self._listed is None:
            say_once(
                "recorded_frames",
                "the script uses `recorded_frames`, so from here on RecordVideo keeps its frames "
                "in memory, as Gymnasium's does. This video's earlier frames are decoded ones.",
            )
        self._listed = frames
        if self.clip:
            self.clip.use_list(frames)

    def stop(self, file: Path, fps: float) -> None:
        """The script may have changed the video's name or its rate since it began."""
        with self._timed():
            if self.clip:
                with guard("finishing a video"):
                    self.clip.change(file, fps)
            self._hand_in()
            self._queue.wait()  # scripts move or upload the file at once

    def close(self) -> None:
        self.binding.count_cut_off()
        self.binding.detach()
        if self.clip:
            self.clip.discard()
            self.clip = None
        self._queue.wait()

    @property
    def wants_step(self) -> bool:
        return self.clip is not None

    @property
    def wants_details(self) -> bool:
        return self.clip is not None

    def on_action(self, annotations: Annotations | None) -> None:
        if self.clip:
            self.clip.begin_action(annotations)

    def on_step(self, step: Step) -> None:
        if self.clip and step.moved:
            self.clip.video.timeline.add_step(step)
        if self.clip and step.episode.ended:
            self.clip.add_episode(step.episode)

    def count(self, episode: Episode) -> None:
        key = monitor.key_for(self._clock.counter) if monitor else Destination.key
        count_success(self._clock.destination().session(), key, episode)
        self._clock.plot(episode)

    def session(self) -> Session | None:
        return self.clip.end.session if self.clip else None

    def end_clips(self) -> None:
        if self.clip and self.clip.has_steps:
            self._hand_in()

    def forget(self) -> None:
        self.clip = None

    @contextmanager
    def _timed(self) -> Iterator[None]:
        session, began = self.session(), time.monotonic()
        yield
        if session:
            session.account.cost.add(time.monotonic() - began)

    def _hand_in(self) -> None:
        clip, self.clip = self.clip, None
        if clip and clip.video.frames:
            if monitor:
                clip.set_key(monitor.key_for(self._clock.counter))
            clip.keep()
        elif clip:
            clip.discard()
        if self._listed is not None:
            self._listed = []


class _FileClip(OpenClip):
    def __init__(
        self,
        destination: Destination,
        start: Moment,
        episode: int,
        file: Path,
        fps: float,
        queue: TaskQueue,
    ) -> None:
        self._file, self._fps, self._queue = file, fps, queue
        self._monitor = monitor  # which may be closed before the video is
        super().__init__(destination, start, self._beside_the_file, episode)

    def note_step(self, now: Moment) -> None:
        self.end, self.has_steps = now, True

    def set_key(self, key: str) -> None:
        self._destination = dataclasses.replace(self._destination, key=key)

    def read_back(self) -> list[Any]:
        video = self.video
        if isinstance(video, _ListedVideo):
            return video.pictures
        return video.read_back() if isinstance(video, LiveVideo) and video.frames else []

    def use_list(self, pictures: list[Any]) -> None:
        self.video.discard()
        self.video = _ListedVideo(
            pictures, self._beside_the_file(self._draft.path), self.video.timeline
        )

    def change(self, file: Path, fps: float) -> None:
        self._file, is_new_rate, self._fps = file, fps != self._fps, fps
        if is_new_rate:
            self.use_list(self.read_back())

    def _found_labels(self) -> labels.Given:
        return labels.of_file(self._file, by_recorder=True)

    def _beside_the_file(self, draft: Path) -> LiveVideo:
        path = self._file.with_name(f".{draft.name}")
        return LiveVideo(
            VideoFormat(self._fps, 1, brightens=False), self._queue, rendered, False, path
        )

    def _complete(self, clip: Clip) -> Clip | None:
        shutil.move(self.video.path, self._file)
        session = self.end.session
        is_wanted = self._monitor.wants(self._file) if self._monitor else session.has_run
        size = self._file.stat().st_size
        if is_wanted and not self.has_steps:
            session.account.skip_stepless()
        elif is_wanted and self._destination.admits(session, self._draft, size):
            self._draft.fill(self._file)
            self._draft.original = shared_files.sha256(self._file) if self._monitor else None
            return super()._complete(clip)
        return None


class _ListedVideo(Video):
    """Its frames are a list that the script may change, so they are encoded only at its end."""

    def __init__(self, pictures: list[Any], encoder: LiveVideo, timeline: Timeline) -> None:
        self.pictures, self._encoder, self.timeline = pictures, encoder, timeline
        self.path, self.activity = encoder.path, encoder.activity

    @property
    def frames(self) -> int:  # type: ignore[override]
        return len(self.pictures)

    def add(self, step: Step, global_step: ShownStep) -> None:
        self.pictures.append(rendered(step))
        self.timeline.add_frame()

    def signals(self) -> Signals | None:
        """None if the script has added or removed frames, whose steps we can't know."""
        return super().signals() if self._encoder.frames == self.timeline.frames else None

    def close(self) -> None:
        for picture in self.pictures:
            self._encoder.write(picture)
        self._encoder.close()

    def then(self, task: Callable[[], None]) -> None:
        self._encoder.then(task)

    def complete(self) -> None:
        self._encoder.complete()
