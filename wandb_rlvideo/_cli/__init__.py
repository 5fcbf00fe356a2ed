"""The `wandb-rlvideo` command."""

from __future__ import annotations

import sys

import click

from .._base.background import patience
from .demo import demo
from .doctor import doctor
from .errors import plain_errors
from .figures import filmstrip, grid, reel
from .gallery import film, gallery
from .pull import pull
from .rollout import rollout
from .run import run
from .sync import sync


@click.group(
    commands=[demo, doctor, film, filmstrip, gallery, grid, pull, reel, rollout, run, sync],
    context_settings={"help_option_names": ["-h", "--help"]},
)
@click.version_option(package_name="wandb-rlvideo")
def cli() -> None:
    """Watch your RL agent next to its training curves in Weights & Biases."""
    with plain_errors():
        patience()  # every command reads it


def main() -> None:
    try:
        result = cli(prog_name="wandb-rlvideo", standalone_mode=False)
    except click.ClickException as error:
        error.show()
        sys.exit(error.exit_code)
    except click.Abort:
        sys.exit(130)
    if callable(result):  # `run` hands back the user's script
        result()
    elif result:
        sys.exit(result)
