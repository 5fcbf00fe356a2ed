"""What turns a clip's steps into its video file, and what `overlay=` says beside each frame."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from numbers import Real
from pathlib import Path
from typing import Any

from .._base.background import TaskQueue
from .._base.messages import format_number, one_line
from .._base.signal_file import Signals, Values
from .._store.format import ClipRecord
from .._store.store import Store
from .._video.encoder import Encoder, VideoFormat
from .._video.frames import to_array
from .._video.overlay import Line, Readout
from .clock import ShownStep
from .labels import texts_in
from .options import Overlay
from .step import Step
from .timeline import FrameRate, Timeline

_MOST_NUMBERS = 16  # of one array; a line has no room for more
Camera = Callable[[Step], object]  # gives a picture, or None if that is out of reach


def readout_of(
    overlay: Overlay, timeline: Timeline, step: Step, global_step: ShownStep
) -> Readout | None:
    """Call for each frame, since it is added to `timeline`."""
    signals = timeline.add_frame()
    if not overlay:
        return None
    facts = {
        global_step[0]: global_step[1],
        "episode": step.episode.number,
        "step": step.episode.length,
        "return": step.episode.score,
    }
    lines = [(name, "-" if n is None else format_number(n)) for name, n in facts.items()]
    if callable(overlay) and step.observation is not None:
        lines += _own_lines(overlay(step.observation))
    labels = [f"{name}: {one_line(text)}" for name, text in texts_in([step.episode.given]).items()]
    return Readout(lines, signals, labels, step.episode.terms.totals if step.episode.terms else {})


def _own_lines(lines: object) -> list[Line]:
    """What an overlay function returned: a string, a list of them, or a dict."""
    if isinstance(lines, Mapping):
        return [(str(name), _spell(value)) for name, value in lines.items()]
    if not isinstance(lines, list | tuple):
        lines = [] if lines is None else _spell(lines).splitlines()
    return [(_spell(line), "") for line in lines]


def _spell(value: Any) -> str:
    if hasattr(value, "shape"):
        value = to_array(value).reshape(-1)[: _MOST_NUMBERS + 1].tolist()
    if isinstance(value, list | tuple):
        return " ".join([*map(_spell, value[:_MOST_NUMBERS]), *"…" * (len(value) > _MOST_NUMBERS)])
    is_number = isinstance(value, Real) and not isinstance(value, bool)
    return format_number(value) if is_number else str(value)


def observing(draw: Callable[[object], object]) -> Camera:
    def camera(step: Step) -> object:
        if step.observation is None:
            return None
        if (picture := draw(step.observation)) is None:
            raise ValueError("the frame is None")
        return picture

    return camera


class NotDrawn(Exception):
    """The clip's states are on disk, for `sync`, and the user has been told why."""


class Video:
    """It is filmed live, rendered or drawn from copied states, or replayed from a tape."""

    path: Path
    frames: int
    timeline: Timeline  # `add` tells it of each frame
    activity: str  # what has failed if `error` is set, or if `then` or `complete` raises
    error: Exception | None = None
    cut_at: int | None = None  # how many frames the file has, if it reached its greatest size
    is_blank = False  # known once it is complete
    needs_every_step = True
    has_signals_at_once = True  # False if they are known only once it is complete
    is_made_at_once = True  # False if the work is put off until `then`
    is_full = False  # whether it can take no more frames
    has_states = False  # whether `save` puts it on disk before there is a video

    def begin_action(self, annotations: Mapping[str, Values]) -> None:
        self.timeline.begin_action(annotations)

    def add(self, step: Step, global_step: ShownStep) -> None:
        raise NotImplementedError

    def signals(self) -> Signals | None:
        return self.timeline.signals(self.cut_at)

    def end_episode(self, global_step: ShownStep) -> None:
        """The episode has ended, or the clip ends in the middle of it."""

    def close(self) -> None:
        """No more steps will come, though the video may yet be discarded."""

    def free_memory(self) -> None:
        """No more steps will come, and it may be long before it is kept or discarded."""

    def save(self, store: Store, record: ClipRecord) -> None:
        """After `close`: put on disk what `sync` would need to make the video."""

    def drop_states(self) -> None:
        """Remove what `save` has written."""

    def then(self, task: Callable[[], None]) -> None:
        """After `close`, have `task` run in the background, where it may call `complete`."""

    def complete(self) -> None:
        """Raise unless the file is whole. It may be called again."""

    def discard(self) -> None:
        """Leave no file behind."""


class LiveVideo(Encoder, Video):
    """Takes each picture on the caller's thread, while the env still shows it."""

    def __init__(
        self, form: VideoFormat, queue: TaskQueue, camera: Camera, overlay: Overlay, path: Path
    ) -> None:
        super().__init__(path, form, queue)
        self._camera, self._overlay, self.timeline = camera, overlay, Timeline()
        self._time_step, self._rate = form.time_step, FrameRate(form.fps)

    def add(self, step: Step, global_step: ShownStep) -> None:
        if (picture := self._camera(step)) is not None:
            if self._time_step:
                self._rate.add(step, step.episode.length * self._time_step)
                self.fps = self._rate.fps
            self.write(picture, readout_of(self._overlay, self.timeline, step, global_step))
