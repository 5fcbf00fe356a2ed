"""`wandb-rlvideo gallery`: a page for watching a store's clips, with no server and no network."""

from __future__ import annotations

from pathlib import Path

import click

from .._messages import count
from .._store.listing import clips
from .._store.store import Store
from .._viewer.gallery import write_gallery
from .errors import plain_errors


@click.command()
@click.argument("directory", metavar="[DIR]", required=False, type=click.Path(path_type=Path))
@click.option(
    "-o",
    "--output",
    "page",
    metavar="PAGE",
    default="gallery.html",
    show_default=True,
    type=click.Path(dir_okay=False, path_type=Path),
    help="The page to write. Its videos go in a folder beside it.",
)
def gallery(directory: Path | None, page: Path) -> None:
    """Write a page that plots and plays the clips in DIR, by default this directory's store."""
    found = clips(directory)
    if not found:
        place = directory.absolute() if directory else Store.default().root
        raise click.ClickException(
            f"there are no clips in {place}. Name the folder that the script ran in, or the "
            "directory that it gave to record()."
        )
    with plain_errors():
        folder = write_gallery(found, page)
    click.echo(f"Wrote {count(len(found), 'clip')} to {page.absolute().as_uri()}")
    click.echo(f"To move the page, take {folder} with it.")
