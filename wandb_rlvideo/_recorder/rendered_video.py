"""`Recorder(render=)`: states are copied on the caller's thread, and rendered on one other."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from pathlib import Path

from .._base.background import Task, TaskQueue
from .._base.messages import say_once
from .._video.encoder import Encoder
from .._video.overlay import Readout
from .._wandb.session import Session
from .clock import ShownStep
from .inputs import snapshot
from .options import RecordOptions
from .step import Step
from .timeline import Timeline
from .video import Video, readout_of

BACKLOG_BYTES = 64 << 20
_HELD_BYTES = 4 << 20  # up to this, a clip is not rendered before it is known to be kept
_LEAST_BYTES = 4 << 10  # for each state, which bounds their number as well


# One for the process, since recorders may share a GL context, which is bound to a thread.
render_queue = TaskQueue(keeps_thread=True)


def is_behind() -> bool:
    """Until it is, a scheduled clip may start, and has half of the backlog left for it."""
    return render_queue.weight >= BACKLOG_BYTES // 2


def count_skipped(session: Session) -> None:
    session.account.add_losses({"skipped while render= was behind": 1})
    say_once(
        "render backlog",
        "render= has fallen behind, so whole clips are skipped until it catches up, even "
        "those that keep= would have chosen. Film less often, or pass max_frames=.",
    )


class RenderedVideo(Video):
    activity = "rendering a clip"
    is_made_at_once = False

    def __init__(
        self, options: RecordOptions, render: Callable[[object], object], path: Path
    ) -> None:
        self.path, self.frames, self.timeline = path, 0, Timeline()
        self._render, self._overlay = render, options.overlay
        self._rendering, self._encoding = render_queue, TaskQueue()
        self._encoder = Encoder(path, options.video_format(), self._encoding)
        self._held: list[Task] = []
        self._bytes = 0
        self._is_discarded = False

    def add(self, step: Step, global_step: ShownStep) -> None:
        if step.observation is not None:
            self._rendering.wait_until_below(BACKLOG_BYTES, "render=")
            state, size = snapshot(step.observation)
            readout = readout_of(self._overlay, self.timeline, step, global_step)
            draw = partial(self._draw, state, readout)
            self._held.append((draw, size := max(size, _LEAST_BYTES)))
            self.frames += 1
            self._bytes += size
            if self._bytes > _HELD_BYTES:
                self._release()

    def then(self, task: Callable[[], None]) -> None:
        self._held.append((task, _LEAST_BYTES))
        self._release()

    def complete(self) -> None:
        if self.error:
            raise self.error
        self._encoder.close()
        self._encoding.wait()
        self._encoder.complete()
        self.cut_at = self._encoder.cut_at
        if self._encoder.is_blank:  # with advice of its own, so `is_blank` stays False
            say_once(
                "black",
                "render= drew only black frames, or frames of one colour. It runs on a thread of "
                "its own, where an OpenGL context from another thread may not work: make the "
                "renderer inside render=.",
            )

    def discard(self) -> None:
        self._is_discarded, self._held = True, []
        if self._bytes > _HELD_BYTES:
            self._rendering.submit(self._clean_up, _LEAST_BYTES)

    def _release(self) -> None:
        held, self._held = self._held, []
        for task in held:
            self._rendering.submit(*task)

    def _draw(self, state: object, readout: Readout | None) -> None:
        if not (self._is_discarded or self.error or self.cut_at):
            try:
                self._encoder.write(self._render(state), readout)
                self.cut_at = self._encoder.cut_at
            except BaseException as error:  # even `sys.exit` must not end the one thread
                self.error = error if isinstance(error, Exception) else RuntimeError(repr(error))
                self._clean_up()

    def _clean_up(self) -> None:
        self._encoder.discard()
        self._encoding.wait()
