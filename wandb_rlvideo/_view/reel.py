"""Several labelled clips as one film, which is made a frame at a time."""

from __future__ import annotations

import bisect
import itertools
import math
import re
import tempfile
import threading
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path
from typing import NamedTuple

from .._base import background, shared_files
from .._base.lazy_numpy import np
from .._video import decoding, ffmpeg, repair
from .._video.frames import Frame, auto_scale
from .._video.text import BACKGROUND, NAME_COLOUR, VALUE_COLOUR, font, paragraphs

_RATE_OF_A_STILL = 1.0
Label = Sequence[tuple[str, str]]  # one or two facts, each a name and a value

_GAP = 8  # between cells
_SMALLEST_EM, _USUAL_EM = 11, 18
_EMS_IN_A_CELL = 24
_BEST_SHAPE = 2  # of the film, as width over height
_PAUSE_SECONDS = 0.5  # on a clip's last frame
_SECONDS_TO_READ = 1.5
_SLOWEST_RATE = 20  # so that clips of different slow rates each keep time
_TALLEST, _LOWEST_PICTURE = 2160, 96
_HATCH_COLOUR = (70, 76, 88)
_X264 = "-preset veryfast -crf 18"  # no training waits for it, and the clips are lossy already


@dataclass(frozen=True)
class Footage:
    path: Path
    height: int
    width: int
    times: list[float]  # of each frame, in seconds from the first

    @classmethod
    def read(cls, path: Path, seconds: float) -> Footage:
        """Decode the first `seconds`. Raises EncoderError if the file is damaged."""
        allowance = ffmpeg.seconds_for(repair.inspect(path).frames)
        until = ["-t", f"{seconds:f}"] if math.isfinite(seconds) else []
        arguments = [*decoding.strict_input(path), *until, "-f", "framecrc", "-"]
        listing = ffmpeg.run(arguments, allowance)[0].decode()
        unit = re.search(r"#tb 0: (\S+)", listing)
        size = re.search(r"#dimensions 0: (\d+)x(\d+)", listing)
        ticks = sorted(map(int, re.findall(r"^0, +-?\d+, +(-?\d+),", listing, re.MULTILINE)))
        if not (unit and size and ticks):
            raise ffmpeg.EncoderError("it has no frames")
        tick = float(Fraction(unit[1]))
        return cls(path, int(size[2]), int(size[1]), [(n - ticks[0]) * tick for n in ticks])

    @property
    def rate(self) -> float:
        span = self.times[-1]
        return (len(self.times) - 1) / span if span else _RATE_OF_A_STILL

    def play(self, height: int, width: int, rate: float) -> Generator[Frame, None, None]:
        """What is on the screen, `rate` times a second. The last frame stays for ever."""
        leeway = 0.25 / max(rate, self.rate)  # timestamps are rounded
        frames, decoded = self.decode(height, width), 0
        try:
            for tick in itertools.count():
                due = bisect.bisect(self.times, tick / rate + leeway)
                while decoded < due:
                    frame, decoded = next(frames), decoded + 1
                yield frame
        finally:
            frames.close()

    def decode(
        self, height: int, width: int, only: Sequence[int] = ()
    ) -> Generator[Frame, None, None]:
        """All its frames, or `only` those of these indices."""
        # Enlarging by a whole factor, and averaging down from there, keeps pixels sharp and even.
        factor = math.ceil(width / self.width)
        exact = "accurate_rnd+full_chroma_int"
        filters = [
            f"scale=iw*{factor}:ih*{factor}:flags=neighbor+{exact},format=rgb24",
            f"scale={width}:{height}:flags=area+full_chroma_inp+{exact}",
        ]
        if only:
            filters.insert(0, f"select='{'+'.join(f'eq(n,{index})' for index in only)}'")
        number = str(len(only or self.times))
        yield from decoding.frames(self.path, "-vf", ",".join(filters), "-frames:v", number)
        raise ffmpeg.EncoderError(f"{self.path} has changed while it was read")


class Cell(NamedTuple):
    footage: Footage | None  # None where a grid has no clip
    label: Label
    title: str = ""


