"""Several labelled clips as one film, which is made a frame at a time."""

from __future__ import annotations

import math
import tempfile
import threading
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

from .. import _background, _files
from .._video import ffmpeg
from .._video.frames import Frame
from .footage import Footage
from .layout import Label, Layout

_PAUSE_SECONDS = 0.5  # on a clip's last frame
_SECONDS_TO_READ = 1.5
_SLOWEST_RATE = 20  # so that clips of different slow rates each keep time
_TALLEST = 2160
_X264 = "-preset veryfast -crf 18"  # no training waits for it, and the clips are lossy already


@dataclass(frozen=True)
class Format:
    fastest_rate: float
    usual_width: int  # at most


# Browsers slow a gif down if a delay is under 20 ms, and its size grows with its rate.
FORMATS = {".mp4": Format(60, 1920), ".gif": Format(100 / 3, 960)}


class Reel:
    def __init__(
        self,
        footage: Sequence[Footage],
        labels: Sequence[Label],
        suffix: str,
        *,
        side_by_side: bool,
        length: float,
        width: int | None,
    ) -> None:
        limits, cells = FORMATS[suffix], len(footage) if side_by_side else 1
        self._is_gif = suffix == ".gif"
        self.layout = Layout(footage, labels, cells, width, (_TALLEST, limits.usual_width))
        self._rate = _film_rate(max(each.rate for each in footage), limits.fastest_rate)
        if self._is_gif:  # its delays are whole hundredths of a second
            self._rate = 100 / math.floor(round(100 / self._rate, 2))
        self._scenes = []  # the clips that are on the screen together, and for how many frames
        for first in range(0, len(footage), cells):
            clips = list(zip(footage, labels, strict=True))[first : first + cells]
            ends = [each.times[-1] + max(1 / each.rate, _PAUSE_SECONDS) for each, _ in clips]
            seconds = min(length, max(*ends, _SECONDS_TO_READ))
            self._scenes.append((clips, max(1, round(seconds * self._rate))))
        frames = sum(frames for _, frames in self._scenes)
        self.seconds = frames / self._rate
        self.frames_to_encode = frames * (2 if self._is_gif else 1)

    def write(self, path: Path, on_frame: Callable[[], object]) -> None:
        """`path` changes only once the film is whole."""
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".reel-", dir=path.parent) as folder:
            draft = Path(folder, "draft")
            passes = _gif_passes(draft) if self._is_gif else [ffmpeg.h264_output(draft, [], _X264)]
            for output in passes:
                self._encode(draft, output, on_frame)
            _files.replace(draft, path)

    def _encode(self, draft: Path, output: list[str], on_frame: Callable[[], object]) -> None:
        size = (self.layout.height, self.layout.width)
        pipe = ffmpeg.Pipe(draft, *size, self._rate, 1, *output)
        try:
            with _watching_deadlines(), closing(self._frames()) as frames:
                for frame in frames:
                    pipe.write(frame.reshape(-1).data)
                    on_frame()
            pipe.finish()
        except BaseException:
            pipe.abort()
            raise

    def _frames(self) -> Generator[Frame, None, None]:
        """Each is drawn over the one before."""
        for clips, frames in self._scenes:
            canvas = self.layout.canvas()
            with ExitStack() as stack:
                players = []
                for index, (footage, label) in enumerate(clips):
                    area = self.layout.open_cell(canvas, index, footage, label)
                    player = footage.play(len(area), area.shape[1], self._rate)
                    players.append((area, stack.enter_context(closing(player))))
                for _ in range(frames):
                    for area, player in players:
                        area[:] = next(player)
                    yield canvas


def _film_rate(rate: float, fastest: float) -> float:
    """A whole multiple or fraction of the fastest clip's `rate`, so that its motion stays even."""
    rate = float(f"{rate:.4g}")
    if rate > fastest:
        return rate / math.ceil(rate / fastest)
    return min(fastest, rate * math.ceil(_SLOWEST_RATE / rate))


def _gif_passes(draft: Path) -> list[list[str]]:
    """In a single pass, ffmpeg would hold every frame until it had the palette."""
    palette, gif = (ffmpeg.file_argument(path) for path in (draft.with_name("palette"), draft))
    colours = "paletteuse=dither=none:diff_mode=rectangle"  # dither would speckle flat colours
    return [
        ["-vf", "palettegen", "-c:v", "png", "-f", "image2pipe", palette],
        ["-f", "png_pipe", "-i", palette, "-lavfi", colours, "-loop", "0", "-f", "gif", gif],
    ]


@contextmanager
def _watching_deadlines() -> Iterator[None]:
    """This thread can't stop a hung ffmpeg while it waits on the pipe."""

    def watch() -> None:
        while not done.wait(0.5):
            _background.expire_overdue()

    done = threading.Event()
    threading.Thread(target=watch, daemon=True).start()
    try:
        yield
    finally:
        done.set()
