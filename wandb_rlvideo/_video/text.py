"""The font and the colours of all that we draw in a video."""

from __future__ import annotations

import bisect
import functools
import io
import re
import subprocess
from collections.abc import Iterator, Sequence
from contextlib import suppress
from importlib import resources
from typing import TYPE_CHECKING

from .._base.lazy_numpy import np
from .._base.messages import say_once
from .frames import Frame

if TYPE_CHECKING:
    from PIL.ImageFont import FreeTypeFont

Colour = tuple[int, int, int]

BACKGROUND = (22, 24, 29)
NAME_COLOUR = (170, 177, 190)
VALUE_COLOUR = (255, 255, 255)
LABEL_COLOUR = (255, 224, 150)


def font(size: int) -> FreeTypeFont:
    """Pillow's own has no Greek. It is made anew, since threads can't share one."""
    from PIL import ImageFont

    file = resources.files(__package__) / "font" / "DejaVuSansCondensed.ttf"
    data = io.BytesIO(file.read_bytes())
    return ImageFont.truetype(data, size, layout_engine=ImageFont.Layout.BASIC)


def font_for(text: str, size: int) -> FreeTypeFont:
    """Ours, or else the one that fontconfig finds on this machine for the letters of `text`."""
    from PIL import ImageFont

    typeface = font(size)
    if _lacks_letters(typeface, text):
        with suppress(OSError, ValueError, subprocess.SubprocessError):
            file, index = _system_font("".join(sorted(set(text))))
            typeface = ImageFont.truetype(file, size, int(index))
        if _lacks_letters(typeface, text):
            say_once(
                "font",
                "no font on this machine has all the letters of a label, so the picture shows "
                "boxes for some. Install one that fontconfig finds, such as Noto Sans.",
            )
    return typeface


def _lacks_letters(typeface: FreeTypeFont, text: str) -> bool:
    box = bytes(typeface.getmask("\uffff"))  # which is no letter
    letters = {each for each in text if not each.isascii() and each.isprintable()}
    return any(bytes(typeface.getmask(letter)) == box for letter in letters)


@functools.lru_cache(maxsize=64)
def _system_font(letters: str) -> list[str]:
    pattern = f":scalable=true:color=false:charset={' '.join(f'{ord(c):x}' for c in letters)}"
    command = ["fc-match", "--format=%{file}\n%{index}", pattern]
    return subprocess.run(command, capture_output=True, text=True, timeout=10).stdout.split("\n")


def paragraphs(
    texts: Sequence[str],
    size: int,
    width: int,
    ink: Colour = LABEL_COLOUR,
    paper: Colour = BACKGROUND,
) -> Frame:
    """Each is wrapped to `width`, between words where it can be."""
    from PIL import Image, ImageDraw

    fonts = {text: font_for(text, size) for text in texts}
    lines = [(line, fonts[text]) for text in texts for line in _wrapped(text, fonts[text], width)]
    pitch = round(1.25 * size)
    image = Image.new("RGB", (width, pitch * len(lines) + size // 3), paper)
    for number, (line, typeface) in enumerate(lines):
        place = 0, pitch * (number + 0.55)
        ImageDraw.Draw(image).text(place, line, ink, typeface, anchor="lm")
    return np.asarray(image)


def _wrapped(text: str, typeface: FreeTypeFont, width: int) -> Iterator[str]:
    while text:
        ends = range(1, len(text) + 1)
        end = max(1, bisect.bisect(ends, float(width), key=lambda n: typeface.getlength(text[:n])))
        if end < len(text):
            breaks = [each.end() for each in re.finditer(r".[_/-]| ", text[: end + 1])]
            end = max((n for n in breaks if n <= end or text[end] == " "), default=end)
        yield text[:end].rstrip()
        text = text[end:].lstrip()


def shortened(text: str, typeface: FreeTypeFont, width: float) -> str:
    """`text` on one line, ending in an ellipsis if it is wider than `width`."""
    text = " ".join(text[:200].split())
    if (length := typeface.getlength(text)) <= width:
        return text
    text = text[: max(0, int(len(text) * width / length))]
    while text and typeface.getlength(f"{text}…") > width:
        text = text[:-1]
    return f"{text}…"


def title(text: str, width: int) -> Frame:
    """A band to go above a picture."""
    from PIL import Image, ImageDraw

    em = max(10, width // 20)
    image, typeface = Image.new("RGB", (width, 2 * round(0.8 * em)), BACKGROUND), font(em)
    place, line = (em // 2, image.height // 2), shortened(text, typeface, width - em)
    ImageDraw.Draw(image).text(place, line, VALUE_COLOUR, typeface, anchor="lm")
    return np.asarray(image)