class Layout:
    """Sizes and places are even, so that 4:2:0 blends no colours across an edge."""

    def __init__(
        self, cells: Sequence[Cell], at_once: int, columns: int | None, width: int | None, most: int
    ) -> None:
        """`most` is the greatest width, unless `width` is given or the labels need more."""
        footage, labels = [c.footage for c in cells if c.footage], [c.label for c in cells]
        sizes = [np.array([f.height, f.width]) * auto_scale(f.height, f.width) for f in footage]
        own_height, own_width = map(int, np.max(sizes, axis=0))
        self._columns = columns = columns or _columns(at_once, own_width / own_height)
        rows, gaps = math.ceil(at_once / columns), (columns - 1) * _GAP

        least = columns * _even(_needed_width(labels, _SMALLEST_EM, stacked=True) + 2) + gaps
        if width is None:
            own = columns * own_width * min(1, _TALLEST / rows / own_height) + gaps
            width = max(least, min(_even(own), most))
        elif width < least:
            raise ValueError(
                f"the labels can't be read at --width {width}. These clips need {least} or more."
            )
        self.width = _even(width)
        self._cell_width = _even((self.width - gaps) / columns)

        self._em, self._stacked = _lettering(labels, self._cell_width)
        self._titles = {cell.title: self._draw_title(cell.title) for cell in cells if cell.title}
        self._title_height = _even(max(map(len, self._titles.values())) + 1) if self._titles else 0
        self._label_height = _even(self._em * (3.1 if self._stacked else 1.9))
        self._head = self._title_height + self._label_height
        room = max(_TALLEST / rows - self._head, _LOWEST_PICTURE)
        self._picture_height = _even(min(self._cell_width * own_height / own_width + 1, room))
        self.height = rows * (self._head + self._picture_height)

    def canvas(self) -> Frame:
        return np.full((self.height, self.width, 3), BACKGROUND, np.uint8)

    def open_cell(self, canvas: Frame, index: int, cell: Cell) -> Frame:
        """Draw its texts, and return the part of `canvas` that its footage is to fill."""
        row, column = divmod(index, self._columns)
        top, left = row * (self._head + self._picture_height), column * (self._cell_width + _GAP)
        area = canvas[top : top + self._head + self._picture_height, left : left + self._cell_width]
        if cell.title:
            title = self._titles[cell.title]
            area[self._title_height - len(title) : self._title_height] = title
        area[self._title_height : self._head] = self._draw(cell.label)
        area = area[self._head :]
        if (footage := cell.footage) is None:
            _cross_out(area)
            return area
        scale = min(self._picture_height / footage.height, self._cell_width / footage.width)
        height, width = (_even(side * scale + 1) for side in (footage.height, footage.width))
        top, left = (self._picture_height - height) // 4 * 2, (self._cell_width - width) // 4 * 2
        return area[top : top + height, left : left + width]

    def _draw_title(self, title: str) -> Frame:
        margin = round(0.6 * self._em)
        lines = paragraphs([title], self._em, self._cell_width - margin)[: -(self._em // 3)]
        band = np.full((margin + len(lines), self._cell_width, 3), BACKGROUND, np.uint8)
        band[margin:, margin:] = lines
        return band

    def _draw(self, label: Label) -> Frame:
        from PIL import Image, ImageDraw

        image = Image.new("RGB", (self._cell_width, self._label_height), BACKGROUND)
        pen, em, typeface = ImageDraw.Draw(image), self._em, font(self._em)
        x, y = 0.6 * em, 0.95 * em
        for name, value in label:
            pen.text((round(x), round(y)), name, NAME_COLOUR, typeface, anchor="lm")
            place = (round(x + typeface.getlength(f"{name} ")), round(y))
            pen.text(place, value, VALUE_COLOUR, typeface, anchor="lm")
            if self._stacked:
                y += 1.2 * em
            else:
                x += typeface.getlength(f"{name} {value}") + em
        return np.asarray(image)


def _cross_out(area: Frame) -> None:
    height, width, _ = area.shape
    rows, columns = np.ogrid[:height, :width]
    area[:] = np.where(((rows + columns) % 16 < 2)[..., None], _HATCH_COLOUR, BACKGROUND)


def _columns(cells: int, cell_shape: float) -> int:
    """One row for up to three. More go in a grid that suits a slide and has few empty cells."""

    def flaws(columns: int) -> float:
        rows = math.ceil(cells / columns)
        return abs(math.log(cell_shape * columns / rows / _BEST_SHAPE)) + rows * columns - cells

    return cells if cells <= 3 else min(range(math.ceil(math.sqrt(cells)), cells + 1), key=flaws)


def _lettering(labels: Sequence[Label], width: int) -> tuple[int, bool]:
    """The size at which every label fits whole, and whether each fact needs its own line."""
    best = max(_USUAL_EM, width // _EMS_IN_A_CELL)
    on_one_line = [(em, False) for em in range(best, round(0.7 * best), -1)]
    stacked = [(em, True) for em in range(best, _SMALLEST_EM - 1, -1)]
    return next(way for way in on_one_line + stacked if _needed_width(labels, *way) <= width)


def _needed_width(labels: Sequence[Label], em: int, stacked: bool) -> float:
    typeface = font(em)
    facts = [[typeface.getlength(" ".join(fact)) + em for fact in label] for label in labels]
    return max(max(widths) if stacked else sum(widths) for widths in facts)


def _even(size: float) -> int:
    return max(2, int(size) // 2 * 2)


@dataclass(frozen=True)
class Format:
    fastest_rate: float
    usual_width: int  # at most


# Browsers slow a gif down if a delay is under 20 ms, and its size grows with its rate.
FORMATS = {".mp4": Format(60, 1920), ".gif": Format(100 / 3, 960)}


class Reel:
    def __init__(
        self,
        cells: Sequence[Cell],
        suffix: str,
        *,
        side_by_side: bool,
        length: float,
        width: int | None,
        columns: int | None = None,
    ) -> None:
        limits, at_once = FORMATS[suffix], len(cells) if side_by_side else 1
        footage = [cell.footage for cell in cells if cell.footage]
        self._is_gif = suffix == ".gif"
        self.layout = Layout(cells, at_once, columns, width, limits.usual_width)
        self._rate = _film_rate(max(each.rate for each in footage), limits.fastest_rate)
        if self._is_gif:  # its delays are whole hundredths of a second
            self._rate = 100 / math.floor(round(100 / self._rate, 2))
        self._scenes = []  # the clips that are on the screen together, and for how many frames
        for first in range(0, len(cells), at_once):
            clips = cells[first : first + at_once]
            shown = (cell.footage for cell in clips if cell.footage)
            ends = [each.times[-1] + max(1 / each.rate, _PAUSE_SECONDS) for each in shown]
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
            shared_files.replace(draft, path)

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
                for index, cell in enumerate(clips):
                    area = self.layout.open_cell(canvas, index, cell)
                    if cell.footage:
                        player = cell.footage.play(len(area), area.shape[1], self._rate)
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
            background.expire_overdue()

    done = threading.Event()
    threading.Thread(target=watch, daemon=True).start()
    try:
        yield
    finally:
        done.set()
