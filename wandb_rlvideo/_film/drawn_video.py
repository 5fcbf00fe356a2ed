"""A video of MuJoCo's states. They are copied on the caller's thread, and drawn if it is kept."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

from .._base import background
from .._base.messages import report, say_once
from .._base.signal_file import Signals
from .._recorder.clock import ShownStep
from .._recorder.options import RecordOptions
from .._recorder.step import Step
from .._recorder.timeline import FrameRate, Timeline, auto_stride
from .._recorder.video import NotDrawn, Video, readout_of
from .._store.format import ClipRecord
from .._store.store import Store
from .._video import helper
from .._video.overlay import Readout
from .._video.scene import Scene
from . import drawing
from .undrawn import Frame, FrameWriter, Settings, Undrawn, undrawn_bytes

MOST_CLIP_BYTES = 10**9  # past its first frame, which has the model
MOST_UNDRAWN_MB = 2000  # for a run
_HELD_BYTES = 4 << 20  # up to this, nothing is written before the clip is known to be kept
_SAVING_SECONDS = 2  # how long training waits for a disk, so that a kill finds the states there


def has_room_for_states(run_folder: Path, max_disk_mb: float | None) -> bool:
    megabytes = min(MOST_UNDRAWN_MB, max_disk_mb or MOST_UNDRAWN_MB)
    if not (has_room := undrawn_bytes(run_folder) < megabytes * 1e6):
        say_once(
            "undrawn",
            f"clips are skipped while {megabytes:,g} MB of MuJoCo's states wait to be drawn, in "
            f"{run_folder}.",
        )
    return has_room


class DrawnVideo(Video):
    """Under the stride "auto", some frames are spare: only a GPU draws those."""

    activity = "drawing a clip"
    is_made_at_once, has_states = False, True

    def __init__(
        self,
        options: RecordOptions,
        fps: float,
        camera: Callable[[Step], Sequence[Scene] | None],
        path: Path,
    ) -> None:
        self.path, self.frames, self.timeline = path, 0, Timeline()
        self._options, self._camera, self._format = options, camera, options.video_format(fps)
        self._rate = FrameRate(self._format.fps)
        self._stride = None if options.frame_stride == "auto" and not options.fps else 1
        self._in_episode = 0  # frames so far
        self._latest: tuple[Frame, Readout | None] | None = None  # its signals come with the next
        self._writer, self._queue = FrameWriter(), background.TaskQueue()
        self._states = path.with_stem(f"{path.stem}-states")
        self._held: list[bytes] = []
        self._held_bytes = self._bytes = 0
        self._is_on_disk = self._is_saved = False
        self._undrawn: Undrawn | None = None
        self._drawn: tuple[drawing.Outcome, Signals | None] | None = None

    def add(self, step: Step, global_step: ShownStep) -> None:
        if (scenes := self._camera(step)) is None:
            return
        self._hold_latest()
        if not self._options.fps:
            self._rate.add(step, scenes[0].time)
        self._in_episode = 0 if step.first else self._in_episode
        if self._in_episode and self._stride is None:
            self._stride = auto_stride(self._rate.fps)
        frame = Frame(scenes, is_spare=self._in_episode % (self._stride or 1) > 0)
        self._latest = frame, readout_of(self._options.overlay, self.timeline, step, global_step)
        self._in_episode += 1
        self.frames += not frame.is_spare

    def end_episode(self, global_step: ShownStep) -> None:
        if self._latest and self._latest[0].is_spare:
            self._latest[0].is_spare = False
            self.frames += 1

    def signals(self) -> Signals | None:
        return self._drawn[1] if self._drawn else super().signals()

    def free_memory(self) -> None:
        self._hold_latest()
        self._write_held()
        self._writer = FrameWriter()  # which holds the model

    def save(self, store: Store, record: ClipRecord) -> None:
        if not self._is_saved:  # a clip that is held comes again, to be released
            self._is_saved = True
            self.free_memory()
            self._queue.submit(partial(self._attempt, partial(self._add_to, store, record)))
            background.Backlog(self._queue).wait(_SAVING_SECONDS)

    def then(self, task: Callable[[], None]) -> None:
        helper.queue().submit(task)

    def complete(self) -> None:
        self._queue.wait()
        if self.error:
            raise self.error
        self._drawn = self._drawn or self._draw()
        drawn, is_cut, self.is_blank = self._drawn[0]
        self.frames, self.cut_at = len(drawn), len(drawn) if is_cut else None

    def drop_states(self) -> None:
        if self._undrawn:
            self._undrawn.remove()

    def discard(self) -> None:
        self._held, self._latest = [], None
        if self._is_on_disk:
            self._queue.submit(self._clean_up)

    def _draw(self) -> tuple[drawing.Outcome, Signals | None]:
        assert self._undrawn
        try:
            return drawing.draw(self._undrawn, self.path)
        except drawing.NoOpenGL:
            say_once(
                "no OpenGL",
                f"MuJoCo can't be drawn here, since no OpenGL works. {drawing.ADVICE} The clips' "
                "states stay on disk, and `wandb-rlvideo sync` draws them.",
            )
        except drawing.Taken:
            pass
        except helper.HelperFailed as error:
            report(self.activity, error)
        raise NotDrawn

    def _hold_latest(self) -> None:
        if self._latest is None:
            return
        (frame, readout), self._latest = self._latest, None
        if readout:
            frame.lines, frame.labels, frame.terms = readout.lines, readout.labels, readout.terms
            frame.signals = {name: each.tolist() for name, each in readout.signals().items()}
        is_first, chunks = not (self._held or self._is_on_disk), self._writer.chunks(frame)
        self._held += chunks
        self._held_bytes += (size := 0 if is_first else sum(map(len, chunks)))
        self._bytes += size
        if self._held_bytes > _HELD_BYTES:
            self._write_held()
        if self._bytes > MOST_CLIP_BYTES:
            self.is_full = True
            say_once(
                "states", f"a clip was cut at {MOST_CLIP_BYTES / 1e9:g} GB of MuJoCo's states."
            )

    def _write_held(self) -> None:
        background.wait_for_room()
        chunks, self._held, self._held_bytes, self._is_on_disk = self._held, [], 0, True
        append = partial(self._attempt, partial(self._append, chunks))
        self._queue.submit(append, sum(map(len, chunks)))

    def _attempt(self, work: Callable[[], None]) -> None:
        try:
            if not self.error:
                work()
        except OSError as error:
            self.error = error.with_traceback(None)
            self._clean_up()

    def _append(self, chunks: list[bytes]) -> None:
        self._states.parent.mkdir(parents=True, exist_ok=True)
        with self._states.open("ab") as file:
            file.writelines(chunks)

    def _add_to(self, store: Store, record: ClipRecord) -> None:
        options, form = self._options, self._format
        settings = Settings(
            fps=self._rate.fps,
            stride=self._stride or 1,
            needs_spares=False if options.max_frames else None,  # which has not counted them
            draft=None if options.draft == "auto" else options.draft,
            scale=form.scale,
            most_bytes=form.most_bytes,
        )
        self._undrawn = Undrawn.add(store, record, settings, self._states, self.signals())

    def _clean_up(self) -> None:
        for path in (self._states, self.path):
            with suppress(OSError):
                path.unlink()
