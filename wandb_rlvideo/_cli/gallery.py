"""`wandb-rlvideo gallery`, a page for watching a store's clips, and `film`, which asks for more."""

from __future__ import annotations

import getpass
import os
import socket
from contextlib import suppress
from pathlib import Path
from typing import Any

import click
from click.core import ParameterSource

from .._base.messages import count, quoted
from .._store import requests
from .._store.listing import clips, stores_in_use
from .._view.gallery import write_gallery
from .errors import no_clips, plain_errors

_USUAL_PORT = 8741


class _Page(click.ParamType):  # type: ignore[type-arg]  # not generic in older clicks
    """A name that a browser opens as a page. Without .html, it would show the page's source."""

    name = "file"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Path:
        page = Path(os.path.expanduser(value))
        # Path drops the slash that says "folder".
        if os.path.basename(value) not in ("", ".", "..") and not page.is_dir():
            is_html = page.suffix.lower() in (".html", ".htm")
            return page if is_html else page.with_name(f"{page.name}.html")
        return page / "index.html"


@click.command()
@click.argument("directory", metavar="[DIR]", required=False, type=click.Path(path_type=Path))
@click.option(
    "-o",
    "--output",
    "page",
    metavar="PAGE",
    default="gallery.html",
    show_default=True,
    type=_Page(),
    help="The page to write, or a folder for index.html. Its videos go in a folder beside it.",
)
@click.option("--serve", is_flag=True, help="Write nothing, and show new clips as they arrive.")
@click.option(
    "--port",
    type=click.IntRange(0, 65535),
    help=f"For --serve. Default: {_USUAL_PORT}, or else a free one.",
)
def gallery(directory: Path | None, page: Path, serve: bool, port: int | None) -> None:
    """Write a page that plots and plays the clips in DIR, by default this directory's store."""
    is_page_given = (
        click.get_current_context().get_parameter_source("page") != ParameterSource.DEFAULT
    )
    if is_page_given if serve else port is not None:
        raise click.UsageError("--port is for --serve, and --output for a gallery without it.")
    if serve:
        _serve(directory, port)
        return
    found = clips(directory)
    if not found:
        raise no_clips(directory)
    with plain_errors():
        folder = write_gallery(found, page)
    click.echo(f"Wrote {count(len(found), 'clip')} to {page.absolute().as_uri()}")
    click.echo(f"To move the page, take {folder} with it.")


def _serve(directory: Path | None, port: int | None) -> None:
    from .._view import server  # the one command that needs Werkzeug

    if directory and not directory.expanduser().is_dir():
        raise no_clips(directory)
    try:
        listener = socket.create_server((server.HOST, _USUAL_PORT if port is None else port))
    except OSError as error:
        if port is not None:
            raise click.ClickException(f"port {port} can't be used: {error.strerror}") from None
        listener = socket.create_server((server.HOST, 0))
    port, machine = listener.getsockname()[1], socket.gethostname()
    with suppress(KeyError, OSError):  # a container's user may have no name
        machine = f"{getpass.getuser()}@{machine}"
    click.echo(f"The gallery is at http://{server.HOST}:{port}/ until you press Ctrl-C.")
    click.echo(f"From another machine: ssh -N -L {port}:{server.HOST}:{port} {quoted(machine)}")
    with listener:
        server.listen(directory, listener).serve_forever()


@click.command()
@click.argument("directory", metavar="[DIR]", required=False, type=click.Path(path_type=Path))
def film(directory: Path | None) -> None:
    """Ask the jobs that are running on the store in DIR to film their next episode."""
    with plain_errors():
        answers = requests.ask(stores_in_use(directory))
    if not any(answer.will_film for answer in answers):
        raise click.ClickException(requests.describe(answers))
    click.echo(requests.describe(answers))
