"""Showing the library's set-up errors as one line, without a traceback."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

import click

from .._video.ffmpeg import EncoderError


@contextmanager
def plain_errors() -> Iterator[None]:
    try:
        yield
    except (EncoderError, OSError, TypeError, ValueError) as error:
        raise click.ClickException(str(error)) from None
