"""Saying in one line, without a traceback, why a command does not run."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import click

from .._base import checks
from .._base.messages import option
from .._store import liveness
from .._store.store import Store
from .._video.ffmpeg import EncoderError


def exit_if_off() -> None:
    """For a command whose one job is to film."""
    if checks.is_off():
        click.echo(f"Nothing was filmed, because {checks.VARIABLE} is set.")
        click.get_current_context().exit()


def no_clips(directory: Path | None) -> click.ClickException:
    place = directory.absolute() if directory else Store.default().root
    return click.ClickException(
        f"there are no clips in {place}. Name the folder that the script ran in, or the "
        "directory that it gave to record()."
    )


@contextmanager
def only_writer_of(store: Store) -> Iterator[None]:
    if not store.root.is_dir():
        yield
        return
    with (store.root / "sync.lock").open("a+b") as file:
        if liveness.is_locked_elsewhere(file):
            raise click.ClickException(f"another sync or pull is at work in {store.root}.")
        yield


@contextmanager
def plain_errors() -> Iterator[None]:
    try:
        yield
    except (EncoderError, OSError, TypeError, ValueError) as error:
        text = re.sub(r"^\w+", lambda keyword: option(keyword[0]), str(error))
        raise click.ClickException(text) from None
