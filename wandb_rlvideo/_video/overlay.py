"""The strip beside the picture: labels, lines of text, reward terms and plots of signals."""

from __future__ import annotations

import functools
import itertools
import math
import re
import sys
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

from .._base.lazy_numpy import np
from .._base.messages import format_number, say_once
from .._base.signal_file import REWARD, Values
from . import text
from .frames import Frame
from .text import Colour

if TYPE_CHECKING:
    from PIL.ImageDraw import ImageDraw

_PANEL = (36, 39, 47)
_LEAST_WINDOW, _WINDOW = 15, 100  # in frames
_SMOOTHING = 2  # Pillow draws no soft edges, so a plot is drawn this much larger and then reduced
_HUGE = 1e300  # beyond it, a range could overflow
Line = tuple[str, str]  # name and value; a free line of text has no value

MOST_PLOTS, _MOST_BARS = 8, 6
_SMALLEST_TEXT = 5  # pixels
_GAIN_COLOUR, _LOSS_COLOUR = (24, 104, 76), (140, 52, 52)
_COLOURS = [(74, 222, 160), (112, 170, 255), (255, 176, 84), (240, 130, 210), (90, 215, 240)]
_STALE_COLOUR = (120, 126, 138)
_READING = re.compile(r"(max )?[-+.,e 0-9at]{1,14}")  # short enough to fit any strip
# In ems.
_LEAST_WIDTH, _MOST_WIDTH, _MARGIN, _LINE = 12, 36, 0.6, 1.3
_LEAST_PLOT, _USUAL_PLOT, _MOST_PLOT = 0.8, 1.8, 3.5


