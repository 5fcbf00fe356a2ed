"""Text in a video: the strip beside the picture, and the title above a camera."""

from __future__ import annotations

import functools
from collections.abc import Sequence

import numpy as np

from .frames import Frame

Labels = Sequence[tuple[str, str]]  # name and value; a free line of text has no value

_BACKGROUND = (22, 24, 29)
_NAME_COLOUR = (160, 167, 180)
_VALUE_COLOUR = (255, 255, 255)
_WIDTH_IN_EMS = 14
_SPARE_LINES = 2


class Strip:
    """Sized by a clip's first frame, since a video can't change its size."""

    def __init__(self, picture_height: int, first: Labels) -> None:
        from PIL import ImageFont

        self._em = max(14, picture_height // 24)
        self._font = ImageFont.load_default(self._em)
        self._line_height = round(self._em * 1.6)
        longest = max(self._font.getlength(f"{name}    {value}") for name, value in first)
        ems = min(max(_WIDTH_IN_EMS, round(longest / self._em) + 3), 3 * _WIDTH_IN_EMS)
        self._width = ems * self._em
        self._height = max(picture_height, (len(first) + _SPARE_LINES) * self._line_height)
        # Most lines repeat from frame to frame, and drawing text is the slow part.
        self._line = functools.lru_cache(maxsize=64)(self._draw_line)

    def attach(self, picture: Frame, labels: Labels) -> Frame:
        height, width, _ = picture.shape
        canvas = np.empty((self._height, width + self._width, 3), np.uint8)
        canvas[:] = np.full((canvas.shape[1], 3), _BACKGROUND, np.uint8)
        canvas[:height, :width] = picture
        tops = range(self._em // 2, self._height - self._line_height + 1, self._line_height)
        for top, label in zip(tops, labels, strict=False):
            canvas[top : top + self._line_height, width:] = self._line(*label)
        return canvas

    def _draw_line(self, name: str, value: str) -> Frame:
        from PIL import Image, ImageDraw

        image = Image.new("RGB", (self._width, self._line_height), _BACKGROUND)
        pen = ImageDraw.Draw(image)
        middle = self._line_height // 2
        colour = _NAME_COLOUR if value else _VALUE_COLOUR
        pen.text((self._em, middle), name, colour, self._font, anchor="lm")
        pen.text((self._width - self._em, middle), value, _VALUE_COLOUR, self._font, anchor="rm")
        return np.asarray(image)
