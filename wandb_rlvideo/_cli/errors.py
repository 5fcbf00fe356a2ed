"""Saying in one line, without a traceback, why a command does not run."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

import click

from .. import _off
from .._video.ffmpeg import EncoderError


def exit_if_off() -> None:
    """For a command whose one job is to film."""
    if _off.is_off():
        click.echo(f"Nothing was filmed, because {_off.VARIABLE} is set.")
        click.get_current_context().exit()


@contextmanager
def plain_errors() -> Iterator[None]:
    try:
        yield
    except (EncoderError, OSError, TypeError, ValueError) as error:
        raise click.ClickException(str(error)) from None
