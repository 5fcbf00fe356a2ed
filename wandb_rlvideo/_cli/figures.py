"""`wandb-rlvideo reel`, `grid` and `filmstrip`."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import click

from .._base import messages
from .._base.messages import count, one_line
from .._store import listing
from .._store.clip import Clip, run_of
from .._view import figures, selection
from .._view.filmstrip import STILL_FORMATS, check_strip, write_strip
from .._view.grid import plan_grid
from .._view.pages import full_and_short
from .._view.reel import FORMATS, Reel
from .errors import no_clips, plain_errors

_MOST_CLIPS, _MOST_SIDE_BY_SIDE = 100, 16  # side by side, each has an ffmpeg running
_SHORTEST, _LONGEST = 0.1, 600

Command = Callable[..., Any]


def _selecting(output: str, suffixes: Iterable[str], runs: str) -> Callable[[Command], Command]:
    """The options that say which clips to take, and where the result goes."""
    either = " or ".join(suffixes)

    def check(_: object, __: object, path: Path) -> Path:
        if path.suffix.lower() not in suffixes:
            raise click.UsageError(f"--output must end in {either}, got {path}")
        return path

    file = click.Path(dir_okay=False, path_type=Path)
    options = (
        click.argument(
            "directory", metavar="[DIR]", required=False, type=click.Path(path_type=Path)
        ),
        click.option(
            "-o",
            "--output",
            default=output,
            show_default=True,
            type=file,
            callback=check,
            help=f"The file to write, as {either}.",
        ),
        click.option(
            "--run",
            multiple=True,
            help=f"A run's id, name or project/id. Repeat it for several. Default: {runs}.",
        ),
        click.option(
            "--key", help="The W&B key. Default: videos, or else the one with the most clips."
        ),
    )

    def decorate(command: Command) -> Command:
        for option in reversed(options):
            command = option(command)
        return command

    return decorate


def _check_length(_: object, __: object, length: float | None) -> float:
    if length is not None and not _SHORTEST <= length <= _LONGEST:  # FloatRange lets NaN through
        raise click.UsageError(f"--length must be from {_SHORTEST} to {_LONGEST}, got {length:g}")
    return length or math.inf


def _length(default: float | None) -> Callable[[Command], Command]:
    return click.option(
        "--length",
        metavar="SECONDS",
        type=float,
        default=default,
        show_default=True,
        callback=_check_length,
        help="The most that each clip gets. A longer one is cut.",
    )


_LATEST = "the one that recorded last"
_count = click.option(
    "--count",
    "wanted",
    default=4,
    show_default=True,
    type=click.IntRange(1, _MOST_CLIPS),
    help="How many clips to show of each run.",
)
_width = click.option(
    "--width",
    metavar="PIXELS",
    type=click.IntRange(64, 3840),
    help="The film's width. Default: that of the clips, up to 1920, or 960 for a gif.",
)


@click.command()
@_selecting("reel.mp4", FORMATS, _LATEST)
@_count
@_length(5.0)
@click.option(
    "--layout",
    default="sequence",
    show_default=True,
    type=click.Choice(["sequence", "side-by-side"]),
    help="One clip after another, or all at once.",
)
@_width
def reel(
    directory: Path | None,
    output: Path,
    run: tuple[str, ...],
    key: str | None,
    wanted: int,
    length: float,
    layout: str,
    width: int | None,
) -> None:
    """Make one film of a few clips, spread over a run in DIR and labelled with step and return."""
    side_by_side, total = layout == "side-by-side", wanted * max(1, len(run))
    if side_by_side and total > _MOST_SIDE_BY_SIDE:
        raise click.UsageError(f"side by side, a reel stops at {_MOST_SIDE_BY_SIDE}, got {total}")
    with plain_errors():
        target = figures.writable(output, FORMATS)
        chosen = figures.choose(selection.of_runs(_clips(directory), run, key), wanted, length)
        cells, suffix = figures.cells_of(chosen), target.suffix.lower()
        columns = (
            wanted if run[1:] and side_by_side and len(cells) == total and wanted > 1 else None
        )
        film = Reel(
            cells, suffix, side_by_side=side_by_side, length=length, width=width, columns=columns
        )
        figures.write_film(film, target)
    _report(list(chosen), output, target, film)


@click.command()
@_selecting("grid.mp4", FORMATS, "all")
@click.option("--rows", metavar="NAME", help="A config entry or label, with a row for each value.")
@click.option("--columns", metavar="NAME", help="Likewise, with a column for each value.")
@click.option(
    "--step", type=float, metavar="N", help="Show the clips nearest N. Default: the last."
)
@_length(None)
@_width
def grid(
    directory: Path | None, output: Path, run: tuple[str, ...], key: str | None, **options: Any
) -> None:
    """Make one film of the runs in DIR side by side, with a clip of each."""
    with plain_errors():
        target = figures.writable(output, FORMATS)
        clips = selection.under_key(selection.named(_clips(directory), run), key)
        film, shown = plan_grid(clips, target, **options)
        figures.write_film(film, target)
    _report(shown, output, target, film)


@click.command()
@_selecting("filmstrip.png", STILL_FORMATS, _LATEST)
@_count
@click.option("--frames", default=6, show_default=True, help="How many frames each row has.")
def filmstrip(
    directory: Path | None,
    output: Path,
    run: tuple[str, ...],
    key: str | None,
    wanted: int,
    frames: int,
) -> None:
    """Make a figure of a few clips, spread over a run in DIR, with a row of frames for each."""
    with plain_errors():
        target = figures.writable(output, STILL_FORMATS)
        runs = selection.of_runs(_clips(directory), run, key)
        check_strip(sum(min(wanted, len(clips)) for clips in runs), frames)
        chosen = figures.choose(runs, wanted, math.inf)
        write_strip(figures.cells_of(chosen), target, frames)
    _report(list(chosen), output, target, None)


def _clips(directory: Path | None) -> list[Clip]:
    messages.flags.update(["key", "step", "frames"])
    click.get_current_context().call_on_close(messages.flags.clear)
    if not (clips := listing.clips(directory)):
        raise no_clips(directory)
    return clips


def _report(shown: list[Clip], output: Path, target: Path, film: Reel | None) -> None:
    names = full_and_short(shown)
    for clip in shown:
        run = [one_line(names[run_of(clip)][1])] * (len(names) > 1)
        click.echo(f"  {': '.join([*run, clip.caption or clip.path.name])}")
    size = f"{film.seconds:.1f} s, {film.layout.width}x{film.layout.height}, " if film else ""
    size += f"{target.stat().st_size / 1e6:.2f} MB"
    click.echo(f"Wrote {count(len(shown), 'clip')} to {click.format_filename(output)} ({size})")
