"""One clip's frames, streamed to ffmpeg off the training thread."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from .._base import background
from .._base.lazy_numpy import np
from .._base.messages import say_once
from . import decoding, ffmpeg
from .cameras import Composer, cameras_in
from .frames import Frame, auto_scale, check_size, enlarge, fit
from .overlay import Readout, Strip

DEFAULT_FPS = 30
# Frames travel in batches, since each hand-over makes the other thread wait for the GIL.
_BATCH_BYTES = 4 << 20
_BATCH_FRAMES = 32
# Tiny batches count as this much, which bounds the number of queued clips as well.
_LEAST_WEIGHT = 512 << 10
_LOOK_AHEAD_BYTES = 16 << 20  # of dim pictures, which are held until the clip's scale is known


@dataclass(frozen=True)
class VideoFormat:
    fps: float
    scale: int | None  # None: automatic
    most_bytes: float | None = None  # the video is cut short of this size
    time_step: float | None = None  # of the base env, if `fps` is to follow from it
    brightens: bool = True  # whether a clip that would be too dim to see is scaled up


class Encoder:
    """The caller's thread only copies frames. ffmpeg is started, fed and awaited on `queue`."""

    activity = "encoding a clip"

    def __init__(self, path: Path, video_format: VideoFormat, queue: background.TaskQueue) -> None:
        self.path = path
        self.frames = 0
        self.error: Exception | None = None
        self.cut_at: int | None = None  # how many frames the file has, if it took no more
        self.is_blank = True  # whether every pixel so far has had one colour
        self.fps = video_format.fps  # it may be changed until the first batch is full
        self._format = video_format
        self._dim: list[tuple[object, Readout | None]] | None = (
            [] if video_format.brightens else None
        )
        self._dim_bytes, self._final_fps = 0, 0.0
        self._queue = queue
        self._composer = Composer(enlarges=video_format.scale is None)
        self._shape: tuple[int, ...] = ()
        self._scale = 1
        self._batch: Frame | None = None
        self._readouts: list[Readout | None] = []  # one for each frame in the batch
        self._closed = self._discarded = False
        self._pipe: ffmpeg.Pipe | None = None
        self._strip: Strip | None = None
        self._colour: Frame | None = None  # of the first pixel
        self._sent_frames = self._bytes = self._largest_growth = 0

    def write(self, picture: object, readout: Readout | None = None) -> None:
        """Copy `picture` into the clip, with `readout` to be drawn beside it."""
        if self._dim is not None and picture is not None:
            cameras = cameras_in(picture)
            self._dim_bytes += sum(max(each.nbytes, 1024) for each in cameras.values())
            if self._composer.may_be_too_dim(cameras) and self._dim_bytes < _LOOK_AHEAD_BYTES:
                if not self._dim:
                    Composer().frame(picture)  # what is no picture raises now
                copies = {name: each.copy() for name, each in cameras.items()}
                self._dim.append((copies.get("", copies), readout))
                self.frames += 1
                return
            self._release_dim()
        self._add(picture, readout)
        self.frames += 1

    def _release_dim(self) -> None:
        held, self._dim = self._dim, None
        for picture, readout in held or ():
            self._add(picture, readout)

    def _add(self, picture: object, readout: Readout | None) -> None:
        frame = self._composer.frame(picture)
        if frame.shape != self._shape:
            frame = self._adapt_size(frame)
        # A full batch waits for the next frame, before which its last frame's signals come.
        if self._batch is not None and len(self._readouts) == len(self._batch):
            self._submit_batch()
        if self._batch is None:
            background.wait_for_room()
            capacity = min(_BATCH_FRAMES, max(1, _BATCH_BYTES // frame.size))
            self._batch = np.empty((capacity, *self._shape), np.uint8)
        self._batch[len(self._readouts)] = frame
        self._readouts.append(readout)

    def close(self) -> None:
        if not self._closed:
            self._closed = True
            self._composer.show_dim_colours()
            self._release_dim()
            self._submit_batch()
            self._queue.submit(partial(self._attempt, self._finish))

    def then(self, task: Callable[[], None]) -> None:
        self._queue.submit(task)

    def complete(self) -> None:
        """On the queue, after `close`: raise unless the file is complete."""
        if self.error:
            raise self.error

    def read_back(self) -> list[Frame]:
        """Close the video, and return its frames as they decode. It must not be enlarged."""
        self.close()
        self._queue.wait()
        self.complete()
        height, width, _ = self._shape
        return list(decoding.frames(self.path, "-vf", f"format=rgb24,crop={width}:{height}:0:0"))

    def discard(self) -> None:
        self._discarded = True
        self._batch = self._dim = None
        self._queue.submit(self._clean_up)

    def _adapt_size(self, frame: Frame) -> Frame:
        height, width, _ = frame.shape
        if not self._shape:
            self._scale = self._format.scale or auto_scale(height, width)
            check_size(height * self._scale, width * self._scale)
            self._shape = frame.shape
            return frame
        say_once(
            "new size",
            f"the frame size changed from {self._shape[1]}x{self._shape[0]} to {width}x{height} "
            "in mid-clip; such frames are fitted into the clip's size.",
        )
        return fit(frame, *self._shape[:2])

    def _submit_batch(self) -> None:
        batch, readouts, self._batch, self._readouts = self._batch, self._readouts, None, []
        if batch is not None and readouts:
            task = partial(self._attempt, partial(self._encode, batch[: len(readouts)], readouts))
            self._final_fps = self._final_fps or self.fps
            self._queue.submit(task, max(batch.nbytes, _LEAST_WEIGHT))

    def _attempt(self, work: Callable[[], None]) -> None:
        if self._discarded or self.error:
            return
        try:
            work()
        except Exception as error:
            self.error = error.with_traceback(None)  # a traceback would pin the batch
            self._clean_up()

    def _encode(self, batch: Frame, readouts: Sequence[Readout | None]) -> None:
        if self.cut_at is not None or not self._has_room():
            self.cut_at = self._sent_frames
            return
        self._sent_frames += len(batch)
        if self._colour is None:
            self._colour = batch[0, 0, 0].copy()
        self.is_blank = self.is_blank and all((frame == self._colour).all() for frame in batch)
        if not (drawn := [each for each in readouts if each]):
            self._send(batch, self._scale)
            return
        # Enlarged here and not by ffmpeg, so that the text stays sharp.
        for frame, readout in zip(batch, drawn, strict=True):
            picture = enlarge(frame, self._scale)
            self._strip = self._strip or Strip(picture, drawn)
            self._send(self._strip.attach(picture, readout)[None], scale=1)

    def _has_room(self) -> bool:
        """Whether one more batch will fit, beside the one that ffmpeg may still hold."""
        if self._format.most_bytes is None or self._pipe is None:
            return True
        with suppress(FileNotFoundError):  # ffmpeg is still starting
            size = self.path.stat().st_size
            self._largest_growth = max(self._largest_growth, size - self._bytes)
            self._bytes = size
        return self._bytes + 2 * self._largest_growth < self._format.most_bytes

    def _send(self, batch: Frame, scale: int) -> None:
        _, height, width, _ = batch.shape
        self._pipe = self._pipe or ffmpeg.Pipe(self.path, height, width, self._final_fps, scale)
        self._pipe.write(batch.reshape(-1).data)

    def _finish(self) -> None:
        if self._pipe is None:
            raise ValueError("the env gave no frame")
        self._pipe.finish()
        self._pipe = None

    def _clean_up(self) -> None:
        if self._pipe:
            self._pipe.abort()
            self._pipe = None
        with suppress(OSError):
            self.path.unlink()


@contextmanager
def encoding(path: Path, video_format: VideoFormat) -> Iterator[Encoder]:
    """For a caller that can wait. After the block, the file is complete, or else it is gone."""
    encoder = Encoder(path, video_format, queue := background.TaskQueue())
    try:
        yield encoder
        encoder.close()
    except BaseException:
        encoder.discard()
        raise
    finally:
        queue.wait()
    encoder.complete()