class Plot:
    """One signal's. Its range only grows, so that it doesn't jump back and forth."""

    def __init__(self, colour: Colour, *, shows_zero: bool) -> None:
        self.colour = colour
        self.is_current = False  # False in a gap, through which the latest value stays
        self._latest: Values | None = None
        self._low, self._high = (0.0, 0.0) if shows_zero else (math.inf, -math.inf)
        self._history: deque[float] = deque(maxlen=_WINDOW)

    def add(self, values: Values | None) -> None:
        self.is_current = values is not None
        self._history.append(math.nan if values is None or values.ndim else float(values))
        if values is not None:
            self._latest, finite = values, values[np.abs(values) < _HUGE]
            self._low = float(finite.min(initial=self._low))
            self._high = float(finite.max(initial=self._high))

    @property
    def reading(self) -> str:
        if (values := self._latest) is None:
            return "-"
        if not values.ndim:
            return format_number(float(values))
        if len(values) == 2:
            return " ".join(format_number(value, digits=2) for value in values)
        return f"max {format_number(values.max(), digits=2)} at {values.argmax()}"

    def draw(self, width: int, height: int) -> Frame:
        from PIL import Image, ImageDraw

        image = Image.new("RGB", (width * _SMOOTHING, height * _SMOOTHING), _PANEL)
        if self._latest is not None and self._latest.ndim:
            self._draw_bars(ImageDraw.Draw(image), self._latest, *image.size)
        else:
            self._draw_line(ImageDraw.Draw(image), *image.size)
        return np.asarray(image.reduce(_SMOOTHING))

    def _draw_line(self, pen: ImageDraw, width: int, height: int) -> None:
        stroke = max(3, width // 110)
        margin = 2 * stroke
        xs = np.linspace(margin, width - margin, max(_LEAST_WINDOW, len(self._history))).tolist()
        ys = _scaled(np.array(self._history), self._low, self._high, height - margin, margin)
        (floor,) = _scaled(np.zeros(1), self._low, self._high, height - margin, margin)
        for is_gap, run in itertools.groupby(zip(xs, ys, strict=False), lambda p: math.isnan(p[1])):
            if not is_gap:
                line = list(run)
                (first_x, _), (x, y) = line[0], line[-1]
                pen.polygon([(first_x, floor), *line, (x, floor)], self._faded(0.22))
                pen.line(line, self.colour, stroke)
                radius = stroke * (1.7 if x == xs[len(ys) - 1] else 0.7)
                pen.ellipse((x - radius, y - radius, x + radius, y + radius), self.colour)

    def _draw_bars(self, pen: ImageDraw, values: Values, width: int, height: int) -> None:
        low, high = min(self._low, 0), max(self._high, 0)
        high = max(high, 1) if low == 0 else high  # as for probabilities
        *tops, floor = _scaled(np.append(values, 0), low, high, height - 2, 1)
        pitch = width / len(values)
        gap, largest = pitch * 0.12 * (pitch > 8), values.max()
        brightest = 1 if self.is_current else 0.5
        for index, top in enumerate(tops):
            if not math.isnan(top):
                strength = brightest * (1 if values[index] == largest else 0.55)
                left, right = index * pitch + gap, (index + 1) * pitch - gap
                box = left, min(top, floor) - 1, right, max(top, floor) + 1
                pen.rectangle(box, self._faded(strength))

    def _faded(self, strength: float) -> Colour:
        red, green, blue = np.array(self.colour) * strength + np.array(_PANEL) * (1 - strength)
        return round(red), round(green), round(blue)


def _scaled(values: Values, low: float, high: float, bottom: int, top: int) -> list[float]:
    """The heights at which to draw them. What is out of range lies on the edge."""
    if high > low:
        shares = (values.clip(low, high) - low) / (high - low)
    else:
        shares = np.where(np.isnan(values), np.nan, 0.5)
    return list((bottom + (top - bottom) * shares).tolist())


class Readout(NamedTuple):
    """What is drawn beside one frame."""

    lines: Sequence[Line]
    signals: Callable[[], Mapping[str, Values]]  # complete only once the next frame has come
    labels: Sequence[str] = ()
    terms: Mapping[str, float] = {}  # the reward's, each summed over the episode so far


class Strip:
    """Sized for a clip's first frames, since a video can't change its size.

    Its text grows with the picture, so that it can be read when the video is shrunk to a panel.
    """

    def __init__(self, picture: Frame, first: Sequence[Readout]) -> None:
        height, width, _ = picture.shape
        self._em = em = max(14, height // 17, width // 40)
        self._font = text.font(em)
        self._margin, self._line_height = round(_MARGIN * em), round(_LINE * em)
        self._plots = {REWARD: Plot(_COLOURS[0], shows_zero=True)}
        for readout in first:
            self._add_plots(readout.signals())
        lines = [
            *max((readout.lines for readout in first), key=len),
            *((n, "-0.000") for n in self._plots),
        ]
        terms = [(f"Σ {name}", "-0,000.00") for name in first[-1].terms]
        longest = max(self._font.getlength(f"{n}  {value}"[:200]) for n, value in lines + terms)
        longest_label = max((len(text) for each in first for text in each.labels), default=0)
        ems = max(_LEAST_WIDTH, round(longest / em) + 2, round(2 * math.sqrt(longest_label)))
        self._width = em * min(ems, _MOST_WIDTH)
        self._labels = functools.lru_cache(maxsize=16)(self._draw_labels)
        labels = max(len(self._labels(tuple(each.labels), sys.maxsize)) for each in first)
        rows = len(lines) + min(_MOST_BARS, max(len(each.terms) for each in first))
        plots = round(len(self._plots) * _USUAL_PLOT * em)
        self._height = max(height, labels + rows * self._line_height + plots + 2 * self._margin)
        self._text = functools.lru_cache(maxsize=512)(self._draw_text)

    def attach(self, picture: Frame, readout: Readout) -> Frame:
        """Call for each frame, in order."""
        self._add_plots(signals := readout.signals())
        for name, plot in self._plots.items():
            plot.add(signals.get(name))
        height, width, _ = picture.shape
        canvas = _blank(self._height, width + self._width)
        canvas[:height, :width] = picture
        top, left = self._margin // 2, width + self._margin
        for row in self._rows(readout):
            if top + len(row) > self._height:
                _mention_overflow()
                break
            canvas[top : (top := top + len(row)), left : left + row.shape[1]] = row
        return canvas

    def _add_plots(self, signals: Mapping[str, Values]) -> None:
        for name in (name for name in signals if name not in self._plots):
            if len(self._plots) == MOST_PLOTS:
                _mention_overflow()
            else:
                colour = _COLOURS[len(self._plots) % len(_COLOURS)]
                self._plots[name] = Plot(colour, shows_zero=False)

    def _rows(self, readout: Readout) -> list[Frame]:
        """The plots share the room that the text leaves, and give way to what comes late."""
        rows = [self._draw_line(name, value, text.VALUE_COLOUR) for name, value in readout.lines]
        rows += self._draw_terms(readout.terms)
        room = self._height - (len(rows) + len(self._plots)) * self._line_height - 2 * self._margin
        rows.insert(0, self._labels(tuple(readout.labels), room))
        room = (room - len(rows[0])) // len(self._plots)
        height = min(room, round(_MOST_PLOT * self._em))
        for name, plot in self._plots.items():
            colour = plot.colour if plot.is_current else _STALE_COLOUR
            rows.append(self._draw_line(name, plot.reading, colour))
            if height >= _LEAST_PLOT * self._em:
                gap = self._em // 5
                rows += [plot.draw(self._width - 2 * self._margin, height - gap), _blank(gap, 1)]
        return rows

    def _draw_labels(self, labels: Sequence[str], most_height: int) -> Frame:
        """Those that come late, and are longer, are drawn smaller."""
        if not labels:
            return _blank(0, 1)
        size, width = self._em, self._width - 2 * self._margin
        while len(block := text.paragraphs(labels, size, width)) > most_height:
            if size <= _SMALLEST_TEXT:
                break
            size = int(0.88 * size)
        return block

    def _draw_terms(self, totals: Mapping[str, float]) -> list[Frame]:
        """The largest, in their own order, each on a bar of its size. They share one scale."""
        sizes = {name: abs(total) if abs(total) < _HUGE else 0 for name, total in totals.items()}
        largest = sorted(sizes, key=sizes.__getitem__, reverse=True)[:_MOST_BARS]
        rows = []
        for name in (name for name in totals if name in largest):
            row = self._draw_line(f"Σ {name}", format_number(totals[name]), text.VALUE_COLOUR)
            bar = row[1:-1, : round(row.shape[1] * sizes[name] / (sizes[largest[0]] or 1))]
            colour = _GAIN_COLOUR if totals[name] > 0 else _LOSS_COLOUR
            np.maximum(bar, np.array(colour, np.uint8), out=bar)
            rows.append(row)
        return rows

    def _draw_line(self, name: str, value: str, colour: text.Colour) -> Frame:
        width = self._width - 2 * self._margin
        line = _blank(self._line_height, width)
        most = width - 2 * self._em
        # A number is new at each frame, but its digits are not, and drawing text holds the GIL.
        pieces = value if _READING.fullmatch(value) else [value]
        right = np.hstack([self._text(piece, most, colour) for piece in pieces])
        room = width - right.shape[1] - self._em // 3
        left = self._text(name, room, text.NAME_COLOUR if value else colour)[:, :width]
        line[:, : left.shape[1]], line[:, width - right.shape[1] :] = left, right
        return line

    def _draw_text(self, words: str, most_width: int, colour: text.Colour) -> Frame:
        from PIL import Image, ImageDraw

        words = words if words == " " else text.shortened(words, self._font, most_width)
        size = round(self._font.getlength(words)), self._line_height
        image, middle = Image.new("RGB", size, text.BACKGROUND), self._line_height * 0.55
        ImageDraw.Draw(image).text((0, middle), words, colour, self._font, anchor="lm")
        return np.frombuffer(image.tobytes(), np.uint8).reshape(*size[::-1], 3)


def _blank(height: int, width: int) -> Frame:
    """Filled row by row, which is many times as fast as pixel by pixel."""
    return np.tile(np.array(text.BACKGROUND * width, np.uint8), height).reshape(height, width, 3)


def _mention_overflow() -> None:
    say_once(
        "overlay",
        "the overlay has no room for all of its lines and signals. It is sized for a clip's first "
        f"frames, and plots at most {MOST_PLOTS} signals. The gallery shows them all.",
    )
